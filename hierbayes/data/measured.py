"""A measured quantity: values with their errors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hierbayes.data.columns import as_column, check_same_order, name_of, refuse_rows


@dataclass(frozen=True, init=False, eq=False)
class Measured:
    """Values with independent Gaussian errors: ``value ~ Normal(true value, err)``.

    Parameters
    ----------
    values
        A list, array, Series, FITS column or astropy Quantity. It is copied.
    err
        One standard deviation, as a scalar or a column. Zero or None means exact. A Quantity is
        converted to the unit of ``values``.
    name
        The label in messages and plots. By default, the column's own name.

    Examples
    --------
    >>> Measured([1.2, 3.4], 0.1).err
    array([0.1, 0.1])
    """

    values: np.ndarray
    err: np.ndarray
    name: str
    unit: Any
    index: Any

    def __init__(self, values: Any, err: Any = None, *, name: str | None = None) -> None:
        name = name or name_of(values, "")
        unit = getattr(values, "unit", None)
        index = getattr(values, "index", None)
        index = index if isinstance(index, pd.Index) else None
        values = as_column(values, name or "values", unit=unit)
        if not len(values):
            raise ValueError(f"{name or 'values'}: has no rows.")
        err_name = name_of(err, f"err of {name}" if name else "err")
        # The error of a magnitude such as mag(AB) is in plain mag.
        err_unit = (
            unit if getattr(err, "unit", None) == unit else getattr(unit, "function_unit", unit)
        )
        check_same_order(name or "values", index, err_name, getattr(err, "index", None))
        err = as_column(0.0 if err is None else err, err_name, rows=len(values), unit=err_unit)
        advice = "Errors are standard deviations. If that marks a missing value, remove the row."
        refuse_rows(err_name, err < 0, "a negative error", err, advice)
        self.__dict__.update(values=values, err=err, name=name, unit=unit, index=index)

    def __len__(self) -> int:
        return len(self.values)

    def in_unit(self, unit: Any) -> "Measured":
        """Return these measurements in an astropy unit. Plain numbers are taken to be in it."""
        if unit is None or self.unit is None or self.unit == unit:
            return self
        values = as_column(self.values * self.unit, self.name or "x", unit=unit)
        err = np.abs(self.unit.to(unit, self.values + self.err) - values)
        return Measured(values * unit, err, name=self.name)
