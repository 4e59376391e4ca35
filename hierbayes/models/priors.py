"""Add a parameter to a model from whatever the user gave as its prior."""

from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import _default_transform
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from hierbayes.distributions.affine import LOCATION_SCALE, Standardised


def is_random(value: Any) -> bool:
    """Whether a value comes straight from a PyMC distribution."""
    op = getattr(getattr(value, "owner", None), "op", None)
    return isinstance(op, RandomVariable | SymbolicRandomVariable)


def is_distribution(value: Any, model: pm.Model) -> bool:
    """Whether a value is a ``.dist()``, rather than a variable of some model."""
    return is_random(value) and value.name is None and value not in model.root.basic_RVs


def is_fixed_at_zero(prior: Any) -> bool:
    """Whether a prior is the number 0."""
    return isinstance(prior, Real) and prior == 0


def check_belongs(label: str, value: Variable, model: pm.Model) -> None:
    """Refuse an expression that rests on random variables which the model does not hold."""
    known = set(model.root.basic_RVs)
    # Mixtures and truncations take unnamed distributions as their parameters.
    may_have_parts = is_distribution(value, model)
    for variable in ancestors([value], blockers=known):
        is_part = may_have_parts and variable.name is None
        if is_random(variable) and variable not in known and not is_part:
            raise ValueError(
                f"{label}: depends on {variable}, which is not a variable of this model. Give a "
                "plain .dist(), or call the builder inside the `with pm.Model():` that holds it."
            )


def check_prior(name: str, prior: Any, model: pm.Model, *, positive: bool) -> None:
    """Refuse a prior that cannot stand for one real parameter."""
    label = f"priors[{name!r}]"
    if isinstance(prior, Real):
        if not np.isfinite(float(prior)) or (positive and prior < 0):
            need = "finite and not negative" if positive else "finite"
            raise ValueError(f"{label}: a fixed value must be {need}, but got {prior}.")
    elif not isinstance(prior, Variable):
        raise ValueError(
            f"{label}: expected a number, a distribution such as pm.Normal.dist(0, 1), or a "
            f"variable of the model, but got {prior!r}."
        )
    elif prior.ndim:
        raise ValueError(f"{label}: must be a scalar, but has {prior.ndim} dimension(s).")
    else:
        check_belongs(label, prior, model)


def add_parameter(name: str, prior: Any, model: pm.Model, *, positive: bool) -> Variable:
    """Give the model a variable called ``name``: data if fixed, else random or derived."""
    if isinstance(prior, Real):
        return pm.Data(name, np.float64(float(prior)), model=model)
    if is_distribution(prior, model):
        if positive and _default_transform(prior.owner.op, prior) is None:
            is_flat = isinstance(prior.owner.op, pm.Flat)
            prior = pm.HalfFlat.dist() if is_flat else pm.Truncated.dist(prior, lower=0)
        # A fresh node, so that one .dist() can serve several parameters and models.
        rv = change_dist_size(prior, ())
        if isinstance(rv.owner.op, LOCATION_SCALE) and not any(
            map(is_random, ancestors(rv.owner.inputs))
        ):
            # So that pm.sample, whose first steps are near 1, copes with any units.
            return model.register_rv(rv, name, transform=Standardised(10.0))
        return model.register_rv(rv, name)
    if model.named_vars.get(model.name_for(name)) is prior:
        return prior
    return pm.Deterministic(name, pt.as_tensor(prior), model=model)
