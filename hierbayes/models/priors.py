"""Add a parameter to a model from whatever the user gave as its prior."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import _default_transform
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from hierbayes.data.columns import plain
from hierbayes.distributions.affine import LOCATION_SCALE, Standardised
from hierbayes.distributions.typical import is_random, typical


class Parameter(NamedTuple):
    """What a builder says of one of its parameters.

    Attributes
    ----------
    default
        Adds it with its default prior, given its name and its ``shape`` and ``dims`` as keywords.
        With None, the user must give a prior, which also sets the shape.
    bounds
        The values it can take.
    serves
        For a hyperparameter, the parameter whose default prior needs it.
    is_scaled
        Whether the default prior is scaled from the data.
    """

    default: Callable[..., Variable] | None
    dims: tuple[str, ...] = ()
    bounds: tuple[float, float] = (-np.inf, np.inf)
    serves: str | None = None
    is_scaled: bool = True


POSITIVE = (0.0, np.inf)


def is_fixed(prior: Any) -> bool:
    """Whether a prior is a number, or an array of them."""
    return not isinstance(prior, Variable) and np.asarray(prior).dtype.kind in "fiub"


def as_prior(prior: Any) -> Any:
    """Return a learned prior as its ``.dist()``, and anything else as it is."""
    # Asking its type leaves out PyMC's own classes, and SciPy's frozen distributions.
    return prior.dist() if hasattr(type(prior), "dist") else prior


def is_distribution(value: Any, model: pm.Model) -> bool:
    """Whether a value is a ``.dist()``, rather than a variable of some model."""
    return is_random(value) and value.name is None and value not in model.root.basic_RVs


def is_fixed_at_zero(prior: Any) -> bool:
    """Whether a prior is the number 0, or holds one."""
    return is_fixed(prior) and not np.all(prior)


def check_belongs(label: str, value: Variable, model: pm.Model) -> None:
    """Refuse an expression that rests on random variables which the model does not hold."""
    known = set(model.root.basic_RVs)
    # Mixtures and truncations take unnamed distributions as their parameters.
    may_have_parts = is_distribution(value, model)
    for variable in ancestors([value], blockers=known):
        is_part = may_have_parts and variable.name is None
        if not is_random(variable) or variable in known or is_part:
            continue
        if variable.name is None:
            raise ValueError(
                f"{label}: is arithmetic on a .dist(), and not a distribution. Return it from the "
                "function of a pm.CustomDist.dist(..., dist=function), or name it in the model."
            )
        raise ValueError(
            f"{label}: depends on {variable}, which is not a variable of this model. Give a "
            "plain .dist(), or call the builder inside the `with pm.Model():` that holds it."
        )


def check_prior(
    name: str, prior: Any, model: pm.Model, parameter: Parameter, shape: tuple[int, ...]
) -> None:
    """Refuse a prior that cannot stand for this parameter."""
    label, (low, high) = f"priors[{name!r}]", parameter.bounds
    if is_fixed(prior):
        prior = np.asarray(plain(prior, label), float)
        if not np.all(np.isfinite(prior) & (prior >= low) & (prior <= high)):
            need = f" and from {low:g} to {high:g}" if high < np.inf else " and not negative"
            need = "finite" + need * (low > -np.inf)
            raise ValueError(f"{label}: a fixed value must be {need}, but got {prior}.")
    elif isinstance(prior, Variable):
        check_belongs(label, prior, model)
    else:
        raise ValueError(
            f"{label}: expected a number, a distribution such as pm.Normal.dist(0, 1), or a "
            f"variable of the model, but got {prior!r}."
        )
    own = shape_of(prior)
    if parameter.default and own and own != shape[-len(own) :]:
        need = f"a scalar, or of shape {shape}" if shape else "a scalar"
        raise ValueError(f"{label}: must be {need}, but has shape {own}.")


def shape_of(prior: Any) -> tuple[int, ...]:
    """Return the shape of an array or a tensor."""
    if not isinstance(prior, Variable):
        return np.shape(prior)
    is_known = None not in prior.type.shape
    return prior.type.shape if is_known else tuple(prior.shape.eval(mode="FAST_COMPILE").tolist())


def add_parameter(
    name: str, prior: Any, model: pm.Model, bounds: tuple[float, float], shape: tuple, dims: Any
) -> Variable:
    """Give the model a variable called ``name``: data if fixed, else random or derived."""
    if is_fixed(prior):
        values = np.array(np.broadcast_to(prior, shape), float)
        return pm.Data(name, values, dims=dims, shape=shape, model=model)
    if is_distribution(prior, model):
        prior = _cut(prior, bounds) if bounds[0] > -np.inf else prior
        # A fresh node, so that one .dist() can serve several parameters and models.
        rv = change_dist_size(prior, shape[: len(shape) - prior.owner.op.ndim_supp])
        if isinstance(rv.owner.op, LOCATION_SCALE) and not any(
            map(is_random, ancestors(rv.owner.inputs))
        ):
            # So that pm.sample, whose first steps are near 1, copes with any units.
            return model.register_rv(rv, name, dims=dims, transform=Standardised(10.0))
        return model.register_rv(rv, name, dims=dims)
    if model.named_vars.get(model.name_for(name)) is prior:
        return prior
    return pm.Deterministic(name, pt.broadcast_to(prior, shape), dims=dims, model=model)


def _cut(prior: Variable, bounds: tuple[float, float]) -> Variable:
    """Keep an unbounded or a uniform prior to the values that its parameter can take."""
    op = prior.owner.op
    if isinstance(op, pm.Flat):
        return pm.HalfFlat.dist() if bounds == POSITIVE else pm.Uniform.dist(*bounds)
    if isinstance(op, pm.Uniform):
        low, high = op.dist_params(prior.owner)
        if (typical(low) < bounds[0]).any() or (typical(high) > bounds[1]).any():
            return pm.Uniform.dist(pt.maximum(low, bounds[0]), pt.minimum(high, bounds[1]))
    if _default_transform(op, prior) is None:
        return pm.Truncated.dist(prior, *(b if abs(b) < np.inf else None for b in bounds))
    return prior
