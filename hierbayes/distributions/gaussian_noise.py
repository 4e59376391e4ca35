"""Data with Gaussian noise about a mean, and linear nuisance terms that are integrated out."""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.distributions.gaussians import LOG_2PI
from hierbayes.distributions.laws import Noise


class GaussianNoise(NamedTuple):
    """``value = mean + amplitudes @ templates + noise``, with amplitudes Normal(0, 1).

    ``whitening @ noise`` is Normal(0, I). It is a lower triangular matrix, or a vector that stands
    for a diagonal one. The noise is then divided by the root of ``precision``, if there is one.
    With ``is_inverted``, the matrix given is the inverse of that: the covariance's root.

    ``anchor`` is the observed value, and a count. Draws give that many of the amplitudes, whose
    priors are only meant to be vague, the values that suit it.

    The terms of the density lie along the rows, and are each row's own only if rows are
    independent. The cost of the amplitudes is shared equally between them.
    """

    mean: Any
    whitening: Any
    templates: Any = None
    precision: Any = None
    is_inverted: bool = False
    anchor: tuple[Any, int] | None = None

    @property
    def length(self) -> Variable:
        return self.whitening.shape[0]

    @property
    def root(self) -> Variable:
        """The Cholesky factor of the covariance, or the sds."""
        if self.whitening.ndim == 1:
            return 1 / self.whitening
        return self.whitening if self.is_inverted else pt.linalg.inv(self.whitening)

    @property
    def sd(self) -> Variable:
        return self.root if self.whitening.ndim == 1 else pt.sqrt(pt.square(self.root).sum(axis=1))

    @property
    def log_scales(self) -> Variable:
        """The log density of each row of the noise, at zero."""
        logs = pt.log(self.whitening if self.whitening.ndim == 1 else pt.diagonal(self.whitening))
        logs = (-logs if self.is_inverted else logs) - 0.5 * LOG_2PI
        return logs if self.precision is None else logs + 0.5 * pt.log(self.precision)

    def whiten(self, values: Variable) -> Variable:
        if self.whitening.ndim == 1:
            white = values * self.whitening
        elif self.is_inverted:
            white = pt.linalg.solve_triangular(self.whitening, values.T, lower=True).T
        else:
            white = values @ self.whitening.T
        return white if self.precision is None else white * pt.sqrt(self.precision)

    def amplitudes(self, white: Variable) -> tuple[Variable, Variable]:
        """Return the amplitudes' mean given whitened residuals, and the root of their precision."""
        templates = self.whiten(self.templates)
        root = pt.linalg.cholesky(pt.eye(templates.shape[0]) + templates @ templates.T)
        # Grouped so that all but the last product depend on the data alone.
        return pt.linalg.cho_solve((root, True), templates) @ white, root

    def amplitudes_given(self, value: Variable, normals: Variable) -> Variable:
        """Turn standard normals into a draw of the amplitudes' conditional distribution."""
        best, root = self.amplitudes(self.whiten(value - self.mean))
        return best + normals @ pt.linalg.inv(root)

    def logp(self, value: Variable) -> Variable:
        white = self.whiten(value - self.mean)
        constant = self.log_scales
        if self.templates is None:
            return constant - 0.5 * pt.square(white)
        best, root = self.amplitudes(white)
        white += -best @ self.whiten(self.templates)
        shared = 0.5 * pt.square(best).sum() + pt.log(pt.diagonal(root)).sum()
        return constant - 0.5 * pt.square(white) - shared / self.length

    def draw(self, noise: Noise) -> Variable:
        white = noise("normal")
        if self.precision is not None:
            white /= pt.sqrt(self.precision)
        if self.whitening.ndim == 1 or self.is_inverted:
            value = self.mean + (self.root * white if self.root.ndim == 1 else self.root @ white)
        else:
            value = self.mean + pt.linalg.solve_triangular(self.whitening, white, lower=True)
        if self.templates is None:
            return value
        amplitudes = noise("normal", rows=self.templates.shape[0])
        if self.anchor and (count := self.anchor[1]):
            fitted = self.amplitudes_given(
                self.anchor[0], noise("normal", rows=amplitudes.shape[0])
            )
            amplitudes = pt.concatenate([fitted[:count], amplitudes[count:]])
        return value + amplitudes @ self.templates


class Joint(NamedTuple):
    """`GaussianNoise` whose rows are correlated, so that only their whole density has a meaning.

    With a number of ``simulations``, the covariance is only an estimate from them. The true one is
    integrated out, which gives a multivariate t (Sellentin & Heavens 2016).
    """

    gaussian: GaussianNoise
    simulations: int = 0

    @property
    def is_joint(self) -> bool:
        return True

    @property
    def length(self) -> Variable:
        return self.gaussian.length

    def logp(self, value: Variable) -> Variable:
        if not self.simulations:
            return self.gaussian.logp(value).sum()
        n, rows = np.float64(self.simulations), self.length
        chi2 = pt.square(self.gaussian.whiten(value - self.gaussian.mean)).sum()
        norm = pt.gammaln(n / 2) - pt.gammaln((n - rows) / 2) - rows / 2 * np.log((n - 1) / 2)
        return norm + self.gaussian.log_scales.sum() - n / 2 * pt.log1p(chi2 / (n - 1))

    def draw(self, noise: Noise) -> Variable:
        if not self.simulations:
            return self.gaussian.draw(noise)
        chi2 = pt.square(noise("normal", rows=self.simulations - self.length)).sum()
        return self.gaussian._replace(precision=chi2 / (self.simulations - 1)).draw(noise)
