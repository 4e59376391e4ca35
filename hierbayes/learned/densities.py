"""A learned density: its log density, gradient and draws."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.checks.ranks import Calibration
from hierbayes.data.columns import refuse_rows
from hierbayes.kernels.tracing import by_columns
from hierbayes.learned.baselines import Baseline, unit_normal
from hierbayes.learned.families import Family, Member, log_sum
from hierbayes.learned.features import Features, is_symbolic
from hierbayes.learned.inputs import refuse_missing
from hierbayes.learned.lattices import Lattice
from hierbayes.learned.reach import Reach
from hierbayes.learned.storage import Stored
from hierbayes.learned.warps import Warp
from hierbayes.sampling.executors import one_blas_thread
from hierbayes.sampling.progress import progress
from hierbayes.sampling.seeds import check_count, chosen_seed, own_stream

_PIECE, _MOST_DRAWN, _RANKED, _MOST_REDRAWS = 2**13, 10**9, 199, 200


class Side(NamedTuple):
    """The values that a density is of, or those that it is given."""

    features: Features
    reach: Reach

    def check(self, rows: np.ndarray, label: str, slack: float = 0.0) -> None:
        """Refuse rows that lie far outside the simulations."""
        if not len(rows):
            raise ValueError(f"{label}: is empty.")
        if (is_out := self.reach.excess(rows, slack) >= 0).any():
            why = self.reach.describe(rows[is_out][0], self.features.labels)
            advice = "Check its units and order, widen the prior, or improve the simulator."
            if len(rows) == 1:
                raise ValueError(f"{label}: is far outside the simulations: {why}. {advice}")
            refuse_rows(label, is_out, f"values far outside the simulations: {why}", None, advice)


def as_columns(rows: Variable) -> Variable:
    """Turn flat rows with any leading axes into a matrix's columns."""
    size = rows.type.shape[-1]
    if all(rows.type.broadcastable[:-1]):
        return rows.reshape((size, 1))
    return (rows if rows.ndim == 2 else rows.reshape((-1, size))).T


def like_rows(values: Variable, rows: Variable) -> Variable:
    """Give a value for each of those columns the rows' leading axes."""
    shape = [length or rows.shape[i] for i, length in enumerate(rows.type.shape[:-1])]
    return values.reshape(shape, ndim=len(shape))


def _spread(rows: Variable, lead: Variable, is_needed: bool) -> Variable:
    """Return columns for all of the leading axes, unless one column can serve them all."""
    flags = rows.type.broadcastable[:-1]
    if flags != lead.type.broadcastable[:-1] and (is_needed or not all(flags)):
        rows = rows + pt.zeros_like(lead)
    return as_columns(rows)


