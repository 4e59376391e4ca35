"""Fit a mixture of Gaussians to noisy points, by expectation-maximisation.

The likelihood's gradient holds all the sums that EM needs, so one compiled loop does the work.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import pytensor.tensor as pt

from hierbayes.data.points import Points
from hierbayes.distributions.projected import Projected, columns_of
from hierbayes.distributions.true_x import Population
from hierbayes.kernels.programs import Program, program
from hierbayes.learned.maximisation import Gaussians, best_count, maximised, seeded, steadied

_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20)
_STARTS, _TRIAL_ROUNDS, _TRIAL_POINTS = 5, 6, 2000
_MOST_STRAYS, _STRAY, _MOST_COMPARED = 8, 10.0, 50_000
# A component is hidden if its variance is under this share of the noise's.
_HIDDEN = 0.5
# It stops when a round gains less than this in the log likelihood: in all, or for each point.
_SETTLED, _SETTLED_EACH = 0.01, 5e-7


@lru_cache(maxsize=64)
def _program(names: tuple[str, ...], seen: int, size: int, count: int) -> Program:
    """Its input has each component's log weight, mean, and the lower triangle of its root."""
    places = [(i, j) for i in range(size) for j in range(i + 1)]
    vector = pt.vector(shape=((1 + size + len(places)) * count,))
    data = {name: pt.dvector() for name in names}
    table = vector.reshape((-1, count, 1))
    log_weight, *rest = (table[i] for i in range(1 + size + len(places)))
    root = tuple(
        tuple(rest[size + places.index((i, j))] for j in range(i + 1)) for i in range(size)
    )
    law = Projected.of(Population(log_weight, tuple(rest[:size]), root), data.get, seen)
    total = law.log_rows([data[f"value_{i}"] for i in range(seen)]).sum()
    return program([vector], [total], [*data.values()], order=1, compiled=False)


def _table(mixture: Gaussians) -> tuple[np.ndarray, np.ndarray]:
    """Return each component's row of parameters, as `_program` orders them, and its root."""
    roots, lower = np.linalg.cholesky(mixture.covariances), np.tril_indices(mixture.means.shape[1])
    return np.hstack([np.log(mixture.weights)[:, None], mixture.means, roots[:, *lower]]), roots


def _joined(first: Gaussians, second: Gaussians) -> Gaussians:
    weights, *rest = map(np.concatenate, zip(first, second, strict=True))
    return Gaussians(weights / weights.sum(), *rest)


