"""Save estimators as arrays and JSON, and make them again from a closed list of classes."""

from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import Any

import numpy as np

from hierbayes.data.files import PathLike, read_arrays, write_arrays

FORMAT_VERSION = 1
# The names of these classes, and of their fields, are the format.
_HOMES = {
    "Autoregressive": "networks",
    "Baseline": "baselines",
    "Bottleneck": "summaries",
    "Compression": "compression",
    "Deconvolved": "deconvolution",
    "Density": "densities",
    "Features": "features",
    "Flow": "networks",
    "Gaussian": "families",
    "GaussianMixture": "mixtures",
    "Gaussians": "maximisation",
    "ImagePrior": "images",
    "Lattice": "lattices",
    "LearnedLikelihood": "likelihoods",
    "LearnedPosterior": "posteriors",
    "LearnedPrior": "priors",
    "LearnedSummary": "summaries",
    "MixtureNetwork": "networks",
    "Reach": "reach",
    "Region": "regions",
    "Round": "sequential",
    "Side": "densities",
    "Validity": "validity",
    "Warp": "warps",
}


class Stored:
    """A dataclass that can be saved."""

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write it as a NumPy ``.npz`` file, with no pickle. `load` reads that."""
        arrays: dict[str, np.ndarray] = {}
        about = {"format_version": FORMAT_VERSION, "estimator": _described(self, arrays)}
        write_arrays(path, about, arrays, overwrite=overwrite)


def _described(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name := f"array_{len(arrays)}"] = value
        return {"array": name}
    if is_dataclass(value) or hasattr(value, "_fields"):
        if type(value).__name__ not in _HOMES:
            raise ValueError(f"A {type(value).__name__} of your own cannot be saved.")
        names = getattr(value, "_fields", None) or [field.name for field in fields(value)]
        parts = {name: _described(getattr(value, name), arrays) for name in names}
        return {"class": type(value).__name__, "fields": parts}
    if isinstance(value, tuple):
        return [_described(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _made(described: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(described, list):
        return tuple(_made(item, arrays) for item in described)
    if not isinstance(described, dict):
        return described
    if "array" in described:
        return arrays[described["array"]]
    kind = getattr(import_module(f"{__package__}.{_HOMES[described['class']]}"), described["class"])
    return kind(**{name: _made(part, arrays) for name, part in described["fields"].items()})


def load(path: PathLike) -> Any:
    """Read a saved estimator, compression or image prior. No code in the file is run."""
    about, arrays = read_arrays(path, "estimator", "estimator", FORMAT_VERSION)
    try:
        return _made(about["estimator"], arrays)
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error!r}.") from error
