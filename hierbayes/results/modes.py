"""The most probable values of skewed posteriors, such as those of a power spectrum."""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.polynomial.legendre import legvander

from hierbayes.sampling.elements import series

_MOST_STEPS = 50
_GRID = np.linspace(-1, 1, 1001)
# Each form's origin, in units of the one that makes the draws symmetric; its degree; and how many
# numbers it fits. The first is a Gaussian, which the draws' ends may cut off.
_FORMS = ((100, 2, 2), (1, 2, 3), (3, 2, 3), (1, 4, 5), (3, 4, 5))


def modes(fit: xr.DataTree, name: str) -> pd.DataFrame:
    """Tabulate each element's ``mode``, and its shortest 68% interval from ``low`` to ``high``.

    Power spectra are published in this way. The variable's posterior must have one peak. For a
    variable with one dim, rows are labelled as that is.

    Examples
    --------
    >>> import pymc as pm
    >>> import hierbayes as hb
    >>> with pm.Model():
    ...     power = pm.InverseGamma("power", 4, 10)
    ...     fit = hb.sample(draws=10_000, seed=1)
    >>> round(modes(fit, "power")["mode"].item(), 1)
    2.0
    """
    found, variable = series(fit, [name]), fit["posterior"].dataset[name]
    dims = [dim for dim in variable.dims if dim not in ("chain", "draw")]
    index = variable.indexes[dims[0]] if len(dims) == 1 else list(found)
    return pd.DataFrame([peak(v.ravel()) for v in found.values()], index, ["mode", "low", "high"])


def peak(draws: np.ndarray) -> tuple[float, float, float]:
    """Return the mode of some draws, and the ends of their shortest 68% interval.

    A kernel estimate would move the mode towards the long tail. So the log density is fitted as a
    polynomial in log(value − origin), with the origin and the degree of the best BIC.
    """
    quantiles = [0.0002, 0.05, 0.5, 0.95, 0.998, 0.16, 0.84]
    first, low, middle, high, last, *central = np.quantile(draws, quantiles).tolist()
    if not low < middle < high:
        return middle, central[0], central[1]
    if high - middle < middle - low:
        mode, top, bottom = (-value for value in peak(-draws))
        return mode, bottom, top
    # An origin this far below the median puts it midway between the other two quantiles.
    reach = (high - middle) * (middle - low) / max(high + low - 2 * middle, 1e-3 * (high - low))
    reach = max(reach, middle - first + 0.1 * (low - first) + 1e-6 * (middle - low))
    kept = draws[(draws >= first) & (draws <= last)]
    fits = ((*_density(kept, middle - k * reach, degree), size) for k, degree, size in _FORMS)
    _, values, mass, _ = max(fits, key=lambda fit: 2 * fit[0] - fit[3] * np.log(len(kept)))
    order = np.argsort(-mass / np.gradient(values))
    held = mass[order].cumsum() * len(kept) / len(draws)
    inside = values[order[: np.searchsorted(held, 0.6827) + 1]]
    return inside[0], inside.min(), inside.max()


def _density(draws: np.ndarray, origin: float, degree: int) -> tuple[float, np.ndarray, np.ndarray]:
    """Fit by maximum likelihood. Return its log, a grid of values, and the mass at each."""
    logs = np.log(draws - origin)
    centre, half = (logs.max() + logs.min()) / 2, np.ptp(logs) / 2
    terms = legvander(_GRID, degree)[:, 1:]
    moments = legvander((logs - centre) / half, degree)[:, 1:].mean(axis=0)

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mass = np.exp((heights := terms @ weights) - heights.max())
        return heights.max() + np.log(mass.sum()) - moments @ weights, mass / mass.sum()

    # The cost is convex, so Newton's steps reach its least if each is shortened until it gains.
    best, mass = cost(weights := np.zeros(degree))
    for _ in range(_MOST_STEPS):
        spread = terms - (mean := mass @ terms)
        step = np.linalg.lstsq((spread.T * mass) @ spread, moments - mean)[0]
        if step @ (moments - mean) < 1e-12:
            break
        while (tried := cost(weights + step))[0] > best:
            step /= 2
        weights, (best, mass) = weights + step, tried
    score = -len(draws) * (best + np.log(half) + logs.mean())
    return score, origin + np.exp(centre + half * _GRID), mass
