"""A transform for a vector whose elements have fixed bounds on both sides, one side or none."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable


@dataclass(frozen=True)
class Box(Transform):
    """Sample a logit, the log of the distance from one bound, or a standardised value.

    Zero is near ``centre``. PyMC's interval has no gradient where some bounds are infinite, and
    cannot serve a multivariate distribution. Each tuple is flat, and ``shape`` is that of a value.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    centre: tuple[float, ...]
    width: tuple[float, ...]
    shape: tuple[int, ...]
    name = "box"

    @property
    def ndim_supp(self) -> int:
        return len(self.shape)

    def _parts(self) -> tuple[np.ndarray, ...]:
        """Return which elements have two bounds and which one, and their origins and units."""
        low, high, centre, width = (
            np.reshape(part, self.shape) for part in (self.low, self.high, self.centre, self.width)
        )
        has_low, has_high = np.isfinite(low), np.isfinite(high)
        has_two, has_one = has_low & has_high, has_low ^ has_high
        origin = np.select([has_low, has_high], [low, high], centre)
        unit = np.select([has_two, has_one], [high - low, centre - origin], width)
        return has_two, has_one, origin, unit

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        has_two, has_one, origin, unit = self._parts()
        z = (value - origin) / unit
        return pt.switch(has_two, pt.log(z) - pt.log1p(-z), pt.switch(has_one, pt.log(z), z))

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        has_two, has_one, origin, unit = self._parts()
        z = pt.switch(has_one, pt.exp(value * has_one), value) if has_one.any() else value
        return origin + unit * (pt.switch(has_two, pt.sigmoid(value), z) if has_two.any() else z)

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        has_two, has_one, _, unit = self._parts()
        logs = np.log(np.abs(unit)) + value * has_one
        logs -= has_two * (value + 2 * pt.softplus(-value)) if has_two.any() else 0
        return logs.sum(axis=tuple(range(-len(self.shape), 0)))
