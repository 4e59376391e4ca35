"""Undo label switching, by sorting the components of each draw of a mixture."""

from typing import TYPE_CHECKING

import numpy as np
import pymc as pm

from hierbayes.distributions import likelihoods

if TYPE_CHECKING:
    from hierbayes.sampling.target import Target


def component_variables(model: pm.Model) -> list[str]:
    """Return the names of the variables that lie along a mixture's interchangeable components."""
    dims = model.named_vars_to_dims
    firsts = (part.components[0] for part in likelihoods(model).values() if part.components)
    axes = {dims[name][0] for name in firsts if name in dims}
    return [name for name, own in dims.items() if axes & {*own}]


class Sorter:
    """It acts only where swapping components leaves the density as it was, which a user's own
    priors or additions may have spoilt. Any labelling of a draw is then as good as any other."""

    def __init__(self, target: Target) -> None:
        self.mixtures = []
        for part in likelihoods(target.model).values():
            if part.components and all(name in target.rvs for name in part.components):
                count = target.shapes[part.components[0]][0]
                places = np.hstack([target.index([n]).reshape(count, -1) for n in part.components])
                self.mixtures += [places] if _is_symmetric(target, places) else []

    def differ(self, first: np.ndarray, second: np.ndarray, widths: np.ndarray) -> bool:
        """Whether two points differ in more than their mixtures' components."""
        offsets = np.abs(first - second) / widths
        for places in self.mixtures:
            offsets[places] = 0
        return not self.mixtures or offsets.max() > 0.3

    def order(self, points: np.ndarray) -> np.ndarray:
        """Return, for each point, the permutation of its coordinates that sorts it."""
        order = np.tile(np.arange(points.shape[1]), (len(points), 1))
        for places in self.mixtures:
            order[:, places] = places[np.argsort(points[:, places[:, 0]], axis=1)]
        return order

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return np.take_along_axis(points, self.order(points), axis=1) if self.mixtures else points


def _is_symmetric(target: Target, places: np.ndarray) -> bool:
    """A swap and a rotation generate every permutation. Try them near and far."""
    radii = np.geomspace(0.1, 2, 24)[:, None]
    noise = radii * np.random.default_rng(0).standard_normal((24, target.dim))
    noise[:, target.index(target.discrete)] = 0
    points = np.tile(target.support_point + noise, (3, 1, 1))
    points[1][:, places[:2]] = points[0][:, places[1::-1]]
    points[2][:, places] = points[0][:, np.roll(places, 1, axis=0)]
    logp = target.logps(points)
    return bool(np.isfinite(logp).any() and np.allclose(logp, logp[0], rtol=1e-11, atol=1e-8))
