"""A measured quantity: values with their errors."""

from dataclasses import dataclass
from operator import length_hint
from typing import Any

import numpy as np
import pandas as pd

from hierbayes.data.cells import LOWER, UPPER, split_limits
from hierbayes.data.columns import (
    as_column,
    as_flags,
    check_rows,
    check_same_order,
    name_of,
    refuse_rows,
)
from hierbayes.data.frames import in_unit_of


@dataclass(frozen=True, init=False, eq=False)
class Measured:
    """Values with independent Gaussian errors: ``value ~ Normal(true value, err)``.

    Parameters
    ----------
    values
        A list, array, Series, FITS column or astropy Quantity. It is copied. Text such as ``<3.2``
        or ``>3.2`` is a limit.
    err
        One standard deviation, as a scalar or a column. Zero or None means exact. A Quantity is
        converted to the unit of ``values``.
    err_minus, err_plus
        In place of ``err``, for a value quoted as ``value +err_plus −err_minus``. The true value
        then lies above the measured one by a split normal, with those sds on its two sides.
    upper_limit, lower_limit
        Boolean, 0/1 or ``<`` and ``>`` columns, true where the value is only a limit. With an
        error, a limit bounds the noisy measurement. With none, it bounds the true value.
    missing
        Take NaN and masked values of a predictor as unknown, rather than refuse them.
    name
        The label in messages and plots. By default, the column's own name.

    Examples
    --------
    >>> Measured([1.2, 3.4], 0.1).err
    array([0.1, 0.1])
    """

    values: np.ndarray
    err: np.ndarray
    err_minus: np.ndarray
    err_plus: np.ndarray
    upper_limit: np.ndarray
    lower_limit: np.ndarray
    name: str
    unit: Any
    index: Any

    def __init__(
        self,
        values: Any,
        err: Any = None,
        *,
        err_minus: Any = None,
        err_plus: Any = None,
        upper_limit: Any = None,
        lower_limit: Any = None,
        missing: bool = False,
        name: str | None = None,
    ) -> None:
        name = name or name_of(values, "")
        label, unit = name or "values", getattr(values, "unit", None)
        index = getattr(values, "index", None)
        index = index if isinstance(index, pd.Index) else None
        if np.ndim(missing):
            raise ValueError(f"{label}: missing= is True or False. Mark the values with NaN.")
        check_rows(label, length_hint(values))
        given, (values, below, above) = values, split_limits(values)
        values = as_column(values, label, unit=unit, may_lack=missing)
        if not len(values):
            raise ValueError(f"{label}: has no rows.")
        lacking = np.isnan(values)

        def titled(column: Any, kind: str) -> str:
            title = name_of(column, f"{kind} of {name}" if name else kind)
            check_same_order(label, index, title, getattr(column, "index", None))
            return title

        upper, lower = (
            (written | as_flags(flags, titled(flags, kind), len(values), sign)) & ~lacking
            for written, flags, kind, sign in (
                (below, upper_limit, "upper_limit", UPPER),
                (above, lower_limit, "lower_limit", LOWER),
            )
        )
        refuse_rows(label, upper & lower, "both an upper and a lower limit", None, "Choose one.")

        def error(column: Any, kind: str) -> np.ndarray:
            title = titled(column, kind)
            # The error of a magnitude such as mag(AB) is in plain mag.
            is_same = getattr(column, "unit", None) == unit
            own = unit if is_same else getattr(unit, "function_unit", unit)
            # Tables often quote no error for a limit.
            may_lack = lacking | upper | lower
            column = in_unit_of(column, given)
            column = as_column(column, title, rows=len(values), unit=own, may_lack=may_lack)
            column = np.where(lacking | np.isnan(column), 0.0, column)
            advice = "Errors are sizes. If that marks a missing value, remove the row."
            refuse_rows(title, column < 0, "a negative error", column, advice)
            return column

        if (err_minus is None) != (err_plus is None) or not (err is None or err_plus is None):
            raise ValueError(f"{label}: give either err, or both err_minus and err_plus.")
        if err_plus is None:
            err = minus = plus = error(0.0 if err is None else err, "err")
        else:
            minus, plus = error(err_minus, "err_minus"), error(err_plus, "err_plus")
            advice = "Give that side a small error, or make the row a limit."
            refuse_rows(label, (minus > 0) != (plus > 0), "an error on one side only", None, advice)
            err = (minus + plus) / 2
        for array in (err, minus, plus, upper, lower):
            array.flags.writeable = False
        self.__dict__.update(values=values, err=err, err_minus=minus, err_plus=plus, name=name)
        self.__dict__.update(upper_limit=upper, lower_limit=lower, unit=unit, index=index)

    @property
    def missing(self) -> np.ndarray:
        """Where the value is unknown."""
        return np.isnan(self.values)

    @property
    def is_bounded(self) -> np.ndarray:
        """Where the value is a limit, or unknown."""
        return self.upper_limit | self.lower_limit | self.missing

    @property
    def is_lopsided(self) -> bool:
        """Whether any row's two errors differ."""
        return self.err_minus is not self.err_plus and bool((self.err_minus != self.err_plus).any())

    def __len__(self) -> int:
        return len(self.values)

    def in_unit(self, unit: Any) -> Measured:
        """Return these measurements in an astropy unit. Plain numbers are taken to be in it."""
        if unit is None or self.unit is None or self.unit == unit:
            return self
        values = as_column(self.values * self.unit, self.name or "x", unit=unit)
        err = np.abs(self.unit.to(unit, self.values + self.err) - values)
        return Measured(values * unit, err, name=self.name)


@dataclass(frozen=True, init=False, eq=False)
class Counts(Measured):
    """Counts as the y of a regression: ``counts ~ Poisson(exposure · exp(true y))``.

    True y is the natural log of the rate. ``values`` and ``err`` hold a rough estimate of it, which
    scales the default priors and is plotted.

    Examples
    --------
    >>> Counts([0, 12], exposure=[1.0, 2.5]).values.round(2)
    array([-0.69,  1.61])
    """

    counts: np.ndarray
    exposure: np.ndarray

    def __init__(self, counts: Any, exposure: Any = 1.0, *, name: str | None = None) -> None:
        name, index = name or name_of(counts, "counts"), Measured(counts, name=name).index
        title = name_of(exposure, "exposure")
        check_same_order(name, index, title, getattr(exposure, "index", None))
        counts = as_column(counts, name)
        advice = "Give raw counts, with no background taken off and no scaling."
        refuse_rows(name, (counts < 0) | (counts % 1 != 0), "no whole count", counts, advice)
        exposure = as_column(exposure, title, rows=len(counts))
        refuse_rows(title, exposure <= 0, "no exposure", exposure, "It must be positive.")
        rate = (counts + 0.5) / exposure
        super().__init__(np.log(rate), (counts + 0.5) ** -0.5, name=f"ln rate of {name}")
        self.__dict__.update(counts=counts, exposure=exposure, index=index)
