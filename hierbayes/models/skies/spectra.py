"""The forms that a sky's spectrum can take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.data.columns import as_column
from hierbayes.distributions.laws import law_rv
from hierbayes.distributions.sky import Uniform
from hierbayes.models.drafts import Draft
from hierbayes.models.priors import POSITIVE, Parameter
from hierbayes.models.skies.pilot import Pilot
from hierbayes.models.vector_functions import VectorFunction


def to_dl(ell: np.ndarray) -> np.ndarray:
    """Return the factor ℓ(ℓ + 1) / 2π, which turns C_ℓ into D_ℓ."""
    return ell * (ell + 1) / (2 * np.pi)


@dataclass(frozen=True)
class Bandpowers:
    """A spectrum whose D_ℓ is constant within each band of multipoles.

    Its variable is ``bandpower``, on the dim ``band``, which is labelled by each band's mean ℓ.

    Parameters
    ----------
    starts
        The first ℓ of each band, from 2. The last band ends at lmax.

    Examples
    --------
    >>> Bandpowers(range(2, 64, 10)).starts
    (2, 12, 22, 32, 42, 52, 62)
    """

    starts: Sequence[int]

    def __post_init__(self) -> None:
        starts = as_column(self.starts, "Bandpowers")
        if starts[:1].tolist() != [2] or np.any(np.diff(starts) <= 0) or np.any(starts % 1):
            raise ValueError(
                f"Bandpowers: give the first ℓ of each band, rising from 2, not {self.starts}."
            )
        object.__setattr__(self, "starts", tuple(map(int, starts)))


class Bands(NamedTuple):
    """A spectrum ``C_ℓ = shape_ℓ · power[band_ℓ]``, whose powers are the variable ``name``."""

    name: str
    starts: tuple[int, ...]

    def layout(self, ell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each multipole's band and shape."""
        band = np.searchsorted(self.starts, ell, side="right") - 1
        return band, np.ones(len(ell)) if self.name == "cl" else 1 / to_dl(ell)


class Powers:
    """A free power for each multipole, or for each band."""

    def __init__(self, draft: Draft, ell: np.ndarray, bands: Bandpowers | None) -> None:
        if bands and bands.starts[-1] > ell[-1]:
            raise ValueError(
                f"Bandpowers: a band starts at {bands.starts[-1]}, beyond lmax = {ell[-1]}."
            )
        self.draft, self.name = (
            draft,
            "bandpower" if bands else "dl" if "dl" in draft.priors else "cl",
        )
        self.bands = Bands(self.name, tuple(bands.starts if bands else ell.tolist()))
        self.band, self.shape = self.bands.layout(ell)
        if bands:
            draft.coords["band"] = (np.bincount(self.band, ell) / np.bincount(self.band)).tolist()
        draft.declare(
            {self.name: Parameter(self._uniform, ("band" if bands else "ell",), POSITIVE)}
        )

    def guide(self, pilot: Pilot, ceiling: np.ndarray) -> None:
        """Set the default prior's upper bound, from one on C_ℓ, and the sampler's coordinates."""
        weight = pilot.modes / 2 * (self.shape / (pilot.cl + pilot.noise)) ** 2
        information = np.bincount(self.band, weight)
        guess, noise = (
            np.bincount(self.band, weight * values / self.shape) / information
            for values in (pilot.cl, pilot.noise)
        )
        upper = np.zeros(len(guess))
        np.maximum.at(upper, self.band, ceiling / self.shape)
        error = np.minimum(information**-0.5 / (guess + noise), 1.0)
        self._guides = upper, noise, error, np.minimum(guess, upper / 2)

    def _uniform(self, name: str, shape: tuple[int, ...], dims: Any) -> Variable:
        guides = (pytensor.shared(values, shape=shape) for values in self._guides)
        return self.draft.model.register_rv(
            law_rv(Uniform(pt.as_tensor(0.0), *guides)), name, dims=dims
        )

    def cl(self) -> Variable:
        power = self.draft[self.name]
        return power if self.name == "cl" else power[self.band] * self.shape


class Parametric:
    """``C_ℓ = function(ell, **parameters)``."""

    name = bands = None

    def __init__(self, draft: Draft, ell: np.ndarray, function: Callable[..., Any]) -> None:
        self.draft = draft
        # Floats allow ell ** -2, and whole numbers allow table[ell].
        try:
            self.function = VectorFunction("spectrum", function, draft, ell.shape, (ell * 1.0,))
        except IndexError:
            self.function = VectorFunction("spectrum", function, draft, ell.shape, (ell,))
        if (bad := np.flatnonzero(~(self.function.typical > 0))).size:
            raise ValueError(
                f"spectrum: C_ℓ must be positive, but at the centre of the priors it is "
                f"{self.function.typical[bad[0]]:g} at ℓ = {ell[bad[0]]}."
            )

    def guide(self, pilot: Pilot, ceiling: np.ndarray) -> None:
        """The user's priors need nothing from the data."""

    def cl(self) -> Variable:
        return self.function(self.draft.scope)
