"""Extreme deconvolution by expectation-maximisation (Bovy, Hogg & Roweis 2011).

The likelihood's gradient holds all the sums that EM needs, so one compiled loop does the work.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pytensor.tensor as pt

from hierbayes.data.covariances import whitening_of
from hierbayes.data.points import Points, read_points
from hierbayes.distributions.projected import Projected, columns_of
from hierbayes.distributions.true_x import Population
from hierbayes.kernels.programs import Program, program
from hierbayes.learned.features import Features
from hierbayes.learned.maximisation import Gaussians, best_count, maximised, seeded, steadied
from hierbayes.learned.priors import LearnedPrior, prior_from
from hierbayes.sampling.executors import one_blas_thread
from hierbayes.sampling.seeds import check_count, chosen_seed, own_stream

MOST_COMPONENTS = 50
_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20)
_STARTS, _TRIAL_ROUNDS, _TRIAL_POINTS = 5, 6, 2000
# It stops when a round gains less than this in the log likelihood: in all, or for each point.
_SETTLED, _SETTLED_EACH = 0.01, 5e-7

type Fixed = Sequence[tuple[Any, Any]]


@dataclass(frozen=True, eq=False, repr=False)
class Deconvolved(LearnedPrior):
    """A mixture of Gaussians, as a learned prior.

    ``mixture`` has its ``weights``, ``means`` and ``covariances``: the free components by falling
    weight, and then the fixed ones. ``log_likelihood`` is that of all the data.
    """

    mixture: Gaussians
    log_likelihood: float

    @property
    def score(self) -> float:
        """The mean log likelihood of the noisy points that it was fitted to."""
        return self.log_likelihood / self.count


def read_fixed(fixed: Fixed, size: int) -> Gaussians:
    """Check components given as pairs of a mean and a covariance."""
    means, covariances = np.empty((len(fixed), size)), np.empty((len(fixed), size, size))
    for k, pair in enumerate(fixed):
        try:
            mean, cov = pair
            means[k] = np.reshape(mean, size)
        except (TypeError, ValueError):
            raise ValueError(
                f"fixed[{k}]: expected a mean of {size} numbers and a covariance."
            ) from None
        whitening_of(cov := np.atleast_2d(cov), f"fixed[{k}]", size)
        covariances[k] = cov
    if not np.isfinite(means).all():
        raise ValueError("fixed: a mean is missing or infinite.")
    return Gaussians(np.ones(len(fixed)), means, covariances)


def check_components(components: Any) -> None:
    """Refuse a number of components that cannot be fitted."""
    check_count("components", components, 1)
    if (components or 1) > MOST_COMPONENTS:
        raise ValueError(f"components: at most {MOST_COMPONENTS}, not {components}.")


@lru_cache(maxsize=64)
def _program(names: tuple[str, ...], seen: int, size: int, count: int) -> Program:
    """Its input has each component's log weight, mean, and the lower triangle of its root."""
    places = list(zip(*np.tril_indices(size), strict=True))
    vector, data = (
        pt.vector(shape=((1 + size + len(places)) * count,)),
        {n: pt.dvector() for n in names},
    )
    table = vector.reshape((-1, count, 1))
    log_weight, *rest = (table[i] for i in range(1 + size + len(places)))
    root = tuple(
        tuple(rest[size + places.index((i, j))] for j in range(i + 1)) for i in range(size)
    )
    law = Projected.of(Population(log_weight, tuple(rest[:size]), root), data.get, seen)
    total = law.log_rows([data[f"value_{i}"] for i in range(seen)]).sum()
    return program([vector], [total], [*data.values()], order=1, compiled=False)


