"""The graphs of a model as functions of one flat vector, shared by all models like it."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import is_dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from cachetools import LRUCache
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.transforms import Interval
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.abstract import MeasurableOp
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.transforms import IntervalTransform, Transform
from pymc.logprob.utils import replace_rvs_by_values
from pymc.pytensorf import find_rng_nodes
from pytensor.gradient import disconnected_grad
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from hierbayes.kernels.programs import Program, interpret
from hierbayes.kernels.signature import is_foreign, signature

type Transforms = Mapping[str, Transform | None]

_known: LRUCache = LRUCache(maxsize=32)


def as_tensor(variable: Any) -> Variable:
    """Drop the dim labels that variables made with ``pymc.dims`` carry."""
    return pt.as_tensor(variable, allow_xtensor_conversion=True)


def structure_of(model: pm.Model, transforms: Transforms) -> tuple[Structure, list[Any]]:
    """Return the model's structure under these replaced transforms, and its data's values."""
    graphs = [*model.basic_RVs, *model.potentials, *model.deterministics]
    key: list[Any] = [len(model.free_RVs), len(model.observed_RVs), len(model.potentials)]
    key += [variable.name for variable in graphs]
    graphs += [model.rvs_to_values[rv] for rv in model.observed_RVs]
    for rv in model.free_RVs:
        transform, start = model.rvs_to_transforms[rv], model.rvs_to_initial_values.get(rv)
        key.append(type(transform))
        if is_dataclass(transform):
            key.append(repr(transform))
        elif type(transform) in (IntervalTransform, Interval):
            # Its bounds are all that matter, and are far quicker to get than its graph.
            ends = transform.args_fn(*rv.owner.inputs)
            key.append(tuple(end is None for end in ends))
            graphs += [as_tensor(end) for end in ends if end is not None]
        elif transform is not None and vars(transform):
            graphs.append(transform.backward(model.rvs_to_values[rv], *rv.owner.inputs))
        key.append(start if start is None or isinstance(start, str) else "value")
        if key[-1] == "value":
            graphs.append(as_tensor(start))
    shape, data = signature(graphs)
    full_key = shape, tuple(key), tuple(sorted(transforms.items()))
    structure = _known.get(full_key)
    if structure is None:
        structure = Structure(model, transforms, data)
        if not _has_users_density(model):
            _known[full_key] = structure
    return structure, [variable.get_value(borrow=True) for variable in data]


def _has_users_density(model: pm.Model) -> bool:
    """Whether deriving the density calls a user's Python, which may read anything at all."""
    ops = [v.owner.op for v in ancestors(model.basic_RVs) if v.owner]
    return any(
        isinstance(op, CustomDistRV | CustomSymbolicDistRV)
        or (isinstance(op, MeasurableOp) and is_foreign(op))
        for op in ops
    ) or any(t is not None and is_foreign(t) for t in model.rvs_to_transforms.values())


