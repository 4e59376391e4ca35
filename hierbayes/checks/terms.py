"""The separate terms of a model's log density at its draws, and data simulated from them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pymc as pm
from pymc.logprob.utils import replace_rvs_by_values
from pymc.pytensorf import find_rng_nodes
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from hierbayes.kernels.programs import Program, interpret, program
from hierbayes.sampling.structure import as_tensor
from hierbayes.sampling.target import Target

type Values = Mapping[str, np.ndarray]


def log_terms(
    model: pm.Model, wanted: Sequence[Variable], draws: Values, *, summed: bool = True
) -> list[np.ndarray]:
    """Return the log density of each wanted variable or Potential at draws, with no Jacobians."""
    transformed = (rv.name for rv in model.free_RVs if model.rvs_to_transforms[rv])
    target, names = Target(model, dict.fromkeys(transformed)), tuple(v.name for v in wanted)
    s = target.structure

    def make() -> Program:
        sources = [variable.name for variable in (*s.rvs, *s.observed, *s.potentials)]
        terms = (s.terms[sources.index(name)] for name in names)
        return program(
            *s.on_vector([t.sum() if summed else t.ravel() for t in terms]), batched=True
        )

    return (
        list(target.function(("terms", names, summed), make)(target.vectors(draws)))
        if names
        else []
    )


def log_likelihood(model: pm.Model, draws: Values) -> np.ndarray:
    """Return the sum of the observed variables' terms and the Potentials."""
    return np.sum(log_terms(model, [*model.observed_RVs, *model.potentials], draws), axis=0)


def data_simulator(
    model: pm.Model, wanted: Sequence[Variable] = ()
) -> Callable[[Values, np.random.Generator], dict[str, np.ndarray]]:
    """Return a function from the free variables' values to a draw of each observed variable.

    Only the ``wanted`` ones are drawn, if any are given.
    """
    wanted = wanted or model.observed_RVs
    blanks = {rv: rv.type() for rv in model.free_RVs if rv in {*ancestors(wanted)}}
    outputs = list(map(as_tensor, replace_rvs_by_values(wanted, rvs_to_values=blanks)))
    generators = find_rng_nodes(outputs)
    draw = interpret([*blanks.values(), *generators], outputs, []).bind([])

    def simulate(values: Values, rng: np.random.Generator) -> dict[str, np.ndarray]:
        drawn = draw(*(np.asarray(values[rv.name]) for rv in blanks), *[rng] * len(generators))
        return {rv.name: data for rv, data in zip(wanted, drawn, strict=True)}

    return simulate
