"""A likelihood learned from simulations."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.checks.ranks import Calibration
from hierbayes.data.columns import refuse_rows
from hierbayes.learned.densities import Density, Side
from hierbayes.learned.families import Family
from hierbayes.learned.features import is_symbolic
from hierbayes.learned.fitting import fit_density
from hierbayes.learned.inputs import read_simulations
from hierbayes.learned.storage import Stored
from hierbayes.learned.validity import Validity, fit_validity
from hierbayes.learned.variables import Learned
from hierbayes.sampling.executors import one_blas_thread
from hierbayes.sampling.seeds import own_stream


@dataclass(frozen=True, eq=False, repr=False)
class LearnedLikelihood(Stored):
    """p(x | θ) as a PyMC distribution. Call it with a name, as you would one.

    Each row of data is one run of the simulator::

        p(x | θ) = P(valid | θ) q(x | θ),    p(a row of NaN | θ) = 1 − P(valid | θ)

    Attributes
    ----------
    density
        The `Density` q of the valid outputs.
    failed
        How many simulations had a NaN or an infinity.
    """

    density: Density
    validity: Validity | None
    failed: int

    def __call__(
        self, name: str, theta: Any, *, observed: Any = None, parent: Any = None, **options: Any
    ) -> Variable:
        """Add a variable to the enclosing model.

        Parameters
        ----------
        theta
            One row of parameters for all the data, or one for each. It may be a tensor with the
            parameters on its last axis, a list with an entry for each, or a dict by name.
        observed
            One output, or an array or table of them.
        parent
            For a catalogue that holds only the valid objects, from an unknown number: parameters
            that stand for the whole population, as equally likely rows. Each object's density is
            divided by their mean chance of being valid. If θ is shared, give θ.
        options
            PyMC's ``shape``, ``dims`` and the like.
        """
        if observed is not None:
            observed = self._checked(observed, name, parent is not None)
        return Learned(name, self, *self._parameters(theta, parent), observed=observed, **options)

    def dist(self, theta: Any, *, parent: Any = None, **options: Any) -> Variable:
        """Return it unnamed."""
        return Learned.dist(self, *self._parameters(theta, parent), **options)

    @property
    def domain(self) -> Side:
        """Where θ was simulated, failures included."""
        return self.validity.given if self.validity else self.density.condition

    def _parameters(self, theta: Any, parent: Any) -> list[Variable]:
        features = self.density.condition.features
        if parent is None or self.validity is None:
            return [features.tensor(theta)]
        return [features.tensor(theta), features.tensor(parent).reshape((-1, features.size))]

    def _checked(self, observed: Any, name: str, is_selected: bool) -> Variable:
        side = self.density.values
        if is_symbolic(observed):
            rows = side.features.array(observed.eval(mode="FAST_COMPILE"))
        else:
            rows = side.features.observations(observed)
            # As a tensor, so that PyMC does not take NaN for something to impute.
            observed = pt.as_tensor(side.features.shaped(rows))
        rows = rows.reshape(-1, side.features.size)
        is_failed = np.isnan(rows).all(axis=1) & (self.validity is not None and not is_selected)
        advice = "Only a whole row of NaN can stand for a failure, and only if simulations failed."
        is_bad = ~np.isfinite(rows).all(axis=1) & ~is_failed
        refuse_rows(name, is_bad, "a missing or infinite value", None, advice)
        rows = np.where(is_failed[:, None], self.density.held[0, : rows.shape[1]], rows)
        side.check(rows, name)
        lattice = self.density.lattice
        is_between = (np.abs(rows - lattice.rounded(rows)) > 0.05 * lattice.cells).any(axis=1)
        advice = f"The simulations come in steps of {lattice.cells.max():g}."
        refuse_rows(name, is_between, "a value that the simulator cannot give", None, advice)
        if self.validity and not (is_selected or is_failed.any()):
            best = self.validity.chance(self.density.held[:, rows.shape[1] :]).max()
            if best ** len(rows) < 1e-3 and len(rows) > 1:
                raise ValueError(
                    f"{name}: all {len(rows)} rows are valid, but no θ gives a chance of that over "
                    f"{best:.3g} a row. If the failures were left out, give parent=. If you know "
                    "how many there were, add a row of NaN for each."
                )
        return observed

    def flat_logp(self, values: Variable, theta: Variable, parent: Any = None) -> Variable:
        if self.validity is None:
            return self.density.flat_logp(values, theta)
        is_valid = ~pt.isnan(values).any(axis=-1)
        filled = pt.switch(
            is_valid[..., None], values, self.density.held[0, : values.type.shape[-1]]
        )
        logp = pt.switch(is_valid, self.density.flat_logp(filled, theta), 0.0)
        logp += self.validity.log_chance(theta, is_valid)
        if parent is None:
            return logp
        chances = self.validity.log_chance(parent)
        return logp - pt.logsumexp(chances, axis=-1) + pt.log(chances.shape[-1])

    def simulate(self, rng: np.random.Generator, size: Any, *parameters: np.ndarray) -> np.ndarray:
        theta = parameters[0]
        theta = theta if size is None else np.broadcast_to(theta, (*size, theta.shape[-1]))
        rows = self.density.rows(theta, rng)
        if self.validity and len(parameters) == 1:
            rows[rng.random(theta.shape[:-1]) >= self.validity.chance(theta)] = np.nan
        return rows

    def valid(self, theta: Any) -> Any:
        """Return P(valid | θ), for numbers or for PyTensor variables."""
        if is_symbolic(theta):
            rows = self.density.condition.features.tensor(theta)
            return pt.exp(self.validity.log_chance(rows) if self.validity else 0 * rows[..., 0])
        rows = self.density.condition.features.array(theta)
        return (self.validity.chance(rows) if self.validity else np.ones(rows.shape[:-1]))[()]

    def logp(self, x: Any, theta: Any) -> Any:
        """Return log p(x | θ) of valid outputs, for numbers or for PyTensor variables."""
        log = pt.log if is_symbolic(theta) else np.log
        return self.density.logp(x, theta) + log(self.valid(theta))

    def coverage(self, theta: Any = None, x: Any = None, *, seed: int | None = None) -> Calibration:
        """Rank valid outputs among draws of q: by default, those that training held out."""
        return self.density.coverage(x, theta, seed=seed)

    def __repr__(self) -> str:
        return f"{self.density!r}; {self.failed} more failed"


def learn_likelihood(
    theta: Any,
    x: Any,
    *,
    density: str | Family = "autoregressive",
    bounds: Any = None,
    seed: int | None = None,
) -> LearnedLikelihood:
    """Learn p(x | θ) from simulations, each a row of ``theta`` and the row of ``x`` that it gave.

    The rows of θ need only cover where the posterior may be. An output with a NaN or an infinity
    is a failure, or an object that was not selected, and the chance of that is learned too.
    ``bounds`` are those of x. The other arguments are as for `hierbayes.learned.learn_density`.

    Examples
    --------
    >>> import pymc as pm
    >>> import hierbayes as hb
    >>> rng = np.random.default_rng(1)
    >>> theta = rng.uniform(-5, 5, 3000)
    >>> likelihood = learn_likelihood(theta, rng.normal(theta, 1), seed=1)
    >>> with pm.Model():
    ...     x = likelihood("x", pm.Uniform("mean", -5, 5), observed=[1.2, 2.9, 1.9])
    ...     fit = hb.sample(seed=1)
    >>> round(float(fit.posterior["mean"].mean()))
    2
    """
    found = read_simulations(theta, x)
    is_valid, validity = found.is_valid, None
    parameters, outputs = found.valid()
    fitted = fit_density(outputs, parameters, density, bounds=bounds, seed=seed, discrete="coarse")
    if not is_valid.all():
        rng = own_stream(fitted.seed, "validity")
        with one_blas_thread():
            validity = fit_validity(found.parameters, found.theta, is_valid, rng)
    return LearnedLikelihood(fitted, validity, int((~is_valid).sum()))
