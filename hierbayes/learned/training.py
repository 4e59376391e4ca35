"""The one loop that trains every network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.kernels.tracing import by_columns, traced
from hierbayes.learned.baselines import unit_normal
from hierbayes.learned.families import Examples, Member, log_densities
from hierbayes.learned.layers import Layer
from hierbayes.sampling.progress import progress
from hierbayes.sampling.seeds import check_count

_RATE, _WARM_UP, _COOLING = 0.008, 20, 0.7
_MOMENTUM, _MEMORY, _LONGEST_GRADIENT = 0.9, 0.98, 5.0
# A weight stays at zero unless its gradient over all the data is this many of its errors.
_SPARSITY, _LESS_SPARSE = 0.2, 0.06
# A network that fits its own rows no better than this, in log density, has room for more weights.
_LITTLE_OVERFIT = 0.12
# When the held-out rows are scored. A small set of rows can be overfitted very early.
_CHECKS = np.r_[0, 0.01, 0.02, 0.04, np.linspace(0.08, 1, 11)]
_TRIAL_SHARE = 0.3
# Another network is added if averaging two, and then three, raised the held-out score by this.
_WORTH_ANOTHER = (-np.inf, 0.035, 0.25, np.inf)
# If the rest of the first network's training gains less than this, later ones get only half.
_WORTH_FULL_LENGTH = 0.03
# One wild row must not decide between two fits.
_LEAST_LOGP = -30.0


@dataclass(frozen=True, kw_only=True)
class Network:
    """The settings that all networks share.

    Parameters
    ----------
    hidden
        The widths of the hidden layers. By default there are three, of 64 or more.
    networks
        How many to train and average. By default two to four, or none if a short trial finds
        nothing that the linear Gaussian fit has missed.
    epochs
        Passes over the data for each. By default there are 30·√rows steps, and at least 1,500.
    """

    hidden: tuple[int, ...] | None = None
    networks: int | None = None
    epochs: int | None = None

    def __post_init__(self) -> None:
        if self.hidden is not None:
            object.__setattr__(self, "hidden", tuple(map(int, np.ravel(self.hidden))))
        for name, value in vars(self).items():
            for count in value or [0] if isinstance(value, tuple) else [value]:
                check_count(name, count, 1)

    def widths(self, size: int) -> tuple[int, ...]:
        """Return the hidden layers' widths, for this many features."""
        return self.hidden or (int(np.clip(32 + 16 * (size // 2), 64, 256)),) * 3

    def start(self, order: np.ndarray, given: int, rng: np.random.Generator) -> list[Layer]:
        """Return its layers. ``order`` has each residual's place, and ``given`` counts context."""
        raise NotImplementedError

    def logp(self, member: Sequence[Any], residuals: Variable, context: Variable) -> Variable:
        """As for any `Family`. The member is each layer's weight and then its bias."""
        raise NotImplementedError

    def plain(self, examples: Examples) -> np.ndarray:
        """Return the log densities that it must beat to be of use."""
        return unit_normal(examples.residuals)

    def fit(self, training: Examples, held: Examples, rng: np.random.Generator) -> list[Member]:
        """As for any `Family`. Each network takes the features in another order."""
        from scipy.special import logsumexp

        size, rows = training.residuals.shape
        batch = int(np.clip(16 * round(rows**0.5 / 8), min(32, rows), 1024))
        steps = self.epochs * (rows // batch) if self.epochs else max(int(30 * rows**0.5), 1500)
        trainer, order = _Trainer(self, training, held, batch, rng), np.arange(size)
        layers = self.start(order, len(training.context), rng)
        if self.networks:
            found = [trainer.run(layers, None, steps, "Network 1")]
        else:
            first, trial = trainer.run(layers, None, int(_TRIAL_SHARE * steps), "Trial")
            if not trainer.is_better(trial, self.plain(held), 0.002):
                return []
            found = [trainer.run(layers, first, int((1 - _TRIAL_SHARE) * steps), "Network 1")]
            steps //= 1 if trainer.is_better(found[0][1], trial, _WORTH_FULL_LENGTH) else 2
        trainer.sparsity = (
            _LESS_SPARSE if trainer.overfit(*found[0]) < _LITTLE_OVERFIT else _SPARSITY
        )

        def wants_another() -> bool:
            if self.networks:
                return len(found) < self.networks
            scores = np.array([score for _, score in found])
            pooled = logsumexp(scores, axis=0) - np.log(len(found))
            return trainer.is_better(pooled, scores.mean(axis=0), _WORTH_ANOTHER[len(found) - 1])

        while wants_another():
            order = order.max() - order if len(found) % 2 else rng.permutation(size)
            layers = self.start(order, len(training.context), rng)
            found.append(trainer.run(layers, None, steps, f"Network {len(found) + 1}"))
            if len(found) == 2 and not trainer.is_better(found[1][1], found[0][1], 0.0):
                trainer.sparsity = _SPARSITY
        return [member for member, _ in found]


def _gradients(network: Network, *tensors: Variable) -> list[Variable]:
    residuals, context, weights, *member = tensors
    total = (network.logp(member, residuals, context) * weights).sum()
    return pt.grad(total, member, disconnected_inputs="ignore")


class _Trainer:
    """Adam, in single precision, with a pull towards zero that leaves few weights in use."""

    def __init__(
        self, network: Network, training: Examples, held: Examples, batch: int, rng: Any
    ) -> None:
        self.network, self.batch, self.rng = network, batch, rng
        self.held = Examples(*(part.astype(np.float32) for part in held))
        self.rows = np.vstack([*training[:2], training.weights / batch]).T.astype(np.float32, "C")
        self.size, self.sparsity = len(training.residuals), _SPARSITY

    def overfit(self, member: Member, held_scores: np.ndarray) -> float:
        """Return how much higher the log density is of rows that were trained on."""
        columns = self.rows[:5000].T
        own = columns[: self.size], columns[self.size : -1]
        (scores,) = by_columns(log_densities, (self.network,), own, member)
        pairs = (scores, columns[-1]), (held_scores, self.held.weights)
        first, second = (np.average(s.clip(_LEAST_LOGP), weights=w) for s, w in pairs)
        return first - second

    def is_better(self, new: np.ndarray, old: np.ndarray, margin: float | None = None) -> bool:
        """Compare held-out log densities. The margin is by default 1.5 of the gain's errors."""
        gains = np.nan_to_num(new - old, nan=_LEAST_LOGP).clip(_LEAST_LOGP, -_LEAST_LOGP)
        gains = gains * self.held.weights
        return gains.mean() > (1.5 * gains.std() / len(gains) ** 0.5 if margin is None else margin)

    def _batches(self) -> Any:
        count = len(self.rows) // self.batch
        while True:
            chosen = self.rng.permutation(len(self.rows))[: count * self.batch]
            for rows in chosen.reshape(count, -1):
                batch = self.rows.take(rows, axis=0).T.copy()
                yield batch[: self.size], batch[self.size : -1], batch[-1]

    def run(
        self, layers: list[Layer], start: Member | None, steps: int, label: str
    ) -> tuple[Member, np.ndarray]:
        """Return the last weights, unless earlier ones were clearly better, and their scores."""
        start = start or tuple(array for layer in layers for array in layer[:2])
        flat = np.concatenate(start, axis=None, dtype=np.float32)
        pieces = np.split(flat, np.cumsum([array.size for array in start[:-1]]))
        member = [piece.reshape(array.shape) for piece, array in zip(pieces, start, strict=True)]
        step, batches = self._stepper(layers, flat, member), self._batches()
        rate = _RATE * min(1, (64 / len(member[0])) ** 0.5)
        best, done = None, 0
        with progress(label, steps) as tick, np.errstate(all="ignore"):
            for end in np.unique((_CHECKS * steps).astype(int)).tolist():
                for batch in islice(batches, end - done):
                    done += 1
                    share = min(done / _WARM_UP, 1, (1 + steps - done) / (_COOLING * steps))
                    step(batch, rate * share, done)
                    tick(1)
                (score,) = by_columns(log_densities, (self.network,), self.held[:2], member)
                now = tuple(array.copy() for array in member), score
                if best is None or self.is_better(score, best[1], 0.0):
                    best = now
        assert best
        return best if self.is_better(best[1], now[1]) else now

    def _stepper(
        self, layers: list[Layer], flat: np.ndarray, member: list[np.ndarray]
    ) -> Callable[[Any, float, int], None]:
        def joined(of_bias: float) -> np.ndarray:
            parts = [p for layer in layers for p in (layer.mask, np.full(len(layer.bias), of_bias))]
            return np.concatenate(parts, axis=None, dtype=np.float32)

        mask, pull = joined(1), joined(0) * (self.sparsity * (self.batch / len(self.rows)) ** 0.5)
        gradients = traced(_gradients, (self.network,), [*next(self._batches()), *member])
        slope, mean, square, spare = np.zeros((4, len(flat)), np.float32)

        def step(batch: Any, rate: float, count: int) -> None:
            nonlocal flat, slope, mean, square, spare
            np.concatenate(gradients(*batch, *member), axis=None, out=slope)
            slope *= mask
            if not (length := float(slope @ slope) ** 0.5) < np.inf:
                return
            if length > _LONGEST_GRADIENT:
                slope *= _LONGEST_GRADIENT / length
            mean *= _MOMENTUM
            mean += slope
            # The floor keeps unused weights' sums from decaying into slow, denormal numbers.
            square *= _MEMORY
            square += np.square(slope, out=slope) + 1e-18
            np.divide(mean, np.sqrt(square, out=spare), out=spare)
            spare *= rate * (1 - _MOMENTUM) * ((1 - _MEMORY**count) / (1 - _MEMORY)) ** 0.5
            flat += spare
            np.multiply(pull, rate, out=spare)
            flat -= np.minimum(np.maximum(flat, -spare), spare)

        return step
