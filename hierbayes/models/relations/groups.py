"""Groups of rows, and the pooling of their parameters."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.data.columns import check_same_order, name_of, refuse_rows
from hierbayes.kernels.fusion import as_written
from hierbayes.models.drafts import WIDTH, Draft, guided
from hierbayes.models.parts import Scope
from hierbayes.models.priors import Parameter
from hierbayes.models.relations.table import Table

MOST_GROUPS = 10_000
_KINDS = ("pooled", "free", "shared")


@dataclass(frozen=True, eq=False)
class Groups:
    """Rows in groups, each with its own population of x.

    Parameters
    ----------
    labels
        Each row's group. The labels, sorted, are the coordinates of the dim ``group``.
    intercepts, slopes
        ``"pooled"`` draws each group's from a Gaussian whose mean and sd are fitted. ``"free"``
        gives each its own weak prior. ``"shared"`` is one for all.

    Examples
    --------
    >>> own_lines = Groups(["a", "a", "b", "b"], intercepts="free", slopes="free")
    """

    labels: Any
    _: KW_ONLY
    intercepts: str = "pooled"
    slopes: str = "shared"

    def __post_init__(self) -> None:
        if not {self.intercepts, self.slopes} <= set(_KINDS):
            raise ValueError(f"Groups: intercepts and slopes must each be one of {_KINDS}.")

    def indexed(self, table: Table) -> tuple[np.ndarray, list[Any]]:
        """Return each row's place among the sorted labels, and those labels."""
        title = name_of(self.labels, "groups")
        if np.shape(self.labels) != (table.rows,):
            raise ValueError(
                f"{title}: expected {table.rows} labels, but got shape {np.shape(self.labels)}."
            )
        for j, column in enumerate(table.columns):
            check_same_order(table.label(j), column.index, title, getattr(self.labels, "index", 0))
        labels = tidy_labels(self.labels)
        advice = "Give every row a group."
        refuse_rows(title, labels.isna().to_numpy(), "no label", None, advice)
        index, names = pd.factorize(labels, sort=True)
        if not 1 < len(names) <= min(MOST_GROUPS, table.rows - 1):
            raise ValueError(
                f"{title}: has {len(names)} different labels in {table.rows} rows. It needs from 2 "
                f"to {MOST_GROUPS}, and at least one group of several rows."
            )
        return index.astype(np.int64), names.tolist()


def tidy_labels(column: Any) -> pd.Series:
    """Return labels as plain Python values, with FITS bytes decoded and padding removed."""
    is_masked = np.ma.is_masked(column)
    labels = pd.Series(column.tolist() if is_masked else np.ravel(column).tolist())
    if pd.api.types.is_numeric_dtype(labels):
        return labels

    def text(label: Any) -> str | None:
        return (label.decode() if isinstance(label, bytes) else str(label)).strip() or None

    return labels.map(text, na_action="ignore")


def by_row(scope: Scope, values: Variable) -> Variable:
    """Give each row its group's value, from the last axis."""
    return as_written(values[..., scope["group_index"]])


def parameter_by_row(scope: Scope, name: str, j: int | None = None) -> Variable:
    """Return a parameter, or its element for predictor ``j``, as a scalar or by row."""
    values = scope[name] if j is None else scope[name][..., j]
    return by_row(scope, values) if values.ndim else values


def by_group(
    draft: Draft,
    name: str,
    kind: str,
    centre: Callable[[], Any],
    spread: str,
    guess: Callable[[], tuple],
    dims: tuple[str, ...] = (),
    tilt: Callable[[], Any] = lambda: 0.0,
) -> dict[str, Parameter]:
    """Declare a parameter as shared, free or pooled. ``tilt`` moves each group's prior mean."""
    if kind == "shared":
        return {name: draft.normal(centre, spread, *dims)}

    def weak() -> tuple:
        return centre(), WIDTH * draft[spread]

    if kind == "free":
        return {name: guided(draft, lambda: (weak()[0] + tilt(), weak()[1]), guess, "group", *dims)}

    def average() -> tuple:
        estimate, error = guess()
        weight = 1 / ((draft[f"{name}_sd"] / draft[spread]) ** 2 + (error / draft[spread]) ** 2)
        mean = (weight * (estimate - tilt())).sum(axis=0) / weight.sum(axis=0)
        return mean, draft[spread] / pt.sqrt(weight.sum(axis=0))

    def pool() -> tuple:
        return draft[f"{name}_mean"] + tilt(), draft[f"{name}_sd"]

    return {
        f"{name}_sd": draft.half_normal(spread, *dims, serves=name),
        f"{name}_mean": guided(draft, weak, average, *dims)._replace(serves=name),
        name: guided(draft, pool, guess, "group", *dims),
    }
