"""Steps that call a user's function. Its variables are in their natural coordinates."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hierbayes.sampling.steps.block import Block, Point
from hierbayes.sampling.target import Target

type Conditional = Callable[[Point, np.random.Generator], Any]
type Propose = Callable[[Point, np.random.Generator], tuple[Mapping[str, Any], float]]


class _UserStep(Block):
    def __init__(self, target: Target, names: list[str], function: Callable[..., Any]) -> None:
        super().__init__(target, names)
        self.function = function

    def flatten(self, values: Mapping[str, Any]) -> np.ndarray:
        for name in self.names:
            shape, value = self.target.shapes[name], values[name]
            if np.shape(value) != shape:
                raise ValueError(f"{name}: has shape {shape}, but was given {np.shape(value)}.")
            if name in self.target.discrete and np.any(np.mod(value, 1)):
                raise ValueError(f"{name}: is discrete, but was given {value}.")
        return np.concatenate([values[name] for name in self.names], axis=None, dtype=float)


class UserConditional(_UserStep):
    """Take the user's draw from the conditional distribution on trust."""

    def __init__(self, target: Target, key: str | tuple[str, ...], function: Conditional) -> None:
        self.is_single = isinstance(key, str)
        super().__init__(target, [key] if isinstance(key, str) else list(key), function)

    def move(self, x: np.ndarray) -> dict[str, Any]:
        drawn = self.function(self.target.point(x), self.rng)
        drawn = [drawn] if self.is_single else drawn
        x[self.index] = self.flatten(dict(zip(self.names, drawn, strict=True)))
        if self.target.logp(x) == -np.inf:
            raise ValueError(
                f"The conditional of {self.names} drew a value of zero density: {drawn}"
            )
        return {"acceptance_rate": 1.0}


class UserProposal(_UserStep):
    """Metropolis-Hastings with the user's proposal."""

    def move(self, x: np.ndarray) -> dict[str, Any]:
        result = self.function(self.target.point(x), self.rng)
        if not isinstance(result, tuple):
            raise TypeError(
                "A proposal returns (new values, log q(old | new) - log q(new | old)). "
                "The second is 0 for a symmetric one."
            )
        new, log_correction = result
        if unknown := new.keys() - self.target.rvs.keys():
            raise ValueError(f"The proposal moved {sorted(unknown)}, which are not free variables.")
        old = {
            name: x[piece].reshape(self.target.shapes[name])
            for name, piece in self.target.slices.items()
        }
        values, here = self.flatten(old | dict(new)), self.target.logp(x)
        return self.accept(
            x, values, self.target.logp(self.moved(x, values)) - here + log_correction
        )
