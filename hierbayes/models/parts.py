"""One builder's part of a model, whose variables are found by their short names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm

from hierbayes.data import Measured
from hierbayes.distributions.protocol import AnySketch, Draws, Field, Labelled


def _prefixed(prefix: str, name: str) -> str:
    return f"{prefix}::{name}" if prefix else name


@dataclass(frozen=True)
class Scope:
    """One part's variables, by the names it gave them. ``replaced`` stands in for some."""

    model: pm.Model
    prefix: str
    names: frozenset[str]
    replaced: Mapping[str, Any] = field(default_factory=dict)

    def full(self, name: str) -> str:
        return _prefixed(self.prefix, name)

    def __getitem__(self, name: str) -> Any:
        return self.replaced[name] if name in self.replaced else self.model[self.full(name)]

    def get(self, name: str) -> Any:
        return self[name] if name in self.names or name in self.replaced else None

    def array(self, name: str) -> Any:
        """Return the values of a data variable, or None if there is none."""
        variable = self.get(name)
        if hasattr(variable, "get_value"):
            return variable.get_value(borrow=True)
        return None if variable is None else variable.eval(mode="FAST_COMPILE")

    def dims(self, name: str) -> tuple[str, ...]:
        named = self.model.named_vars_to_dims.get(self.full(name)) or ()
        return tuple(dim.rpartition("::")[2] for dim in named if dim)

    def with_rows(self, **replaced: Any) -> Scope:
        return replace(self, replaced={**self.replaced, **replaced})


@dataclass(frozen=True)
class Part:
    """What every builder's `Likelihood` has: its prefix, and the short names of its variables."""

    name: str
    names: frozenset[str]

    def scope(self, model: pm.Model) -> Scope:
        return Scope(model, self.name, self.names)

    def full(self, name: str) -> str:
        return _prefixed(self.name, name)

    @property
    def row_dim(self) -> str:
        return self.full("row")

    @property
    def fields(self) -> tuple[Field, ...]:
        return ()

    @property
    def components(self) -> tuple[str, ...]:
        return ()

    @property
    def improper_priors(self) -> tuple[str, ...]:
        return ()

    @property
    def has_limits(self) -> bool:
        return False

    @property
    def takes_new_data(self) -> bool:
        return True

    @property
    def stand_for_data(self) -> tuple[str, ...]:
        return ()

    def conditions(self, model: pm.Model) -> list[tuple[str, np.ndarray]]:
        """Return the windows of its selection, if it has any."""
        scope = self.scope(model)
        edges = (scope.array(f"selection_{part}") for part in ("lower", "upper", "weight"))
        return [("selections", np.unique(values)) for values in edges if values is not None]

    @property
    def latent_draws(self) -> int | None:
        return None

    def notes(self, model: pm.Model) -> list[str]:
        return []

    def faults(self, draws: Draws) -> list[str]:
        return []

    def sketches(self, draws: Draws, rng: np.random.Generator) -> Sequence[AnySketch]:
        return []

    def predict(
        self, draws: Draws, x: list[Measured], rng: np.random.Generator, groups: Any, parent: bool
    ) -> Labelled:
        raise ValueError(
            "This model has no new objects to predict. hb.latents gives its true values."
        )

    def latent_size(self, model: pm.Model) -> int:
        return int(model.dim_lengths[self.row_dim].eval(mode="FAST_COMPILE"))
