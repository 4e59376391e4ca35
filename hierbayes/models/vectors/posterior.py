"""What follows from the fit of a data vector."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from hierbayes.data import Measured
from hierbayes.distributions.gaussian_noise import GaussianNoise
from hierbayes.distributions.laws import law_of
from hierbayes.distributions.protocol import Draws, Labelled, Sketch
from hierbayes.models.parts import Part

_PLOTTED = 400
_FAR = 2.5


@dataclass(frozen=True)
class VectorPosterior(Part):
    """The `Likelihood` of a data vector. ``labels`` are those of x and of the data."""

    parameters: tuple[str, ...]
    scaled_priors: tuple[str, ...]
    labels: tuple[str, str]
    simulations: int

    def _law(self, model: pm.Model) -> GaussianNoise:
        law = law_of(self.scope(model)["data"])
        return getattr(law, "gaussian", law)

    def _linear(self, model: pm.Model) -> tuple[str, ...]:
        return model.coords.get(self.full("linear")) or ()

    def notes(self, model: pm.Model) -> list[str]:
        scope = self.scope(model)
        notes = [f"The data vector has length {len(scope.array('data_values'))}."]
        if self.simulations:
            notes.append(f"The covariance, from {self.simulations} simulations, is marginalised.")
        for i, name in enumerate(self._linear(model)):
            mean, sd = (
                scope.array("linear_mean")[i],
                np.linalg.norm(scope.array("linear_root")[:, i]),
            )
            notes.append(f"{name} is integrated out, with the prior Normal({mean:.6g}, {sd:.6g}).")
        return notes

    def faults(self, draws: Draws) -> list[str]:
        names, law = self._linear(draws.model), self._law(draws.model)
        if not (weak := [name for name in names if self.full(name) in self.scaled_priors]):
            return []
        white = law.whiten(self.scope(draws.model)["data_values"] - law.mean)
        distances = np.abs(draws.thinned(8).evaluate([law.amplitudes(white)[0]])[0]).min(axis=0)
        return [
            f"{name} lies {distance:.0f} sd out in its default prior, which biases the fit. "
            "Give your own with priors=."
            for name, distance in zip(names, distances, strict=True)
            if name in weak and distance > _FAR
        ]

    def latents(self, draws: Draws, rng: np.random.Generator) -> Labelled:
        scope, law, names = (
            self.scope(draws.model),
            self._law(draws.model),
            self._linear(draws.model),
        )
        if not names:
            return {"true_data": ((self.row_dim,), draws.evaluate([law.mean])[0])}

        def make(noise: Any) -> list[Any]:
            z = law.amplitudes_given(scope["data_values"], noise("normal"))
            return [law.mean + z @ law.templates, scope["linear_mean"] + z @ scope["linear_root"]]

        mean, amplitudes = draws.simulate(make, len(names), rng)
        found: Labelled = {"true_data": ((self.row_dim,), mean)}
        return found | {name: ((), amplitudes[:, i]) for i, name in enumerate(names)}

    def predict(self, *_: Any) -> Labelled:
        raise ValueError("A data vector has no x to predict at. hb.latents gives its fitted mean.")

    def sketches(self, draws: Draws, rng: np.random.Generator) -> list[Sketch]:
        scope, draws = self.scope(draws.model), draws.thinned(_PLOTTED)
        x, values, law = scope.array("data_x"), scope.array("data_values"), self._law(draws.model)
        curve, misses = self.latents(draws, rng)["true_data"][1], pt.dvector()
        white = draws.evaluate([law.whiten(misses)], {misses: values - curve})[0]
        sd = np.median(draws.thinned(4).evaluate([law.sd])[0], axis=0)
        caption = (
            f"The least χ² among these draws is {np.square(white).sum(axis=1).min():.1f}, for "
            f"{len(x)} values. Error bars are the covariance's diagonal, and hide its correlations."
        )
        order, middle = np.argsort(x, kind="stable"), np.median(curve, axis=0)
        across = Measured(x, name=self.labels[0])
        panels = [
            (Measured(values, sd, name=self.labels[1]), curve),
            (Measured((values - middle) / sd, 1, name="residual / sd"), (curve - middle) / sd),
        ]
        return [Sketch(across, y, x[order], fit[:, order], caption) for y, fit in panels]
