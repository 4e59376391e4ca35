"""What a likelihood can offer to code that knows nothing of its builder.

The observed variable's Op carries a `Likelihood` as its ``offers`` attribute. An Op survives
``model.copy()`` and ``pm.do``, but the variables around it are replaced, so a `Likelihood`
refers to them only by name.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from hierbayes.data import Measured

# Arrays, each with the names of its axes. One that has another axis first is given for each draw.
type Labelled = dict[str, tuple[tuple[str, ...], np.ndarray]]


class Draws(Protocol):
    """A model's variables at each posterior draw."""

    model: pm.Model
    size: int

    def __getitem__(self, name: str) -> np.ndarray:
        """Return the stored draws of a variable."""

    def has(self, name: str) -> bool:
        """Whether the draws of a variable were stored."""

    def thinned(self, count: int) -> Draws:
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


@dataclass(frozen=True)
class SpectrumSketch:
    """Draws of D_ℓ in bands, each from its first multipole to its last, and the noise by ℓ."""

    first: np.ndarray
    last: np.ndarray
    draws: np.ndarray
    noise: tuple[np.ndarray, np.ndarray]
    caption: str


@dataclass(frozen=True)
class MapSketch:
    """Maps by title. ``locate`` turns rows of colatitude and longitude into their indices."""

    maps: Mapping[str, np.ndarray]
    locate: Callable[[np.ndarray], np.ndarray]
    caption: str


type AnySketch = Sketch | SpectrumSketch | MapSketch


class Field(Protocol):
    """A long vector that is Gaussian given the rest, so that its draws need not be stored.

    The coordinates of its transform are roughly Normal(0, I), but for the first few.
    """

    @property
    def variable(self) -> str:
        """Its name."""

    @property
    def variance(self) -> str | None:
        """The name of the variable that `redraw` draws, if any."""

    @property
    def is_kept(self) -> bool:
        """Whether the user wants its draws stored."""

    def outline(self, model: pm.Model) -> tuple[Variable, Variable]:
        """Return a value to hold it at, and the rough log likelihood with it integrated out."""

    def start(self, draws: Draws, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return a value for each draw, and a root of the covariance of its first coordinates."""

    def misfit(self, model: pm.Model, value: np.ndarray) -> list[str]:
        """Object if the data do not look like noise about this posterior draw."""

    def redraw(self, value: np.ndarray, old: np.ndarray, rng: np.random.Generator) -> Any:
        """Propose its variance given its value. Return that, and log q(old) − log q(new)."""


class StandIn(Protocol):
    """A fast approximation of a slow function, which that function's Op carries as ``stand_in``.

    Its inputs are the function's arguments as one flat vector.
    """

    is_checked: bool

    @property
    def degree(self) -> int:
        """How flexible it now is: 0 before any training, and 1 if it is linear."""

    def graph(self, inputs: Variable) -> Variable:
        """Return the approximation."""

    def covers(self, inputs: np.ndarray) -> bool:
        """Whether these rows of inputs are in its region of training."""

    def refit(self, inputs: np.ndarray, degree: int) -> None:
        """Train over the region that these rows of inputs fill."""


class Likelihood(Protocol):
    """One builder's part of a model. It must be immutable and hashable."""

    def __hash__(self) -> int: ...

    @property
    def name(self) -> str:
        """The prefix of its variables, or an empty string."""

    @property
    def fields(self) -> tuple[Field, ...]:
        """Its variables that need a sampler of their own."""

    @property
    def latent_draws(self) -> int | None:
        """How many draws `latents` uses by default, if all would take too long."""

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the variables that a reader wants first, fixed ones included."""

    @property
    def scaled_priors(self) -> tuple[str, ...]:
        """The names of the variables whose priors were scaled from the data."""

    @property
    def improper_priors(self) -> tuple[str, ...]:
        """What it integrates out under an improper prior."""

    @property
    def has_limits(self) -> bool:
        """Whether some of its data are limits or missing, so that it cannot simulate their like."""

    @property
    def takes_new_data(self) -> bool:
        """Whether it stays right when its observed values are changed in place."""

    @property
    def stand_for_data(self) -> tuple[str, ...]:
        """Its variables that stand for unknown measurements, and so have no true value."""

    def conditions(self, model: pm.Model) -> list[tuple[str, np.ndarray]]:
        """Return what defines its data beyond their values, each under a plural noun."""

    @property
    def components(self) -> tuple[str, ...]:
        """The variables whose first axis is a mixture's components. The first one orders them."""

    def latent_size(self, model: pm.Model) -> int:
        """Return the length of one draw of its `latents`."""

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

    def sketches(self, draws: Draws, rng: np.random.Generator) -> Sequence[AnySketch]:
        """Return what to plot."""


def likelihoods(model: pm.Model) -> dict[str, Likelihood]:
    """Return the parts of a model that follow the protocol, by name."""
    offers = (getattr(rv.owner.op, "offers", None) for rv in model.observed_RVs)
    return {part.name: part for part in offers if part is not None}


def faults(draws: Draws) -> list[str]:
    """Return what a model's parts object to in its draws.

    Any variable's Op may object too, through a method ``faults(rv, draws)``.
    """
    found = [fault for part in likelihoods(draws.model).values() for fault in part.faults(draws)]
    for rv in draws.model.basic_RVs:
        found += rv.owner.op.faults(rv, draws) if hasattr(rv.owner.op, "faults") else []
    return found


def fields(model: pm.Model) -> list[Field]:
    """Return the fields that are free variables of a model."""
    free = {rv.name for rv in model.free_RVs}
    return [f for part in likelihoods(model).values() for f in part.fields if f.variable in free]


def find_part(model: pm.Model, name: str | None) -> Likelihood:
    """Return the named part of a linked model, or its only part."""
    parts = likelihoods(model)
    if not parts:
        raise ValueError("This model has no part made by a builder such as hb.regression.")
    if name is None and len(parts) == 1:
        return next(iter(parts.values()))
    if name not in parts:
        raise ValueError(f"Choose a part of the model with name=, one of {[*parts]}.")
    return parts[name]
