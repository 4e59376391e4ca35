"""A model's posterior as functions of one flat vector."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property, lru_cache, partial
from math import inf
from typing import Any

import numpy as np
import pymc as pm
from pymc.logprob.transforms import CircularTransform
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable

from hierbayes.kernels.jax_programs import is_jax_mode
from hierbayes.kernels.programs import Function, Program, interpret, jax_program, program
from hierbayes.sampling.labels import Sorter
from hierbayes.sampling.structure import Transforms, structure_of

# With no more numbers than this in a model, its density costs less than a sampler's bookkeeping.
CHEAP = 500


class Target:
    """The density that a sampler explores.

    ``transforms`` replaces the model's own transforms by name. None keeps a variable in its
    natural coordinates. Discrete values are held in the vector as floats. Unless it is
    ``compiled``, the density runs on NumPy.
    """

    def __init__(
        self, model: pm.Model, transforms: Transforms | None = None, compiled: bool = True
    ) -> None:
        self.model, self.transforms, self.compiled = model, dict(transforms or {}), compiled
        self.structure, self._data = structure_of(model, self.transforms)
        values = self._first_values(from_prior=False)(np.random.default_rng(0))
        self.rvs = {rv.name: rv for rv in self.structure.free}
        self.shapes = {name: np.shape(value) for name, value in zip(self.rvs, values, strict=True)}
        ends = np.cumsum([np.size(value) for value in values]).tolist()
        self.slices = dict(zip(self.rvs, map(slice, [0, *ends], ends, strict=False), strict=False))
        # PyMC's starting point for a truncated variable can lie on the bound, at infinity here.
        self.support_point = np.nan_to_num(
            np.concatenate(values, axis=None, dtype=float), posinf=0, neginf=0
        )
        self.dim = len(self.support_point)
        self.discrete = [name for name, rv in self.rvs.items() if not rv.dtype.startswith("float")]
        transforms = {rv.name: t for rv, t in self.structure.transforms.items()}
        self.angles = self.index(
            [n for n in self.rvs if isinstance(transforms[n], CircularTransform)]
        )
        self.last_error: Exception | None = None
        self._bound: dict[Hashable, Function] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Target, (self.model, self.transforms, self.compiled)

    def with_transforms(self, transforms: Transforms) -> Target:
        """Return the same posterior with exactly these transforms replaced."""
        is_same = transforms == self.transforms
        return self if is_same else Target(self.model, transforms, self.compiled)

    @cached_property
    def size(self) -> int:
        """How many numbers the parameters and observations hold: a guide to the density's cost.

        An observation counts ``work`` times, if its Op has that.
        """
        s = self.structure
        observed = self.evaluate("observed", lambda: s.observed, self.support_point)
        works = (getattr(rv.owner.op, "work", 1) for rv in s.observed)
        return self.dim + sum(np.size(v) * work for v, work in zip(observed, works, strict=True))

    @cached_property
    def sorter(self) -> Sorter:
        """It puts each point's mixture components in order."""
        return Sorter(self)

    def index(self, names: list[str]) -> np.ndarray:
        """Return the places of these variables in the vector."""
        return np.r_[(np.empty(0, int), *(self.slices[name] for name in names))]

    def function(self, key: Hashable, make: Callable[[], Program]) -> Function:
        """Return the structure's program under this key, made if need be, with this data."""
        if key not in self._bound:
            shapes = [np.array(shape, np.int64) for shape in self.shapes.values()]
            self._bound[key] = self.structure.once(key, make).bind([*self._data, *shapes])
        return self._bound[key]

    def evaluate(self, key: Hashable, make: Callable[[], list[Variable]], x: np.ndarray) -> Any:
        """Evaluate expressions of the structure's random variables at one point."""
        s = self.structure
        return self.function(key, lambda: interpret(*s.on_vector(s.with_values(make()))))(x)

    def _density(self, order: int = 0, *, batched: bool = False) -> Function:
        s, is_jax = self.structure, self.compiled and is_jax_mode()
        make = jax_program if is_jax else partial(program, compiled=self.compiled)
        return self.function(
            ("density", order, batched, self.compiled, is_jax),
            lambda: make(*s.on_vector([s.logp]), order=order, batched=batched),
        )

    def logps(self, points: np.ndarray) -> np.ndarray:
        """Return the log density of each point on the last axis; -inf where it is undefined.

        Searches come here with wild points, at which a user's function may well raise. That counts
        as undefined too, and is kept in `last_error`.
        """
        function = self._density(batched=True)

        def evaluate(batch: np.ndarray) -> np.ndarray:
            try:
                return function(batch)[0]
            except (ArithmeticError, IndexError, ValueError) as error:
                self.last_error = error
            if len(batch) == 1:
                return np.array([-inf])
            return np.concatenate([evaluate(point) for point in batch[:, None]])

        flat = points.reshape(-1, self.dim)
        if np.isfinite(flat).all():
            logp = evaluate(flat)
        else:
            finite, logp = np.isfinite(flat).all(axis=1), np.full(len(flat), -inf)
            logp[finite] = evaluate(flat[finite]) if finite.any() else []
        return np.where(logp < inf, logp, -inf).reshape(points.shape[:-1])

    @cached_property
    def logp(self) -> Callable[[np.ndarray], float]:
        """The log density of one point. It remembers the last few, which steps ask for again."""
        function = self._density()

        @lru_cache(maxsize=4)
        def remembered(point: bytes) -> float:
            logp = float(function(np.frombuffer(point).copy())[0])
            return logp if logp < inf else -inf

        return lambda x: remembered(x.tobytes())

    def _derivative(self, order: int) -> Function | None:
        def exists() -> bool:
            try:
                self._density(order)
            except NotImplementedError, NullTypeGradError:
                return False
            return True

        return self._density(order) if self.structure.once(("exists", order), exists) else None

    @cached_property
    def gradient(self) -> Any:
        """``x -> (logp, gradient)``, or None if the model has no gradient."""
        return self._derivative(1)

    @cached_property
    def curvature(self) -> Any:
        """``(x, v) -> (logp, gradient, Hessian @ v)``, or None if there is no Hessian."""
        return self._derivative(2)

    def _first_values(self, *, from_prior: bool) -> Callable[[np.random.Generator], Any]:
        made, generators = self.structure.once(
            ("first", from_prior), lambda: self.structure.first_values(from_prior=from_prior)
        )
        function = made.bind(self._data)
        return lambda rng: function(*[rng] * generators)

    def prior_draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw from the prior. Improper variables stay at the support point, as all do if a
        distribution cannot be drawn from."""
        try:
            draw = self._first_values(from_prior=True)
            return np.array(
                [np.concatenate(draw(rng), axis=None, dtype=float) for _ in range(count)]
            )
        except NotImplementedError, ValueError:
            return np.tile(self.support_point, (count, 1))

    def variables(self, points: np.ndarray, *, derived: bool = False) -> dict[str, np.ndarray]:
        """Return the free variables' own values, and Deterministics if asked, at each point."""
        s = self.structure
        wanted = [*s.rvs, *(s.deterministics if derived else [])]
        function = self.function(
            ("variables", derived),
            lambda: program(*s.on_vector(s.with_values(wanted)), batched=True),
        )
        return {v.name: values for v, values in zip(wanted, function(points), strict=True)}

    def point(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """Return a copy of the free variables' own values at one point."""
        values = self.evaluate("point", lambda: self.structure.free, x)
        return {name: np.array(value) for name, value in zip(self.rvs, values, strict=True)}

    def point_with(self, start: Mapping[str, Any]) -> np.ndarray:
        """Return the support point, with some variables at other values."""
        values = self.variables(self.support_point[None])
        for name, value in start.items():
            if name not in values:
                raise ValueError(f"start: {name!r} is not one of the free variables {[*values]}.")
            values[name] = np.broadcast_to(value, values[name].shape).astype(values[name].dtype)
        return self.vectors(values)[0]

    def vectors(self, variables: Mapping[str, np.ndarray]) -> np.ndarray:
        """Invert `variables`."""
        function = self.function(
            "vectors", lambda: program(*self.structure.from_natural(), batched=True)
        )
        pieces = function(*(variables[name] for name in self.rvs))
        return np.hstack([piece.reshape(len(piece), -1) for piece in pieces], dtype=float)

    def from_other(self, other: Target, points: np.ndarray) -> np.ndarray:
        """Move points into these coordinates from another parameterisation of the model."""
        is_same = (other.transforms, other.slices) == (self.transforms, self.slices)
        return points if is_same else self.vectors(other.variables(points))
