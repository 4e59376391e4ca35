"""Read simulations, and later values like them, as matrices with one row for each."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.data.columns import as_column, as_floats, check_same_order, refuse_rows

MOST_FEATURES, MOST_NUMBERS = 2_000, 2 * 10**8


def _names(values: Any) -> tuple[str, ...] | None:
    """Return the names of a table's columns, or of a row's entries."""
    if isinstance(values, Mapping | pd.DataFrame | pd.Series):
        keys = tuple(values.keys())
        return keys if all(isinstance(key, str) for key in keys) else None
    return getattr(getattr(values, "dtype", None), "names", None)


def check_paired(tables: Mapping[str, Any]) -> None:
    """Refuse pandas tables and columns, alone or in dicts, with their rows in different orders."""
    seen: dict[str, pd.Index] = {}
    for label, table in tables.items():
        for key, part in table.items() if isinstance(table, Mapping) else [(None, table)]:
            is_pandas = isinstance(part, pd.DataFrame | pd.Series)
            if is_pandas and not any(map(part.index.equals, seen.values())):
                name = label if key is None else f"{label}[{key!r}]"
                for other, index in seen.items():
                    check_same_order(other, index, name, part.index)
                seen[name] = part.index


def is_symbolic(values: Any) -> bool:
    """Whether a value is a PyTensor variable, or is a list or dict that holds one."""
    values = list(values.values()) if isinstance(values, Mapping) else values
    is_list = isinstance(values, list | tuple)
    return any(map(is_symbolic, values)) if is_list else isinstance(values, Variable)


@dataclass(frozen=True)
class Features:
    """The shape of one row, and its columns' names if it had any."""

    label: str
    shape: tuple[int, ...]
    names: tuple[str, ...] | None = None

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def labels(self) -> list[str]:
        """A name for each number in a row."""
        places = (f"[{', '.join(map(str, i))}]" if i else "" for i in np.ndindex(self.shape))
        return list(self.names or (self.label + place for place in places))

    def _in_order(self, values: Any) -> Any:
        """Return named columns as a list, in the order of training."""
        if self.names is None or (names := _names(values)) is None:
            if isinstance(values, Mapping):
                raise ValueError(
                    f"{self.label}: its columns had no names in training. Give a list."
                )
            return None
        if missing := [name for name in self.names if name not in names]:
            raise ValueError(f"{self.label}: lacks {missing}. It has {[*names]}.")
        check_paired({self.label: (columns := {name: values[name] for name in self.names})})
        return [*columns.values()]

    def _with_row_axes[T: Any](self, values: T, shape: tuple[Any, ...]) -> T:
        """Check a shape. A row of one number may come with or without its axis."""
        lead = len(shape) - len(self.shape)
        fits = lead >= 0 and all(
            n in (None, m) for n, m in zip(shape[lead:], self.shape, strict=True)
        )
        if fits and (self.shape, shape) != ((1,), (None,)):
            return values
        if self.shape == (1,):
            return values[..., None]
        raise ValueError(f"{self.label}: has shape {shape}, but each row should be {self.shape}.")

    def _as_columns(self, values: Any) -> Any:
        """Return a list that has an array or a number for each number in a row."""
        if not isinstance(values, list | tuple) or len(self.shape) != 1 or len(values) != self.size:
            return None
        if not any(getattr(value, "ndim", 0) for value in values):
            return None
        if self.size > 1 and all(np.shape(value) == self.shape for value in values):
            raise ValueError(f"{self.label}: these could be rows or columns. Stack them into rows.")
        return values

    def observations(self, values: Any) -> np.ndarray:
        """Do as `array` does, but never take a column of single numbers for a further axis."""
        flat = self.array(values)
        return flat[..., 0] if not self.shape and flat.shape[-2:] == (1, 1) else flat

    def array(self, values: Any) -> np.ndarray:
        """Return numbers with any leading axes, and then one flat axis for the row."""
        if (columns := self._in_order(values) or self._as_columns(values)) is not None:
            values = np.stack(np.broadcast_arrays(*(as_floats(c, self.label) for c in columns)), -1)
        values = self._with_row_axes(values := as_floats(values, self.label), values.shape)
        return values.reshape(*values.shape[: values.ndim - len(self.shape)], self.size)

    def tensor(self, values: Any) -> Variable:
        """Do the same for variables. A list of them has an entry for each number in a row."""
        if not is_symbolic(values):
            return pt.as_tensor(self.array(values))
        if isinstance(values := self._in_order(values) or values, list | tuple):
            if len(values) != self.size:
                raise ValueError(f"{self.label}: needs {self.labels}, but has {len(values)} parts.")
            parts = [
                pt.as_tensor(v if is_symbolic(v) else as_floats(v, self.label)) for v in values
            ]
            values = pt.stack(pt.broadcast_arrays(*parts), axis=-1)
        else:
            values = self._with_row_axes(values, values.type.shape)
            values = pt.join_dims(values, values.ndim - len(self.shape), len(self.shape))
        return pt.specify_shape(values.astype("float64"), (*[None] * (values.ndim - 1), self.size))

    def shaped(self, flat: np.ndarray) -> np.ndarray:
        """Undo `array`."""
        return flat.reshape((*flat.shape[:-1], *self.shape))


type Table = tuple[Features, np.ndarray]


def read_rows(values: Any, label: str) -> Table:
    """Return the features of an array, a table or a dict of columns, and its rows."""
    names = None if isinstance(values, pd.Series) else _names(values)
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
    try:
        if is_by_name:
            bounds = [*zip(*(bounds.get(n, (None, None)) for n in features.labels), strict=True)]
        found = []
        for side, free in zip((None, None) if bounds is None else bounds, (-1, 1), strict=True):
            side = features._in_order(side) or side
            side = np.broadcast_to(np.array(side, float).ravel(), features.size)
            found.append(np.where(np.isnan(side), free * np.inf, side))
    except (TypeError, ValueError):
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
