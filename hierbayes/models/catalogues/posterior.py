"""A population's integrals, and what follows from its fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.data import Measured
from hierbayes.distributions.gaussians import drawn_place, log_sum, total
from hierbayes.distributions.laws import law_of
from hierbayes.distributions.protocol import Draws, Labelled, Sketch
from hierbayes.models.catalogues.shapes import Shape
from hierbayes.models.densities import density_points
from hierbayes.models.parts import Part, Scope

_INJECTIONS_PER_OBJECT = 4
_PLOTTED_BINS = 24


@dataclass(frozen=True)
class PopulationPosterior(Part):
    """The `Likelihood` of a catalogue.

    Its integrals are sets of points: ``object`` and ``survey``; the same with ``merged_`` before
    them, if all properties are binned; and with ``rough_``, for a coarser grid to check against.
    """

    properties: tuple[str, ...]
    units: tuple[Any, ...]
    shapes: tuple[Shape, ...]
    parameters: tuple[str, ...]
    scaled_priors: tuple[str, ...]
    has_samples: bool
    injected: int

    @property
    def takes_new_data(self) -> bool:
        return False

    def conditions(self, model: pm.Model) -> list[tuple[str, np.ndarray]]:
        scope = self.scope(model)
        if windows := super().conditions(model):
            return windows
        seen = np.exp(scope.array("survey_log_weights")).sum(axis=1).mean()
        volume = np.prod([np.ptp(scope.array(f"{name}_bounds")) for name in self.properties])
        return [("chances of detection", np.array([seen / volume]))]

    def log_shape(self, scope: Scope, values: list[Any]) -> Variable:
        named = dict(zip(self.properties, values, strict=True))
        return total(shape.log_density(scope, named) for shape in self.shapes)

    def terms(self, scope: Scope, kind: str, *, is_merged: bool = True) -> Variable:
        """Return a set's log terms: (point, row) for objects, and (class, point) for the survey."""
        kind = f"merged_{kind}" if is_merged and f"merged_{kind}_points" in self.names else kind
        points, weights = scope[f"{kind}_points"], scope[f"{kind}_log_weights"]
        if kind.endswith("object"):
            count = len(scope.array(f"{kind}_log_weights"))
            points = pt.specify_shape(points, (None, count, None))
            weights = pt.specify_shape(weights, (count, None))
        return self.log_shape(scope, [points[k] for k in range(len(self.properties))]) + weights

    def log_detected(self, scope: Scope, kind: str = "survey") -> tuple[Variable, Variable]:
        """Return the log of the detected number per unit rate: for each row, and in all."""
        terms = self.terms(scope, kind)
        if scope.array("row_class").any():
            by_row = pt.logsumexp(terms, axis=1)[scope["row_class"]]
            # Each class's share of the parent is estimated from its share of the catalogue.
            return by_row, pt.log(by_row.shape[0]) - pt.logsumexp(-by_row)
        return (whole := pt.logsumexp(terms)), whole

    def notes(self, model: pm.Model) -> list[str]:
        scope = self.scope(model)
        ranges = (
            "{} from {:g} to {:g}".format(n, *scope.array(f"{n}_bounds")) for n in self.properties
        )
        return [
            f"There are {len(scope.array('row_class'))} objects, with true {', '.join(ranges)}."
        ]

    def faults(self, draws: Draws) -> list[str]:
        checks = self._noise_faults, self._grid_faults, self._class_faults, self._bound_faults
        return [fault for check in checks for fault in check(draws)]

    def _noise_faults(self, found: Draws) -> list[str]:
        scope = self.scope(found.model)
        rows, faults = len(scope.array("row_class")), []
        noise: dict[str, Any] = {}
        if self.has_samples:
            noise["samples"] = _variance_of_changes(
                found, self.terms(scope, "object", is_merged=False)
            )[0]
        if self.injected:
            each, own = _variance_of_changes(found, self.terms(scope, "survey", is_merged=False).T)
            noise["injections"] = rows**2 * each
            effective = 1 / np.maximum(own - 1 / self.injected, 1e-300).max()
            if not effective > _INJECTIONS_PER_OBJECT * rows:
                faults.append(
                    f"Only {effective:.0f} injections are effective, and {rows} objects need over "
                    f"{_INJECTIONS_PER_OBJECT * rows}. Make more, nearer the fitted distribution."
                )
        if noise and not (variance := np.quantile(sum(noise.values()), 0.95)) < 1:
            faults.append(
                f"Changes in the log likelihood have a Monte Carlo variance of {variance:.2g}"
                f", which must be below 1. Use more {max(noise, key=lambda k: noise[k].mean())}."
            )
        return faults

    def _grid_faults(self, found: Draws) -> list[str]:
        scope = self.scope(found.model)
        rows, changes, faults = len(scope.array("row_class")), [], []
        if "rough_object_points" in self.names:
            fine, rough = (log_sum(self.terms(scope, k)).sum() for k in ("object", "rough_object"))
            changes.append(fine - rough)
        if "rough_survey_points" in self.names:
            fine, rough = (self.log_detected(scope, k)[1] for k in ("survey", "rough_survey"))
            changes.append(rows * (rough - fine))
        if changes and not (change := np.std(found.evaluate([total(changes)])[0])) < 0.3:
            faults.append(
                "The shape or the selection is too sharp for the integration grid: a coarser "
                f"one changes the log likelihood by ±{change:.2g}. Narrow the bounds, or give the "
                "selection as a table or as Injections, and wide errors as Samples."
            )
        return faults

    def _measured(self, model: pm.Model) -> np.ndarray:
        return model.rvs_to_values[self.scope(model)["catalogue"]].eval(mode="FAST_COMPILE")

    def _bound_faults(self, draws: Draws) -> list[str]:
        """Errors take some objects beyond the bounds, but no more than in simulated catalogues."""
        scope = self.scope(draws.model)
        low, high = np.transpose([scope.array(f"{name}_bounds") for name in self.properties])

        def beyond(values: np.ndarray) -> np.ndarray:
            return ((values < low) | (values > high)).sum(axis=-2)

        if self.has_samples or (real := beyond(self._measured(draws.model))).max() < 5:
            return []
        usual = beyond(self._mocks(draws, np.random.default_rng(0))[1]).mean(axis=0)
        return [
            f"{count} objects have {name} beyond its bounds, where errors would put about "
            f"{mean:.0f}. Widen the bounds."
            for name, count, mean in zip(self.properties, real, usual, strict=True)
            if count > mean + 5 * np.sqrt(mean + 1)
        ]

    def _mocks(self, draws: Draws, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the catalogue, and one simulated from each draw."""
        law, measured = law_of(self.scope(draws.model)["catalogue"]), self._measured(draws.model)
        return measured, draws.simulate(lambda noise: [law.draw(noise)], len(measured), rng)[0]

    def _class_faults(self, draws: Draws) -> list[str]:
        """Classes of error or threshold are valid only if they owe nothing to the true values."""
        from scipy.stats import rankdata

        classes = self.scope(draws.model).array("row_class")
        if not classes.any():
            return []
        measured, mocks = self._mocks(draws, np.random.default_rng(0))
        ranks, order = rankdata([measured, *mocks], axis=1), rankdata(classes)
        trend = (order - order.mean()) @ ranks / (len(order) * order.std() * ranks[0].std())
        miss = np.abs(trend[0] - trend[1:].mean(axis=0))
        return [
            f"The errors or thresholds follow {name}, so they cannot describe the missed objects. "
            "Give the chance of detection as a Detection, or for fractional errors fit the log."
            for name, is_off in zip(
                self.properties, miss > 0.05 + 4 * trend[1:].std(axis=0), strict=True
            )
            if is_off
        ]

    def latents(self, draws: Draws, rng: np.random.Generator) -> Labelled:
        scope = self.scope(draws.model)
        terms, points = self.terms(scope, "object", is_merged=False), scope.array("object_points")

        (chosen,) = draws.simulate(lambda noise: [drawn_place(terms, noise)], points.shape[2], rng)
        return {
            f"true_{name}": (
                (self.row_dim,),
                np.take_along_axis(values, chosen.astype(int), axis=0),
            )
            for name, values in zip(self.properties, points, strict=True)
        }

    def _density(self, draws: Draws, values: list[np.ndarray]) -> np.ndarray:
        scope = self.scope(draws.model)
        limits = [scope.array(f"{name}_bounds") for name in self.properties]
        clipped = [column.clip(*ends) for column, ends in zip(values, limits, strict=True)]
        log_shape = self.log_shape(scope, [pytensor.shared(column) for column in clipped])
        # Working the rate out again would sum over the whole survey.
        is_stored = draws.has(name := self.full("rate"))
        rate = draws[name] if is_stored else draws.evaluate([scope["rate"]])[0]
        density = rate[:, None] * np.exp(draws.evaluate([log_shape])[0])
        return density * np.equal(values, clipped).all(axis=0)

    def predict(
        self, draws: Draws, x: list[Measured], rng: np.random.Generator, groups: Any, parent: bool
    ) -> Labelled:
        values = [*density_points(x, self.units, groups)]
        return {"rate_density": (("point",), self._density(draws, values))}

    def sketches(self, draws: Draws, rng: np.random.Generator) -> list[Sketch]:
        measured, mocks = self._mocks(draws.thinned(400), rng)
        caption = (
            "The points count the catalogue. The bands hold catalogues simulated from "
            "the fit, with its selection and errors."
        )
        sketches = []
        for k, name in enumerate(self.properties):
            counts, edges = np.histogram(measured[:, k], _PLOTTED_BINS)
            curve = np.array([np.histogram(mock, edges)[0] for mock in mocks[..., k]])
            centres = (edges[1:] + edges[:-1]) / 2
            x, y = Measured(centres, name=name), Measured(counts, name="objects in the bin")
            sketches.append(Sketch(x, y, centres, curve, caption, is_log=True))
        return sketches


def _variance_of_changes(draws: Draws, terms: Variable) -> list[np.ndarray]:
    """For Monte Carlo sums over the first axis, return the variance of the change in their summed
    logs from the posterior's middle to each draw, and the variance of the logs themselves."""
    shares = pt.exp(terms - pt.logsumexp(terms, axis=0))
    middle = pytensor.shared(draws.thinned(8).evaluate([shares])[0].mean(axis=0))
    return draws.evaluate([((shares - middle) ** 2).sum(), (shares**2).sum()])