class _Likelihood:
    """Of points whose true values have unit spread. The last components are the ``fixed`` ones."""

    def __init__(self, columns: dict[str, np.ndarray], seen: int, fixed: Gaussians) -> None:
        self.columns, self.seen, self.fixed = columns, seen, fixed
        self.rows, self.size = len(columns["norm"]), fixed.means.shape[1]
        self._bound: dict[int, Any] = {}

    def take(self, rows: Any) -> _Likelihood:
        return _Likelihood({n: v[rows] for n, v in self.columns.items()}, self.seen, self.fixed)

    def _evaluate(self, table: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log likelihood and its gradient, from each component's row of parameters."""
        if (count := len(table)) not in self._bound:
            made = _program((*self.columns,), self.seen, self.size, count)
            self._bound[count] = made.bind([*self.columns.values()])
        total, gradient = self._bound[count](table.T.ravel())
        return float(total), gradient.reshape(-1, count).T

    def step(self, mixture: Gaussians) -> tuple[float, Gaussians]:
        """Return the mean log likelihood, and a mixture with a higher one.

        With V = L Lᵀ, a component's count n, and gradients g and G in its mean and in V, EM moves
        the mean by δ = V g / n and makes the covariance V + 2 V G V / n − δ δᵀ.
        """
        (table, roots), lower = _table(mixture), np.tril_indices(self.size)
        (total, gradient), by_root = self._evaluate(table), np.zeros_like(roots)
        counts, by_root[:, *lower] = gradient[:, 0] + 1e-9, gradient[:, 1 + self.size :]
        move = np.matvec(mixture.covariances, gradient[:, 1 : 1 + self.size]) / counts[:, None]
        inner = np.tril(roots.mT @ by_root) / counts[:, None, None]
        inner += np.tril(inner, -1).mT + np.eye(self.size)
        covariances = roots @ inner @ roots.mT - move[:, None] * move[..., None]
        found = steadied(Gaussians(counts, mixture.means + move, covariances))
        return total / self.rows, self.with_fixed(found)

    def with_fixed(self, mixture: Gaussians) -> Gaussians:
        free = len(mixture.weights) - len(self.fixed.weights)
        mixture.means[free:], mixture.covariances[free:] = self.fixed[1:]
        return mixture

    def maximised(self, mixture: Gaussians, *rounds: int) -> tuple[float, Gaussians]:
        return maximised(self.step, mixture, max(_SETTLED / self.rows, _SETTLED_EACH), *rounds)

    def _scaled(self) -> np.ndarray:
        columns = self.columns
        return np.array([columns[f"value_{i}"] / columns[f"scale_{i}"] for i in range(self.seen)])

    def _guesses(self) -> np.ndarray:
        """Return each point's true values as a unit normal prior would have them, as columns."""

        def matrix(name: str, count: int) -> np.ndarray:
            names = (f"{name}_{i}_{j}" for i, j in np.ndindex(self.seen, count))
            found = [self.columns.get(name, np.zeros(self.rows)) for name in names]
            return np.reshape(found, (self.seen, count, -1)).transpose(2, 0, 1)

        projection, noise = matrix("projection", self.size), matrix("noise", self.seen)
        cov = projection @ projection.mT + noise @ noise.mT + 1e-9 * np.eye(self.seen)
        return (projection.mT @ np.linalg.solve(cov, self._scaled().T[..., None]))[..., 0].T

    def polished(self, mixture: Gaussians) -> Gaussians:
        """Finish by L-BFGS if the noise hides a component's width, since EM then only creeps."""
        noise = [v**2 for name, v in self.columns.items() if name.startswith("noise")]
        share = np.median(np.sum(noise, axis=0)) / self.seen
        if np.einsum("kii->k", mixture.covariances).min() / self.size >= _HIDDEN * share:
            return mixture
        from scipy.optimize import minimize

        (start, roots), lower = _table(mixture), np.tril_indices(self.size)
        free = len(start) - len(self.fixed.weights)

        def misfit(flat: np.ndarray) -> tuple[float, np.ndarray]:
            table = flat.reshape(start.shape).copy()
            table[:, 0] -= np.logaddexp.reduce(table[:, 0])
            total, gradient = self._evaluate(table)
            gradient[:, 0] -= self.rows * np.exp(table[:, 0])
            gradient[free:, 1:] = 0
            return -total, -gradient.ravel()

        options = {"ftol": 1e-4 / self.rows, "maxiter": 200}
        best = minimize(misfit, start.ravel(), jac=True, method="L-BFGS-B", options=options).x
        logs, means, roots[:, *lower] = np.split(best.reshape(start.shape), [1, 1 + self.size], 1)
        weights = np.exp(logs[:, 0] - np.logaddexp.reduce(logs[:, 0])).clip(1e-300)
        return Gaussians(weights, means, roots @ roots.mT + 1e-12 * np.eye(self.size))

    def strays(self) -> np.ndarray:
        """Flag the wild points, if they are too few for a held-out share to be sure of some."""
        is_wild = np.abs(self._scaled()).max(axis=0) > _STRAY
        return is_wild & (is_wild.sum() <= _MOST_STRAYS)

    def with_component_at(self, row: int, mixture: Gaussians) -> Gaussians:
        """Add a component that holds just this point."""
        own = np.ones(1) / self.rows, self.take([row])._guesses().T, np.eye(self.size)[None]
        return _joined(Gaussians(*own), mixture)

    def fitted(self, free: int, rng: np.random.Generator) -> tuple[float, Gaussians]:
        """Try several starts on a few of the points, and finish the best on them all."""
        few = self.take(rng.permutation(self.rows)[: max(_TRIAL_POINTS, 100 * free)])
        guesses, trials = few._guesses(), []
        for _ in range(_STARTS if free > 1 else 1):
            start = seeded(guesses, free, rng)
            start = start._replace(covariances=start.covariances + 0.02 * np.eye(self.size))
            fixed = self.fixed._replace(weights=0.05 * self.fixed.weights)
            trials.append(few.maximised(_joined(start, fixed), _TRIAL_ROUNDS))
        return self.maximised(max(trials, key=lambda trial: trial[0])[1])


def _chosen(whole: _Likelihood, rng: np.random.Generator) -> Gaussians:
    """Fit the number of components that predicts best, and one more for each wild point."""
    usual = whole.take(~(is_stray := whole.strays()))
    order = rng.permutation(usual.rows)[:_MOST_COMPARED]
    tested, trained = map(usual.take, np.split(order, [len(order) // 4]))

    def trial(count: int) -> tuple[float, int]:
        return tested.step(trained.fitted(count, rng)[1])[0] * tested.rows, count

    counts = [n for n in _COUNTS if n == 1 or n * 2 * (whole.size + 1) < trained.rows]
    mixture = usual.fitted(best_count(trial, counts, 2.0), rng)[1]
    for row in np.flatnonzero(is_stray).tolist():
        mixture = whole.with_component_at(row, mixture)
    return whole.maximised(mixture)[1] if is_stray.any() else mixture


def fit_points(
    points: Points, components: int | None, fixed: Gaussians, rng: np.random.Generator
) -> tuple[float, Gaussians]:
    """Return the log likelihood, and the mixture."""
    if len(points.values) < (least := (points.size + 1) * (components or 3)):
        raise ValueError(f"values: has {len(points.values)} rows, and needs at least {least}.")
    centre, unit = points.moments()
    middle = centre if points.projection is None else points.projection @ centre
    columns = columns_of(points, unit) | {
        f"value_{i}": v for i, v in enumerate((points.values - middle).T)
    }
    for name in (name for name in columns if name.startswith("projection")):
        columns[name] = columns[name] * unit[int(name.rpartition("_")[2])]
    held = fixed._replace(
        means=(fixed.means - centre) / unit, covariances=fixed.covariances / np.outer(unit, unit)
    )
    whole = _Likelihood(columns, points.values.shape[1], held)
    mixture = whole.polished(
        whole.fitted(components, rng)[1] if components else _chosen(whole, rng)
    )
    components = len(mixture.weights) - len(fixed.weights)
    order = np.r_[np.argsort(-mixture.weights[:components]), components : len(mixture.weights)]
    weights, means, covariances = (part[order] for part in mixture)
    found = Gaussians(weights, centre + unit * means, covariances * np.outer(unit, unit))
    return whole.step(mixture)[0] * whole.rows, found
