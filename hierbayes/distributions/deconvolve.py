"""Draw the true value behind a noisy measurement, under any population."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable

from hierbayes.distributions.protocol import Draws

_CELLS = 256
_REACH = 12


def draw_true_values(
    draws: Draws, population: Variable, x: np.ndarray, err: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw from ``population(t) · Normal(x | t, err)``, once per posterior draw and object.

    The density is tabulated within ±12 errors, and then again over the part that holds its mass.
    """
    if not population.dtype.startswith("float"):
        raise ValueError("x: a noisy x cannot be deconvolved under a discrete true_x.")
    grid = pt.vector(shape=(None,))
    try:
        density = pm.logp(change_dist_size(population, grid.shape), grid, warn_rvs=False)

        def logp(points: np.ndarray) -> np.ndarray:
            return draws.evaluate([density], {grid: points})[0]

        logp(np.full((draws.size, _CELLS + 1), x[0]))
    except (NotImplementedError, ValueError, TypeError) as error:
        raise ValueError(
            "x: a noisy x needs one population for all objects, but this model's true_x differs "
            "from row to row. Predict at exact x, or fit with a scalar distribution as true_x."
        ) from error

    cells, each = (np.arange(_CELLS) + 0.5) / _CELLS, np.arange(draws.size)
    true = np.empty((draws.size, len(x)))
    for i, (value, sd) in enumerate(zip(x, err, strict=True)):
        low, span = np.full(draws.size, value - _REACH * sd), np.full(draws.size, 2 * _REACH * sd)
        for refine in (True, False):
            points = low[:, None] + span[:, None] * cells
            weight = logp(points) - 0.5 * ((points - value) / sd) ** 2
            heavy = weight > weight.max(axis=1, keepdims=True) - 12
            first, last = heavy.argmax(axis=1), _CELLS - heavy[:, ::-1].argmax(axis=1)
            if refine and (not heavy.any(axis=1).all() or heavy[:, [0, -1]].any()):
                raise ValueError(
                    f"x: {value:g} ± {sd:g} is too far from the population of true x, or too "
                    "broad beside it, to be deconvolved."
                )
            if refine:
                low, span = low + span * (first - 1) / _CELLS, span * (last - first + 2) / _CELLS
        cumulative = np.exp(weight - weight.max(axis=1, keepdims=True)).cumsum(axis=1)
        chosen = (cumulative < rng.random((draws.size, 1)) * cumulative[:, -1:]).sum(axis=1)
        centre = points[each, chosen]
        moved = centre + span / _CELLS * rng.uniform(-0.5, 0.5, draws.size)
        # A cell can straddle the edge of the population's support.
        true[:, i] = np.where(np.isfinite(logp(moved[:, None])[:, 0]), moved, centre)
    return true
