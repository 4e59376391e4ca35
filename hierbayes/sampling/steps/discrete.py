"""Steps for discrete variables, vectorised where their elements are conditionally independent."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from hierbayes.kernels.programs import program
from hierbayes.sampling.steps.block import Block
from hierbayes.sampling.steps.separable import elementwise_logp
from hierbayes.sampling.target import Target

_MOST_VALUES = 256
# From this many values, one batched call beats a call for each.
_WORTH_BATCHING = 16


def discrete_step(target: Target, name: str) -> Block:
    """Return an exact step if the variable has few possible values, or else a random walk."""
    op = target.rvs[name].owner.op
    if op.ndim_supp:
        raise ValueError(
            f"{name}: no built-in step keeps the constraints of a multivariate discrete variable. "
            "Give its conditional with Gibbs(conditionals=...), or sum it out of the model."
        )
    low, high = support(target, name)
    return (Enumeration if high - low < _MOST_VALUES else IntegerWalk)(target, name, low, high)


def support(target: Target, name: str) -> tuple[float, float]:
    """Return the least and greatest value of any element, where those are known and fixed."""
    op, inputs = target.rvs[name].owner.op, target.rvs[name].owner.inputs
    if isinstance(op, pm.Bernoulli):
        return 0, 1
    if isinstance(op, pm.Categorical):
        ends = 0, inputs[-1].shape[-1] - 1
    elif isinstance(op, pm.DiscreteUniform) and not any(map(target.structure.is_random, inputs)):
        ends = inputs[-2], inputs[-1]
    elif isinstance(op, pm.Binomial | pm.BetaBinomial) and not target.structure.is_random(
        inputs[2]
    ):
        ends = 0, inputs[2]
    else:
        return -np.inf, np.inf
    low, high = target.evaluate(
        ("support", name), lambda: list(map(pt.as_tensor, ends)), target.support_point
    )
    return int(np.min(low)), int(np.max(high))


class _Discrete(Block):
    """It updates ``groups`` of elements in turn: all at once, or one by one."""

    def __init__(self, target: Target, name: str, low: float, high: float) -> None:
        super().__init__(target, [name])
        self.low, self.high = low, high
        self.is_separable = len(self.index) > 1 and self._graph() is not None
        self.groups = self.index[None] if self.is_separable else self.index[:, None]

    def _graph(self) -> Any:
        structure, rv = self.target.structure, self.target.rvs[self.names[0]]
        return structure.once(
            ("separated", rv.name), lambda: elementwise_logp(structure.terms, structure.values[rv])
        )

    def logp(self, x: np.ndarray, group: np.ndarray, values: Any) -> np.ndarray:
        """Return each element's conditional log density at ``values``, up to a constant."""
        x = x.copy()
        x[group] = values
        if not self.is_separable:
            return np.array([self.target.logp(x)])
        function = self.target.function(
            ("elementwise", self.names[0]),
            lambda: program(*self.target.structure.on_vector([self._graph()])),
        )
        logp = function(x)[0]
        return np.where(logp < np.inf, logp, -np.inf)


class Enumeration(_Discrete):
    """Draw each element exactly, from the densities of all its values."""

    def move(self, x: np.ndarray) -> dict[str, Any]:
        values = np.arange(self.low, self.high + 1)
        for group in self.groups:
            if len(group) == 1 and len(values) >= _WORTH_BATCHING:
                points = np.tile(x, (len(values), 1))
                points[:, group] = values[:, None]
                logp = self.target.logps(points)[:, None]
            else:
                logp = np.array([self.logp(x, group, value) for value in values])
            x[group] = values[(logp + self.rng.gumbel(size=logp.shape)).argmax(axis=0)]
        return {"acceptance_rate": 1.0}


class IntegerWalk(_Discrete):
    """Metropolis with whole, non-zero jumps, whose size is tuned for each element."""

    def __init__(self, target: Target, name: str, low: float, high: float) -> None:
        super().__init__(target, name, low, high)
        self._log_size, self._age = np.zeros(self.groups.shape), 0

    def _is_possible(self, x: np.ndarray, group: np.ndarray, values: np.ndarray) -> np.ndarray:
        s, rv = self.target.structure, self.target.rvs[self.names[0]]
        prior = self.target.function(
            ("prior", rv.name), lambda: program(*s.on_vector([s.terms[s.rvs.index(rv)].ravel()]))
        )
        x = x.copy()
        x[group] = values
        return prior(x)[0][group - self.index[0]] > -np.inf

    def move(self, x: np.ndarray) -> dict[str, Any]:
        jumps = self.rng.standard_normal(self.groups.shape) * np.exp(self._log_size)
        jumps = np.copysign(np.floor(np.abs(jumps)) + 1, jumps)
        chances = np.empty(self.groups.shape)
        for k, group in enumerate(self.groups):
            old, new = x[group], x[group] + jumps[k]
            # A value outside the support may be used as an index, so it is never evaluated.
            new = np.where(self._is_possible(x, group, new), new, old)
            ratio = np.exp(np.minimum(self.logp(x, group, new) - self.logp(x, group, old), 0))
            chances[k] = np.where(new == old, 0.0, ratio)
            x[group] = np.where(self.rng.random(len(group)) < chances[k], new, old)
        if self.tune:
            self._age += 1
            self._log_size = (self._log_size + 3 * (chances - 0.35) / self._age**0.5).clip(-1, 30)
        return {"acceptance_rate": chances.mean()}
