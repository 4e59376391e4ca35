"""Evaluate a model's variables at posterior draws."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from hierbayes.kernels.programs import program
from hierbayes.sampling.progress import progress

_PIECE = 2**18


class _Blanks:
    """A `Noise` whose tensors are inputs, to be filled by NumPy."""

    def __init__(self, rows: int) -> None:
        self.rows, self.kinds = rows, dict[Variable, str]()

    def __call__(self, kind: str, lead: tuple[int, ...] = ()) -> Variable:
        blank = pt.tensor(dtype="float64", shape=(*lead, None))
        self.kinds[blank] = kind
        return blank


class PosteriorDraws:
    """The `Draws` of arrays by name, each of shape (chain, draw, ...)."""

    def __init__(self, model: pm.Model, variables: Mapping[str, np.ndarray]) -> None:
        self.model, self._variables = model, variables
        self.size: int = prod(next(iter(variables.values())).shape[:2])

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._variables:
            raise ValueError(f"This fit is not of this model: it has no draws of {name!r}.")
        values = self._variables[name]
        return values.reshape(self.size, *values.shape[2:])

    def has(self, name: str) -> bool:
        return name in self._variables

    def thinned(self, count: int) -> PosteriorDraws:
        step = max(self.size // count, 1)
        return PosteriorDraws(self.model, {n: v[:, ::step] for n, v in self._variables.items()})

    def _function(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable]
    ) -> tuple[Any, list]:
        found = set(ancestors(outputs, blockers=self.model.basic_RVs))
        values = {rv: rv.type() for rv in self.model.free_RVs if rv in found}
        observed = {rv: self.model.rvs_to_values[rv] for rv in self.model.observed_RVs}
        outputs = replace_rvs_by_values(outputs, rvs_to_values=values | observed)
        # The first input gives the number of draws to an expression that has no other.
        inputs = [pt.dscalar(), *values.values(), *inputs]
        run = program(inputs, outputs, [], batched=True, as_is=True).bind([])
        return run, [np.zeros(self.size), *(self[rv.name] for rv in values)]

    def evaluate(self, outputs: Sequence[Any], given: Any = None) -> list[np.ndarray]:
        run, stored = self._function([*(given or {})], outputs)
        return run(*stored, *(given or {}).values())

    def simulate(
        self,
        make: Callable[[Any], Sequence[Any]],
        rows: int,
        rng: np.random.Generator,
        given: Any = None,
    ) -> list[np.ndarray]:
        outputs = make(noise := _Blanks(rows))
        run, stored = self._function([*(given or {}), *noise.kinds], outputs)
        stored += (given or {}).values()
        shapes = [(*blank.type.shape[:-1], rows) for blank in noise.kinds]
        step, results = max(1, _PIECE // max([rows, *map(prod, shapes)])), list[np.ndarray]()
        with progress("Drawing", self.size) as tick:
            for start in range(0, self.size, step):
                piece = slice(start, start + (count := min(step, self.size - start)))
                randoms = [
                    getattr(rng, kind)(size=(count, *shape))
                    for kind, shape in zip(noise.kinds.values(), shapes, strict=True)
                ]
                found = run(*(values[piece] for values in stored), *randoms)
                results = results or [np.empty((self.size, *f.shape[1:])) for f in found]
                for result, values in zip(results, found, strict=True):
                    result[piece] = values
                tick(count)
        return results


def flattened(variables: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Merge the chain and draw axes."""
    return {name: values.reshape(-1, *values.shape[2:]) for name, values in variables.items()}
