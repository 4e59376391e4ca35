"""`deconvolve`: extreme deconvolution (Bovy, Hogg & Roweis 2011), as a learned prior."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hierbayes.data.covariances import whitening_of
from hierbayes.data.points import read_points
from hierbayes.learned.baselines import Baseline
from hierbayes.learned.densities import Side
from hierbayes.learned.features import Features
from hierbayes.learned.lattices import Lattice
from hierbayes.learned.maximisation import Gaussians
from hierbayes.learned.mixtures import GaussianMixture, as_member
from hierbayes.learned.noisy_mixtures import fit_points
from hierbayes.learned.priors import LearnedPrior
from hierbayes.learned.reach import fit_reach
from hierbayes.learned.warps import fit_warp
from hierbayes.sampling.executors import one_blas_thread
from hierbayes.sampling.seeds import check_count, chosen_seed, own_stream

MOST_COMPONENTS, _DRAWS = 50, 1000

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
        except TypeError, ValueError:
            raise ValueError(
                f"fixed[{k}]: expected a mean of {size} numbers and a covariance."
            ) from None
        whitening_of(cov := np.atleast_2d(cov), f"fixed[{k}]", size)
        covariances[k] = cov
    if not np.isfinite(means).all():
        raise ValueError("fixed: a mean is missing or infinite.")
    return Gaussians(np.ones(len(fixed)), means, covariances)


def _as_prior(
    mixture: Gaussians, features: Features, rng: np.random.Generator, **record: Any
) -> Deconvolved:
    """The mixture's own draws stand for the simulations. ``record`` has the fields of its fit."""
    weights, means, covariances = mixture
    chosen, size = rng.choice(len(weights), _DRAWS, p=weights), features.size
    noise = np.matvec(np.linalg.cholesky(covariances)[chosen], rng.standard_normal((_DRAWS, size)))
    warp = fit_warp(rows := means[chosen] + noise, False)
    slopes = 1 / (warp.knee * warp.scale)
    warped = Gaussians(weights, warp.forward(means.T).T, covariances * slopes * slopes.T)
    return Deconvolved(
        values=Side(features, fit_reach(warp, rows)),
        given=None,
        bounds=np.tile([[-np.inf], [np.inf]], size),
        lattice=Lattice(np.zeros(size), rows[0]),
        warp=warp,
        given_warp=warp.part(slice(0)),
        baseline=Baseline(
            0 * slopes, slopes[:, :0], 0 * np.eye(size), 1 + 0 * slopes, warp.varies, None
        ),
        family=GaussianMixture(),
        members=(as_member(warped),),
        held=rows[:0],
        mixture=mixture,
        **record,
    )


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
    check_count("components", components, 1, MOST_COMPONENTS)
    points, seed = read_points(values, err, cov, projection), chosen_seed(seed)
    rng, count = own_stream(seed, "EM"), len(points.values)
    is_scalar = (
        projection is None
        and points.size == 1
        and not isinstance(values, list)
        and np.ndim(values) < 2
    )
    features = Features("true", ()) if is_scalar else Features("true", (points.size,), points.names)
    with one_blas_thread():
        total, mixture = fit_points(points, components, read_fixed(fixed, points.size), rng)
        return _as_prior(mixture, features, rng, count=count, seed=seed, log_likelihood=total)
