"""Turn whatever holds a column of numbers into a checked float array."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hierbayes.data.cells import LOWER, UPPER, as_numbers, stripped

MOST_ROWS = 10**7
_WORDS = {"true": 1, "t": 1, "yes": 1, "y": 1, "1": 1, "1.0": 1}
_WORDS |= {"false": 0, "f": 0, "no": 0, "n": 0, "0": 0, "0.0": 0}


def check_rows(name: str, rows: int) -> None:
    """Refuse more rows than any fit can hold."""
    if rows > MOST_ROWS:
        raise ValueError(
            f"{name}: has {rows:,} rows, but the limit is {MOST_ROWS:,}. Fit a subset."
        )


def name_of(column: Any, otherwise: str) -> str:
    """Return the name that a pandas or astropy column carries."""
    name = getattr(column, "name", None)
    return otherwise if name is None else str(name)


def listed(chosen: np.ndarray) -> str:
    """Start a sentence about the rows, counted from 0, at which ``chosen`` is true."""
    rows = np.flatnonzero(chosen)
    numbers = ", ".join(map(str, rows[:10])) + f" and {rows.size - 10} more" * (rows.size > 10)
    return f"row {numbers} has" if rows.size == 1 else f"rows {numbers} have"


def refuse_rows(name: str, bad: np.ndarray, fault: str, values: Any, advice: str) -> None:
    """Raise a ValueError naming the rows at which ``bad`` is true."""
    if np.any(bad):
        shown = "" if values is None else f" ({np.ravel(values)[np.argmax(bad)]})"
        raise ValueError(f"{name}: {listed(bad)} {fault}{shown}. {advice}")


def check_same_order(name: str, index: Any, other_name: str, other: Any) -> None:
    """Refuse two pandas columns that hold the same rows in different orders."""
    both = isinstance(index, pd.Index) and isinstance(other, pd.Index)
    if both and not index.equals(other) and index.isin(other).all() and other.isin(index).all():
        raise ValueError(
            f"{name} and {other_name} have the same index in different orders, and rows are paired "
            "by position. Sort the whole table, or pass .to_numpy() if the order is right."
        )


def plain(values: Any, name: str) -> Any:
    """Return values that are about to be used as bare numbers, unless they carry a unit."""
    if str(getattr(values, "unit", None) or ""):
        raise ValueError(f"{name}: give plain numbers, in the unit of the data that they go with.")
    return values


def as_floats(values: Any, name: str) -> np.ndarray:
    """Return an array of any shape as floats, with NaN for anything masked."""
    values = plain(values, name)
    try:
        if isinstance(values, pd.DataFrame | pd.Series):
            return values.to_numpy(float, na_value=np.nan)
        return np.ma.filled(np.ma.asarray(values).astype(float, casting="same_kind"), np.nan)
    except TypeError, ValueError:
        raise ValueError(f"{name}: expected real numbers, in rows of equal length.") from None


def as_flags(column: Any, name: str, rows: int, sign: str) -> np.ndarray:
    """Return a column of booleans, from booleans, 0 and 1, or signs that match ``sign``."""
    if column is None:
        return np.zeros(rows, bool)
    name, advice = name_of(column, name), "Give a condition, such as table['flag'] == 'U'."
    if np.asarray(column).dtype.kind in "OUST":
        words = stripped(column)
        flags = words.str.lower().map(_WORDS)
        if words.dropna().str.fullmatch(f"{UPPER}|{LOWER}|=").all() and words.count():
            flags = words.str.fullmatch(sign)
        refuse_rows(name, flags.isna().to_numpy(), "a flag that is not boolean", column, advice)
        column = flags.to_numpy().reshape(np.shape(column))
    flags = as_column(column, name, rows=rows)
    refuse_rows(name, (flags != 0) & (flags != 1), "a flag that is not 0 or 1", flags, advice)
    return flags == 1


def as_column(
    column: Any,
    name: str,
    *,
    rows: int | None = None,
    unit: Any = None,
    may_lack: Any = False,
    may_be_infinite: bool = False,
) -> np.ndarray:
    """Return a read-only, finite, native float64 copy of a column.

    With ``rows``, a scalar is repeated and any other length is refused. With an astropy
    ``unit``, a column that has a unit of its own is converted. Where ``may_lack`` is true, NaN and
    masked values are kept as NaN.
    """
    if hasattr(type(column), "eval") and not isinstance(column, pd.Series | pd.DataFrame):
        raise ValueError(
            f"{name}: must be numbers, not a variable of the model. To fit an offset in the data, "
            "put it in the parameters that it shifts, through priors=."
        )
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
    mask = getattr(column, "mask", False)
    mask, needed = np.asarray(not callable(mask) and mask), ~np.asarray(may_lack)
    refuse_rows(name, mask & needed, "a masked value", None, drop)
    array = np.atleast_1d(array)
    if array.dtype.kind in "OUST":
        cells = stripped(array)
        text, array = array, as_numbers(cells).to_numpy()
        refuse_rows(
            name, np.isnan(array) & cells.notna().to_numpy() & ~mask, "no number", text, drop
        )
    array = np.where(mask, np.nan, array.astype(np.float64))
    bad = (np.isinf(array) & (not may_be_infinite)) | (np.isnan(array) & needed)
    refuse_rows(name, bad, "a missing or infinite value", np.broadcast_to(array, bad.shape), drop)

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


def orthonormaliser(name: str, columns: Mapping[str, np.ndarray], least: float) -> np.ndarray:
    """Return the matrix whose rows combine the columns into orthogonal ones of rms 1.

    It refuses a column that differs from a combination of the others by under ``least`` of itself.
    """
    from scipy.linalg import solve_triangular

    matrix = np.transpose(list(columns.values()))
    root, own = np.linalg.qr(matrix, mode="r"), np.zeros(len(columns))
    own[: len(matrix)] = np.abs(root.diagonal())
    for label, is_free in zip(columns, own > least * np.linalg.norm(matrix, axis=0), strict=True):
        if not is_free:
            raise ValueError(
                f"{name}: {label!r} is zero or a combination of the others where there are data, "
                "so its amplitude cannot be found. Leave it out."
            )
    return solve_triangular(root, np.eye(len(root))).T * np.sqrt(len(matrix))
