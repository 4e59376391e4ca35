"""What a cell of text can say: a number, a limit such as ``<3.2``, or nothing."""

from typing import Any

import numpy as np
import pandas as pd

MISSING = ["", "-", "--", "---", "−", "–", "—", "...", "…", "NA", "N/A", "NaN", "nan", "null"]
UPPER, LOWER = r"(?:<=?|≤)", r"(?:>=?|≥)"
NUMBER = r"[-+−–]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+−–]?\d+|[dD][-+]\d+)?"
VALUE = rf"(?:{UPPER}|{LOWER})?\s*{NUMBER}"


def stripped(column: Any) -> pd.Series:
    """Return cells as text with no spaces around it, and NaN for those that say nothing."""
    cells = pd.Series(column if isinstance(column, pd.Series) else np.ravel(np.asarray(column)))
    cells = cells.astype(str).str.strip()
    return cells.mask(cells.isin(MISSING) | np.ma.getmask(column))


def as_numbers(cells: pd.Series) -> pd.Series:
    """Read stripped cells that have decimal points, giving NaN for anything but a number."""
    cells = cells.str.replace("[−–]", "-", regex=True).str.replace("[dD]", "e", regex=True)
    is_number = cells.str.fullmatch(NUMBER.replace(",", "") + "|[-+]?[iI]nf")
    return cells.where(is_number).astype(float)


def split_limits(column: Any) -> tuple[Any, Any, Any]:
    """Return a column without its ``<`` and ``>`` signs, and the rows at which each stood."""
    try:
        text = np.asarray(column)
    except TypeError, ValueError:
        return column, False, False
    if text.ndim != 1 or text.dtype.kind not in "OUST":
        return column, False, False
    cells = stripped(column)
    upper, lower = (
        cells.str.fullmatch(rf"{sign}\s*{NUMBER}").to_numpy() for sign in (UPPER, LOWER)
    )
    return cells.mask(upper | lower, cells.str.lstrip("<>=≤≥")), upper, lower
