"""A user's function from named parameters to an array, in PyTensor or in any Python."""

import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from timeit import timeit
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.data.columns import plain
from hierbayes.distributions.typical import drawn, substituted, typical
from hierbayes.kernels.calls import arguments_of, call
from hierbayes.models.drafts import Draft
from hierbayes.models.functions import argument_names
from hierbayes.models.parts import Scope
from hierbayes.models.priors import Parameter, check_belongs, check_prior, shape_of

_SLOW = 0.05
_PROBES = 2


def is_function(value: Any) -> bool:
    """Whether a value depends on parameters: a function, or an expression of a model's."""
    return callable(value) or isinstance(value, Variable)


class VectorFunction:
    """It declares the function's parameters, and tries it at a few values from their priors.

    A function that works on PyTensor variables becomes part of the graph. Any other is called
    with numbers, and has no gradient. ``leading`` are fixed first arguments. ``**kwargs`` gets
    every prior that is not ``taken``. A result with an astropy unit is converted to ``unit``.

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
        unit: Any = None,
    ) -> None:
        function = given if callable(given) else lambda: given
        priors = _declared(label, function, draft, len(leading), taken)
        self._inputs = {n: pt.tensor(dtype="float64", shape=shape_of(p)) for n, p in priors.items()}

        def bound(**values: Any) -> Any:
            result = function(*leading, **values)
            is_convertible = unit is not None and getattr(result, "unit", None) is not None
            return result.unit.to(unit, result.value) if is_convertible else plain(result, label)

        centre, rng = {n: typical(p)[()] for n, p in priors.items()}, np.random.default_rng(0)
        draws = {name: drawn(prior, _PROBES, rng) for name, prior in priors.items()}
        points = [centre, *({name: v[i] for name, v in draws.items()} for i in range(_PROBES))]
        if (output := self._traced(label, bound, points, draft)) is None:
            output, value = self._called(label, bound, centre)
        else:
            value = self._at(output, centre)
        if value.shape != shape and (value.ndim or len(shape) > 1):
            raise ValueError(f"{label}: must have shape {shape}, but has {value.shape}.")
        self.typical = np.broadcast_to(value, shape)
        self._output = pt.specify_shape(output, shape) if value.ndim else pt.full(shape, output)

    def __call__(self, scope: Scope) -> Variable:
        return substituted(self._output, {blank: scope[n] for n, blank in self._inputs.items()})

    def _at(self, output: Variable, point: dict[str, Any]) -> np.ndarray:
        numbers = {self._inputs[name]: pt.as_tensor(value) for name, value in point.items()}
        return typical(substituted(output, numbers))

    def _traced(self, label: str, bound: Any, points: list[Any], draft: Draft) -> Variable | None:
        """Return the function's graph, if it has one that agrees with calling it on numbers.

        Much of NumPy takes a tensor for one object, and gives something else with no error. Nothing
        can be assumed of what a user's code raises.
        """
        results: list[tuple[Any, Any]] = []
        for point in points:
            with suppress(Exception), np.errstate(all="ignore"):
                results.append((point, bound(**point)))
        try:
            output = pt.as_tensor(bound(**self._inputs)).astype("float64")
        except Exception:
            return None
        check_belongs(label, output, draft.model)
        for point, result in results:
            if not isinstance(result, Variable):
                ours, theirs = self._at(output, point), np.asarray(result, float)
                if ours.shape != theirs.shape or not np.allclose(ours, theirs, 1e-7, 0, True):
                    return None
        return output

    def _called(
        self, label: str, bound: Any, centre: dict[str, Any]
    ) -> tuple[Variable, np.ndarray]:
        from hierbayes.learned import Emulator

        uses, result = Emulator.uses, bound(**centre)
        if Emulator.uses > uses:
            raise ValueError(
                f"{label}: the code around the Emulator needs numbers, so the emulator would never "
                "be used. Move that code inside it, or write it with pm.math and arithmetic."
            )
        if isinstance(result, Variable | None):
            raise ValueError(
                f"{label}: the function returns nothing, or mixes PyTensor with Python that needs "
                "numbers. Use pm.math.where in place of `if`, or write all of it with NumPy."
            )
        if (seconds := timeit(lambda: bound(**centre), number=1)) > _SLOW:
            warnings.warn(
                f"{label}: one call takes {seconds:.2g} s, and a fit needs 10,000 or more. "
                "Wrap the function in hb.learned.Emulator.",
                stacklevel=4,
            )
        return call(bound, self._inputs, np.shape(result)), np.asarray(result, float)


def _declared(
    label: str, function: Callable[..., Any], draft: Draft, skipped: int, taken: Collection[str]
) -> dict[str, Any]:
    """Declare the function's parameters, and return their priors."""
    names = argument_names(function, draft.priors)[skipped:]
    if any(a.kind == a.VAR_KEYWORD for a in arguments_of(function).parameters.values()):
        names += [name for name in draft.priors if name not in {*names, *taken}]
    if bare := [name for name in names if name not in draft.priors]:
        raise ValueError(f"priors: give one for each of {label}'s parameters: {bare}.")
    for name in names:
        check_prior(name, draft.priors[name], draft.model, Parameter(None), ())
    draft.declare({n: Parameter(None) for n in names if draft.parameters.get(n) != Parameter(None)})
    return {name: draft.priors[name] for name in names}
