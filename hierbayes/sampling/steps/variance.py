"""Redraw the variance of a field, with the field itself held still."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from hierbayes.distributions.protocol import Field
from hierbayes.kernels.programs import program
from hierbayes.sampling.steps.block import Block
from hierbayes.sampling.target import Target


class ConjugateVariance(Block):
    """The field proposes from the conditional that it knows. An accept step follows, which always
    accepts unless a user has changed the model, and keeps the chain correct if so."""

    def __init__(self, target: Target, field: Field) -> None:
        super().__init__(target, [str(field.variance)])
        # The coordinates of the field, and of anything else below the variance, move with it.
        self.field, self.index = field, np.arange(target.dim)
        self.natural = target.with_transforms(dict.fromkeys(target.rvs))

    def _logp(self, values: dict[str, np.ndarray]) -> float:
        """Return the terms of the density, in natural coordinates, that the variance is part of."""
        natural, (name,) = self.natural, self.names
        s = natural.structure

        def make() -> Any:
            terms = [t.sum() for t in s.terms if s.values[natural.rvs[name]] in ancestors([t])]
            return program(*s.on_vector([pt.add(*terms, 0.0)]), as_is=True, compiled=False)

        x = np.concatenate([values[name] for name in natural.rvs], axis=None)
        return float(natural.function(("touching", name), make)(x)[0])

    def move(self, x: np.ndarray) -> dict[str, Any]:
        old, (name,) = self.target.point(x), self.names
        drawn, log_correction = self.field.redraw(old[self.field.variable], old[name], self.rng)
        new = old | {name: drawn}
        log_ratio = self._logp(new) - self._logp(old) + log_correction
        moved = self.target.vectors({key: value[None] for key, value in new.items()})[0]
        return self.accept(x, moved, log_ratio if np.isfinite(moved).all() else -np.inf)
