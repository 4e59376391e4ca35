"""Turn whatever holds a column of numbers into a checked float array."""

from typing import Any

import numpy as np
import pandas as pd


def name_of(column: Any, otherwise: str) -> str:
    """Return the name that a pandas or astropy column carries."""
    name = getattr(column, "name", None)
    return otherwise if name is None else str(name)


def refuse_rows(name: str, bad: np.ndarray, fault: str, values: Any, advice: str) -> None:
    """Raise a ValueError naming the rows, counted from 0, at which ``bad`` is true."""
    rows = np.flatnonzero(bad)
    if not rows.size:
        return
    listed = ", ".join(map(str, rows[:10]))
    if rows.size > 10:
        listed += f" and {rows.size - 10} more"
    subject = f"row {listed} has" if rows.size == 1 else f"rows {listed} have"
    shown = "" if values is None else f" ({np.ravel(values)[rows[0]]})"
    raise ValueError(f"{name}: {subject} {fault}{shown}. {advice}")


def check_same_order(name: str, index: Any, other_name: str, other: Any) -> None:
    """Refuse two pandas columns that hold the same rows in different orders."""
    both = isinstance(index, pd.Index) and isinstance(other, pd.Index)
    if both and not index.equals(other) and index.isin(other).all() and other.isin(index).all():
        raise ValueError(
            f"{name} and {other_name} have the same index in different orders, and rows are paired "
            "by position. Sort the whole table, or pass .to_numpy() if the order is right."
        )


def as_column(column: Any, name: str, *, rows: int | None = None, unit: Any = None) -> np.ndarray:
    """Return a read-only, finite, native float64 copy of a column.

    With ``rows``, a scalar is repeated and any other length is refused. With an astropy
    ``unit``, a column that has a unit of its own is converted.
    """
    try:
        array = np.asarray(column)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name}: is not a column of numbers ({error}).") from None
    if array.ndim > 1:
        raise ValueError(f"{name}: expected one column, but got an array of shape {array.shape}.")
    if array.dtype.kind not in "fiubOUST":
        raise ValueError(f"{name}: expected real numbers, but got {array.dtype}. Convert it first.")
    if rows is not None and array.ndim and len(array) != rows:
        raise ValueError(f"{name}: has {len(array)} rows, but should have {rows}, one per value.")

    drop = "Correct or remove such rows: none is dropped for you."
    if not callable(mask := getattr(column, "mask", False)):
        refuse_rows(name, np.asarray(mask), "a masked value", None, drop)
    array = np.atleast_1d(array)
    if array.dtype.kind in "OUST":
        text = array
        array = pd.to_numeric(pd.Series(text).astype(str), errors="coerce").to_numpy(float)
        refuse_rows(name, np.isnan(array) & pd.notna(text), "no number", text, drop)
    array = array.astype(np.float64)
    refuse_rows(name, ~np.isfinite(array), "a missing or infinite value", array, drop)

    own = getattr(column, "unit", None)
    if own is not None and own != unit and (unit is not None or str(own) == "%"):
        if unit is None or not own.is_equivalent(unit):
            raise ValueError(
                f"{name}: its unit, {own}, cannot be converted to {unit or 'a plain number'}. "
                "Convert it yourself, and pass plain numbers."
            )
        array = own.to(unit, array)
    if rows is not None and len(array) != rows:
        array = np.full(rows, array[0])
    array.flags.writeable = False
    return array
