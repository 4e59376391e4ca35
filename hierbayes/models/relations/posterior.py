"""What follows from a fitted regression: true values, new objects, checks and pictures."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from hierbayes.data import Measured
from hierbayes.distributions.gaussians import ahead, log_sum
from hierbayes.distributions.protocol import Draws, Labelled, Sketch
from hierbayes.models.parts import Part, Scope
from hierbayes.models.relations.measurements import LOWER, MISSING, UPPER
from hierbayes.models.relations.populations import AlongTheLine
from hierbayes.models.relations.predictions import group_places, new_objects
from hierbayes.models.relations.recipe import Recipe
from hierbayes.models.relations.scatter import Outliers

_MOST_PANELS = 6


@dataclass(frozen=True)
class RegressionPosterior(Part):
    """The `Likelihood` of a regression."""

    recipe: Recipe
    parameters: tuple[str, ...]
    scaled_priors: tuple[str, ...]
    labels: tuple[str, ...]
    x_units: tuple[Any, ...]

    @property
    def components(self) -> tuple[str, ...]:
        population = self.recipe.population
        return tuple(map(self.full, population.exchangeable if population else ()))

    @property
    def improper_priors(self) -> tuple[str, ...]:
        return (self.full("true_x"),) * isinstance(self.recipe.population, AlongTheLine)

    @property
    def has_limits(self) -> bool:
        return bool(self._of_axes("limit"))

    @property
    def stand_for_data(self) -> tuple[str, ...]:
        return tuple(map(self.full, self._of_axes("filled")))

    def _of_axes(self, suffix: str) -> list[str]:
        names = (f"{self.recipe.layout.axis(j)}_{suffix}" for j in self.recipe.layout.measured)
        return [name for name in names if name in self.names]

    def conditions(self, model: pm.Model) -> list[tuple[str, np.ndarray]]:
        scope, layout, found = self.scope(model), self.recipe.layout, []
        columns = scope.array("measured").reshape(-1, len(layout.measured)).T
        for j, column in zip(layout.measured, columns, strict=True):
            if (flags := scope.array(f"{layout.axis(j)}_limit")) is not None:
                kinds = {"upper limits": UPPER, "lower limits": LOWER, "missing values": MISSING}
                found += [(words, column[flags == kind]) for words, kind in kinds.items()]
        if self.recipe.selection and scope.array("selected"):
            axis, is_true = self.recipe.selection
            found += super().conditions(model)
            found.append(("selections", np.array([np.median(columns[axis]), is_true])))
        return found

    def notes(self, model: pm.Model) -> list[str]:
        scope, layout, notes = self.scope(model), self.recipe.layout, []
        kinds = {UPPER: "are upper limits on", LOWER: "are lower limits on", MISSING: "lack"}
        for j in layout.measured:
            flags = scope.array(f"{layout.axis(j)}_limit")
            for kind, words in kinds.items() if flags is not None else ():
                if count := int((flags == kind).sum()):
                    notes.append(f"{count} of {len(flags)} rows {words} {self.labels[j]}.")
        if "group_index" in self.names:
            sizes = np.bincount(scope.array("group_index"))
            notes.append(f"There are {len(sizes)} groups, of {sizes.min()} to {sizes.max()} rows.")
        if self.recipe.selection and scope.array("selected"):
            axis, is_true = self.recipe.selection
            rule = "completeness" if "selection_weight" in self.names else "threshold"
            which = f"{'true' if is_true else 'measured'} {self.labels[layout.measured[axis]]}"
            notes.append(f"The rows were selected by a {rule} on the {which}.")
        return notes

    def faults(self, draws: Draws) -> list[str]:
        if self.recipe.is_closed or not self.recipe.selection:
            return []
        law = self.recipe.law(scope := self.scope(draws.model))
        staggered = law._replace(parent=self.recipe.parent(scope, 0.5))
        (change,) = draws.evaluate([(law.log_selected() - staggered.log_selected()).sum()])
        if np.std(change) < 0.2:
            return []
        return [
            "The selection is too sharp for the grid that averages it over the population of true "
            f"x: moving the grid changes the log likelihood by ±{np.std(change):.2g}. Fit a "
            "narrower range of x, or use a line with a Gaussian or mixture population."
        ]

    def _outlier_probability(self, scope: Scope) -> list[Any]:
        if not isinstance(self.recipe.scatter, Outliers):
            return []
        law = self.recipe.law(scope)
        terms = law.observe(law.columns(scope["measured"])).terms()
        return [pt.exp(log_sum(terms + ahead([-np.inf, 0.0], 1)) - log_sum(terms))]

    def _by_predictor(self, columns: list[np.ndarray], dim: str) -> tuple[tuple, np.ndarray]:
        layout = self.recipe.layout
        return (dim, *map(self.full, layout.predictor)), layout.stack(columns)

    def latents(self, draws: Draws, rng: np.random.Generator) -> Labelled:
        scope, recipe, row = self.scope(draws.model), self.recipe, self.row_dim
        law = recipe.law(scope)

        def make(noise: Any) -> list[Any]:
            *x, y = law.observe(law.columns(scope["measured"])).true_values(noise)
            x = [*law.objects.x_mean] if recipe.true_x else x
            return [y, *recipe.predictors(scope, x), *self._outlier_probability(scope)]

        y, *rest = draws.simulate(make, len(scope.array("measured")), rng)
        x, doubt = rest[: recipe.layout.count], rest[recipe.layout.count :]
        found = {"true_x": self._by_predictor(x, row), "true_y": ((row,), y)}
        return found | ({"outlier_probability": ((row,), doubt[0])} if doubt else {})

    def predict(
        self, draws: Draws, x: list[Measured], rng: np.random.Generator, groups: Any, parent: bool
    ) -> Labelled:
        if len(x) != self.recipe.layout.count:
            raise ValueError(
                f"x: this model has {self.recipe.layout.count} predictors, but got {len(x)}. "
                "Pass a list with one column for each."
            )
        if any(len(c) != len(x[0]) or c.is_bounded.any() or c.is_lopsided for c in x):
            raise ValueError(
                "x: new objects need columns of one length, with symmetric errors and no limits."
            )
        x = [column.in_unit(unit) for column, unit in zip(x, self.x_units, strict=True)]
        scope = self.scope(draws.model)
        places = group_places(scope, groups, len(x[0]))
        line, y, *true_x = new_objects(self.recipe, scope, draws, x, places, parent, rng)
        found = {"line": (("point",), line), "true_y": (("point",), y)}
        return {"true_x": self._by_predictor(true_x, "point"), **found}

    def _column(self, scope: Scope, j: int) -> tuple[np.ndarray, dict[str, Any]]:
        """Return a column's values, and the rest of what makes it a `Measured`."""
        layout = self.recipe.layout
        axis, measured = layout.axis(j), scope.array("measured")
        if j not in layout.measured:
            return scope.array(f"exact_{axis}"), {}
        values = measured.reshape(len(measured), -1)[:, layout.measured.index(j)]
        if j == layout.count and "exposure" in self.names:
            return np.log((values + 0.5) / scope.array("exposure")), {"err": (values + 0.5) ** -0.5}
        minus, plus, flags = (
            scope.array(f"{axis}_{part}") for part in ("err", "err_plus", "limit")
        )
        parts = {"err_minus": minus, "err_plus": minus if plus is None else plus}
        if flags is None:
            return values, parts
        limits = {"upper_limit": flags == UPPER, "lower_limit": flags == LOWER}
        return np.where(flags == MISSING, np.nan, values), parts | limits

    def sketches(self, draws: Draws, rng: np.random.Generator) -> list[Sketch]:
        scope, recipe = self.scope(draws.model), self.recipe
        *xs, (y, y_parts) = (self._column(scope, j) for j in range(recipe.layout.count + 1))
        centres = [np.nanmedian(values) for values, _ in xs]
        filled = [np.where(np.isnan(x), c, x) for (x, _), c in zip(xs, centres, strict=True)]
        index = scope.array("group_index")
        group = None if index is None else np.bincount(index).argmax()
        held = ["the other predictors at their medians"] * (len(xs) > 1)
        if group is not None:
            held.append(f"group {draws.model.coords[self.full('group')][group]}")
        caption = (
            "The bands show where the relation may lie. The dashed lines hold 68% of objects' true "
            "values, before measurement errors and selection."
        ) + f" It is drawn for {' and '.join(held)}, and each row is moved to match." * bool(held)
        few = draws.thinned(100)
        shares = self._outlier_probability(scope)
        doubt = few.evaluate(shares)[0].mean(axis=0) if shares else None

        sketches = []
        for j, (x, x_parts) in enumerate(xs[:_MOST_PANELS]):
            moved = y
            if held:
                alone = [filled[k] if k == j else np.full(len(y), c) for k, c in enumerate(centres)]
                there = (
                    scope if group is None else scope.with_rows(group_index=pt.as_tensor([group]))
                )
                means = [
                    recipe.relation.mean(s, [*map(pt.as_tensor, c)])
                    for s, c in ((scope, filled), (there, alone))
                ]
                moved = y - np.median(few.evaluate([means[0] - means[1]])[0], axis=0)
            column = Measured(x, **x_parts, missing=True, name=self.labels[j])
            margin = 0.05 * np.ptp(filled[j]) or 3 * column.err.max() or 1.0
            grid = np.linspace(filled[j].min() - margin, filled[j].max() + margin, 100)
            new = [Measured(grid if k == j else np.full(100, c)) for k, c in enumerate(centres)]
            places = None if group is None else np.full(100, group)
            line, objects, *_ = new_objects(recipe, scope, draws, new, places, True, rng)
            points = Measured(moved, **y_parts, missing=True, name=self.labels[-1])
            cuts = () if held else self._cuts(scope)
            sketches.append(Sketch(column, points, grid, line, caption, objects, cuts, doubt))
        return sketches

    def _cuts(self, scope: Scope) -> tuple[float, ...]:
        """Return the thresholds on y that all rows share."""
        on = self.recipe.selection
        if not on or on[0] != len(self.recipe.layout.modelled) or "selection_weight" in self.names:
            return ()
        edges = map(scope.array, ("selection_lower", "selection_upper"))
        return tuple(edge[0] for edge in edges if edge is not None and not np.ptp(edge))
