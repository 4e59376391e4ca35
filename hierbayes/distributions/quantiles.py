"""The quantiles of a user's distribution, whose parameters may be variables of a model."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from hierbayes.distributions.typical import is_random, substituted


def quantiles(distribution: Variable, levels: np.ndarray) -> Variable:
    """Return the quantiles of a distribution that is the same for every row."""
    sized = change_dist_size(distribution, levels.shape)
    # PyMC would try to invert a CustomDist's parameters too, if it saw that they are random.
    blanks = {v: v.type() for v in ancestors(sized.owner.inputs) if is_random(v) and v.name}
    found = _inverse(substituted(sized, blanks), pt.as_tensor(levels))
    return substituted(found, {blank: rv for rv, blank in blanks.items()})


def _inverse(rv: Variable, levels: Variable) -> Variable:
    op = rv.owner.op
    if not isinstance(op, TruncatedRV | pm.TruncatedNormal):
        return pm.icdf(rv, levels, warn_rvs=False)
    *inputs, lower, upper = rv.owner.inputs
    whole = (op.base_rv_op if isinstance(op, TruncatedRV) else pt.random.normal).make_node(*inputs)
    ends = []
    for bound, level in ((lower, 0.0), (upper, 1.0)):
        is_open = pt.isinf(bound)
        share = pt.exp(pm.logcdf(whole.out, pt.switch(is_open, 1.0, bound), warn_rvs=False))
        ends.append(pt.switch(is_open, level, share))
    return pm.icdf(whole.out, ends[0] + (ends[1] - ends[0]) * levels, warn_rvs=False)
