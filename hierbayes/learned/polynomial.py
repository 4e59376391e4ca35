"""A polynomial that approximates a function over a cloud of points."""

from collections.abc import Callable
from itertools import combinations_with_replacement
from math import comb, prod
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.sampling.progress import progress

MOST_TERMS = 500
_HIGHEST_DEGREE = 10
# How many points there are for each term.
_SURPLUS = 1.7


class Polynomial(NamedTuple):
    """It is a function of ``u = (x − centre) @ whitening``, fitted where ``|u| ≤ radius``.

    Beyond that only its linear terms grow, so that it invents no peaks there. Each row of
    ``factors`` is a term, as places in ``(1, *u)``. Outputs that are ``logged`` are exponentials
    of it. ``colouring`` turns u back into x, which shows any direction that the cloud lacked.
    """

    centre: np.ndarray
    whitening: np.ndarray
    colouring: np.ndarray
    radius: np.ndarray
    factors: np.ndarray
    coefficients: np.ndarray
    logged: np.ndarray

    @property
    def degree(self) -> int:
        return self.factors.shape[1]

    def graph(self, x: Variable) -> Variable:
        centre, whitening, radius, coefficients, logged = (
            pytensor.shared(np.asarray(v, float), shape=v.shape)
            for v in (self.centre, self.whitening, self.radius, self.coefficients, self.logged)
        )
        u, linear = (x - centre) @ whitening, 1 + self.whitening.shape[1]
        terms = [pt.ones(1), u]
        if len(self.factors) > linear:
            near = u * radius / pt.sqrt(pt.maximum(pt.square(u).sum(), radius**2))
            near = pt.concatenate([pt.ones(1), near])
            terms.append(prod(near[places] for places in self.factors[linear:].T))
        value = pt.concatenate(terms) @ coefficients
        return logged * pt.exp(logged * value) + (1 - logged) * value

    def covers(self, points: np.ndarray) -> bool:
        """Whether nearly all the points are in the region that it was fitted to."""
        u = (offsets := points - self.centre) @ self.whitening
        slack = 1e-6 * np.linalg.norm(self.colouring, axis=0) + 1e-12 * np.abs(self.centre)
        is_inside = np.linalg.norm(u, axis=1) <= self.radius
        return bool(
            is_inside.mean() >= 0.995 and (abs(offsets - u @ self.colouring) <= slack).all()
        )


def fit_polynomial(
    function: Callable[[np.ndarray], np.ndarray | None], cloud: np.ndarray, degree: int
) -> Polynomial | None:
    """Fit by least squares over a well-spread few of the points, which must be in random order.

    ``function`` gives None where it fails. The result is None if that is at too many points.
    The degree is lowered if it would need too many calls.
    """
    from scipy.linalg import qr

    centre, whitening, colouring = _region(cloud)
    u, rank = (cloud - centre) @ whitening, whitening.shape[1]
    if comb(rank + 2, 2) > MOST_TERMS:
        raise ValueError(f"An Emulator takes at most 30 varying numbers, but this has {rank}.")
    degree = max(
        d for d in range(1, min(degree, _HIGHEST_DEGREE) + 1) if comb(rank + d, d) <= MOST_TERMS
    )
    factors = np.array([*combinations_with_replacement(range(rank + 1), degree)])
    basis, sizes, axes = np.linalg.svd(np.c_[np.ones(len(u)), u][:, factors].prod(axis=2), False)
    kept = sizes > 1e-11 * sizes[0]
    # Rows of unit length make a stable fit from few points (Cohen & Migliorati 2017).
    weights = 1 / np.linalg.norm(basis := basis[:, kept], axis=1, keepdims=True)
    pivots = qr((basis * weights).T, mode="r", pivoting=True)[1][: kept.sum()].tolist()
    wanted = min(int(_SURPLUS * len(pivots)) + 1, len(cloud))

    found: dict[int, np.ndarray] = {}
    with progress("Training the emulator", wanted) as tick:
        for place in [*dict.fromkeys([*pivots, *range(len(cloud))])][: 2 * wanted]:
            if len(found) < wanted and (value := function(cloud[place])) is not None:
                found[place] = value
                tick(1)
    if len(found) < wanted:
        return None
    values, weights = np.array([*found.values()]), weights[[*found]]
    design = basis[[*found]] * weights
    solver, is_positive = np.linalg.pinv(design), (values > 0).all(axis=0)
    logs = np.log(np.where(is_positive, values, 1))
    plain, in_log = (solver @ (v * weights) for v in (values, logs))
    misses = values * weights - design @ plain, values * (logs * weights - design @ in_log)
    logged = is_positive & (np.square(misses[1]).sum(axis=0) < np.square(misses[0]).sum(axis=0))
    coefficients = (axes[kept].T / sizes[kept]) @ np.where(logged, in_log, plain)
    radius = np.asarray(np.linalg.norm(u, axis=1).max())
    return Polynomial(centre, whitening, colouring, radius, factors, coefficients, logged)


def _region(cloud: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the cloud's centre, and the matrices to and from coordinates in which it is round."""
    varies = np.ptp(cloud, axis=0) > 0
    centre, scale = np.where(varies, cloud.mean(axis=0), cloud[0]), cloud.std(axis=0) * varies
    inverse = np.divide(1, scale, out=np.zeros_like(scale), where=varies)
    _, sizes, axes = np.linalg.svd((cloud - centre) * inverse / len(cloud) ** 0.5, False)
    sizes, axes = sizes[sizes > 1e-7, None], axes[sizes > 1e-7]
    return centre, (axes * inverse / sizes).T, axes * scale * sizes
