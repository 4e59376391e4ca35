"""Many independent fits, or many calls of a simulator."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from hierbayes.data.files import PathLike
from hierbayes.sampling import identities
from hierbayes.sampling.batches import Batch
from hierbayes.sampling.convergence import ConvergenceError, ConvergenceWarning
from hierbayes.sampling.interrupts import plain_ctrl_c, uninterrupted
from hierbayes.sampling.run import sample
from hierbayes.sampling.stand_ins import forgetting


def sample_many(
    build: Callable[[Any], pm.Model],
    items: Sequence[Any] | Mapping[Any, Any],
    *,
    seed: int | None = None,
    executor: Executor | None = None,
    checkpoint: PathLike | None = None,
    **options: Any,
) -> Any:
    """Fit ``build(item)`` for each item, and return a list of the fits, or a dict for a dict.

    An item that cannot be built or does not converge has its exception in place of a fit, and a
    warning counts them.

    Parameters
    ----------
    seed
        It fixes every fit, on any number of workers.
    executor
        Any ``concurrent.futures.Executor``.
    checkpoint
        A folder to save fits in as they finish. The same call with it then resumes.
    options
        Passed to `sample`.

    Examples
    --------
    >>> def build(counts):
    ...     with pm.Model() as model:
    ...         pm.Poisson("counts", pm.Gamma("rate", 2, 1), observed=counts)
    ...     return model
    >>> fits = sample_many(build, {"north": [3, 5, 4], "south": [9, 8, 9]}, seed=1)
    >>> round(float(fits["south"].posterior["rate"].mean()))
    7
    """
    values = list(items.values() if isinstance(items, Mapping) else items)
    identity = identities.of_items(build, values, options) if checkpoint else ""
    batch = Batch("Fitting", partial(_fit, build, values, options), len(values), seed, identity)
    pieces = batch.run(executor, checkpoint) if values else []
    fits = [
        _outcome(piece.children[name].copy())
        for piece in pieces
        for name in sorted(piece.children, key=int)
    ]
    if failed := sum(isinstance(fit, Exception) for fit in fits):
        message = f"{failed} of {len(fits)} fits failed. Each has its exception in its place."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return dict(zip(items, fits, strict=True)) if isinstance(items, Mapping) else fits


def _fit(
    build: Any, items: list[Any], options: Any, piece: range, generators: list[np.random.Generator]
) -> xr.DataTree:
    fits = {}
    for i, rng in zip(piece, generators, strict=True):
        try:
            with plain_ctrl_c(), forgetting(model := build(items[i])):
                fit = sample(model, seed=int(rng.integers(2**32)), **options)
            fits[str(i)] = uninterrupted(fit)
        except Exception as error:
            fits[str(i)] = getattr(error, "fit", None) or xr.DataTree()
            fits[str(i)].attrs["failure"] = (
                str(error) if isinstance(error, ValueError | ConvergenceError) else repr(error)
            )
    return xr.DataTree(children=fits)


def _outcome(fit: xr.DataTree) -> xr.DataTree | Exception:
    fit.name = None
    if (failure := fit.attrs.pop("failure", None)) is None:
        return fit
    return ConvergenceError(failure, fit) if fit.children else ValueError(failure)


def simulate_many(
    simulator: Callable[[Any, np.random.Generator], Any],
    parameters: Any,
    *,
    seed: int | None = None,
    executor: Executor | None = None,
    checkpoint: PathLike | None = None,
) -> np.ndarray:
    """Return ``simulator(row, rng)`` for each row of parameters, stacked.

    Each call has its own generator, so the results are the same on any number of workers. The
    other arguments are as for `sample_many`.

    Examples
    --------
    >>> simulate_many(lambda mean, rng: rng.normal(mean, 0.01, 2), [1.0, 5.0], seed=1).round()
    array([[1., 1.],
           [5., 5.]])
    """
    rows = np.asarray(parameters, float)
    if not rows.ndim or not len(rows):
        raise ValueError("parameters: give at least one row.")
    identity = identities.of_function(simulator) + identities.of_array(rows) if checkpoint else ""
    batch = Batch("Simulating", partial(_simulate, simulator, rows), len(rows), seed, identity)
    pieces = batch.run(executor, checkpoint)
    return _stacked([row for piece in pieces for row in piece.dataset["x"].to_numpy()])


def _stacked(outputs: list[Any]) -> np.ndarray:
    """A failure may be a single NaN, whatever the shape of the other outputs."""
    shapes = {np.shape(x) for x in outputs if np.ndim(x) or not np.isnan(x)}
    if len(shapes) > 1:
        raise ValueError(f"The simulator gave outputs of different shapes: {sorted(shapes)[:3]}.")
    found = np.empty((len(outputs), *(shapes.pop() if shapes else ())))
    for i, output in enumerate(outputs):
        found[i] = output
    return found


def _simulate(
    simulator: Any, rows: np.ndarray, piece: range, generators: list[np.random.Generator]
) -> xr.DataTree:
    pairs = zip(piece, generators, strict=True)
    found = _stacked([np.array(simulator(rows[i].copy(), rng), float) for i, rng in pairs])
    return xr.DataTree(xr.Dataset({"x": xr.DataArray(found)}))
