"""What follows from a fitted line: true values, new objects and the picture."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hierbayes.data import Measured
from hierbayes.distributions.deconvolve import draw_true_values
from hierbayes.distributions.line import Errors, Line, Rows
from hierbayes.distributions.protocol import Draws, Sketch

_PIECE = 2**16


@dataclass(frozen=True)
class LinePosterior:
    """The `Likelihood` of a straight line.

    ``true_x`` names the variable that holds explicit true x values, if there is one.
    """

    name: str
    parameters: tuple[str, ...]
    scaled_priors: tuple[str, ...]
    labels: tuple[str, str]
    x_unit: Any
    true_x: str | None

    @property
    def row_dim(self) -> str:
        return self._full("row")

    def _full(self, name: str) -> str:
        return f"{self.name}::{name}" if self.name else name

    def _get(self, draws: Draws, name: str) -> Any:
        name = self._full(name)
        return draws[name] if name in draws.model.named_vars else None

    def _line(self, draws: Draws) -> Line:
        """Return the parameters as (draw, 1) columns; None for a population that has none."""
        known = (self._full(name) in self.parameters for name in Line._fields)
        return Line._make(
            np.broadcast_to(self._get(draws, name)[:, None], (draws.size, 1)) if has else None
            for name, has in zip(Line._fields, known, strict=True)
        )

    def _data(self, draws: Draws) -> tuple[np.ndarray, np.ndarray, Errors]:
        x_err, y_err = self._get(draws, "x_err"), self._get(draws, "y_err")[0]
        x_err = 0 * y_err if x_err is None else x_err[0]
        measured = self._get(draws, "measured")[0]
        x, y = measured.T if measured.ndim == 2 else (self._get(draws, "exact_x")[0], measured)
        x_unit, y_unit = (self._get(draws, name)[0] for name in ("x_spread", "y_spread"))
        return x, y, Errors(x_unit, y_unit, x_err, y_err, self._get(draws, "corr"))

    def latents(self, draws: Draws, rng: np.random.Generator) -> dict[str, np.ndarray]:
        x, y, errors = self._data(draws)
        line = self._line(draws)
        true_x, true_y = np.tile(x, (draws.size, 1)), np.empty((draws.size, len(x)))
        if self.true_x:
            true_x[:, errors.x_err > 0] = draws[self.true_x]
        step = max(1, _PIECE // len(x))
        for start in range(0, draws.size, step):
            piece = slice(start, start + step)
            rows = Rows(Line._make(p if p is None else p[piece] for p in line), errors, x, y)
            if not self.true_x and errors.x_err.any():
                true_x[piece] = rng.normal(*rows.true_x())
            true_y[piece] = rng.normal(*rows.true_y(true_x[piece]))
        if (explicit := self._get(draws, "true_y")) is not None:
            true_y[:, self._get(draws, "true_y_rows")[0]] = explicit
        return {"true_x": true_x, "true_y": true_y}

    def predict(self, draws: Draws, x: Measured, rng: np.random.Generator) -> dict[str, np.ndarray]:
        x = x.in_unit(self.x_unit)
        line = self._line(draws)
        true_x = np.tile(x.values, (draws.size, 1))
        if (noisy := x.err > 0).any():
            true_x[:, noisy] = self._deconvolve(draws, line, x.values[noisy], x.err[noisy], rng)
        on_line = line.intercept + line.slope * true_x
        return {"true_x": true_x, "line": on_line, "true_y": rng.normal(on_line, line.scatter)}

    def _deconvolve(
        self, draws: Draws, line: Line, x: np.ndarray, err: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw the true x of new objects, which come from the same population as the fitted."""
        mean, sd = line.x_mean, line.x_sd
        if mean is None and self.true_x:
            return draw_true_values(draws, draws.model[self.true_x], x, err, rng)
        if mean is None:
            # The fit had exact x and so no population: infer a Gaussian one from those values.
            fitted = self._data(draws)[0]
            if len(fitted) < 3 or not np.ptp(fitted):
                raise ValueError(
                    "x: the fit has too few distinct x values to deconvolve a noisy x."
                )
            rows = len(fitted)
            sd = fitted.std() * np.sqrt(rows / rng.chisquare(rows - 1, (draws.size, 1)))
            mean = rng.normal(fitted.mean(), sd / np.sqrt(rows))
        share = sd / np.hypot(sd, err)
        return rng.normal(mean + share**2 * (x - mean), share * err)

    def sketch(self, draws: Draws) -> Sketch:
        x, y, errors = self._data(draws)
        margin = 0.05 * np.ptp(x) or 3 * errors.x_err.max() or 1.0
        return Sketch(
            Measured(x, errors.x_err, name=self.labels[0]),
            Measured(y, errors.y_err, name=self.labels[1]),
            np.linspace(x.min() - margin, x.max() + margin, 100),
        )
