"""A model's outline: the model with its fields roughly integrated out, and its noise held still."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from hierbayes.distributions.estimates import estimator_noises
from hierbayes.distributions.protocol import Field, fields
from hierbayes.sampling.surgery import with_replaced


def outline(model: pm.Model) -> pm.Model:
    """Return a small model with the same other variables, and nearly their posterior."""
    if noises := estimator_noises(model):
        rng = np.random.default_rng(0)
        held = {rv: pt.as_tensor(rng.standard_normal(rv.type.shape)) for rv in noises}
        model = with_replaced(model, lambda copies: {copies[rv]: held[rv] for rv in held})
    parts = {model[field.variable]: field.outline(model) for field in fields(model)}
    if not parts:
        return model
    made = with_replaced(model, lambda copies: {copies[v]: part[0] for v, part in parts.items()})
    same = {v: made[v.name] for v in [*model.free_RVs, *model.data_vars] if v not in parts}
    with made:
        for variable, (_, logp) in parts.items():
            pm.Potential(f"{variable.name}_outline", graph_replace(logp, same, strict=False))
        if not made.free_RVs:
            pm.Normal("nothing_else")
    return made


def must_keep(model: pm.Model, field: Field) -> bool:
    """Whether a field's draws were asked for, or could not be made again by its likelihood."""
    others = [rv for rv in model.basic_RVs if field not in _offered(rv)]
    uses = [
        *(v for rv in others for v in rv.owner.inputs),
        *model.potentials,
        *model.deterministics,
    ]
    is_used = model[field.variable] in ancestors(uses, blockers=model.basic_RVs)
    return field.is_kept or is_used or len(model.free_RVs) == len(fields(model))


def _offered(rv: pm.Distribution) -> tuple[Field, ...]:
    return getattr(getattr(rv.owner.op, "offers", None), "fields", ())
