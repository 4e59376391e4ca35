"""Find the variables whose conditional distribution is Gaussian, perhaps cut off at bounds."""

import numpy as np
from pymc.logprob.transforms import IntervalTransform, LogOddsTransform, LogTransform

from hierbayes.distributions.affine import Standardised
from hierbayes.sampling.steps.block import Block
from hierbayes.sampling.steps.gaussian import IndependentGaussians, JointGaussian
from hierbayes.sampling.structure import as_tensor
from hierbayes.sampling.target import Target

_LARGEST_JOINT = 100
_LARGEST_MERGED = 24
_THIRDS = np.linspace(0, 1, 4)[:, None]

type Bounds = tuple[np.ndarray, np.ndarray]


def fixed_bounds(target: Target, name: str) -> Bounds | None:
    """Return the ends of each element's range, or None if the range is not a fixed box."""
    rv = target.rvs[name]
    transform = target.structure.transforms[rv]
    if transform is None or isinstance(transform, Standardised):
        ends = -np.inf, np.inf
    elif isinstance(transform, LogTransform | LogOddsTransform):
        ends = 0.0, np.inf if isinstance(transform, LogTransform) else 1.0
    elif isinstance(transform, IntervalTransform):
        graphs = [as_tensor(end) for end in transform.get_a_and_b(rv.owner.inputs)[:2]]
        if any(map(target.structure.is_random, graphs)):
            return None
        ends = target.evaluate(("bounds", name), lambda: graphs, target.support_point)
    else:
        return None
    low, high = (np.broadcast_to(end, target.shapes[name]).ravel().astype(float) for end in ends)
    return low, high


def is_gaussian(target: Target, names: list[str], here: np.ndarray, there: np.ndarray) -> bool:
    """Whether the density is a concave parabola as these variables go from here to there.

    A wrong answer is caught later, by the step itself.
    """
    index = target.index(names)
    points = np.repeat(here[:, None], 4, axis=1)
    points[..., index] += _THIRDS * (there - here)[:, None, index]
    logp = target.logps(points)
    logp = logp[np.isfinite(logp).all(axis=1)]
    second, third = np.diff(logp, 2).sum(axis=1), np.diff(logp, 3)[:, 0]
    noise = 1e-13 * np.abs(logp).max(axis=1, initial=0)
    return bool((second < -1e3 * noise).any() and (np.abs(third) <= noise - 1e-6 * second).all())


def gaussian_steps(
    target: Target, bounds: dict[str, Bounds], here: np.ndarray, there: np.ndarray
) -> list[Block]:
    """Return steps for as many of the Gaussian variables in ``bounds`` as can be drawn quickly.

    Small unbounded variables that are jointly Gaussian share a step, which removes the
    correlation between them.
    """
    steps: list[Block] = []
    groups: list[list[str]] = []
    for name, (low, high) in bounds.items():
        is_free = np.isinf([low, high]).all()
        if is_free and len(low) <= _LARGEST_MERGED:
            fits = (g for g in groups if len(target.index([*g, name])) <= _LARGEST_MERGED)
            group = next((g for g in fits if is_gaussian(target, [*g, name], here, there)), None)
            groups.append([name]) if group is None else group.append(name)
        elif _is_diagonal(target, name, here):
            steps.append(IndependentGaussians(target, [name], low, high))
        elif is_free and len(low) <= _LARGEST_JOINT:
            groups.append([name])
    for group in groups:
        if len(group) == 1 and _is_diagonal(target, group[0], here):
            steps.append(IndependentGaussians(target, group, *bounds[group[0]]))
        else:
            steps.append(JointGaussian(target, group))
    return steps


def _is_diagonal(target: Target, name: str, points: np.ndarray) -> bool:
    piece = target.slices[name]
    ones, mixed = np.zeros((2, target.dim))
    ones[piece], mixed[piece] = 1.0, np.random.default_rng(0).uniform(1, 2, len(ones[piece]))
    diagonal, product = (
        [target.curvature(x, v)[2][piece] for x in points[:12]] for v in (ones, mixed)
    )
    return np.allclose(product, diagonal * mixed[piece], rtol=1e-6, atol=0, equal_nan=True)
