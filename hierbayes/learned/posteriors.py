"""A recognition network: the posterior of any observation, learned from simulations."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from hierbayes.checks.ranks import Calibration
from hierbayes.learned.densities import Density
from hierbayes.learned.families import Family
from hierbayes.learned.fitting import fit_density
from hierbayes.learned.inputs import read_simulations, read_weights, refuse_missing
from hierbayes.learned.storage import Stored


@dataclass(frozen=True, eq=False, repr=False)
class LearnedPosterior(Stored):
    """p(θ | x), under the prior that the simulations were drawn from.

    Attributes
    ----------
    density
        The `Density` itself, which takes any observation unchecked.
    failed
        How many simulations had a NaN or an infinity, and were left out.
    """

    density: Density
    failed: int

    def _checked(self, observed: Any) -> np.ndarray:
        """A table of one row is taken for one observation."""
        side = self.density.condition
        flat = side.features.observations(observed)
        refuse_missing(rows := flat.reshape(-1, side.features.size), "observed")
        side.check(rows, "observed")
        return side.features.shaped(rows[0] if len(rows) == 1 else flat)

    def draw(self, observed: Any, size: int, *, seed: int | None = None) -> np.ndarray:
        """Return ``size`` independent draws, or that many for each of several observations.

        Raises
        ------
        ValueError
            If an observation lies far outside the simulations.
        """
        return self.density.draw(size, self._checked(observed), seed=seed)

    def logp(self, theta: Any, observed: Any) -> Any:
        """Return the normalised log posterior density."""
        return self.density.logp(theta, self._checked(observed))

    def coverage(self, theta: Any = None, x: Any = None, *, seed: int | None = None) -> Calibration:
        """Rank true parameters among their posteriors' draws: by default, the held-out ones."""
        return self.density.coverage(theta, x, seed=seed)

    def __repr__(self) -> str:
        return f"{self.density!r}; {self.failed} more failed"


def learn_posterior(
    theta: Any,
    x: Any,
    *,
    density: str | Family = "autoregressive",
    bounds: Any = None,
    weights: Any = None,
    seed: int | None = None,
) -> LearnedPosterior:
    """Learn p(θ | x) from simulations, each a draw ``theta`` of the prior and the ``x`` it gave.

    ``bounds`` are the prior's, and no draw leaves them. If θ came from another distribution, give
    the prior's density over its own as ``weights``. Outputs with a NaN or an infinity are left out,
    with a warning that counts them. That is exact, because the real observation was valid. The
    other arguments are as for `hierbayes.learned.learn_density`.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> theta = rng.uniform(0, 5, (3000, 2))
    >>> posterior = learn_posterior(theta, rng.normal(theta, 0.1), bounds=(0, 5), seed=1)
    >>> posterior.draw([1.0, 4.0], 1000, seed=1).mean(axis=0).round(1)
    array([1., 4.])
    """
    found = read_simulations(theta, x)
    is_valid = found.is_valid
    weights = read_weights(weights, len(is_valid), {"theta": theta, "x": x})
    if failed := int((~is_valid).sum()):
        message = f"{failed} of {len(is_valid)} simulations have a NaN or an infinity: left out."
        warnings.warn(message, stacklevel=2)
    fitted = fit_density(
        *found.valid(),
        density,
        bounds=bounds,
        weights=weights[is_valid],
        seed=seed,
        discrete="whole",
    )
    return LearnedPosterior(fitted, failed)
