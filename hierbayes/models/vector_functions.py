"""A user's function from named parameters to an array, in PyTensor or in any Python."""

import inspect
import warnings
from collections.abc import Collection
from contextlib import suppress
from timeit import timeit
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.distributions.typical import substituted, typical
from hierbayes.kernels.calls import call
from hierbayes.models.drafts import Draft, Scope
from hierbayes.models.functions import argument_names
from hierbayes.models.priors import Parameter, check_belongs, check_prior, shape_of

_SLOW = 0.05


def is_function(value: Any) -> bool:
    """Whether a value depends on parameters: a function, or an expression of a model's."""
    return callable(value) or isinstance(value, Variable)


class VectorFunction:
    """It declares the function's parameters, and tries it once, at the centre of their priors.

    A function that works on PyTensor variables becomes part of the graph. Any other is called
    with numbers, and has no gradient. ``leading`` are fixed first arguments. ``**kwargs`` gets
    every prior that is not ``taken``.

    Attributes
    ----------
    typical
        Its value at the centre of the priors.
    """

    def __init__(
        self,
        label: str,
        given: Any,
        draft: Draft,
        shape: tuple[int, ...],
        leading: tuple[Any, ...] = (),
        taken: Collection[str] = (),
    ) -> None:
        function = given if callable(given) else lambda: given
        names = argument_names(function, draft.priors)[len(leading) :]
        if any(a.kind == a.VAR_KEYWORD for a in inspect.signature(function).parameters.values()):
            names += [name for name in draft.priors if name not in {*names, *taken}]
        if bare := [name for name in names if name not in draft.priors]:
            raise ValueError(f"priors: give one for each of {label}'s parameters: {bare}.")
        for name in names:
            check_prior(name, draft.priors[name], draft.model, Parameter(None), ())
        draft.declare(
            {n: Parameter(None) for n in names if draft.parameters.get(n) != Parameter(None)}
        )
        self._inputs = {
            n: pt.tensor(dtype="float64", shape=shape_of(draft.priors[n])) for n in names
        }
        centre = {name: typical(draft.priors[name])[()] for name in names}

        def bound(**values: Any) -> Any:
            return function(*leading, **values)

        # Nothing can be assumed of what a user's code raises at the sight of a tensor or a number.
        traced = plain = None
        with suppress(Exception):
            plain = bound(**centre)
        with suppress(Exception):
            traced = pt.as_tensor(bound(**self._inputs)).astype("float64")
        if traced is not None:
            check_belongs(label, traced, draft.model)
            numbers = {self._inputs[name]: pt.as_tensor(v) for name, v in centre.items()}
            value = typical(substituted(traced, numbers))
        elif isinstance(plain := bound(**centre) if plain is None else plain, Variable | None):
            raise ValueError(
                f"{label}: the function returns nothing, or mixes PyTensor with Python that needs "
                "numbers. Use pm.math.where in place of `if`, or write all of it with NumPy."
            )
        if not isinstance(plain, Variable | None):
            plain = np.asarray(plain, float)
            # Code that catches errors can seem to work on tensors, and give something else.
            if traced is None or not _is_same(plain, value):
                traced, value = call(bound, self._inputs, plain.shape), plain
                if (seconds := timeit(lambda: bound(**centre), number=1)) > _SLOW:
                    warnings.warn(
                        f"{label}: one call takes {seconds:.2g} s, and a fit needs 10,000 or more. "
                        "Wrap the function in hb.learned.Emulator.",
                        stacklevel=3,
                    )
        if value.shape != shape and (value.ndim or len(shape) > 1):
            raise ValueError(f"{label}: must have shape {shape}, but has {value.shape}.")
        self.typical = np.broadcast_to(value, shape)
        self._output = pt.specify_shape(traced, shape) if value.ndim else pt.full(shape, traced)

    def __call__(self, scope: Scope) -> Variable:
        return substituted(self._output, {blank: scope[n] for n, blank in self._inputs.items()})


def _is_same(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and np.allclose(first, second, 1e-7, 0, equal_nan=True)
