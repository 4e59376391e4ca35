"""The `gp_density` builder."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.data.columns import name_of
from hierbayes.distributions.affine import TurnedNormal
from hierbayes.distributions.laws import law_rv
from hierbayes.distributions.squashed import Base, Squashed, cosines, crossed, level
from hierbayes.distributions.typical import typical
from hierbayes.models.drafts import Draft, fixed_prior
from hierbayes.models.priors import POSITIVE, Parameter
from hierbayes.models.smooths.posterior import SmoothPosterior
from hierbayes.sampling.seeds import check_count

# By the number of dimensions: cosines along an axis, and cells of the grid for each cosine.
_BASIS, _CELLS_EACH = {1: 48, 2: 16, 3: 8}, {1: 6, 2: 4, 3: 3}
# A few wild points do not stretch the base beyond this many spreads from the centre.
_WIDEST = 6.0
# With room beyond the data the tails can fall faster, but too much of it makes NUTS diverge.
_MARGIN = 0.15
_LEVEL, _HEIGHT, _LENGTH = -4.0, 6.0, 0.25
_FEWEST_ROWS, _MOST_ROWS, _MOST_COSINES = 10, 10**6, 2000
_MOST_NUMBERS = 2 * 10**8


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

    The base π is flat across the data, with exponential tails, and u is its cumulative
    distribution. The Gaussian process f on the unit cube is Matérn-5/2, expanded in cosines. Its
    mean is −4 sds, which keeps it from the flat top of the sigmoid. Z is found by
    quadrature. `sample` checks both approximations. The default priors are::

        height ~ LogNormal(log 6, 1)    the sd of f
        length = 0.25                   its correlation length in u

    Data tell little but the combination height / length^2.5, which is why one is fixed.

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
    from hierbayes.learned.inputs import read_bounds, read_finite

    draft, (features, rows) = Draft(name, priors), read_finite(values, "values")
    if (size := features.size) not in _BASIS or not _FEWEST_ROWS <= len(rows) <= _MOST_ROWS:
        raise ValueError(
            f"values: needs {_FEWEST_ROWS} to {_MOST_ROWS} rows of one to three numbers, but has "
            f"{len(rows)} of {size}. hb.learn_prior takes more."
        )
    check_count("basis", basis, 2)
    if (count := basis or _BASIS[size]) ** size > _MOST_COSINES:
        raise ValueError(f"basis: {count}^{size} cosines are more than {_MOST_COSINES}.")
    # The density holds each row's cosines along one axis, or in three dimensions across two.
    if (numbers := len(rows) * count ** max(size - 1, 1)) > _MOST_NUMBERS:
        raise ValueError(
            f"basis: {count} cosines at {len(rows)} rows need {numbers:.2g} numbers, and the limit "
            f"is {_MOST_NUMBERS:.0e}. Lower it."
        )
    ends = read_bounds(bounds, features, rows)
    labels = features.labels if size > 1 or features.names else [name_of(values, "x")]
    units = tuple(getattr(values[key], "unit", None) for key in features.names or ())
    draft.coords |= {"row": len(rows), "axis": labels, "cosine": count**size}
    dims = ("row", "axis")[: 1 + (size > 1)]
    draft.hold("measured", rows.clip(*ends) if size > 1 else rows.clip(*ends)[:, 0], *dims)
    base = _base(rows, ends, labels)
    squares = np.square(np.indices((count,) * size)).sum(axis=0).ravel()
    for key, array in {**base._asdict(), **_guide(base, rows, count, squares)}.items():
        draft.hold(f"base_{key}", array, is_sized=True)

    def process(name: str, dims: Any, **_: Any) -> Variable:
        sd = _spectrum(draft["height"], draft["length"], squares, size)
        widths = (1 + draft["height"] ** 2 * draft["base_information"]) ** -0.5
        law = TurnedNormal(sd, draft["base_axes"], widths)
        return draft.model.register_rv(law_rv(law), name, dims=dims)

    draft.declare(
        {
            "height": fixed_prior(pm.LogNormal, np.log(_HEIGHT), 1.0, bounds=POSITIVE),
            "length": Parameter(
                lambda name: pm.Data(name, _LENGTH), bounds=POSITIVE, is_scaled=False
            ),
            "amplitudes": Parameter(process, ("cosine",), is_scaled=False),
        }
    )
    draft.derived.append("points")
    draft.check()

    with draft.model as model:
        draft.add()
        scope = draft.scope
        amplitudes = scope["amplitudes"] + _LEVEL * scope["height"] * (squares == 0)
        law = Squashed(
            amplitudes.reshape((count,) * size),
            Base(*(scope[f"base_{key}"] for key in Base._fields)),
            scope["measured"].shape[0],
            count * _CELLS_EACH[size],
        )
        offers = SmoothPosterior(
            model.prefix,
            scope.names,
            tuple(map(model.name_for, ["height", "length"])),
            units or (None,) * size,
        )
        model.register_rv(
            law_rv(law, offers), "points", observed=scope["measured"], dims=draft.dims(*dims)
        )
    return draft.result


def _spectrum(height: Any, length: Any, squares: np.ndarray, size: int) -> Any:
    """Return the sd of each cosine's amplitude, as numbers or as tensors."""
    power = (5 + (np.pi * length) ** 2 * squares) ** -(2.5 + size / 2)
    return height * (power / power.sum()) ** 0.5


def _guide(base: Base, rows: np.ndarray, count: int, squares: np.ndarray) -> dict[str, np.ndarray]:
    """Return the axes of the data's information about the amplitudes, and its size along each.

    The sampler is then centred where the data are strong, and non-centred where they are weak.
    """
    places = typical(base.places(pt.as_tensor(rows[:: max(len(rows) // 5000, 1)]))[0])
    basis = crossed([*cosines(places.T, count)], count)
    sd = _spectrum(1.0, _LENGTH, squares, rows.shape[1])
    information, axes = np.linalg.eigh(len(rows) * np.cov((basis * sd).T))
    return {"axes": axes, "information": information.clip(0)}


def _base(rows: np.ndarray, ends: np.ndarray, labels: list[str]) -> Base:
    """Follow the data's correlations too, unless that would tilt a bound."""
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
    colourer = np.linalg.cholesky(corr).T * spread
    white = (rows - centre) @ np.linalg.inv(colourer)
    start, stop = white.min(axis=0).clip(-_WIDEST), white.max(axis=0).clip(max=_WIDEST)
    margin = _MARGIN / len(labels) * (stop - start)
    start, stop = start - margin, stop + margin
    corner, colourer = centre + start @ colourer, (stop - start)[:, None] * colourer
    first, last = level(((ends - corner) / colourer.diagonal()).clip(-50, 50))
    return Base(corner, np.linalg.inv(colourer), colourer, first.clip(0), last.clip(max=1))
