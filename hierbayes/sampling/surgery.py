"""Copy a model with some of its variables replaced."""

from collections.abc import Callable, Mapping

import pymc as pm
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pymc.pytensorf import toposort_replace
from pytensor.graph.basic import Variable

type Copies = Mapping[Variable, Variable]


def copied(model: pm.Model) -> pm.Model:
    """Return a copy, which ``model.copy()`` refuses to make if there are initial values."""
    return with_replaced(model, lambda _: {})


def with_replaced(model: pm.Model, replace: Callable[[Copies], Copies]) -> pm.Model:
    """``replace`` takes the copy of each variable of the graph, and maps some to new expressions.

    A free variable that is replaced leaves the model.
    """
    # PyMC refuses to convert a model that has initial values.
    bare = object.__new__(type(model))
    vars(bare).update(vars(model), rvs_to_initial_values=dict.fromkeys(model.free_RVs))
    graph, copies = fgraph_from_model(bare, inlined_views=True)
    changes = replace(copies)
    for place in reversed(range(len(graph.outputs))):
        if graph.outputs[place] in changes:
            graph.remove_output(place)
    toposort_replace(graph, [(old, new) for old, new in changes.items() if old in graph.variables])
    made = model_from_fgraph(graph, mutate_fgraph=True)
    order = {v.name: place for place, v in enumerate([*model.basic_RVs, *model.deterministics])}
    for variables in (made.free_RVs, made.observed_RVs, made.deterministics):
        variables.sort(key=lambda variable: order[variable.name])
    for rv in made.free_RVs:
        start = model.rvs_to_initial_values[model[rv.name]]
        made.set_initval(rv, None if isinstance(start, Variable) else start)
    return made
