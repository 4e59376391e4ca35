"""PyMC's NUTS as one step of a sweep, on the target's compiled gradient."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import pymc as pm
from pymc.blocking import RaveledVars

from hierbayes.sampling.dispersal import axis_widths
from hierbayes.sampling.steps.block import Block
from hierbayes.sampling.target import Target

_SHARED_NAMES = ("diverging", "energy", "step_size", "reached_max_treedepth")


class NutsBlock(Block):
    """For a large block with gradients. It moves ``z``; the block is ``origin + scale · z``."""

    def __init__(self, target: Target, names: list[str], start: np.ndarray) -> None:
        super().__init__(target, names)
        self.x, self.origin = start, start[self.index]
        # One width for each variable is enough to get the units right; NUTS learns the rest.
        widths = axis_widths(target, start, np.array([target.slices[n].start for n in names]))
        self.scale = widths.repeat([len(target.index([name])) for name in names])
        with pm.Model(model=None) as stand_in:
            z = pm.Flat("z", shape=len(self.index))
        function = SimpleNamespace(
            _pytensor_function=self._gradient,
            _raveled_inputs=True,
            _extra_vars_shared={},
            dtype="float64",
        )
        self.nuts = pm.NUTS(
            [z],
            model=stand_in,
            logp_dlogp_func=function,
            initial_point={"z": 0 * self.origin},
            target_accept=0.9,
        )

    def _gradient(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logp, gradient = self.target.gradient(self.moved(self.x, self.origin + self.scale * z))
        return logp, self.scale * gradient[self.index]

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        self.nuts.setup_chain(rng, tune, draws)

    def move(self, x: np.ndarray) -> dict[str, Any]:
        self.x, self.nuts.tune = x, self.tune
        z, (report,) = self.nuts.astep(RaveledVars((x[self.index] - self.origin) / self.scale, ()))
        x[self.index] = self.origin + self.scale * np.asarray(getattr(z, "data", z))
        return {name: report[name] for name in _SHARED_NAMES} | {
            "acceptance_rate": report["mean_tree_accept"],
            "n_steps": report["tree_size"],
            "tree_depth": report["depth"],
        }