class _Likelihood:
    """Of points whose true values have unit spread. The last components are the ``fixed`` ones."""

    def __init__(self, columns: dict[str, np.ndarray], seen: int, fixed: Gaussians) -> None:
        self.columns, self.seen, self.fixed = columns, seen, fixed
        self.rows, self.size = len(columns["norm"]), fixed.means.shape[1]
        self._bound: dict[int, Any] = {}

    def take(self, rows: Any) -> "_Likelihood":
        return _Likelihood({n: v[rows] for n, v in self.columns.items()}, self.seen, self.fixed)

    def step(self, mixture: Gaussians) -> tuple[float, Gaussians]:
        """Return the mean log likelihood, and a mixture with a higher one.

        With V = L Lᵀ, a component's count n, and gradients g and G in its mean and in V, EM moves
        the mean by δ = V g / n and makes the covariance V + 2 V G V / n − δ δᵀ.
        """
        if (count := len(mixture.weights)) not in self._bound:
            made = _program((*self.columns,), self.seen, self.size, count)
            self._bound[count] = made.bind([*self.columns.values()])
        roots, lower = np.linalg.cholesky(mixture.covariances), np.tril_indices(self.size)
        point = np.vstack([np.log(mixture.weights), mixture.means.T, roots[:, *lower].T])
        total, gradient = self._bound[count](point.ravel())
        gradient, by_root = gradient.reshape(-1, count).T, np.zeros_like(roots)
        counts, by_root[:, *lower] = gradient[:, 0] + 1e-9, gradient[:, 1 + self.size :]
        move = np.matvec(mixture.covariances, gradient[:, 1 : 1 + self.size]) / counts[:, None]
        inner = np.tril(roots.mT @ by_root) / counts[:, None, None]
        inner += np.tril(inner, -1).mT + np.eye(self.size)
        covariances = roots @ inner @ roots.mT - move[:, None] * move[..., None]
        found = steadied(Gaussians(counts, mixture.means + move, covariances))
        return float(total) / self.rows, self.with_fixed(found)

    def with_fixed(self, mixture: Gaussians) -> Gaussians:
        free = len(mixture.weights) - len(self.fixed.weights)
        mixture.means[free:], mixture.covariances[free:] = self.fixed[1:]
        return mixture

    def maximised(self, mixture: Gaussians, *rounds: int) -> tuple[float, Gaussians]:
        return maximised(self.step, mixture, max(_SETTLED / self.rows, _SETTLED_EACH), *rounds)

    def _guesses(self) -> np.ndarray:
        """Return each point's true values as a unit normal prior would have them, as columns."""

        def matrix(name: str, count: int) -> np.ndarray:
            names = (f"{name}_{i}_{j}" for i, j in np.ndindex(self.seen, count))
            found = [self.columns.get(name, np.zeros(self.rows)) for name in names]
            return np.reshape(found, (self.seen, count, -1)).transpose(2, 0, 1)

        projection, noise = matrix("projection", self.size), matrix("noise", self.seen)
        values = [self.columns[f"value_{i}"] / self.columns[f"scale_{i}"] for i in range(self.seen)]
        cov = projection @ projection.mT + noise @ noise.mT + 1e-9 * np.eye(self.seen)
        return (projection.mT @ np.linalg.solve(cov, np.transpose(values)[..., None]))[..., 0].T

    def fitted(self, free: int, rng: np.random.Generator) -> tuple[float, Gaussians]:
        """Try several starts on a few of the points, and finish the best on them all."""
        few = self.take(rng.permutation(self.rows)[: max(_TRIAL_POINTS, 100 * free)])
        guesses, trials = few._guesses(), []
        for _ in range(_STARTS if free > 1 else 1):
            start = seeded(guesses, free, rng)
            start = start._replace(covariances=start.covariances + 0.02 * np.eye(self.size))
            fixed = self.fixed._replace(weights=0.05 * self.fixed.weights)
            weights, *rest = map(np.concatenate, zip(start, fixed, strict=True))
            trials.append(few.maximised(Gaussians(weights / weights.sum(), *rest), _TRIAL_ROUNDS))
        return self.maximised(max(trials, key=lambda trial: trial[0])[1])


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
    if components is None:
        order = rng.permutation(whole.rows)[:50_000]
        tested, trained = map(whole.take, np.split(order, [len(order) // 4]))

        def trial(count: int) -> tuple[float, int]:
            return tested.step(trained.fitted(count, rng)[1])[0] * tested.rows, count

        components = best_count(
            trial, [n for n in _COUNTS if n == 1 or n * 2 * (points.size + 1) < trained.rows], 2.0
        )
    mixture = whole.fitted(components, rng)[1]
    order = np.r_[np.argsort(-mixture.weights[:components]), components : len(mixture.weights)]
    weights, means, covariances = (part[order] for part in mixture)
    found = Gaussians(weights, centre + unit * means, covariances * np.outer(unit, unit))
    return whole.step(mixture)[0] * whole.rows, found


def deconvolve(
    values: Any,
    *,
    err: Any = None,
    cov: Any = None,
    projection: Any = None,
    components: int | None = None,
    fixed: Fixed = (),
    seed: int | None = None,
) -> Deconvolved:
    """Fit the mixture of Gaussians that lies behind noisy points, by maximum likelihood.

    ::

        true ~ Σ weight_k Normal(mean_k, covariance_k)
        row  ~ Normal(projection @ true, cov)

    Parameters
    ----------
    values
        An array or a table with a row for each point, or a list of `Measured`. NaN is a value that
        was not measured.
    err, cov
        The errors' sds, or their covariance matrices: for each row, or for all alike.
    projection
        A matrix for each row, or one for all, from the true values to the measured ones.
    components
        The number of free Gaussians. By default it is chosen by held-out likelihood.
    fixed
        Further components, each a mean and a covariance. Only their weights are fitted.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> found = deconvolve(rng.normal(rng.normal(5, 1, 5000), 2), err=2, seed=1)
    >>> found.mixture.means.round(), found.mixture.covariances.round()
    (array([[5.]]), array([[[1.]]]))
    """
    check_components(components)
    points, rng = (
        read_points(values, err, cov, projection),
        own_stream(seed := chosen_seed(seed), "EM"),
    )
    is_scalar = (
        projection is None
        and points.size == 1
        and not isinstance(values, list)
        and np.ndim(values) < 2
    )
    features = Features("true", *(((), None) if is_scalar else ((points.size,), points.names)))
    with one_blas_thread():
        total, mixture = fit_points(points, components, read_fixed(fixed, points.size), rng)
        prior = replace(prior_from(mixture, features, rng), count=len(points.values), seed=seed)
    return Deconvolved(**vars(prior), mixture=mixture, log_likelihood=total)
