"""Fit a density: hold rows out, take away the baseline, and let a family learn what is left."""

from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from hierbayes.kernels.tracing import by_columns
from hierbayes.learned import lattices
from hierbayes.learned.baselines import Baseline, fit_baseline
from hierbayes.learned.chains import independent_count
from hierbayes.learned.densities import Density, Side
from hierbayes.learned.families import Examples, Family, Gaussian
from hierbayes.learned.inputs import Table, read_bounds, read_finite, read_weights
from hierbayes.learned.mixtures import GaussianMixture
from hierbayes.learned.networks import Autoregressive, Flow, MixtureNetwork
from hierbayes.learned.reach import fit_reach
from hierbayes.learned.warps import fit_warp, straightened
from hierbayes.sampling.executors import one_blas_thread
from hierbayes.sampling.seeds import chosen_seed, own_stream

FAMILIES: dict[str, Family] = {
    "autoregressive": Autoregressive(),
    "gaussian": Gaussian(),
    "mixture": GaussianMixture(),
    "mixture_network": MixtureNetwork(),
    "flow": Flow(),
}
MOST_MODELLED = 200
_STEPS_KEPT, _FEWEST_STEPS = 2, 300
_FEWEST_ROWS, _ROWS_A_FEATURE, _MOST_HELD, _MOST_STORED = 50, 5, 10_000, 1000


def learn_density(
    values: Any,
    given: Any = None,
    *,
    density: str | Family = "autoregressive",
    bounds: Any = None,
    weights: Any = None,
    seed: int | None = None,
) -> Density:
    """Learn p(values), or p(values | given), from rows of them.

    Parameters
    ----------
    values, given
        Arrays whose first axis is the row, tables, or dicts of columns.
    density
        ``"autoregressive"``, ``"gaussian"``, ``"mixture"``, ``"mixture_network"``, ``"flow"``, or
        an option object such as `Autoregressive`.
    bounds
        ``(low, high)``, each a number, None or one for each feature. Or a dict of pairs by name.
    weights
        How much each row counts.
    seed
        It fixes the result. By default one is made up, and recorded.

    Examples
    --------
    >>> draws = np.random.default_rng(1).normal(3, 2, 5000)
    >>> round(float(np.exp(learn_density(draws, density="gaussian", seed=1).logp(3))), 2)
    0.2
    """
    own = read_finite(values, "values")
    other = None if given is None else read_finite(given, "given")
    if other and len(other[1]) != len(own[1]):
        raise ValueError("values and given must have the same number of rows.")
    weights = read_weights(weights, len(own[1]), {"values": values, "given": given})
    return fit_density(own, other, density, bounds=bounds, weights=weights, seed=seed)


def chosen_family(density: Any) -> Family:
    """Return the family that a user named or gave."""
    family = FAMILIES.get(density) if isinstance(density, str) else density
    if not isinstance(family, Family) or isinstance(family, type):
        raise ValueError(f"density must be one of {[*FAMILIES]} or an option object: {density!r}.")
    return family


def split(rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows to train on and those to hold out. Copies of a row go to the same side."""
    keys, groups = np.unique(rows @ rng.standard_normal(rows.shape[1]), return_inverse=True)
    order = rng.permutation(len(rows))
    count = int(np.clip(len(keys) // 10, min(len(keys) // 4, 200), _MOST_HELD))
    if len(keys) < _FEWEST_ROWS:
        return order[len(rows) // 5 :], order[: len(rows) // 5]
    is_held = rng.permutation(len(keys))[groups[order]] < count
    return order[~is_held], order[is_held]


def check_enough(weights: np.ndarray, features: int) -> None:
    """Refuse to learn from too few rows."""
    count = weights.sum() ** 2 / (np.square(weights).sum() or 1)
    if count < (least := max(_FEWEST_ROWS, _ROWS_A_FEATURE * features)) - 0.5:
        worth = f", worth {count:.0f} with their weights" * bool(np.ptp(weights))
        raise ValueError(
            f"There are {len(weights)} valid rows{worth}, and {features} features need at least "
            f"{least}. Simulate more, or compress them."
        )


def fit_density(
    values: Table,
    given: Table | None,
    density: Any,
    *,
    bounds: Any = None,
    weights: np.ndarray | None = None,
    seed: int | None,
    discrete: lattices.Discrete = "none",
) -> Density:
    """Do the work of `learn_density`, for finite rows and checked weights."""
    (features, rows), family = values, chosen_family(density)
    bounds = read_bounds(bounds, features, rows)
    weights = np.ones(len(rows)) if weights is None else weights
    given_rows = given[1] if given else np.empty((len(rows), 0))
    if features.size > MOST_MODELLED:
        raise ValueError(
            f"{features.label}: a density models at most {MOST_MODELLED} numbers, and this has "
            f"{features.size}. Compress them first."
        )
    if not weights.all():
        rows, given_rows, weights = (part[weights > 0] for part in (rows, given_rows, weights))
    check_enough(weights, features.size + given_rows.shape[1])
    rng, count = own_stream(seed := chosen_seed(seed), "density"), given_rows.shape[1]
    spread, edges, lattice = lattices.spread(rows, features.labels, bounds, discrete, rng)
    with one_blas_thread():
        bent = fit_warp(both := np.hstack([given_rows, spread]))
        linear = straightened(both, bent, count)
        sides = np.s_[count:], np.s_[:count]
        warp, linear_context = map(linear.part, sides)
        context = bent.forward(both.T)[:count]
        regressors, warped = np.vsplit(linear.forward(both.T), [count])
        training, held = split(np.vstack([warped, context]).T, rng)
        ends = np.array([warp.forward(side[:, None]) for side in edges])
        baseline, means = fit_baseline(
            warped[:, training], regressors[:, training], weights[training], ends
        )

        def examples(chosen: np.ndarray, mean: np.ndarray) -> Examples:
            (residuals,) = by_columns(_residuals, (baseline,), [warped[:, chosen], mean])
            share = weights[chosen] / weights[chosen].mean()
            return Examples(residuals[baseline.is_free], context[:, chosen], share)

        # A held-out step of a chain lies next to steps that are trained on, so it cannot show
        # overfitting. The baseline has too few parameters to suffer from that.
        worth = len(rows) if given else independent_count(warped)
        kept = max(_STEPS_KEPT * worth, _FEWEST_STEPS) / len(rows)
        some, few = (int(np.ceil(kept * len(part))) for part in (training, held))
        held_means = baseline.mean(warped[:, held], regressors[:, held]) + 0 * warped[:, held]
        parts = (
            examples(training[:some], means[:, :some]),
            examples(held[:few], held_means[:, :few]),
        )
        members = family.fit(*parts, rng) if baseline.is_free.any() else []
        shuffled = both[np.r_[held, training]]
        own, other = (
            table and Side(table[0], fit_reach(bent.part(side), shuffled[:, side]))
            for table, side in zip((values, given), sides, strict=True)
        )
    # Thinning by weight leaves held-out rows that can be used without weights.
    kept = held[weights[held].max() * rng.random(len(held)) <= weights[held]][:_MOST_STORED]
    return Density(
        values=own,  # type: ignore[arg-type]
        given=other,
        bounds=edges,
        lattice=lattice,
        warp=warp,
        given_warp=linear_context,
        baseline=baseline,
        family=family,
        members=tuple(members),
        held=np.hstack([rows[kept].clip(*bounds), given_rows[kept]]),
        count=len(rows),
        seed=seed,
    )


def _residuals(baseline: Baseline, values: Variable, mean: Variable) -> list[Variable]:
    return [baseline.residuals(values, mean)[0]]
