"""The `gp_density` builder."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from hierbayes.data.columns import name_of
from hierbayes.distributions.laws import law_rv
from hierbayes.distributions.squashed import Base, Squashed
from hierbayes.learned.features import read_bounds, read_finite
from hierbayes.models.drafts import Draft, fixed_prior
from hierbayes.models.priors import POSITIVE
from hierbayes.models.smooths.posterior import SmoothPosterior
from hierbayes.sampling.seeds import check_count

# By the number of dimensions: cosines along an axis, and cells of the grid for each cosine.
_BASIS, _CELLS_EACH = {1: 48, 2: 16, 3: 8}, {1: 6, 2: 4, 3: 3}
_FEWEST_ROWS, _MOST_ROWS, _MOST_COSINES = 10, 10**6, 4096


def gp_density(
    values: Any,
    *,
    bounds: Any = None,
    basis: int | None = None,
    priors: Mapping[str, Any] | None = None,
    name: str = "",
) -> pm.Model:
    """Build a density of no fixed shape, for exact points in one to three dimensions.

    ::

        p(x) = sigmoid(f(u(x))) π(x) / Z

    The base π is a logistic a little wider than the data, and u is its cumulative distribution. The
    Gaussian process f on the unit cube is Matérn-5/2, expanded in cosines. Z is found by
    quadrature. `sample` checks both approximations. The default priors are::

        height ~ LogNormal(log 2, 0.5)       the sd of f
        length ~ LogNormal(log 0.25, 0.6)    its correlation length in u

    `predict` gives draws of the density, whose spread is its band.

    Parameters
    ----------
    values
        A column, or an array or a table with a row for each point.
    bounds
        ``(lows, highs)``, or a dict of pairs by name, outside which the density is zero.
    basis
        The number of cosines along each axis: by default 48, 16 or 8.
    priors, name
        As for `regression`.

    Examples
    --------
    >>> import hierbayes as hb
    >>> model = gp_density(np.random.default_rng(1).uniform(0, 2, 300), bounds=(0, 2))
    >>> round(float(hb.predict(model, hb.sample(model, seed=1), [1.0])["density"].mean()), 1)
    0.5
    """
    draft, (features, rows) = Draft(name, priors), read_finite(values, "values")
    if (size := features.size) not in _BASIS or not _FEWEST_ROWS <= len(rows) <= _MOST_ROWS:
        raise ValueError(
            f"values: needs {_FEWEST_ROWS} to {_MOST_ROWS} rows of one to three numbers, but has "
            f"{len(rows)} of {size}. hb.learn_prior takes more."
        )
    check_count("basis", basis, 2)
    if (count := basis or _BASIS[size]) ** size > _MOST_COSINES:
        raise ValueError(f"basis: {count}^{size} cosines are more than {_MOST_COSINES}.")
    ends = read_bounds(bounds, features, rows)
    labels = features.labels if size > 1 or features.names else [name_of(values, "x")]
    draft.coords |= {"row": len(rows), "axis": labels, "cosine": count**size}
    dims = ("row", "axis")[: 1 + (size > 1)]
    draft.hold("measured", rows.clip(*ends) if size > 1 else rows.clip(*ends)[:, 0], *dims)
    for key, array in _base(rows, ends, labels)._asdict().items():
        draft.hold(f"base_{key}", array, is_sized=True)
    draft.declare(
        {
            "height": fixed_prior(pm.LogNormal, np.log(2), 0.5, bounds=POSITIVE),
            "length": fixed_prior(pm.LogNormal, np.log(0.25), 0.6, bounds=POSITIVE),
            "whitened": fixed_prior(pm.Normal, 0.0, 1.0, dims=("cosine",)),
        }
    )
    draft.derived.append("points")
    draft.check()

    with draft.model as model:
        draft.add()
        scope = draft.scope
        squares = np.square(np.pi * np.indices((count,) * size)).sum(axis=0).ravel()
        power = (5 + scope["length"] ** 2 * squares) ** -(2.5 + size / 2)
        amplitudes = scope["height"] * pt.sqrt(power / power.sum()) * scope["whitened"]
        law = Squashed(
            amplitudes.reshape((count,) * size),
            Base(*(scope[f"base_{key}"] for key in Base._fields)),
            scope["measured"].shape[0],
            count * _CELLS_EACH[size],
        )
        offers = SmoothPosterior(
            model.prefix, scope.names, tuple(map(model.name_for, ["height", "length"]))
        )
        model.register_rv(
            law_rv(law, offers), "points", observed=scope["measured"], dims=draft.dims(*dims)
        )
    return draft.result


def _base(rows: np.ndarray, ends: np.ndarray, labels: list[str]) -> Base:
    """Follow the data's correlations too, unless that would tilt a bound."""
    from scipy.special import expit

    low, centre, high = np.quantile(rows, [0.25, 0.5, 0.75], axis=0)
    spread = np.minimum(rows.std(axis=0), high - low)
    for label, column, width in zip(labels, rows.T, spread, strict=True):
        if not width or (
            np.unique(column, return_counts=True)[1].max() > max(0.1 * len(column), 3)
        ):
            raise ValueError(
                f"{label}: over a tenth of its values are equal, so it has no smooth density."
            )
    corr = np.eye(len(labels))
    if np.isinf(ends).all():
        corr = np.atleast_2d(np.corrcoef(((rows - centre) / spread).clip(-4, 4).T))
        if np.linalg.eigvalsh(corr)[0] < 1e-10:
            raise ValueError("values: one column is a linear function of the others. Leave it out.")
    colourer = 0.7 * np.linalg.cholesky(corr).T * spread
    first, last = expit((ends - centre) / colourer.diagonal())
    return Base(centre, np.linalg.inv(colourer), colourer, first, last)
