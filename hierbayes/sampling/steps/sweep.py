"""Run steps one after another, as a chain."""

from typing import Any, Literal

import numpy as np
from pymc.step_methods.compound import CompoundStep

from hierbayes.sampling.chains import STATISTICS, Chain, Tick
from hierbayes.sampling.steps.block import Block, Point, as_point, as_vector
from hierbayes.sampling.target import Target

type Order = Literal["random", "reversing", "fixed"]

# Beyond this dimension, progress is reported after every pass.
_SLOW = 1000


class Sweep(CompoundStep):
    """PyMC's compound step, whose order can be shuffled or reversed after every pass."""

    def __init__(self, steps: list[Block], order: Order, rng: np.random.Generator) -> None:
        super().__init__(steps)
        self.order, self.rng = order, rng
        self.setup_chain(rng, 0, 0)

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        result = super().step(point)
        if self.order == "reversing":
            self.methods.reverse()
        elif self.order == "random" and len(self.methods) > 1:
            self.rng.shuffle(self.methods)
        return result


class SweepChain(Chain):
    """One draw for each pass of a `Sweep`."""

    def __init__(
        self,
        target: Target,
        tune: int,
        rng: np.random.Generator,
        start: np.ndarray,
        steps: list[Block],
        order: Order,
    ) -> None:
        super().__init__(target, tune, rng)
        self.last, self.sweep = start, Sweep(steps, order, rng)

    def run_without(self, names: list[str], count: int) -> None:
        """Make warm-up draws with these variables held still, if any step is left to make them."""
        steps = self.sweep.methods
        if others := [step for step in steps if not set(names) & set(step.names)]:
            self.sweep.methods = others
            self.run(count, lambda _: None)
            self.sweep.methods = steps

    def run(self, count: int, tick: Tick) -> None:
        before = len(self.positions)
        point = as_point(self.target, self.last)
        positions = np.empty((count, self.stored.dim))
        stride = 1 if self.target.dim > _SLOW else 20
        columns = {name: np.full(count, blank) for name, blank in STATISTICS.items()}
        done = 0
        try:
            with np.errstate(all="ignore"):
                for i in range(count):
                    if before + i == self.tune:
                        self.sweep.stop_tuning()
                    point, reports = self.sweep.step(point)
                    x = as_vector(point)
                    positions[i] = x[self.columns]
                    acceptance = sum(report.pop("acceptance_rate") for report in reports)
                    columns["acceptance_rate"][i] = acceptance / len(reports)
                    if "lp" not in reports[-1]:
                        columns["lp"][i] = self.target.logp(x)
                    for report in reports:
                        for name, value in report.items():
                            columns[name][i] = value
                    self.last, done = x, i + 1
                    if done % stride == 0:
                        tick(stride)
        finally:
            self.record(positions[:done], {name: values[:done] for name, values in columns.items()})
        tick(count % stride)
