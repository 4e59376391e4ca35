"""The ways of giving a data vector's noise."""

from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.data.columns import as_column, plain, refuse_rows
from hierbayes.data.covariances import check_size, whitening_of
from hierbayes.distributions.gaussian_noise import GaussianNoise, Joint
from hierbayes.models.drafts import Draft
from hierbayes.models.priors import POSITIVE, Parameter
from hierbayes.models.vector_functions import VectorFunction, is_function


class VectorNoise:
    """It checks what was given, holds it in the draft, and makes the data's law.

    Attributes
    ----------
    sd
        Each row's, at the centre of the priors.
    """

    def __init__(
        self,
        draft: Draft,
        rows: int,
        unit: Any,
        given: dict[str, Any],
        simulations: Any,
        taken: Collection[str],
    ) -> None:
        self.draft, self.function, self.count = draft, None, 0
        given = {name: value for name, value in given.items() if value is not None}
        if simulations is not None:
            given = self._estimated(simulations, given, rows)
        if len(given) != 1:
            raise ValueError(f"Give exactly one of err, cov and precision, not {[*given]}.")
        ((self.kind, value),) = given.items()
        if self.kind != "err":
            check_size(rows)
        if is_function(value):
            if self.kind == "precision" or self.count:
                raise ValueError(
                    "Only err, or a cov that is not estimated from simulations, can be a function."
                )
            shape = (rows,) if self.kind == "err" else (rows, rows)
            self.function = VectorFunction(
                self.kind,
                value,
                draft,
                shape,
                taken=taken,
                unit=unit if self.kind == "err" else None,
            )
            value = self.function.typical
        if self.kind == "err":
            self.sd = as_column(value, "err", rows=rows, unit=unit)
            refuse_rows("err", self.sd <= 0, "an error that is not positive", self.sd, "Give sds.")
            whitening = 1 / self.sd
        else:
            whitening = whitening_of(value, self.kind, rows, is_inverse=self.kind == "precision")
            self.sd = 1 / np.abs(whitening.diagonal())
        if not self.function:
            draft.hold("whitening", whitening, *["row"] * (whitening.ndim == 1))

    def _estimated(self, simulations: Any, given: dict[str, Any], rows: int) -> dict[str, Any]:
        is_count = isinstance(simulations, Real) and not simulations % 1
        if not is_count and np.shape(simulations)[1:] != (rows,):
            raise ValueError(
                f"simulations: give their number, or an array of shape (n, {rows}) with one to a "
                f"row, not one of shape {np.shape(simulations)}."
            )
        self.count = int(simulations) if is_count else len(simulations)
        if self.count <= rows:
            raise ValueError(
                f"simulations: the covariance is under-determined: {rows} rows need at least "
                f"{rows + 1} simulations, and there are {self.count}. Run more, or compress."
            )
        if [*given] != ["cov"] * is_count:
            raise ValueError(
                "simulations: their number goes with cov, which must be the plain sample "
                "covariance. An inverse may hold a Hartlap factor, which must not be applied as "
                "well. An array of simulations goes alone."
            )
        check_size(rows)
        return given or {
            "cov": np.atleast_2d(np.cov(plain(simulations, "simulations"), rowvar=False))
        }

    def allow_templates(self, rows: int) -> None:
        """Sample the t's scale, given which it is a Gaussian and templates can be integrated."""
        if self.count:
            shape, rate = (self.count - rows) / 2, (self.count - 1) / 2
            prior = Parameter(lambda name: pm.Gamma(name, shape, rate), (), POSITIVE, None, False)
            self.draft.declare({"precision_scale": prior})

    def law(self, mean: Variable, templates: Variable | None, vague: int) -> Any:
        scope = self.draft.scope
        if self.function is None:
            law = GaussianNoise(mean, scope["whitening"], templates, scope.get("precision_scale"))
        elif self.kind == "err":
            law = GaussianNoise(mean, 1 / self.function(scope), templates)
        else:
            law = GaussianNoise(
                mean, pt.linalg.cholesky(self.function(scope)), templates, None, True
            )
        law = law._replace(anchor=(scope["data_values"], vague) if templates is not None else None)
        if self.count and templates is None:
            return Joint(law, self.count)
        return law if self.kind == "err" and templates is None else Joint(law)
