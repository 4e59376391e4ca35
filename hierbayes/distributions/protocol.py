"""What a likelihood can offer to code that knows nothing of its builder.

The observed variable's Op carries a `Likelihood` as its ``offers`` attribute. An Op survives
``model.copy()`` and ``pm.do``, but the variables around it are replaced, so a `Likelihood`
refers to them only by name.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pymc as pm

from hierbayes.data import Measured


class Draws(Protocol):
    """A model's variables at each posterior draw."""

    model: pm.Model
    size: int

    def __getitem__(self, name: str) -> np.ndarray:
        """Return any named variable with a leading axis of draws, of length 1 for data."""

    def function(self, inputs: Sequence[Any], output: Any) -> Callable[..., np.ndarray]:
        """Evaluate an expression of the model and of extra inputs, given one per draw."""


@dataclass(frozen=True)
class Sketch:
    """Data to plot, and the x values over which to draw the fitted relation."""

    x: Measured
    y: Measured
    grid: np.ndarray


class Likelihood(Protocol):
    """One builder's part of a model. It must be immutable and hashable."""

    def __hash__(self) -> int: ...

    @property
    def name(self) -> str:
        """The prefix of its variables, or an empty string."""

    @property
    def row_dim(self) -> str:
        """The dimension that `latents` lie along."""

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the variables that a reader wants first, fixed ones included."""

    @property
    def scaled_priors(self) -> tuple[str, ...]:
        """The names of the variables whose priors were scaled from the data."""

    def latents(self, draws: Draws, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Draw the true values behind the data, each of shape (draw, row)."""

    def predict(self, draws: Draws, x: Measured, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Draw new objects at ``x``, each of shape (draw, point)."""

    def sketch(self, draws: Draws) -> Sketch:
        """Return what to plot."""


def likelihoods(model: pm.Model) -> dict[str, Likelihood]:
    """Return the parts of a model that follow the protocol, by name."""
    offers = (getattr(rv.owner.op, "offers", None) for rv in model.observed_RVs)
    return {part.name: part for part in offers if part is not None}
