"""Put a regression's parts together into its likelihood."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable

from hierbayes.distributions.gaussians import ahead, total
from hierbayes.distributions.quantiles import quantiles
from hierbayes.distributions.regression import Axis, Objects, Regression
from hierbayes.distributions.true_x import Population
from hierbayes.models.parts import Scope
from hierbayes.models.relations import measurements
from hierbayes.models.relations.groups import by_row
from hierbayes.models.relations.means import Curve, Linear
from hierbayes.models.relations.populations import GaussianX
from hierbayes.models.relations.scatter import Scatter, Spread
from hierbayes.models.relations.table import Layout

# The grid over a population that selection must be averaged across, in unit normal deviates.
_NODES, _REACH = 96, 5.5


@dataclass(frozen=True)
class Recipe:
    """The structure of a regression. Its numbers are in the model, which a `Scope` reads.

    Attributes
    ----------
    population
        None if there is no modelled predictor, or if the user gave a distribution.
    selection
        The measured axis that is selected on, and whether by its true value.
    true_x
        The full name of the variable that holds explicit true x, if there is one.
    """

    layout: Layout
    relation: Linear | Curve
    scatter: Scatter
    population: GaussianX | None
    selection: tuple[int, bool] | None
    true_x: str | None = None

    @property
    def is_closed(self) -> bool:
        """Whether true x can be integrated out in closed form."""
        is_linear = self.relation.is_linear and not self.scatter.depends_on_x
        return not self.layout.modelled or (is_linear and self.population is not None)

    def predictors(self, scope: Scope, modelled: Any) -> list[Any]:
        """Return all the predictors in order, given the modelled ones."""
        layout = self.layout
        return [
            modelled[layout.modelled.index(j)]
            if j in layout.modelled
            else scope[f"exact_{layout.axis(j)}"]
            for j in range(layout.count)
        ]

    def objects_at(self, scope: Scope, x: Any, root: Any = None, log_weight: Any = None) -> Objects:
        """Return objects whose modelled predictors are ``x``, or spread about it by ``root``."""
        modelled, every = self.layout.modelled, self.predictors(scope, x)
        slopes = self.relation.slopes(scope) if root and isinstance(self.relation, Linear) else None
        line = Spread(self.relation.mean(scope, every), slopes or [None] * len(every))
        spread = self.scatter.about(scope, line, every)
        return Objects(
            total([log_weight, spread.log_weight]),
            tuple(x),
            root or ((),) * len(modelled),
            spread.mean,
            tuple(spread.slopes[j] for j in modelled),
            spread.sd,
            tuple(spread.x_sds and spread.x_sds[j] for j in modelled),
        )

    def true_population(self, scope: Scope) -> Population:
        """Return the population of true x, before selection.

        A mixture's weights are sampled as its components' shares of the catalogue, which the data
        pin down, rather than of the parent, which hang on how much of each the selection hides.
        """
        assert self.population
        population = self.population.population(scope, self.layout)
        if not self.selection or population.log_weight is None:
            return population
        typical = measurements.typical_rows(scope)
        alone = self.population.population(typical, self.layout)._replace(log_weight=None)
        axes = measurements.plain_axes(typical, self.layout)
        windows = measurements.windows(typical, *self.selection)
        chances = Regression(self._spread_out(typical, alone), axes, windows=windows).chances()
        others = tuple(axis for axis in range(chances.ndim - 1) if axis != chances.ndim - 3)
        log_weight = population.log_weight - pt.logsumexp(chances, axis=others)[:, None]
        log_weight -= pt.logsumexp(log_weight, axis=0)
        is_grouped = "group_index" in scope.names
        return population._replace(
            log_weight=by_row(scope, log_weight) if is_grouped else log_weight
        )

    def parent(self, scope: Scope, stagger: float = 0.0) -> Objects:
        """Return the whole population: in closed form, or else on a grid in one predictor."""
        if not self.layout.modelled:
            return self.objects_at(scope, ())
        population = self.true_population(scope) if self.population else None
        return self._spread_out(scope, population, stagger)

    def _spread_out(
        self, scope: Scope, population: Population | None, stagger: float = 0.0
    ) -> Objects:
        if self.is_closed and population:
            return self.objects_at(scope, population.mean, population.root, population.log_weight)
        from scipy.special import ndtr, softmax

        count = max(_NODES // (self.population.components if self.population else 1), 16)
        z = (np.arange(count) + 0.5 + stagger) * (2 * _REACH / count) - _REACH
        weights = ahead(np.log(softmax(-0.5 * z**2)), 4)
        if population is None:
            x = ahead(quantiles(scope.model.root[self.true_x], ndtr(z)), 4)
            return self.objects_at(scope, [x], None, weights)
        log_weight, (mean,), ((sd,),) = population
        return self.objects_at(scope, [mean + sd * ahead(z, 4)], None, total([weights, log_weight]))

    def seen(self, scope: Scope, axes: tuple[Axis, ...]) -> list[Variable]:
        """Return the modelled predictors as they would be if they had no errors of their own."""
        found = []
        for k, axis in enumerate(axes[:-1]):
            x = scope["measured"][:, k] if axis.filled is None else axis.filled[1]
            found.append(x if axis.shift is None else x - axis.shift)
        return found

    def law(self, scope: Scope) -> Regression:
        """Return the likelihood, given whatever true values are in the graph."""
        axes, extra = measurements.axes(scope, self.layout)
        windows = self.selection and measurements.windows(scope, *self.selection)
        parent, rows = None, scope.get("true_x_rows")
        if self.true_x is None:
            objects = self.parent(scope)
        else:
            true_x, parent = scope.model.root[self.true_x], self.parent(scope) if windows else None
            x = [true_x] if true_x.ndim == 1 else [true_x[:, k] for k in range(len(axes) - 1)]
            if rows is not None:
                # Rows with exact x are draws from the population too, and inform its parameters.
                exact = self.seen(scope, axes)
                x = [column[rows].set(own) for column, own in zip(exact, x, strict=True)]
                extra = total([extra, self._log_population(scope, x)[rows].set(0.0)])
            objects = self.objects_at(scope, x)
        true_y, free = scope.get("true_y"), scope.get("true_y_rows")
        if true_y is not None and free is None:
            objects = objects._replace(y_mean=true_y, scatter=None)
        elif true_y is not None:
            blank = pt.zeros_like(axes[-1].err)
            objects = objects._replace(
                y_mean=(objects.y_mean + blank)[free].set(true_y),
                scatter=(objects.scatter + blank)[free].set(0.0),
            )
        gap = scope.get("gap_far"), scope.get("gap_near")
        positive = tuple(scope[name] for name in ("scatter", "x_sd") if name in scope.names)
        exposure = scope.get("exposure")
        return Regression(
            objects, axes, parent, windows, gap, exposure, extra, rows is not None, positive
        )

    def _log_population(self, scope: Scope, x: list[Variable]) -> Variable:
        if self.population:
            return self.true_population(scope).logp(x)
        own = for_rows(scope.model.root[self.true_x], x[0].shape[0], len(x))
        logp = pm.logp(own, x[0] if len(x) == 1 else pt.stack(x, axis=-1), warn_rvs=False)
        return logp.sum(axis=1) if logp.ndim > 1 else logp


def for_rows(distribution: Variable, rows: Any, predictors: int) -> Variable:
    """Return a distribution of one object's predictors, repeated for this many rows."""
    is_apart = predictors > 1 and not distribution.owner.op.ndim_supp
    return change_dist_size(distribution, (rows, *[predictors] * is_apart))