class Structure:
    """A snapshot of a model, which a user may go on to change, and its programs.

    Programs take the values of `data`, followed by the shape of each free variable.
    """

    def __init__(self, model: pm.Model, transforms: Transforms, data: list[Variable]) -> None:
        for rv in model.free_RVs:
            if isinstance(rv.owner.op, CensoredRV) and rv.dtype.startswith("float"):
                raise ValueError(
                    f"{rv.name}: an unobserved Censored variable has a point mass, which no "
                    "sampler can land on. Sample it uncensored, and clip it in a Deterministic."
                )
        self.observed, self.potentials = list(model.observed_RVs), list(model.potentials)
        self.deterministics = list(model.deterministics)
        self.initvals = dict(model.rvs_to_initial_values)
        self.transforms = {
            rv: transforms.get(rv.name, model.rvs_to_transforms[rv]) for rv in model.free_RVs
        }
        # A transform such as `ordered` can be the only thing that restricts a variable.
        self._implied = {
            rv: model.rvs_to_transforms[rv]
            for rv in model.free_RVs
            if self.transforms[rv] is None and model.rvs_to_transforms[rv] is not None
        }
        self.values = dict(model.rvs_to_values)
        for rv in model.free_RVs:
            if rv.name in transforms:
                self.values[rv] = rv.type(name=rv.name)
        self.rvs = list(model.free_RVs)
        # Variables of known size go first, so that their places in the vector are constants.
        self.free = sorted(self.rvs, key=lambda rv: None in self.values[rv].type.shape)
        self.data = data
        self._shapes = [pt.tensor(dtype="int64", shape=(self.values[rv].ndim,)) for rv in self.free]
        self._made: dict[Hashable, Any] = {}

    def once[T](self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what ``make`` gave the first time it was asked for under this key."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def is_random(self, expression: Variable) -> bool:
        """Whether an expression depends on a free variable."""
        return any(variable in self.transforms for variable in ancestors([expression]))

    def with_values(self, expressions: list[Variable]) -> list[Variable]:
        """Express random variables through the values that the sampler moves."""
        replaced = replace_rvs_by_values(
            expressions, rvs_to_values=self.values, rvs_to_transforms=self.transforms
        )
        return list(map(as_tensor, replaced))

    @cached_property
    def terms(self) -> list[Variable]:
        """The terms of the log density, not yet summed, Jacobians included."""
        terms = transformed_conditional_logp(
            [*self.rvs, *self.observed],
            rvs_to_values=self.values,
            rvs_to_transforms=self.transforms,
        )
        limits = [
            pt.switch(pt.isnan(as_tensor(transform.forward(rv, *rv.owner.inputs))), -np.inf, 0.0)
            for rv, transform in self._implied.items()
        ]
        return [*map(as_tensor, terms), *self.with_values([*self.potentials, *limits])]

    @property
    def logp(self) -> Variable:
        """The log density."""
        return pt.add(*(term.sum() for term in self.terms), 0.0).astype("float64")

    def on_vector(
        self, expressions: list[Variable]
    ) -> tuple[list[Variable], list[Variable], list[Variable]]:
        """Return the inputs, outputs and data of a program that takes the flat vector."""
        shapes = [self.values[rv].type.shape for rv in self.free]
        size = None if any(None in shape for shape in shapes) else sum(map(prod, shapes))
        vector, start, pieces = pt.vector(dtype="float64", shape=(size,)), 0, {}
        for rv, given in zip(self.free, self._shapes, strict=True):
            value = self.values[rv]
            shape = [given[i] if n is None else n for i, n in enumerate(value.type.shape)]
            piece = vector[start : start + prod(shape)] if shape else vector[start]
            start += prod(shape)
            if len(shape) > 1:
                piece = piece.reshape(shape)
            piece = pt.specify_shape(piece, value.type.shape) if shape else piece
            if not value.dtype.startswith("float"):
                piece = disconnected_grad(piece)
            pieces[value] = value.type.filter_variable(piece.astype(value.dtype))
        outputs = graph_replace(expressions, pieces, strict=False)
        return [vector], outputs, [*self.data, *self._shapes]

    def from_natural(self) -> tuple[list[Variable], list[Variable], list[Variable]]:
        """Return the program from the variables' own values to the flat vector's pieces."""
        natural = {rv: as_tensor(rv).type() for rv in self.free}
        pieces = [
            rv if (t := self.transforms[rv]) is None else t.forward(rv, *rv.owner.inputs)
            for rv in self.free
        ]
        given = {rv: rv.type.filter_variable(value) for rv, value in natural.items()}
        outputs = replace_rvs_by_values(pieces, rvs_to_values={**self.values, **given})
        return list(natural.values()), list(map(as_tensor, outputs)), [*self.data, *self._shapes]

    def first_values(self, *, from_prior: bool) -> tuple[Program, int]:
        """Return the program for PyMC's starting point, or for a draw from the proper priors.

        It takes `data` alone, and as inputs the stated number of random generators.
        """
        proper = [rv for rv in self.rvs if not isinstance(rv.owner.op, pm.Flat | pm.HalfFlat)]
        values = make_initial_point_expression(
            free_rvs=self.rvs,
            rvs_to_transforms=self.transforms,
            initval_strategies=self.initvals | dict.fromkeys(proper if from_prior else [], "prior"),
            return_transformed=True,
        )
        outputs = [as_tensor(values[self.rvs.index(rv)]) for rv in self.free]
        generators = find_rng_nodes(outputs)
        return interpret(generators, outputs, self.data), len(generators)
