"""Make a PyMC distribution from a tuple of tensors that knows its own density and draws."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _logprob
from pytensor.graph.basic import Apply, Variable


class Noise:
    """Independent random tensors. Each has the given leading axes, and then one value a row."""

    def __init__(self, rng: Variable, rows: Variable) -> None:
        self.rng, self.rows = rng, rows

    def __call__(self, kind: str, lead: tuple[int, ...] = (), rows: Any = None) -> Variable:
        """Draw from the standard form of ``"normal"`` or ``"uniform"``."""
        draw, size = getattr(pt.random, kind), (*lead, self.rows if rows is None else rows)
        self.rng, values = draw(0.0, 1.0, size=size, rng=self.rng, return_next_rng=True)
        return values

    def poisson(self, rate: Variable) -> Variable:
        self.rng, counts = pt.random.poisson(rate, rng=self.rng, return_next_rng=True)
        return counts


class Law(Protocol):
    """A named tuple, which may nest others. Its leaves are tensors, or anything hashable.

    One that ``is_joint`` has a single log density for all its rows. ``shown`` is how
    many of its tensors describe a prior, if the rest only guide the sampler.
    """

    @property
    def length(self) -> Variable:
        """The number of rows, which are independent, and lie on the value's first axis."""

    def logp(self, value: Variable) -> Variable:
        """Return each row's log density."""

    def draw(self, noise: Noise) -> Variable:
        """Return a random value."""


def mapped(function: Callable[[Any], Any], tree: Any, kind: type = Variable) -> Any:
    """Return a copy of nested tuples, with a function applied to each tensor in them."""
    if isinstance(tree, tuple):
        return getattr(type(tree), "_make", tuple)(mapped(function, t, kind) for t in tree)
    return function(tree) if isinstance(tree, kind) else tree


@dataclass(frozen=True)
class _Input:
    place: int


class LawRV(SymbolicRandomVariable):
    """The distribution of a `Law`. ``offers`` is the `Likelihood` of an observed one."""

    name = "law"
    default_output = 1
    form: Any
    offers: Any

    def law(self, inputs: Any) -> Any:
        return mapped(lambda slot: inputs[slot.place + 1], self.form, _Input)

    def update(self, node: Apply) -> dict[Variable, Variable]:
        return {node.inputs[0]: node.outputs[0]}

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, LawRV)
            and (self.form, self.offers) == (other.form, other.offers)
            and super().__eq__(other)
        )

    def __hash__(self) -> int:
        return hash((self.form, self.offers))


def law_rv(law: Law, offers: Any = None) -> Variable:
    """Return an unregistered `LawRV`."""
    inputs: dict[Variable, _Input] = {}
    form = mapped(lambda tensor: inputs.setdefault(tensor, _Input(len(inputs))), law)
    op = _op(type(law), form, tuple(tensor.type for tensor in inputs), offers)
    return op(pt.random.shared_rng(seed=None), *inputs)


@lru_cache(maxsize=256)
def _op(kind: type, form: Any, types: tuple[pt.TensorType, ...], offers: Any) -> LawRV:
    rng, inputs = pt.random.rng(), [tensor() for tensor in types]
    law = mapped(lambda slot: inputs[slot.place], form, _Input)
    draw = law.draw(noise := Noise(rng, law.length))
    op = LawRV(
        [rng, *inputs],
        [noise.rng, draw],
        ndim_supp=draw.ndim - 1 + getattr(form, "is_joint", False),
    )
    op.form, op.offers, op.shown = form, offers, getattr(form, "shown", None)
    op._print_name = (kind.__name__, f"\\operatorname{{{kind.__name__}}}")
    return op


@_logprob.register(LawRV)
def _logp(op: LawRV, values: list[Variable], *inputs: Variable, **_: Any) -> Variable:
    return op.law(inputs).logp(values[0])


@_support_point.register(LawRV)
def _start(op: LawRV, rv: Variable, *inputs: Variable) -> Variable:
    return op.law(inputs).guess if op.offers is None else pt.zeros_like(rv)


@_default_transform.register(LawRV)
def _transform(op: LawRV, rv: Variable) -> Any:
    return getattr(op.form, "transform", None)


def law_of(rv: Any) -> Any:
    """Return the law that a random variable follows."""
    return rv.owner.op.law(rv.owner.inputs)
