"""The `deconvolution` builder."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.data.points import read_points
from hierbayes.distributions.affine import Standardised
from hierbayes.distributions.laws import law_rv, mapped
from hierbayes.distributions.projected import Projected, columns_of
from hierbayes.distributions.true_x import Population, correlated_root
from hierbayes.models.clouds.posterior import CloudPosterior
from hierbayes.models.drafts import Draft, fixed_prior
from hierbayes.models.priors import POSITIVE, Parameter
from hierbayes.sampling.seeds import check_count

_DERIVED = {
    "weights": ("kind",),
    "covariances": ("component", "axis", "other_axis"),
    "overall_mean": ("axis",),
    "overall_sd": ("axis",),
}


def deconvolution(
    values: Any,
    *,
    err: Any = None,
    cov: Any = None,
    projection: Any = None,
    components: int = 1,
    fixed: Sequence[tuple[Any, Any]] = (),
    priors: Mapping[str, Any] | None = None,
    name: str = "",
) -> pm.Model:
    """Build the mixture of Gaussians that lies behind noisy, projected and incomplete points.

    ::

        true ~ Σ weight_k Normal(means_k, covariances_k)
        row  ~ Normal(projection @ true, cov)

    The true values are integrated out, and `latents` draws them. With the data's centre c and
    spread s along each axis, the default priors are::

        means         ~ Normal(c, 3 s)
        sds           ~ LogNormal(log(s / 2), 1.5)
        partial_corrs ~ Uniform(−1, 1)
        shares        ~ Exponential(1), which makes the weights a flat Dirichlet

    The arguments are those of `hierbayes.learned.deconvolve`, with ``priors`` and ``name`` as for
    `regression`.

    Examples
    --------
    >>> import hierbayes as hb
    >>> rng = np.random.default_rng(1)
    >>> model = deconvolution(rng.normal(rng.normal(5, 1, 2000), 1), err=1)
    >>> round(float(hb.sample(model, seed=1).posterior["sds"].mean()), 1)
    1.0
    """
    from hierbayes.learned.deconvolution import MOST_COMPONENTS, read_fixed

    check_count("components", components or 0, 1, MOST_COMPONENTS)
    draft, points = Draft(name, priors), read_points(values, err, cov, projection)
    held, (centre, spread) = read_fixed(fixed, points.size), points.moments()
    axes, seen = [*(points.names or range(points.size))], points.values.shape[1]
    kinds = [*map(str, range(components)), *(f"fixed {k}" for k in range(len(fixed)))]
    draft.coords |= {"row": len(points.values), "column": seen, "axis": axes, "other_axis": axes}
    draft.coords |= {"component": [*range(components)], "kind": kinds}
    draft.hold("measured", points.values, "row", "column")
    for key, column in columns_of(points, spread).items():
        draft.hold(key, column, "row")
    for key, array in {"centre": centre, "spread": spread}.items():
        draft.hold(key, array, "axis", is_sized=True)
    draft.declare(_parameters(draft, components, len(fixed)))
    if len(fixed):
        draft.hold("fixed_means", held.means, is_sized=True)
        draft.hold("fixed_roots", np.linalg.cholesky(held.covariances), is_sized=True)
    draft.derived += [*_DERIVED, "points"]
    draft.check()

    with draft.model as model:
        draft.add()
        population = _population(draft, points.size)
        for key, value in _summaries(population, components).items():
            pm.Deterministic(key, value, dims=draft.dims(*_DERIVED[key]))
        offers = CloudPosterior(
            model.prefix,
            (scope := draft.scope).names,
            tuple(map(model.name_for, [*draft.parameters, "weights"])),
            tuple(map(model.name_for, draft.scaled)),
            points.units,
            int(points.is_missing.sum()),
        )
        rv = law_rv(Projected.of(population, scope.get, seen), offers)
        model.register_rv(
            rv, "points", observed=scope["measured"], dims=draft.dims("row", "column")
        )
    return draft.result


def _parameters(draft: Draft, components: int, fixed: int) -> dict[str, Parameter]:
    def means(name: str, **shape: Any) -> Variable:
        return pm.Normal(
            name, draft["centre"], 3 * draft["spread"], transform=Standardised(), **shape
        )

    def sds(name: str, **shape: Any) -> Variable:
        return pm.LogNormal(name, pt.log(draft["spread"] / 2), 1.5, **shape)

    dims = "component", "axis"
    found = {"means": Parameter(means, dims), "sds": Parameter(sds, dims, POSITIVE)}
    if pairs := [f"{a}, {b}" for a, b in combinations(draft.coords["axis"], 2)]:
        draft.coords["pair"] = pairs
        options = {"dims": ("component", "pair"), "bounds": (-1.0, 1.0)}
        found["partial_corrs"] = fixed_prior(pm.Uniform, -1.0, 1.0, **options)
    if components + fixed > 1:
        found["shares"] = fixed_prior(pm.Exponential, 1.0, dims=("component",), bounds=POSITIVE)
    if fixed:
        draft.coords["fixed"] = [*range(fixed)]
        found["fixed_shares"] = fixed_prior(pm.Exponential, 1.0, dims=("fixed",), bounds=POSITIVE)
    return found


def _population(draft: Draft, size: int) -> Population:
    """Return the free components and then the fixed ones, on an axis before that of the rows."""
    scope, axes = draft.scope, range(size)
    means = [scope["means"][:, i] for i in axes]
    root = correlated_root(
        [scope["sds"][:, i] for i in axes], lambda k: scope["partial_corrs"][:, k]
    )
    shares = scope["shares"] if "shares" in scope.names else pt.ones(1)
    if "fixed_shares" in scope.names:
        shares = pt.concatenate([shares, scope["fixed_shares"]])
        means = [pt.concatenate([means[i], scope["fixed_means"][:, i]]) for i in axes]
        root = tuple(
            tuple(
                pt.concatenate([term, scope["fixed_roots"][:, i, j]]) for j, term in enumerate(row)
            )
            for i, row in enumerate(root)
        )
    found = Population(pt.log(shares) - pt.log(shares.sum()), tuple(means), root)
    return mapped(lambda tensor: tensor[:, None], found)


def _summaries(population: Population, free: int) -> dict[str, Variable]:
    weights, means = pt.exp(population.log_weight), pt.concatenate(population.mean, axis=1)
    rows = ([*row, *[0 * row[0]] * (len(population.root) - len(row))] for row in population.root)
    roots = pt.stack([pt.concatenate(row, axis=1) for row in rows], axis=1)
    mean = (weights * means).sum(axis=0)
    variance = (weights * ((means - mean) ** 2 + (roots**2).sum(axis=2))).sum(axis=0)
    covariances = (roots[:free, :, None] * roots[:free, None]).sum(axis=3)
    return dict(zip(_DERIVED, [weights[:, 0], covariances, mean, pt.sqrt(variance)], strict=True))
