"""The family of densities that are mixtures of Gaussians."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.distributions.gaussians import LOG_2PI
from hierbayes.kernels.tracing import by_columns
from hierbayes.learned.baselines import unit_normal
from hierbayes.learned.families import Examples, Member, log_densities, log_sum
from hierbayes.learned.maximisation import Gaussians, best_count, improved, maximised, seeded
from hierbayes.sampling.seeds import check_count

_COUNTS, _MOST_FEATURES = (2, 3, 5, 8, 12, 18, 27, 40), 64
_SETTLED = 2e-4


def as_member(mixture: Gaussians) -> Member:
    """Return the log weights, the matrices that whiten the components, and their whitened means."""
    whiteners = np.tril(np.linalg.inv(np.linalg.cholesky(mixture.covariances)))
    return np.log(mixture.weights), whiteners, whiteners @ mixture.means[..., None]


@dataclass(frozen=True)
class GaussianMixture:
    """A mixture of Gaussians, of at most 64 features with those that are given.

    It is fitted to them all, and then conditioned. By default the number of ``components``, up to
    40, is chosen on the held-out rows.
    """

    components: int | None = None

    def __post_init__(self) -> None:
        check_count("components", self.components, 1)

    def fit(self, training: Examples, held: Examples, rng: np.random.Generator) -> list[Member]:
        columns = np.vstack([training.context, training.residuals])
        if len(columns) > _MOST_FEATURES:
            raise ValueError(f"A mixture takes at most {_MOST_FEATURES} features: {len(columns)}.")

        def fit(count: int) -> tuple[float, list[Member]]:
            if count == 1:
                return unit_normal(held.residuals) @ held.weights / len(held.weights), []
            step = partial(improved, columns, training.weights)
            member = as_member(maximised(step, seeded(columns, count, rng), _SETTLED)[1])
            (scores,) = by_columns(log_densities, (self,), held[:2], member)
            return scores @ held.weights / len(scores), [member]

        counts = [count for count in _COUNTS if count * 2 * len(columns) < columns.shape[1]]
        return best_count(fit, [self.components] if self.components else [1, *counts], 0.002)

    def _terms(self, member: Sequence[Any], columns: Variable, first: int = 0) -> Variable:
        """Return each component's log density of the features from ``first``, given the earlier."""
        _, whiteners, shifts = map(pt.as_tensor, member)
        count, last = whiteners.type.shape[0], columns.type.shape[0]
        mine = whiteners[:, first:last, :last]
        z = (mine.reshape((-1, last)) @ columns).reshape((count, last - first, columns.shape[1]))
        norms = pt.log(pt.diagonal(mine, first, 1, 2)).sum(axis=1, keepdims=True)
        return norms - 0.5 * (pt.sqr(z - shifts[:, first:last]) + LOG_2PI).sum(axis=1)

    def _log_shares(self, member: Sequence[Any], context: Variable) -> Variable:
        logs = pt.as_tensor(member[0])[:, None]
        logs = logs + self._terms(member, context) if context.type.shape[0] else logs
        return logs - log_sum(logs)

    def logp(self, member: Sequence[Any], residuals: Variable, context: Variable) -> Variable:
        given = context.type.shape[0]
        spread = pt.broadcast_to(context, (given, residuals.shape[1]))
        columns = pt.concatenate([spread, residuals]) if given else residuals
        return log_sum(self._log_shares(member, context) + self._terms(member, columns, given))

    def draw(
        self, member: Member, size: int, context: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        given, count = context.shape
        logs = member[0][:, None]
        logs = by_columns(_shares, (self,), [context], member)[0] if given else logs
        chosen = (logs + rng.gumbel(size=(len(logs), count))).argmax(axis=0)
        z = rng.standard_normal((size, count))
        for k, (whitener, shift) in enumerate(zip(*member[1:], strict=True)):
            mine = chosen == k
            moved = z[:, mine] + shift[given:] - whitener[given:, :given] @ context[:, mine]
            z[:, mine] = np.linalg.solve(whitener[given:, given:], moved)
        return z


def _shares(family: GaussianMixture, context: Variable, *member: Variable) -> list[Variable]:
    return [family._log_shares(member, context)]