@dataclass(frozen=True, eq=False, repr=False)
class Density(Stored):
    """A normalised density p(values | given), as `learn_density` returns it.

    Its methods take one row or arrays of them, and broadcast over the leading axes. They do not
    check that those lie among the simulations.

    Attributes
    ----------
    family, members
        The kind of density, and the arrays of each one that is averaged.
    bounds, lattice
        The lows and highs, and which features are discrete. Those end at their cells' edges.
    warp, given_warp
        The coordinates of the baseline. A family sees what is given in those of its reach.
    held
        The rows that training held out: their values, and then what was given.
    count, seed
        How many rows there were in all, and the seed of the training.
    """

    values: Side
    given: Side | None
    bounds: np.ndarray
    lattice: Lattice
    warp: Warp
    given_warp: Warp
    baseline: Baseline
    family: Family
    members: tuple[Member, ...]
    held: np.ndarray
    count: int
    seed: int

    @property
    def condition(self) -> Side:
        """What is given, for a density that is known to be conditional."""
        assert self.given
        return self.given

    def context(self, given: Any) -> Any:
        """Warp columns of what is given, as arrays or tensors."""
        return self.given.reach.warp.forward(given) if self.given else given

    def graph(self, values: Variable, given: Variable) -> Variable:
        """Return the log density of each column. One column of ``given`` may serve them all."""
        warped, context = self.warp.forward(values), self.context(given)
        mean = self.baseline.mean(warped, self.given_warp.forward(given) if self.given else given)
        residuals, logp = self.baseline.residuals(warped, mean)
        if not self.baseline.is_free.all():
            residuals = residuals[np.flatnonzero(self.baseline.is_free)]
        if self.members:
            wide = ([array.astype(float) for array in member] for member in self.members)
            terms = pt.stack([self.family.logp(member, residuals, context) for member in wide])
            logp += log_sum(terms) - np.log(len(self.members)) - unit_normal(residuals)
        logp += self.warp.log_slope(values)
        if np.isinf(self.bounds).all():
            return logp
        is_out = (values < self.bounds[0, :, None]) | (values > self.bounds[1, :, None])
        return pt.switch(is_out.any(axis=0), -np.inf, logp)

    def flat_logp(self, values: Any, given: Any = None) -> Any:
        """Return the log density of arrays or tensors whose last axis is one flat row.

        A discrete value stands for its whole cell, over which the density is averaged.
        """
        from scipy.special import logsumexp

        if not self.lattice.cells.any():
            return self._at_points(values, given)
        nodes, add = self.lattice.nodes(), pt.logsumexp if is_symbolic(values) else logsumexp
        logp = self._at_points(values[..., None, :] + nodes, self.given and given[..., None, :])
        return add(logp, axis=-1) - np.log(len(nodes))

    def _at_points(self, values: Any, given: Any) -> Any:
        if isinstance(values, np.ndarray):
            return self._evaluate(_logp, values, given)[()]
        if given is None:
            return like_rows(self.graph(as_columns(values), pt.zeros((0, 1))), values)
        lead = values[..., :1] + given[..., :1]
        logp = self.graph(_spread(values, lead, True), _spread(given, lead, False))
        return like_rows(logp, lead)

    def _given(self, given: Any, read: str = "array") -> Any:
        if (given is None) != (self.given is None):
            raise ValueError(f"This density is {'' if self.given else 'not '}conditional: given=.")
        return getattr(self.given.features, read)(given) if self.given else None

    def _evaluate(self, function: Any, values: np.ndarray, given: np.ndarray | None) -> np.ndarray:
        parts = [values, np.empty(0) if given is None else given]
        lead = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
        spread = (np.broadcast_to(part, (*lead, part.shape[-1])) for part in parts)
        columns = [part.reshape(np.prod(lead, dtype=int), part.shape[-1]).T for part in spread]
        (found,) = by_columns(function, (self,), columns)
        return found.T.reshape((*lead, *found.shape[:-1]))

    def flat(self, values: Any, given: Any) -> tuple[Any, Any]:
        """Return both as flat rows: as tensors if either is one."""
        read = "tensor" if is_symbolic([values, given]) else "array"
        return getattr(self.values.features, read)(values), self._given(given, read)

    def logp(self, values: Any, given: Any = None) -> Any:
        """Return the log density, of numbers or of PyTensor variables."""
        return self.flat_logp(*self.flat(values, given))

    def gradient(self, values: Any, given: Any = None) -> np.ndarray:
        """Return the gradient of the log density in the values."""
        return self.values.features.shaped(self._evaluate(_gradient, *self.flat(values, given)))

    def rows(self, given: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw one flat row for each flat row of ``given``, which may have length 0."""
        lead, size = given.shape[:-1], self.values.features.size
        if (count := int(np.prod(lead))) * size > _MOST_DRAWN:
            raise ValueError(f"That is {count * size:.0e} numbers, of at most {_MOST_DRAWN:.0e}.")
        given, found = given.reshape(count, given.shape[-1]), np.empty((count, size))
        with progress("Drawing", count) as tick, one_blas_thread():
            for start in range(0, count, _PIECE):
                piece = slice(start, start + _PIECE)
                found[piece] = self._within_bounds(given[piece].T, rng)
                tick(len(found[piece]))
        inside = np.nextafter(self.bounds, self.bounds[::-1])
        found = found.clip(*np.where(self.warp.varies, inside, self.bounds))
        return self.lattice.rounded(found).reshape(*lead, size)

    def _within_bounds(self, given: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Only a feature that the others fix can break its bounds. Such rows are drawn again."""
        found, left = np.empty((given.shape[1], len(self.warp.scale))), np.arange(given.shape[1])
        low, high = (self.warp.forward(side[:, None]) for side in self.bounds)
        for _ in range(_MOST_REDRAWS):
            residuals = self._residuals(self.context(given[:, left]), rng)
            warped = self.baseline.values(residuals, self.given_warp.forward(given[:, left]))
            found[left] = self.warp.backward(warped).T
            is_out = ((warped < low - 1e-6) | (warped > high + 1e-6))[~self.baseline.is_free]
            if not (left := left[is_out.any(axis=0)]).size:
                break
        return found

    def _residuals(self, context: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        is_free, count = self.baseline.is_free, context.shape[1]
        residuals = np.zeros((len(is_free), count))
        if not self.members:
            residuals[is_free] = rng.standard_normal((is_free.sum(), count))
        chosen = rng.integers(len(self.members) or 1, size=count)
        for k, member in enumerate(self.members):
            wide, mine = tuple(array.astype(float) for array in member), chosen == k
            drawn = self.family.draw(wide, int(is_free.sum()), context[:, mine], rng)
            residuals[np.ix_(is_free, mine)] = drawn
        return residuals

    def draw(self, size: int, given: Any = None, *, seed: int | None = None) -> np.ndarray:
        """Return independent draws, along an axis that follows the leading ones of ``given``."""
        check_count("size", size, 1)
        flat = np.empty(0) if (flat := self._given(given)) is None else flat
        refuse_missing(flat, "given")
        spread = np.broadcast_to(flat[..., None, :], (*flat.shape[:-1], size, flat.shape[-1]))
        rng = np.random.default_rng(chosen_seed(seed))
        return self.values.features.shaped(self.rows(spread, rng))

    def _held(self) -> tuple[np.ndarray, Any]:
        if not len(self.held):
            raise ValueError("No exact rows were held out. Give some.")
        values, given = np.split(self.held, [self.values.features.size], axis=1)
        return self.values.features.shaped(values), self.given and self.given.features.shaped(given)

    @property
    def score(self) -> float:
        """The held-out rows' mean log density. Compare it only for the same data and seed."""
        return float(self.logp(*self._held()).mean())

    def coverage(
        self, values: Any = None, given: Any = None, *, seed: int | None = None
    ) -> Calibration:
        """Rank simulations among draws: by default, up to 1,000 that training held out.

        ``log density`` is the rank of their density, which tests all the features together.
        """
        values, given = self._held() if values is None and given is None else (values, given)
        if values is None or (self.given and given is None):
            raise ValueError("Give both the parameters and the outputs of simulations, or neither.")
        features, rng = self.values.features, own_stream(seed := chosen_seed(seed), "ranks")
        values, flat = features.array(values).reshape(-1, features.size), self._given(given)
        flat = np.empty((len(values), 0)) if flat is None else flat.reshape(-1, flat.shape[-1])
        if len(flat) != len(values):
            raise ValueError(f"There are {len(values)} rows of one, and {len(flat)} of the other.")
        is_valid = np.isfinite(np.hstack([values, flat])).all(axis=1)
        values, flat = values[is_valid], flat[is_valid]
        draws = self.rows(np.broadcast_to(flat, (_RANKED, *flat.shape)), rng)
        both = np.concatenate([values[None], draws])
        logp = self.logp(features.shaped(both), self.given and self.given.features.shaped(flat))
        both = np.concatenate([both, logp[..., None]], axis=-1)
        below, ties = (both[1:] < both[0]).sum(axis=0), (both == both[0]).sum(axis=0)
        ranks = (below + ties * rng.random(ties.shape)) / len(both)
        return Calibration(pd.DataFrame(ranks, columns=[*features.labels, "log density"]), {}, seed)

    def __repr__(self) -> str:
        given = f" | {self.given.features.label}" if self.given else ""
        kind = f"{len(self.members)} × {type(self.family).__name__}" if self.members else "Gaussian"
        return f"p({self.values.features.label}{given}): {kind}, from {self.count} rows"


def _logp(density: Density, values: Variable, given: Variable) -> list[Variable]:
    return [density.graph(values, given)]


def _gradient(density: Density, values: Variable, given: Variable) -> list[Variable]:
    return [pt.grad(density.graph(values, given).sum(), values)]
