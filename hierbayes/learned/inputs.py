"""Check the simulations, bounds and weights that a user trains on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hierbayes.data.columns import as_column, as_floats, plain, refuse_rows
from hierbayes.learned.features import Features, check_paired, names_of

MOST_FEATURES, MOST_NUMBERS = 2_000, 2 * 10**8


type Table = tuple[Features, np.ndarray]


def read_rows(values: Any, label: str) -> Table:
    """Return the features of an array, a table or a dict of columns, and its rows."""
    names = None if isinstance(values, pd.Series) else names_of(values)
    if names:
        if len(set(names)) < len(names):
            raise ValueError(f"{label}: two of its columns have the same name.")
        check_paired({label: values})
        options: Any = {"rows": len(values[names[0]]), "may_lack": True, "may_be_infinite": True}
        columns = [as_column(values[name], f"{label}[{name!r}]", **options) for name in names]
        rows = np.transpose(columns)
    else:
        rows = as_floats(values, label)
    if not rows.ndim or not rows.size:
        raise ValueError(f"{label}: expected an array or a table with a row for each simulation.")
    features = Features(label, rows.shape[1:], names or None)
    if features.size > MOST_FEATURES or rows.size > MOST_NUMBERS:
        raise ValueError(
            f"{label}: has {len(rows)} rows of {features.size} numbers. The limits are "
            f"{MOST_FEATURES} in a row and {MOST_NUMBERS:.0e} in all. Compress them first."
        )
    return features, rows.reshape(len(rows), -1)


def refuse_missing(rows: np.ndarray, label: str) -> None:
    """Refuse rows that hold NaN or infinity."""
    is_bad = ~np.isfinite(rows).all(axis=-1)
    refuse_rows(label, is_bad, "a missing or infinite value", None, "Correct or remove such rows.")


def read_finite(values: Any, label: str) -> Table:
    """Read rows of which none may be missing."""
    refuse_missing((table := read_rows(values, label))[1], label)
    return table


@dataclass(frozen=True)
class Simulations:
    """Parameters and their outputs, row by row. An output with NaN or infinity in it failed."""

    parameters: Features
    outputs: Features
    theta: np.ndarray
    x: np.ndarray

    @property
    def is_valid(self) -> np.ndarray:
        return np.isfinite(self.x).all(axis=1)

    def valid(self) -> tuple[Table, Table]:
        """Return the parameters and the outputs of those that did not fail."""
        return (self.parameters, self.theta[kept := self.is_valid]), (self.outputs, self.x[kept])


def read_simulations(theta: Any, x: Any) -> Simulations:
    """Check that parameters and outputs go together."""
    check_paired({"theta": theta, "x": x})
    (parameters, theta), (outputs, x) = read_finite(theta, "theta"), read_rows(x, "x")
    if len(theta) != len(x):
        raise ValueError(f"theta has {len(theta)} rows and x has {len(x)}. Each is one simulation.")
    if not (found := Simulations(parameters, outputs, theta, x)).is_valid.any():
        never = [n for n, v in zip(outputs.labels, x.T, strict=True) if not np.isfinite(v).any()]
        cause = f" {', '.join(never[:5])} is never finite." if never else ""
        raise ValueError(f"x: every simulation has a NaN or an infinity, and so failed.{cause}")
    return found


def read_bounds(bounds: Any, features: Features, rows: np.ndarray) -> np.ndarray:
    """Return the lows and highs, from a pair of them or a dict of pairs. The rows must obey."""
    is_by_name = isinstance(bounds, Mapping)
    if is_by_name and (unknown := [name for name in bounds if name not in features.labels]):
        raise ValueError(f"bounds: {unknown} are not among {features.labels}.")
    for part in bounds.values() if is_by_name else bounds if np.iterable(bounds) else ():
        for end in part if isinstance(part, list | tuple) else [part]:
            plain(end, "bounds")
    try:
        if is_by_name:
            bounds = [*zip(*(bounds.get(n, (None, None)) for n in features.labels), strict=True)]
        found = []
        for side, free in zip((None, None) if bounds is None else bounds, (-1, 1), strict=True):
            side = features.in_order(side) or side
            side = np.broadcast_to(np.array(side, float).ravel(), features.size)
            found.append(np.where(np.isnan(side), free * np.inf, side))
    except TypeError, ValueError:
        raise ValueError(
            f"bounds: expected (low, high), each a number, None or {features.size} of them; "
            "or a dict of (low, high) by name."
        ) from None
    for name, column, low, high in zip(features.labels, rows.T, *found, strict=True):
        # Rows that were kept in single precision can overstep by their rounding.
        slack = 2e-7 * np.abs(column)
        advice = f"They are {low:g} and {high:g}. Give bounds as (lows, highs)."
        is_out = (column + slack < low) | (column - slack > high)
        refuse_rows(name, is_out, "a value beyond its bounds", column, advice)
    if features.size == 2 and not is_by_name:
        (a, b), (c, d) = np.clip(found, -1e150, 1e150)
        is_tighter = (b - a) * (d - c) < (c - a) * (d - b)
        if is_tighter and (rows >= [a, c]).all() and (rows <= [b, d]).all():
            raise ValueError("bounds: these look like a pair for each feature. Give (lows, highs).")
    return np.array(found)


def read_weights(weights: Any, rows: int, tables: Mapping[str, Any]) -> np.ndarray:
    """Return a weight for each row. Also check that the tables, by label, are in one order."""
    check_paired({**tables, "weights": weights})
    if weights is None:
        return np.ones(rows)
    weights = as_column(weights, "weights", rows=rows)
    refuse_rows("weights", weights < 0, "a negative weight", weights, "Give weights, not logs.")
    return weights
