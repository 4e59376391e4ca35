"""Draw the true value behind a noisy measurement, under any population."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable

from hierbayes.distributions.protocol import Draws

_CELLS = 256
_REACH = 12
_SCOUTS, _PIECE = 32, 2**22


def draw_true_values(
    draws: Draws, population: Variable, x: np.ndarray, err: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw from ``population(t) · Normal(x | t, err)``, once per posterior draw and object.

    The density is tabulated within ±12 errors, and then again over the part that holds its mass
    in any of a few draws.
    """
    if not population.dtype.startswith("float"):
        raise ValueError("x: a noisy x cannot be deconvolved under a discrete true_x.")

    def logp(among: Draws, points: np.ndarray, *, are_shared: bool = True) -> np.ndarray:
        grid = pytensor.shared(points.ravel()) if are_shared else pt.dvector()
        density = pm.logp(change_dist_size(population, grid.shape), grid, warn_rvs=False)
        found = among.evaluate([density], None if are_shared else {grid: points})[0]
        return found.reshape(-1, *points.shape) if are_shared else found

    def log_weights(among: Draws, rows: slice) -> np.ndarray:
        points = low[rows, None] + cell[rows, None] * (np.arange(_CELLS) + 0.5)
        return logp(among, points) - 0.5 * ((points - x[rows, None]) / err[rows, None]) ** 2

    def pieces(among: Draws) -> list[slice]:
        step = max(_PIECE // (among.size * _CELLS), 1)
        return [slice(start, start + step) for start in range(0, len(x), step)]

    scouts, low, cell = draws.thinned(_SCOUTS), x - _REACH * err, 2 * _REACH * err / _CELLS
    try:
        logp(scouts, np.full(_CELLS + 1, x[0]))
    except (NotImplementedError, ValueError, TypeError) as error:
        raise ValueError(
            "x: a noisy x needs one population for all objects, but this model's true_x differs "
            "from row to row. Predict at exact x, or fit with a scalar distribution as true_x."
        ) from error
    for rows in pieces(scouts):
        weight = log_weights(scouts, rows)
        heavy = weight > weight.max(axis=-1, keepdims=True) - 12
        is_lost = ~heavy.any(axis=-1).all(axis=0) | (heavy := heavy.any(axis=0))[:, [0, -1]].any(1)
        if is_lost.any():
            raise ValueError(
                f"x: {x[rows][is_lost][0]:g} ± {err[rows][is_lost][0]:g} is too far from the "
                "population of true x, or too broad beside it, to be deconvolved."
            )
        first, last = heavy.argmax(axis=1), _CELLS - heavy[:, ::-1].argmax(axis=1)
        low[rows] += cell[rows] * (first - 1)
        cell[rows] *= (last - first + 2) / _CELLS

    centres = np.empty((draws.size, len(x)))
    for rows in pieces(draws):
        weight = log_weights(draws, rows)
        mass = np.exp(weight - weight.max(axis=-1, keepdims=True)).cumsum(axis=-1)
        chosen = (mass <= rng.random((*mass.shape[:2], 1)) * mass[..., -1:]).sum(axis=-1)
        centres[:, rows] = low[rows] + cell[rows] * (chosen + 0.5)
    moved = centres + cell * rng.uniform(-0.5, 0.5, centres.shape)
    # A cell can straddle the edge of the population's support.
    return np.where(np.isfinite(logp(draws, moved, are_shared=False)), moved, centres)
