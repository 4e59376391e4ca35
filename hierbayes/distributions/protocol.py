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

# Arrays with a leading axis of draws, each with the names of its other axes.
type Labelled = dict[str, tuple[tuple[str, ...], np.ndarray]]


class Draws(Protocol):
    """A model's variables at each posterior draw."""

    model: pm.Model
    size: int

    def thinned(self, count: int) -> "Draws":
        """Return about this many of the draws, evenly spaced."""

    def evaluate(self, outputs: Sequence[Any], given: Any = None) -> list[np.ndarray]:
        """Evaluate expressions of the model, and of other tensors given for each draw."""

    def simulate(
        self,
        make: Callable[[Any], Sequence[Any]],
        rows: int,
        rng: np.random.Generator,
        given: Any = None,
    ) -> list[np.ndarray]:
        """Evaluate the expressions that ``make`` builds from a `Noise` of this many rows."""


@dataclass(frozen=True)
class Sketch:
    """One plot: data, and for each draw a fitted curve over ``grid``.

    ``objects`` are new objects about the curve, ``cuts`` are levels of y to mark, and ``doubt`` is
    each point's probability of being an outlier.
    """

    x: Measured
    y: Measured
    grid: np.ndarray
    curve: np.ndarray
    caption: str
    objects: np.ndarray | None = None
    cuts: tuple[float, ...] = ()
    doubt: np.ndarray | None = None
    is_log: bool = False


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

    @property
    def components(self) -> tuple[str, ...]:
        """The variables whose first axis is a mixture's components. The first one orders them."""

    def notes(self, model: pm.Model) -> list[str]:
        """Describe the data as the model reads them, so that a mistake in them shows."""

    def faults(self, draws: Draws) -> list[str]:
        """Object if an approximation in the likelihood is not good enough at these draws."""

    def latents(self, draws: Draws, rng: np.random.Generator) -> Labelled:
        """Draw the true values behind the data."""

    def predict(
        self, draws: Draws, x: list[Measured], rng: np.random.Generator, groups: Any, parent: bool
    ) -> Labelled:
        """Draw new objects at ``x``, along the dimension ``point``."""

    def sketches(self, draws: Draws, rng: np.random.Generator) -> list[Sketch]:
        """Return what to plot."""


def likelihoods(model: pm.Model) -> dict[str, Likelihood]:
    """Return the parts of a model that follow the protocol, by name."""
    offers = (getattr(rv.owner.op, "offers", None) for rv in model.observed_RVs)
    return {part.name: part for part in offers if part is not None}
