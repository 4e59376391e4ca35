"""Match a user's labelled variables to the order of a builder's own labels."""

from collections.abc import Iterator, Sequence
from typing import Any

import pymc as pm
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from hierbayes.distributions.typical import is_random
from hierbayes.models.priors import is_distribution


def in_order(title: str, prior: Variable, axes: Sequence[Any], model: pm.Model) -> Variable:
    """Reorder a prior whose dims hold the labels of these last axes in another order.

    An axis is its labels, or its length if it has none.
    """
    for back, labels in enumerate(reversed(axes)):
        if isinstance(labels, int) or back >= prior.ndim:
            continue
        wanted = tuple(map(str, labels))
        orders = {own for own in _labels(prior, model.root) if sorted(own) == sorted(wanted)}
        if orders <= {wanted}:
            continue
        if len(orders) > 1 or is_distribution(prior, model):
            raise ValueError(
                f"{title}: rests on a dim whose labels are in another order than this part's. "
                f"Give that dim the order {list(labels)}."
            )
        places = {label: i for i, label in enumerate(orders.pop())}
        prior = prior[..., [places[label] for label in wanted], *[slice(None)] * back]
    return prior


def _labels(prior: Variable, model: pm.Model) -> Iterator[tuple[str, ...]]:
    """Yield the labels of the variables that a prior follows element by element."""

    def dims(variable: Variable) -> Sequence[Any]:
        return model.named_vars_to_dims.get(variable.name) or ()

    def sources(variable: Variable) -> Sequence[Variable]:
        if not variable.owner or any(dims(variable)):
            return ()
        keeps_order = isinstance(variable.owner.op, Elemwise | DimShuffle | ViewOp)
        return variable.owner.inputs if keeps_order or is_random(variable) else ()

    for variable in walk([prior], sources):
        yield from (tuple(map(str, model.coords.get(dim) or ())) for dim in dims(variable))
