"""Make an estimator an ordinary PyMC distribution."""

from typing import Any, Protocol

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _icdf, _logprob
from pytensor.graph.basic import Variable

from hierbayes.distributions import Draws
from hierbayes.distributions.boxes import Box
from hierbayes.kernels.python_draws import PythonRV
from hierbayes.learned.densities import Density, Side

# The share of all the elements' draws that may lie out of reach, and how many are looked at.
_MOST_OUTSIDE, _MOST_CHECKED = 0.05, 20_000
_WEIGHTS_AN_OBSERVATION = 100


class Source(Protocol):
    """An estimator. Its parameters and its values have one flat row on their last axes."""

    @property
    def density(self) -> Density: ...

    @property
    def domain(self) -> Side | None: ...

    def flat_logp(self, values: Variable, *parameters: Any) -> Variable:
        """Return the log density."""

    def simulate(self, rng: np.random.Generator, size: Any, *parameters: np.ndarray) -> np.ndarray:
        """Return draws."""


class LearnedRV(PythonRV):
    """The Op of a learned distribution. Its first parameter, if any, is what is given."""

    __props__ = (*PythonRV.__props__, "source")
    _print_name = ("Learned", "\\operatorname{Learned}")

    def __init__(self, source: Source, **properties: Any) -> None:
        self.source = source
        super().__init__(**properties)

    def __str__(self) -> str:
        return "learned_rv"

    @property
    def work(self) -> int:
        """Roughly how many plain observations cost as much as one of its numbers."""
        density = self.source.density
        weights = sum(array.size for member in density.members for array in member)
        return 1 + weights // (_WEIGHTS_AN_OBSERVATION * density.values.features.size)

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> np.ndarray:
        *parameters, size = arguments
        rows = self.source.simulate(rng, size, *parameters)
        return self.source.density.values.features.shaped(rows)

    def faults(self, rv: Variable, draws: Draws) -> list[str]:
        """Object if a posterior lies where the estimator could only guess."""
        density, found = self.source.density, []
        for parameter in self.dist_params(rv.owner):
            rows = draws.evaluate([parameter])[0]
            found += _outside(f"The parameters of {rv.name} lie", self.source.domain, rows)
        if rv in draws.model.free_RVs:
            rows = density.values.features.array(draws.evaluate([rv])[0])
            found += _outside(f"{rv.name} lies", density.values, rows)
        return found[:1]


def _outside(subject: str, side: Any, rows: np.ndarray) -> list[str]:
    rows = rows.reshape(-1, rows.shape[-1])
    rows = rows[np.random.default_rng(0).permutation(len(rows))[:_MOST_CHECKED]]
    if (share := (is_out := side.reach.excess(rows) >= 0).mean()) <= _MOST_OUTSIDE:
        return []
    return [
        f"{subject} outside the simulations in {share:.0%} of the draws, where the learned density "
        f"is a guess: {side.reach.describe(rows[is_out][0], side.features.labels)}. Simulate over "
        "a wider range, or keep the priors within it."
    ]


class Learned(pm.Continuous):
    """It gives an estimator PyMC's ``shape``, ``dims``, ``observed`` and other arguments."""

    rv_type = LearnedRV

    @staticmethod
    def rv_op(source: Source, *parameters: Variable, **options: Any) -> Any:
        density = source.density
        given = f"{density.given.features.size}" if density.given else ""
        inputs = [f"({given})", f"(m,{given})"][: len(parameters)]
        signature = f"{','.join(inputs)}->({','.join(map(str, density.values.features.shape))})"
        op = LearnedRV(source, name="learned", signature=signature, dtype="float64")
        options = {"rng": pt.random.shared_rng(seed=None), **options, "return_next_rng": True}
        return op(*parameters, **options)[1]

    @classmethod
    def dist(cls, source: Source, *parameters: Variable, **options: Any) -> Variable:
        own, shape = source.density.values.features.shape, options.get("shape")
        if own and shape is not None:
            ends = zip(
                own[::-1],
                [*(shape if isinstance(shape, tuple | list) else [shape])[::-1], -1],
                strict=False,
            )
            if any(isinstance(length, int | np.integer) and length != n for n, length in ends):
                raise ValueError(f"shape: must end in that of one value, {own}, but is {shape}.")
        return super().dist([source, *parameters], **options)


@_logprob.register(LearnedRV)
def _logp(op: LearnedRV, values: list[Variable], rng: Any, size: Any, *rest: Any, **_: Any) -> Any:
    return op.source.flat_logp(op.source.density.values.features.tensor(values[0]), *rest)


@_support_point.register(LearnedRV)
def _start(op: LearnedRV, rv: Variable, *inputs: Variable) -> Variable:
    box = _transform(op, rv)
    return pt.zeros_like(rv) + np.reshape(box.centre, box.shape)


@_default_transform.register(LearnedRV)
def _transform(op: LearnedRV, rv: Variable) -> Box:
    density = op.source.density
    warp, size = density.values.reach.warp, density.values.features.size
    centre, beside = warp.backward(np.tile([0.0, 1.0], (size, 1))).T
    # A constant feature has no width, but its density is a very narrow Gaussian.
    width = np.where(warp.varies, beside - centre, 1e-9 * (warp.knee * warp.scale)[:, 0])
    bounds = np.where(warp.varies, density.bounds, [[-np.inf], [np.inf]])
    parts = (tuple(part.tolist()) for part in (*bounds, centre, width))
    return Box(*parts, shape=density.values.features.shape)  # type: ignore[misc]


@_icdf.register(LearnedRV)
def _quantile(op: LearnedRV, levels: Variable, *parameters: Variable, **_: Any) -> Variable:
    density = op.source.density
    if density.given or density.values.features.shape:
        raise NotImplementedError("Only a learned prior of one number has quantiles.")
    known, values = _quantiles(density)
    return pt.interp(levels, known, values)


def _quantiles(density: Density) -> tuple[np.ndarray, np.ndarray]:
    """Integrate the density over a grid that follows its draws."""
    drawn = np.sort(density.draw(100_000, seed=0))
    knots = np.r_[drawn[:20], drawn[20:-20:200], drawn[-20:]]
    grid = np.interp(np.arange(0, len(knots) - 1, 1 / 16), np.arange(len(knots)), knots)
    masses = np.exp(density.logp((grid[1:] + grid[:-1]) / 2)) * np.diff(grid)
    return np.r_[0, masses.cumsum() / masses.sum()], grid
