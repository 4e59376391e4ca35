"""The chance that a simulation is valid, or that an object is selected."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.kernels.tracing import by_columns
from hierbayes.learned.densities import Side, as_columns, like_rows
from hierbayes.learned.families import Examples, Member
from hierbayes.learned.features import Features
from hierbayes.learned.fitting import split
from hierbayes.learned.layers import Layer, forward, stack
from hierbayes.learned.reach import fit_reach
from hierbayes.learned.training import Network
from hierbayes.learned.warps import fit_warp


def _log_sigmoid(logits: Variable) -> Variable:
    return -pt.softplus(-logits)


@dataclass(frozen=True, kw_only=True)
class _Classifier(Network):
    """Its one residual is 1 for a valid simulation, and −1 for one that failed."""

    def start(self, order: np.ndarray, given: int, rng: np.random.Generator) -> list[Layer]:
        return stack(np.zeros(given), np.zeros(1, int), self.widths(1), rng)

    def logp(self, member: Sequence[Any], residuals: Variable, context: Variable) -> Variable:
        return _log_sigmoid(residuals * forward(member, context)).sum(axis=0)

    def plain(self, examples: Examples) -> np.ndarray:
        (signs,) = examples.residuals
        return np.log((len(signs) + signs * signs.sum() + 1) / (2 * len(signs) + 2))


@dataclass(frozen=True, eq=False)
class Validity:
    """P(valid | θ): the average of some networks' log odds, or with none the overall ``odds``."""

    given: Side
    odds: float
    members: tuple[Member, ...]

    def logits(self, theta: Variable) -> Variable:
        """Return the log odds for flat rows on the last axis."""
        if not self.members:
            return pt.zeros_like(theta[..., 0]) + self.odds
        context = self.given.reach.warp.forward(as_columns(theta))
        each = [forward([a.astype(float) for a in member], context) for member in self.members]
        return like_rows(sum(each) / len(each), theta)

    def log_chance(self, theta: Variable, is_valid: Any = True) -> Variable:
        """Return the log of the chance of being valid, or of not being."""
        return _log_sigmoid(self.logits(theta) * (2.0 * is_valid - 1))

    def chance(self, theta: np.ndarray) -> np.ndarray:
        """Return the chance itself, for numbers."""
        (logs,) = by_columns(_log_chances, (self,), [theta.reshape(-1, theta.shape[-1]).T])
        return np.exp(logs).reshape(theta.shape[:-1])


def _log_chances(validity: Validity, columns: Variable) -> list[Variable]:
    return [validity.log_chance(columns.T)]


def fit_validity(
    features: Features, theta: np.ndarray, is_valid: np.ndarray, rng: np.random.Generator
) -> Validity:
    """Learn where simulations fail."""
    warp, signs = fit_warp(theta), 2.0 * is_valid[None] - 1
    context = warp.forward(theta.T)
    training, held = [
        Examples(signs[:, i], context[:, i], np.ones(len(i))) for i in split(context.T, rng)
    ]
    side = Side(features, fit_reach(warp, rng.permutation(theta)))
    odds = float(np.log(is_valid.sum() / (~is_valid).sum()))
    return Validity(side, odds, tuple(_Classifier(networks=2).fit(training, held, rng)))
