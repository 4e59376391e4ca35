"""A model's priors, written out with their numbers."""

import numpy as np
import pymc as pm
import pytensor.scalar as ps
from pytensor.compile import SharedVariable
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle

from hierbayes.distributions import likelihoods
from hierbayes.distributions.typical import is_random
from hierbayes.kernels.programs import interpret

_SYMBOLS = {ps.Add: " + ", ps.Sub: " − ", ps.Mul: " · ", ps.TrueDiv: " / "}


def describe_priors(model: pm.Model) -> dict[str, str]:
    """Describe the prior of each free variable, and the value of each fixed parameter.

    Examples
    --------
    >>> import hierbayes as hb
    >>> x, y = hb.Measured([1, 2, 3]), hb.Measured([2, 4, 6], 1)
    >>> hb.results.describe_priors(hb.regression(x, y, priors={"scatter": 0}))["slope"]
    'Normal(0, 23.4521), scaled from the data'
    """
    parts = likelihoods(model).values()
    scaled = {name for part in parts for name in part.scaled_priors}
    found = {
        rv.name: _distribution(rv, model) + ", scaled from the data" * (rv.name in scaled)
        for rv in model.free_RVs
    }
    for name in (name for part in parts for name in part.parameters if name not in found):
        is_fixed = isinstance(model[name], SharedVariable)
        found[name] = ("fixed at " if is_fixed else "equal to ") + _expression(model[name], model)
    return found | {p.name: "a Potential, which adds to the log density" for p in model.potentials}


def _distribution(rv: Variable, model: pm.Model) -> str:
    op = rv.owner.op
    if hasattr(op, "source"):
        return f"Learned: {op.source!r}"
    has_parameters = getattr(op, "extended_signature", True)
    parameters = op.dist_params(rv.owner) if has_parameters else rv.owner.inputs
    shown = [p for p in parameters if hasattr(p.type, "dtype")][: getattr(op, "shown", None)]
    return f"{op._print_name[0]}({', '.join(_expression(p, model) for p in shown)})"


def _expression(variable: Variable, model: pm.Model, *, is_operand: bool = False) -> str:
    if variable in model.basic_RVs:
        return variable.name
    if is_random(variable):
        return _distribution(variable, model)
    sources = [v for v in ancestors([variable], blockers=model.basic_RVs) if is_random(v)]
    if not sources:
        values = np.ravel(interpret([], [variable], []).bind([])()[0])
        numbers = ", ".join(f"{value:.6g}" for value in values[:4]) + ", …" * (len(values) > 4)
        return numbers if len(values) == 1 else f"[{numbers}]"
    op = getattr(variable.owner.op, "scalar_op", variable.owner.op)
    if isinstance(op, DimShuffle | ViewOp | ps.Identity):
        return _expression(variable.owner.inputs[0], model, is_operand=is_operand)
    if type(op) in _SYMBOLS and hasattr(variable.owner.op, "scalar_op") and len(sources) < 4:
        operands = (_expression(v, model, is_operand=True) for v in variable.owner.inputs)
        text = _SYMBOLS[type(op)].join(operands)
        return f"({text})" if is_operand and not isinstance(op, ps.Mul) else text
    return f"f({', '.join(sorted({v.name for v in sources if v.name}))})"
