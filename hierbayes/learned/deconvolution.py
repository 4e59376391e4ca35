"""`deconvolve`: extreme deconvolution (Bovy, Hogg & Roweis 2011), as a learned prior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hierbayes.data.covariances import whitening_of
from hierbayes.data.points import read_points
from hierbayes.learned.features import Features
from hierbayes.learned.maximisation import Gaussians
from hierbayes.learned.noisy_mixtures import fit_points
from hierbayes.learned.priors import LearnedPrior, prior_from
from hierbayes.sampling.executors import one_blas_thread
from hierbayes.sampling.seeds import check_count, chosen_seed, own_stream

MOST_COMPONENTS = 50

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
