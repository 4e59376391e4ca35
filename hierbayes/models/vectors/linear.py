"""Parameters that a data vector is linear in."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from hierbayes.data.columns import as_column, orthonormaliser
from hierbayes.distributions.typical import is_random, typical
from hierbayes.models.drafts import Draft
from hierbayes.models.priors import Parameter, is_distribution, shape_of

# How many times the size of the data a term may be, at one sd of its default prior.
_WIDTH = 1000.0


class LinearTerms:
    """Those with a Gaussian prior are integrated out, unless nothing would be left to sample.

    ``size`` is how far the data may be from the mean, and scales the default priors.
    """

    def __init__(self, draft: Draft, given: Mapping[str, Any], rows: int, size: float) -> None:
        if not isinstance(given, Mapping):
            raise ValueError('linear: give a dict of columns by name, as in {"offset": 1}.')
        columns = {n: as_column(c, f"linear[{n!r}]", rows=rows) for n, c in given.items()}
        if taken := [name for name in columns if name in draft.parameters]:
            raise ValueError(f"linear: {taken} are also parameters of your function.")
        self.draft, self.scaled = draft, [name for name in columns if name not in draft.priors]
        # The default prior is round in the columns' span, or it would fight any that nearly cancel.
        weak = {name: columns[name] for name in self.scaled}
        root = _WIDTH * size * orthonormaliser("linear", weak, 1e-10) if weak else np.empty((0, 0))
        sds = zip(weak, np.linalg.norm(root, axis=0), strict=True)
        normals = {name: (0.0, sd) for name, sd in sds} | {
            name: tuple(float(typical(value)) for value in draft.priors[name].owner.inputs[-2:])
            for name in columns
            if _is_plain_normal(draft.priors.get(name), draft)
        }
        others = (prior for name, prior in draft.priors.items() if name not in normals)
        if not draft.model.root.free_RVs and not any(isinstance(p, Variable) for p in others):
            draft.declare({name: _normal(*normals[name]) for name in self.scaled})
            normals = {}
        self.sampled = [name for name in columns if name not in normals]
        draft.declare({name: Parameter(pm.Flat) for name in self.sampled if name in draft.priors})
        for name in self.sampled:
            draft.hold(f"{name}_column", columns[name], "row")
        if normals:
            draft.priors = {name: p for name, p in draft.priors.items() if name not in normals}
            draft.coords["linear"] = list(normals)
            draft.hold("linear_columns", [columns[name] for name in normals], "linear", "row")
            means, widths = np.transpose([*normals.values()])
            (whole := np.diag(widths))[: len(root), : len(root)] = root
            draft.hold("linear_mean", means, "linear")
            draft.hold("linear_root", whole)

    @property
    def are_integrated(self) -> bool:
        return "linear" in self.draft.coords

    def apply(self, mean: Variable) -> tuple[Variable, Variable | None]:
        """Return the mean with these terms, and the templates of those that are integrated out."""
        draft = self.draft
        mean = sum((draft[name] * draft[f"{name}_column"] for name in self.sampled), mean)
        if not self.are_integrated:
            return mean, None
        columns = draft["linear_columns"]
        return mean + draft["linear_mean"] @ columns, draft["linear_root"] @ columns


def _normal(mean: float, sd: float) -> Parameter:
    return Parameter(lambda name: pm.Normal(name, mean, sd))


def _is_plain_normal(prior: Any, draft: Draft) -> bool:
    return (
        is_distribution(prior, draft.model)
        and isinstance(prior.owner.op, pm.Normal)
        and not shape_of(prior)
        and not any(map(is_random, ancestors(prior.owner.inputs)))
    )
