"""A summary of the data that is trained to keep their information about the parameters."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.kernels.tracing import by_columns
from hierbayes.learned.densities import Density
from hierbayes.learned.fitting import fit_density
from hierbayes.learned.inputs import read_simulations
from hierbayes.learned.layers import Layer, forward, stack
from hierbayes.learned.networks import Autoregressive
from hierbayes.learned.storage import Stored
from hierbayes.sampling.seeds import check_count


@dataclass(frozen=True, kw_only=True)
class Bottleneck(Autoregressive):
    """A posterior that sees the data only through ``size`` numbers, made by its first layers."""

    size: int
    networks: int | None = 1

    def start(self, order: np.ndarray, given: int, rng: np.random.Generator) -> list[Layer]:
        *first, last = stack(
            np.zeros(given), np.zeros(self.size, int), self.widths(len(order)), rng
        )
        # Summaries that started near zero would give the layers after them nothing to learn from.
        last = last._replace(weight=200 * last.weight)
        return [*first, last, *super().start(order, self.size, rng)]

    def summaries(self, member: Sequence[Any], context: Variable) -> Variable:
        return forward(member[: len(member) // 2], context)

    def _mixtures(self, member: Sequence[Any], residuals: Variable, context: Variable) -> Any:
        later = member[len(member) // 2 :]
        return super()._mixtures(later, residuals, self.summaries(member, context))


@dataclass(frozen=True, eq=False, repr=False)
class LearnedSummary(Stored):
    """A function of one output of the simulator, or of an array of them."""

    density: Density

    def __call__(self, x: Any) -> np.ndarray:
        """Return the summaries. Those of a failed simulation are NaN.

        One output on its own is taken for an observation, and must lie among the simulations.
        """
        side = self.density.condition
        rows = (flat := side.features.array(x)).reshape(-1, side.features.size)
        is_valid = np.isfinite(rows).all(axis=1)
        known = self.density.held[:, -rows.shape[1] :]
        if flat.ndim == 1:
            side.check(rows, "x")
        elif len(rows) >= self.density.count and {*map(bytes, known)} <= {*map(bytes, rows)}:
            warnings.warn(
                "These are the simulations that trained this summary, and it knows them too well. "
                "A density learned from them will be too narrow. Use fresh ones.",
                stacklevel=2,
            )
        (found,) = by_columns(_summaries, (self.density,), [rows.T])
        return np.where(is_valid, found, np.nan).T.reshape(*flat.shape[:-1], -1)


def _summaries(density: Density, x: Variable) -> list[Variable]:
    assert isinstance(density.family, Bottleneck)
    context, baseline = density.context(x), density.baseline
    # Solving for the parameters takes each one's dependence on the earlier ones out.
    slopes = np.linalg.solve(np.eye(len(baseline.scale)) - baseline.on_earlier, baseline.on_context)
    learned = [density.family.summaries(member, context) for member in density.members]
    return [pt.concatenate([slopes @ density.given_warp.forward(x), *learned])]


def learn_summary(
    theta: Any, x: Any, *, size: int | None = None, seed: int | None = None
) -> LearnedSummary:
    """Learn summaries of x that maximise their mutual information with θ (Jeffrey et al. 2021).

    There is the best linear estimate of each parameter, and then ``size`` outputs of a network: by
    default, as many again. It is trained together with a posterior that sees nothing else of x.
    Unlike `moped` it needs no likelihood or fiducial model, and serves the whole prior.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> sd = rng.uniform(1, 3, (2000, 1))
    >>> summarise = learn_summary(sd, rng.normal(0, sd, (2000, 10)), seed=1)
    >>> summarise(rng.normal(0, 2, 10)).shape
    (2,)
    """
    check_count("size", size, 1)
    found = read_simulations(theta, x)
    family = Bottleneck(size=size or found.parameters.size)
    return LearnedSummary(fit_density(*found.valid(), family, seed=seed))
