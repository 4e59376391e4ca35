"""True values behind the data, and new objects."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from hierbayes.data import Measured
from hierbayes.results.draws import PosteriorDraws, find_part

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
        Use at most this many draws of each chain.

    Returns
    -------
    xarray.Dataset
        For a regression, ``true_x`` and ``true_y`` on (chain, draw, row).

    Examples
    --------
    >>> import hierbayes as hb
    >>> table = hb.data.example()
    >>> model = hb.regression(hb.Measured(table.x, table.x_err), hb.Measured(table.y, table.y_err))
    >>> hb.latents(model, hb.sample(model, seed=1), draws=50)["true_x"].shape
    (4, 50, 200)
    """
    posterior, part = PosteriorDraws(model, fit, draws), find_part(model, name)
    dim = part.row_dim
    rows = int(model.dim_lengths[dim].eval(mode="FAST_COMPILE"))
    _check_size(posterior, rows)
    labels = np.arange(rows) if model.coords[dim] is None else list(model.coords[dim])
    values = part.latents(posterior, np.random.default_rng(seed))
    return posterior.dataset(values, dim, **{dim: labels})


def predict(
    model: pm.Model,
    fit: xr.DataTree,
    x: Any,
    *,
    name: str | None = None,
    draws: int | None = None,
    seed: int | None = None,
) -> xr.Dataset:
    """Predict new objects at ``x``, once for each posterior draw.

    Parameters
    ----------
    x
        Exact values, or a `Measured`. A noisy x is taken to come from the fitted population.
    name, draws
        As for `latents`.

    Returns
    -------
    xarray.Dataset
        On (chain, draw, point): ``line``, the relation at the true x, whose spread is the band;
        ``true_y``, a new object with its intrinsic scatter; and ``true_x``.

    Examples
    --------
    >>> import hierbayes as hb
    >>> table = hb.data.example()
    >>> model = hb.regression(hb.Measured(table.x, table.x_err), hb.Measured(table.y, table.y_err))
    >>> new = hb.predict(model, hb.sample(model, seed=1), [0.0, 1.0])
    >>> new["line"].median(("chain", "draw")).values.round()
    array([1., 3.])
    """
    posterior, part = PosteriorDraws(model, fit, draws), find_part(model, name)
    x = x if isinstance(x, Measured) else Measured(x, name="x")
    _check_size(posterior, len(x))
    values = part.predict(posterior, x, np.random.default_rng(seed))
    return posterior.dataset(values, "point", x=("point", x.values.copy()))


def _check_size(posterior: PosteriorDraws, rows: int) -> None:
    if posterior.size * rows > _MOST_NUMBERS:
        most = _MOST_NUMBERS // (rows * posterior.posterior.sizes["chain"])
        raise ValueError(
            f"{posterior.size} draws of {rows} rows would take {posterior.size * rows * 8e-9:.0f} "
            f"GB for each variable. Pass draws={most} or fewer."
        )
