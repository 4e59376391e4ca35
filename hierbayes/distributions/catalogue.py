"""The likelihood of a catalogue's objects, given how many there are.

With λ the rate density, each object's density is ``∫ λ(θ) p(data | θ) dθ / ∫ λ(θ) S(θ) dθ``. Both
integrals are weighted sums over points, whether those are a grid, posterior samples or injections.
"""

from typing import Any, NamedTuple

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.distributions.gaussians import log_sum
from hierbayes.distributions.laws import Noise
from hierbayes.distributions.regression import Axis, Objects, Regression, Windows
from hierbayes.kernels.fusion import as_written


class Catalogue(NamedTuple):
    """The `Law` of the measured properties, which enter its density through ``terms``.

    Attributes
    ----------
    terms
        The log terms of each object's integral, as (point, row).
    log_detected
        The log of the integral that normalises each row.
    points, widths, shares
        For draws: the true values, as (property, point); the size of the cell around each; and the
        log chance of each for each class of row, as (class, point).
    classes
        Each row's class. Selection on measured values makes it depend on the errors.
    """

    terms: Any
    log_detected: Any
    points: Any
    widths: Any
    shares: Any
    classes: Any
    axes: tuple[Axis, ...]
    windows: Windows | None

    @property
    def length(self) -> Variable:
        return self.classes.shape[0]

    def logp(self, value: Variable) -> Variable:
        return as_written(as_written(log_sum(self.terms)) - self.log_detected)

    def draw(self, noise: Noise) -> Variable:
        chances = pt.special.softmax(self.shares, axis=1)
        place = pt.searchsorted(chances.ravel().cumsum(), self.classes + noise("uniform"))
        count = chances.shape[1]
        place = pt.clip(place - self.classes * count, 0, count - 1)
        *x, y = (
            self.points[k][place] + self.widths[k][place] * (noise("uniform") - 0.5)
            for k in range(len(self.axes))
        )
        # Measuring known true values is a regression with no population and no scatter.
        nothing = (None,) * len(x)
        objects = Objects(None, tuple(x), ((),) * len(x), y, nothing, None, nothing)
        return pt.stack(Regression(objects, self.axes, windows=self.windows).new(noise)[1], axis=-1)
