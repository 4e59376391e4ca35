"""Collect what a builder will add to a model, and check it first."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.distributions.affine import Standardised, blend, guided_normal
from hierbayes.distributions.protocol import likelihoods
from hierbayes.models.label_order import in_order
from hierbayes.models.parts import Scope
from hierbayes.models.priors import (
    POSITIVE,
    Parameter,
    add_parameter,
    as_prior,
    check_prior,
    shape_of,
)

WIDTH = 10.0
SCALE_WIDTH = 5.0


class Draft:
    """Nothing touches the model until `add`, so a refusal leaves a user's model whole."""

    def __init__(self, name: str, priors: Mapping[str, Any] | None) -> None:
        self._outer = pm.Model.get_context(error_if_none=False)
        self.model = self._outer if self._outer is not None and not name else pm.Model(name or "")
        self.priors = {key: as_prior(prior) for key, prior in dict(priors or {}).items()}
        self.coords: dict[str, Any] = {}
        self.data: dict[str, tuple[np.ndarray, tuple[str, ...], bool]] = {}
        self.parameters: dict[str, Parameter] = {}
        self.derived: list[str] = []

    @property
    def result(self) -> pm.Model:
        """The model to return to the user."""
        return self.model if self._outer is None else self._outer

    @property
    def scope(self) -> Scope:
        names = frozenset([*self.data, *self.parameters, *self.derived])
        return Scope(self.model, self.model.prefix, names)

    @property
    def scaled(self) -> list[str]:
        """The parameters whose priors are scaled from the data."""
        return [n for n, p in self.parameters.items() if p.is_scaled and n not in self.priors]

    def __getitem__(self, name: str) -> Any:
        return self.model[self.model.name_for(name)]

    def hold(self, name: str, values: Any, *dims: str, is_sized: bool = False) -> None:
        """Keep values as ``pm.Data``, so that other data give the same graph and compile nothing.

        With ``is_sized``, their shape is part of the graph.
        """
        self.data[name] = np.asarray(values), dims, is_sized

    def held(self, name: str) -> Any:
        """Return the values that were given to `hold`, or None."""
        return self.data.get(name, [None])[0]

    def declare(self, parameters: Mapping[str, Parameter]) -> None:
        for name, parameter in parameters.items():
            if name in self.parameters or name in self.data:
                raise ValueError(f"Two things in this model are called {name!r}. Rename yours.")
            if parameter.serves not in self.priors:
                self.parameters[name] = parameter

    def normal(self, centre: Any, spread: str, *dims: str, serves: str | None = None) -> Parameter:
        """Return a parameter whose default is Normal(centre(), 10 · spread)."""

        def default(name: str, **shape: Any) -> Variable:
            sd = WIDTH * self[spread]
            return pm.Normal(name, centre(), sd, transform=Standardised(WIDTH), **shape)

        return Parameter(default, dims, serves=serves)

    def half_normal(self, spread: str, *dims: str, serves: str | None = None) -> Parameter:
        """Return a parameter whose default is HalfNormal(5 · spread)."""

        def default(name: str, **shape: Any) -> Variable:
            return pm.HalfNormal(name, SCALE_WIDTH * self[spread], **shape)

        return Parameter(default, dims, POSITIVE, serves)

    def shape(self, dims: tuple[str, ...]) -> tuple[int, ...]:
        return tuple(c if isinstance(c := self.coords[dim], int) else len(c) for dim in dims)

    def dims(self, *dims: str) -> tuple[str, ...] | None:
        return tuple(map(self.model.name_for, dims)) or None

    def check(self, *later: str) -> None:
        """Refuse bad priors, and names or dims that the model uses for something else."""
        model, priors = self.model, self.priors
        # Parts are found by name, so a second would hide the first from the sampler and its checks.
        if model.prefix in likelihoods(model.root):
            which = f"called {model.prefix!r}" if model.prefix else "with no name"
            raise ValueError(f"The model already has a part {which}. Give this part a name=.")
        for name, prior in priors.items():
            if name not in self.parameters:
                known = ", ".join(self.parameters)
                raise ValueError(f"priors: this model has no {name!r}. It has {known}.")
            parameter = self.parameters[name]
            if isinstance(prior, pd.Series) and len(parameter.dims) == 1:
                labels = self.coords[parameter.dims[0]]
                if not isinstance(prior.index, pd.RangeIndex):
                    if isinstance(labels, int) or set(prior.index) != set(labels):
                        raise ValueError(f"priors[{name!r}]: its index must be {labels}.")
                    priors[name] = prior = prior[labels].to_numpy()
            check_prior(name, prior, model, parameter, self.shape(parameter.dims))
            if isinstance(prior, Variable):
                axes = [self.coords[dim] for dim in parameter.dims]
                priors[name] = in_order(f"priors[{name!r}]", prior, axes, model)
        if bare := [n for n, p in self.parameters.items() if not p.default and n not in priors]:
            raise ValueError(f"priors: give one for each of your function's parameters: {bare}.")
        for name in (*self.parameters, *self.data, *self.derived, *later):
            if model.named_vars.get(model.name_for(name), priors.get(name)) is not priors.get(name):
                raise ValueError(
                    f"The model already has a variable {name!r}. Give this part a name=."
                )
            if name in self.coords or model.name_for(name) in model.coords:
                raise ValueError(f"{name!r} is the name of a dim, so it cannot name a variable.")
        for dim, labels in self.coords.items():
            if (full := model.name_for(dim)) in model.named_vars:
                raise ValueError(f"The model has a variable {dim!r}. Give this part a name=.")
            if full in model.coords and (
                model.dim_lengths[full].eval(mode="FAST_COMPILE") != self.shape((dim,))[0]
                or not (isinstance(labels, int) or model.coords[full] == tuple(labels))
            ):
                raise ValueError(
                    f"The model's dim {full!r} differs from this part's. Give a name=."
                )

    def add(self) -> None:
        """Add the dims, the data and then the parameters, in the order they were declared."""
        model = self.model
        for dim, labels in self.coords.items():
            if (full := model.name_for(dim)) not in model.coords:
                size = {"length": labels} if isinstance(labels, int) else {"values": labels}
                model.add_coord(full, **size)
        for name, (values, own, is_sized) in self.data.items():
            size = {"shape": values.shape} if is_sized else {}
            pm.Data(name, values, dims=self.dims(*own), **size)
        for name, parameter in self.parameters.items():
            shape, dims = self.shape(parameter.dims), self.dims(*parameter.dims)
            if name in self.priors:
                shape = shape if parameter.default else shape_of(self.priors[name])
                add_parameter(name, self.priors[name], model, parameter.bounds, shape, dims)
            elif parameter.default:
                parameter.default(name, **({"shape": shape, "dims": dims} if dims else {}))


def fixed_prior(make: Callable[..., Variable], *arguments: float, **options: Any) -> Parameter:
    """Return a parameter whose default prior owes nothing to the data."""
    return Parameter(
        lambda name, **shape: make(name, *arguments, **shape), is_scaled=False, **options
    )


def guided(
    draft: Draft, prior: Callable[[], tuple], guess: Callable[[], tuple], *dims: str
) -> Parameter:
    """Return a Normal parameter, given its mean and sd and a rough estimate with its error.

    It is sampled relative to the blend of the two. That is the centred form where a group's data
    are strong and the non-centred one where they are weak, so neither makes a funnel.
    """

    def default(name: str, shape: tuple[int, ...] = (), dims: Any = None) -> Variable:
        mean, sd = prior()
        centre, width = blend(mean, sd, *guess())
        rv = guided_normal(mean, sd, pt.broadcast_to(centre, shape), width)
        return draft.model.register_rv(rv, name, dims=dims)

    return Parameter(default, dims)
