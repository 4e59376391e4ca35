"""Fold a posterior whose components can be relabelled onto one of its K! copies."""

from itertools import combinations
from math import lgamma

import numpy as np
import pymc as pm
from pymc.distributions import transforms

from hierbayes.checks.terms import log_terms
from hierbayes.distributions.affine import Standardised
from hierbayes.sampling.dispersal import disperse
from hierbayes.sampling.surgery import copied
from hierbayes.sampling.target import Target

_MOST_COMPONENTS, _MOST_VARIABLES = 12, 6


def folded(target: Target, rng: np.random.Generator) -> tuple[pm.Model, float]:
    """Return the model with one variable of a mixture in order, and the log of the number of
    copies. With no such symmetry, return the model as it is."""
    by_length: dict[int, list[str]] = {}
    for name, shape in target.shapes.items():
        if shape and name not in target.discrete:
            length = target.point(target.support_point)[name].shape[0]
            by_length.setdefault(length, []).append(name)
    lengths = [k for k in by_length if 1 < k <= _MOST_COMPONENTS]
    if not lengths or target.discrete:
        return target.model, 0.0
    values = target.variables(disperse(target, 32, rng)[0])
    # Each term by itself, or a huge likelihood would hide a lopsided prior in its rounding.
    sources = [*target.model.basic_RVs, *target.model.potentials]
    terms = log_terms(target.model, sources, values)

    def is_symmetric(names: tuple[str, ...], length: int) -> bool:
        """A swap and a rotation generate every permutation."""
        for order in ([1, 0, *range(2, length)], np.roll(range(length), 1)):
            moved = log_terms(
                target.model, sources, values | {n: values[n][:, order] for n in names}
            )
            if not np.allclose(moved, terms, rtol=1e-11, atol=1e-9, equal_nan=True):
                return False
        return True

    for length in lengths:
        # One that can be shuffled by itself is no part of a mixture, unless it is all there is.
        linked = [name for name in by_length[length] if not is_symmetric((name,), length)]
        few = linked[:_MOST_VARIABLES]
        groups = [group for size in range(len(few), 1, -1) for group in combinations(few, size)]
        for group in [*groups, *((name,) for name in by_length[length] if name not in linked)]:
            if (order := _ordering(target, group)) and is_symmetric(group, length):
                model = copied(target.model)
                key, transform = model[group[order[0]]], order[1]
                model.create_value_var(key, default_transform=None, transform=transform)
                model.set_initval(key, None)
                return model, lgamma(length + 1)
    return target.model, 0.0


def _ordering(target: Target, group: tuple[str, ...]) -> tuple[int, transforms.Transform] | None:
    """Return the place of a vector that a transform can keep in order, and that transform."""
    for is_positive in (False, True):
        for place, name in enumerate(group):
            own = target.model.rvs_to_transforms[target.model[name]]
            suits = own is transforms.log if is_positive else isinstance(own, Standardised | None)
            if suits and len(target.shapes[name]) == 1:
                return place, transforms.Ordered(positive=is_positive)
    return None
