"""True values behind the data, and new objects."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from hierbayes.data import Measured
from hierbayes.distributions.protocol import Labelled, find_part
from hierbayes.sampling.pairing import as_draws, check_pair, thinned

_MOST_NUMBERS = 5 * 10**8


def latents(
    model: pm.Model,
    fit: xr.DataTree,
    *,
    name: str | None = None,
    draws: int | None = None,
    seed: int | None = None,
) -> xr.Dataset:
    """Draw each row's true values, once for each posterior draw.

    Values that were integrated out are drawn exactly from their conditional distribution.

    Parameters
    ----------
    name
        The part of a linked model, if it has more than one.
    draws
        Use at most this many draws of each chain. For a sky the default is 100 in all.

    Returns
    -------
    xarray.Dataset
        For a regression, ``true_x`` and ``true_y`` on (chain, draw, row), and with outliers
        ``outlier_probability``, whose mean is each row's. For a population, ``true_`` and each
        property. For a sky, ``mean_map``, ``sd_map``, the constrained realisations ``true_map``
        and ``true_alm``, and ``template_amplitude``. For a data vector, ``true_data`` and each
        linear parameter.

    Examples
    --------
    >>> import hierbayes as hb
    >>> table = hb.data.example()
    >>> model = hb.regression(hb.Measured(table.x, table.x_err), hb.Measured(table.y, table.y_err))
    >>> hb.latents(model, hb.sample(model, seed=1), draws=50)["true_x"].shape
    (4, 50, 200)
    """
    check_pair(model, fit)
    part = find_part(model, name)
    if draws is None and part.latent_draws:
        draws = -(-part.latent_draws // fit["posterior"].sizes["chain"])
    posterior = thinned(model, fit, draws)
    _check_size(posterior, part.latent_size(model))
    values = part.latents(as_draws(model, posterior), np.random.default_rng(seed))
    return _dataset(model, posterior, values)


def predict(
    model: pm.Model,
    fit: xr.DataTree,
    x: Any,
    *,
    groups: Any = None,
    parent: bool = False,
    name: str | None = None,
    draws: int | None = None,
    seed: int | None = None,
) -> xr.Dataset:
    """Predict new objects at ``x``, once for each posterior draw.

    Parameters
    ----------
    x
        Exact values, or a `Measured`. A noisy x is taken to come from the fitted population.
        For several predictors or properties, a list or dict with one column for each, or an array
        with a row for each object.
    groups
        The new objects' group, or a label for each.
    parent
        Ignore the selection. By default, objects are those that would enter the catalogue, with its
        median error in y and its median thresholds.
    name, draws
        As for `latents`.

    Returns
    -------
    xarray.Dataset
        On (chain, draw, point): ``line``, the relation at the true x, whose spread is the band;
        ``true_y``, a new object with its intrinsic scatter; and ``true_x``. For a population,
        ``rate_density``, which is always that of the parent.

    Examples
    --------
    >>> import hierbayes as hb
    >>> table = hb.data.example()
    >>> model = hb.regression(hb.Measured(table.x, table.x_err), hb.Measured(table.y, table.y_err))
    >>> new = hb.predict(model, hb.sample(model, seed=1), [0.0, 1.0])
    >>> new["line"].median(("chain", "draw")).values.round()
    array([1., 3.])
    """
    posterior, part = thinned(model, fit, draws), find_part(model, name)
    x = _in_order(x, model, part.name)
    x = [*x.T] if isinstance(x, np.ndarray) and x.ndim == 2 else x
    is_list = isinstance(x, list | tuple) and any(isinstance(c, Measured) or np.ndim(c) for c in x)
    columns = [
        c if isinstance(c, Measured) else Measured(c, name="x") for c in (x if is_list else [x])
    ]
    _check_size(posterior, len(columns[0]))
    values = part.predict(
        as_draws(model, posterior), columns, np.random.default_rng(seed), groups, parent
    )
    found = _dataset(model, posterior, values)
    return found if is_list else found.assign_coords(x=("point", columns[0].values.copy()))


def _in_order(x: Any, model: pm.Model, part: str) -> Any:
    """Put named columns in the order of the model's predictors or properties."""
    dims = (f"{part}::{dim}" if part else dim for dim in ("predictor", "property", "axis"))
    names = next((model.coords[dim] for dim in dims if dim in model.coords), None)
    if names and isinstance(x, list | tuple) and len(x) == len(names):
        given = {getattr(column, "name", None): column for column in x}
        x = given if set(given) == set(names) else x
    if not isinstance(x, Mapping | pd.DataFrame):
        return x
    if not names or any(name not in x for name in names):
        raise ValueError(f"x: expected {f'the columns {names}' if names else 'one column'}.")
    return [
        x[name] if isinstance(x[name], Measured) else Measured(x[name], name=str(name))
        for name in names
    ]


def _dataset(model: pm.Model, posterior: xr.Dataset, values: Labelled) -> xr.Dataset:
    lead = {name: posterior[name].values for name in ("chain", "draw")}
    shape = len(lead["chain"]), len(lead["draw"])
    found = xr.Dataset(
        {
            n: (dims, v)
            if v.ndim == len(dims)
            else ((*lead, *dims), v.reshape(*shape, *v.shape[1:]))
            for n, (dims, v) in values.items()
        },
        lead,
    )
    own = {dim: size for dim, size in found.sizes.items() if dim in model.coords and dim != "point"}
    return found.assign_coords({dim: list(model.coords[dim] or range(n)) for dim, n in own.items()})


def _check_size(posterior: xr.Dataset, rows: int) -> None:
    chains = posterior.sizes["chain"]
    if (size := chains * posterior.sizes["draw"]) * rows > _MOST_NUMBERS:
        raise ValueError(
            f"{size} draws of {rows} rows would take {size * rows * 8e-9:.0f} GB a variable. "
            f"Pass draws={_MOST_NUMBERS // (rows * chains)} or fewer."
        )
