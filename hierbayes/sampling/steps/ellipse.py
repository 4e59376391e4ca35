"""Elliptical slice sampling (Murray, Adams & MacKay 2010), for an estimator's random numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
from pymc.blocking import RaveledVars
from pymc.step_methods.arraystep import ArrayStep
from pymc.step_methods.compound import CompoundStep
from pytensor.graph.traversal import ancestors

from hierbayes.distributions.estimates import estimator_noises
from hierbayes.sampling.steps.block import Block


def around_ellipse(
    logp: Callable[[np.ndarray], float], now: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Move values whose density is a unit normal's times anything else. It has nothing to tune."""
    other, level = (
        rng.standard_normal(len(now)),
        logp(now) + now @ now / 2 - rng.standard_exponential(),
    )
    angle = high = 2 * np.pi * rng.random()
    low = high - 2 * np.pi
    for _ in range(200):
        new = now * np.cos(angle) + other * np.sin(angle)
        if logp(new) + new @ new / 2 > level:
            return new
        low, high = (angle, high) if angle < 0 else (low, angle)
        angle = low + (high - low) * rng.random()
    return now


class Ellipse(Block):
    """The step that `sample` uses."""

    def move(self, x: np.ndarray) -> dict[str, Any]:
        x[self.index] = around_ellipse(
            lambda z: self.target.logp(self.moved(x, z)), x[self.index], self.rng
        )
        return {"acceptance_rate": 1.0}


class _Ellipse(ArrayStep):
    """The same move, on PyMC's own compiled density."""

    name = "ellipse"
    default_blocked = True
    stats_dtypes_shapes: dict[str, Any] = {}  # noqa: RUF012

    def __init__(self, vars: list[Any], model: pm.Model, **options: Any) -> None:
        super().__init__(
            [model.rvs_to_values.get(v, v) for v in vars], [model.compile_logp()], **options
        )

    def astep(self, now: RaveledVars, logp: Any) -> tuple[RaveledVars, list[dict[str, Any]]]:
        new = around_ellipse(lambda z: logp(RaveledVars(z, now.point_map_info)), now.data, self.rng)
        return RaveledVars(new, now.point_map_info), [{}]


class PseudoMarginalSlice(CompoundStep):
    """A step for ``pm.sample``, for the likelihoods that `estimated` has added to a model.

    It moves their random numbers by elliptical slices, and ``vars`` by PyMC's slices. By default
    those are the continuous variables that the estimates depend on. PyMC gives the rest their own
    steps.
    """

    def __init__(self, vars: Any = None, model: pm.Model | None = None) -> None:
        model = pm.modelcontext(model)
        if not (noises := estimator_noises(model)):
            raise ValueError("This model has no likelihood from hb.sampling.estimated.")
        if vars is None:
            sources = (set(ancestors([term], blockers=model.free_RVs)) for term in model.potentials)
            used = {v for found in sources if found & {*noises} for v in found} - {*noises}
            vars = [rv for rv in model.free_RVs if rv in used and rv.dtype.startswith("float")]
        slices = [pm.Slice(vars, model=model)] if vars else []
        super().__init__([_Ellipse(noises, model=model), *slices])
