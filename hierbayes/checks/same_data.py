"""Tell whether two models are of the same data, whatever its order and its variables' names."""

import numpy as np
import pymc as pm
from pymc.backends.arviz import find_observations
from pymc.distributions.censored import CensoredRV
from pymc.distributions.transforms import _default_transform
from pytensor.graph.traversal import ancestors

from hierbayes.distributions import likelihoods
from hierbayes.distributions.typical import is_random, is_truncated, typical

# Sorted values, under plural nouns.
type Data = dict[str, np.ndarray]

_PAIRINGS = "pairings of columns"


def data_of(model: pm.Model) -> Data:
    """Return a copy of what defines a model's data."""
    observed = find_observations(model)
    found = [("modelled values", values) for values in observed.values()]
    for rv in model.observed_RVs:
        values, inputs = observed[rv.name], rv.owner.inputs
        if np.ndim(values) == 2:
            found.append((_PAIRINGS, np.abs(values).sum(axis=1)))
        if isinstance(rv.owner.op, CensoredRV):
            low, high = map(typical, inputs[-2:])
            found += [
                ("upper limits", values[values <= low]),
                ("lower limits", values[values >= high]),
            ]
        elif is_truncated(rv) and rv.dtype.startswith("float"):
            ends = [
                end
                for end in _default_transform(rv.owner.op, rv).args_fn(*inputs)
                if end is not None
            ]
            fixed = (typical(end) for end in ends if not any(map(is_random, ancestors([end]))))
            found += [("selections", np.unique(end[np.isfinite(end)])) for end in fixed]
    found += [pair for part in likelihoods(model).values() for pair in part.conditions(model)]
    return {
        key: np.sort(np.concatenate([v for k, v in found if k == key], axis=None, dtype=float))
        for key, _ in found
    }


def difference(first: Data, second: Data) -> str:
    """Return what differs, or an empty string."""
    for key in {**first, **second}:
        ours, theirs = first.get(key, np.empty(0)), second.get(key, np.empty(0))
        # One model may hold as a table what the other holds as separate columns.
        if key == _PAIRINGS and ours.shape != theirs.shape:
            continue
        # A chance of detection is an integral, on a grid that follows the model.
        tolerance = 0.02 if key == "chances of detection" else 1e-12
        if ours.shape != theirs.shape or not np.allclose(
            ours, theirs, tolerance, 0, equal_nan=True
        ):
            return key
    return ""
