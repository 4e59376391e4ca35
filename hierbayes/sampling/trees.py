"""Pack draws into the DataTree that ArviZ and PyMC expect."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_constants, find_observations

import hierbayes

FORMAT_VERSION = 1
_VERSIONED = ("pymc", "pytensor", "arviz_stats", "nutpie", "numba", "numpy", "scipy")


def as_dataset(
    model: pm.Model, arrays: Mapping[str, Any], lead: tuple[str, ...] = ()
) -> xr.Dataset:
    """Label arrays with the model's dims, after the ``lead`` dims that they all start with."""
    variables = {}
    for name, values in arrays.items():
        named = model.named_vars_to_dims.get(name) or [None] * (np.ndim(values) - len(lead))
        dims = (*lead, *(dim or f"{name}_dim_{i}" for i, dim in enumerate(named)))
        variables[name] = xr.Variable(dims, values)
    sizes = {dim: n for variable in variables.values() for dim, n in variable.sizes.items()}
    labels = {dim: model.coords.get(str(dim)) for dim in sizes}
    coords = {
        dim: np.arange(n)
        if labels[dim] is None
        else pd.Index(labels[dim], tupleize_cols=False).to_numpy()
        for dim, n in sizes.items()
    }
    return xr.Dataset(variables, coords, {"sample_dims": list(lead)})


def as_tree(
    model: pm.Model, groups: Mapping[str, Mapping[str, np.ndarray]], attrs: Mapping[str, Any]
) -> xr.DataTree:
    """Return the groups of draws, with the model's data and a record of how they were made."""
    datasets = {name: as_dataset(model, group, ("chain", "draw")) for name, group in groups.items()}
    data = {"observed_data": find_observations(model), "constant_data": find_constants(model)}
    datasets |= {name: as_dataset(model, group) for name, group in data.items() if group}
    versions = [f"hierbayes {hierbayes.__version__}", f"python {sys.version.split()[0]}"]
    versions += [
        f"{name} {sys.modules[name].__version__}" for name in _VERSIONED if name in sys.modules
    ]
    root = xr.Dataset(
        attrs={**attrs, "versions": ", ".join(versions), "format_version": FORMAT_VERSION}
    )
    return xr.DataTree(root, {name: xr.DataTree(dataset) for name, dataset in datasets.items()})
