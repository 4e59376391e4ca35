"""Find the variables that make a funnel, and the transforms that remove it."""

import pymc as pm
from pymc.distributions import transforms

from hierbayes.distributions.affine import LOCATION_SCALE, Standardised, Whitened
from hierbayes.sampling.structure import Transforms
from hierbayes.sampling.target import Target

_STANDARDISED_LOG = transforms.Chain([transforms.log, Standardised()])


def non_centred(target: Target) -> Transforms:
    """Return the non-centring transform of each variable whose scale is itself being sampled."""
    structure = target.structure

    def find() -> Transforms:
        found = {}
        for rv, transform in structure.transforms.items():
            if isinstance(rv.owner.op, LOCATION_SCALE) and transform is None:
                replacement = Standardised()
            elif isinstance(rv.owner.op, pm.MvNormal) and transform is None:
                replacement = Whitened()
            elif isinstance(rv.owner.op, pm.LogNormal) and transform is transforms.log:
                replacement = _STANDARDISED_LOG
            else:
                continue
            if structure.is_random(rv.owner.inputs[-1]):
                found[rv.name] = replacement
        return found

    return structure.once("funnels", find)
