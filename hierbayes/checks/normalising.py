"""Whether a model's prior has a normalisation, and which part of it PyMC may have left out."""

import operator

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from hierbayes.distributions import likelihoods
from hierbayes.distributions.affine import Standardised, Whitened
from hierbayes.distributions.typical import typical
from hierbayes.kernels.signature import is_foreign
from hierbayes.sampling.surgery import with_replaced

# PyMC gives these densities, or lets a user give them, up to a constant.
_UNNORMALISED = ("LKJ", "ICAR", "CAR")


def improper_priors(model: pm.Model) -> list[str]:
    """Return the parameters whose priors have infinite mass, integrated out or not."""
    found = [name for part in likelihoods(model).values() for name in part.improper_priors]
    for rv in model.free_RVs:
        inner = ancestors([rv], blockers=[other for other in model.basic_RVs if other is not rv])
        own = [v for v in inner if v.owner and (v is rv or v not in model.basic_RVs)]
        found += [rv.name] * any(map(_is_improper, own))
    return found


def _is_improper(variable: Variable) -> bool:
    if isinstance(op := variable.owner.op, pm.Uniform):
        return any(np.isinf(typical(end)).any() for end in op.dist_params(variable.owner))
    return isinstance(op, pm.Flat | pm.HalfFlat)


def scaled_priors(model: pm.Model) -> list[str]:
    """Return the parameters whose priors were scaled from the data, and that are not fixed."""
    fixed = {variable.name for variable in model.data_vars}
    return [n for part in likelihoods(model).values() for n in part.scaled_priors if n not in fixed]


def doubtful_prior(model: pm.Model) -> pm.Model | None:
    """Return the part of the prior whose mass may not be 1, as a model, if there is such a part.

    An ordering, or any other transform that narrows a variable's range, keeps only some of it.
    """
    if not (doubtful := [rv for rv in model.free_RVs if _is_doubtful(rv, model)]):
        return None
    needed = set(ancestors(doubtful, blockers=model.observed_RVs))
    dropped = [
        v for v in (*model.free_RVs, *model.potentials, *model.deterministics) if v not in needed
    ]
    return with_replaced(
        model,
        lambda copies: (
            {copies[v]: pt.zeros_like(copies[v]) for v in dropped}
            | {copies[rv]: copies[rv].owner.inputs[1] for rv in model.observed_RVs}
        ),
    )


def _is_doubtful(rv: Variable, model: pm.Model) -> bool:
    op, transform = rv.owner.op, model.rvs_to_transforms[rv]
    if isinstance(op, CustomDistRV | CustomSymbolicDistRV) or is_foreign(op):
        return True
    is_usual = type(transform) is type(usual := _default_transform(op, rv))
    if is_usual and isinstance(transform, IntervalTransform):
        ends = (own.args_fn(*rv.owner.inputs) for own in (transform, usual))
        is_usual = all(map(operator.is_, *ends, strict=False))
    is_whole = is_usual or isinstance(transform, Standardised | Whitened | None)
    return not is_whole or any(word in type(op).__name__ for word in _UNNORMALISED)
