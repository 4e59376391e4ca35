"""Notice when a prior that was meant to be weak is fighting the data."""

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from hierbayes.distributions import likelihoods
from hierbayes.sampling.chains import Chain

_FAR = 2.5


def _is_weak(rv: Variable, model: pm.Model) -> bool:
    stretch = getattr(model.rvs_to_transforms[model[rv.name]], "stretch", None)
    return isinstance(rv.owner.op, pm.Normal | pm.HalfNormal) and stretch != 1


def scaled_prior_faults(chains: list[Chain]) -> list[str]:
    """Object to each data-scaled prior that the posterior lies far out in.

    The ones meant to be weak are Normal or HalfNormal, and several times wider than the data.
    """
    target = chains[0].stored
    scaled = (name for part in likelihoods(target.model).values() for name in part.scaled_priors)
    rvs = [target.rvs[name] for name in scaled if name in target.rvs]
    if not (rvs := [rv for rv in rvs if _is_weak(rv, target.model)]):
        return []

    def distances() -> list[np.ndarray]:
        return [(abs(rv - rv.owner.inputs[-2]) / rv.owner.inputs[-1]).max() for rv in rvs]

    points = [x for chain in chains for x in chain.positions[[chain.tune, -1]]]
    nearest = np.min([target.evaluate("scaled priors", distances, x) for x in points], axis=0)
    return [
        f"{rv.name} lies {distance:.0f} sd out in its default prior, which therefore biases it. "
        "Give your own with priors=, or build the model afresh if its data have changed."
        for rv, distance in zip(rvs, nearest, strict=True)
        if distance > _FAR
    ]
