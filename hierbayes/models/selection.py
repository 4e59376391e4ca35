"""Which objects enter a catalogue."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from hierbayes.data import Measured
from hierbayes.data.columns import as_column, check_same_order, plain, refuse_rows
from hierbayes.distributions.typical import is_random


@dataclass(frozen=True, kw_only=True, eq=False)
class Threshold:
    """Only objects with ``lower < value < upper`` enter the catalogue.

    Parameters
    ----------
    lower, upper
        A number, or one for each row. A row's own threshold must not depend on its true values.
    on
        The measured ``"y"`` or ``"x"``, or ``"true_y"`` or ``"true_x"``. Among several predictors,
        use ``"x0"``, ``"x1"`` and so on, or a column's name. For `population`, a property's name.

    Examples
    --------
    >>> faint_end = Threshold(upper=24.5)
    >>> massive_only = Threshold(lower=14.0, on="true_x")
    """

    lower: Any = None
    upper: Any = None
    on: str = "y"

    def __post_init__(self) -> None:
        if self.lower is None and self.upper is None:
            raise ValueError("Threshold: give lower=, upper= or both.")

    def bounds(self, column: Measured) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's bounds, in the column's unit. They may be infinite."""
        found = []
        for name, bound, none in (("lower", self.lower, -np.inf), ("upper", self.upper, np.inf)):
            title = f"Threshold({name}=)"
            check_same_order(column.name, column.index, title, getattr(bound, "index", None))
            bound = none if bound is None else bound
            found.append(
                as_column(bound, title, rows=len(column), unit=column.unit, may_be_infinite=True)
            )
        refuse_rows("Threshold", found[0] >= found[1], "lower ≥ upper", None, "Swap them.")
        return found[0], found[1]

    def check(self, column: Measured, label: str, is_true: bool) -> None:
        """Refuse rows that could not have been selected."""
        lower, upper = self.bounds(column)
        x, is_bounded = column.values, column.is_bounded
        outside = ~is_bounded & ((x < lower) | (x > upper))
        outside |= (column.upper_limit & (x <= lower)) | (column.lower_limit & (x >= upper))
        advice = "Remove such rows, or correct the threshold or its on=."
        outside &= (column.err == 0) | (not is_true)
        refuse_rows(label, outside, "a value that the Threshold excludes", x, advice)


@dataclass(frozen=True, eq=False)
class Completeness:
    """An object enters the catalogue with a probability that depends on one of its values.

    Parameters
    ----------
    chance
        A function of an array, or a table ``(values, probabilities)``. A table is interpolated
        linearly, and is constant beyond its ends.
    on
        As for `Threshold`. For `population` it may be several properties. The function then takes
        one argument for each, and the table is ``(values, values, ..., grid of probabilities)``.

    Examples
    --------
    >>> Completeness(([20, 22, 24], [1, 0.9, 0]))(np.array([19.0, 23.0]))
    array([1.  , 0.45])
    """

    chance: Any
    _: KW_ONLY
    on: Any = "y"

    def __call__(self, *values: np.ndarray) -> np.ndarray:
        chance = evaluate("Completeness", self.chance, values)
        if chance.max() > 1 + 1e-9:
            raise ValueError(
                f"Completeness: reaches {chance.max():g}, but is a probability. Divide a "
                "percentage by 100."
            )
        return chance

    def check(self, column: Measured, label: str, is_true: bool) -> None:
        """Refuse rows that could not have been selected."""
        known = ~column.is_bounded & ((column.err == 0) | (not is_true))
        chance = self(np.where(column.missing, np.nanmedian(column.values), column.values))
        advice = "Remove such rows, or correct the completeness or its on=."
        refuse_rows(label, known & (chance == 0), "a completeness of zero", column.values, advice)


def evaluate(
    label: str, rule: Callable[..., Any] | Any, values: tuple[np.ndarray, ...]
) -> np.ndarray:
    """Apply a user's function or table, and refuse a result that is negative or not finite."""
    values = np.broadcast_arrays(*values)
    flat = [column.ravel() for column in values]
    with np.errstate(all="ignore"):
        result = rule(*flat) if callable(rule) else _interpolate(label, rule, flat)
    if isinstance(result, Variable):
        if any(map(is_random, ancestors([result]))):
            raise ValueError(f"{label}: must be known, and cannot depend on the model's variables.")
        result = result.eval(mode="FAST_COMPILE")
    result = np.broadcast_to(np.asarray(result, float), flat[0].shape)
    if (bad := np.flatnonzero(~(result >= 0) | np.isinf(result))).size:
        place = ", ".join(f"{column[bad[0]]:g}" for column in flat)
        raise ValueError(
            f"{label}: is {result[bad[0]]:g} at {place}. It must be finite and not negative, also "
            "beyond the range of the data."
        )
    return result.reshape(values[0].shape)


def _interpolate(label: str, table: Any, values: list[np.ndarray]) -> np.ndarray:
    """An axis one longer than the grid holds the edges of its cells, which are then constant."""
    from scipy.interpolate import RegularGridInterpolator

    if not isinstance(table, tuple | list) or len(table) != len(values) + 1:
        raise ValueError(
            f"{label}: expected a function, or a tuple of {len(values)} axis and then the table."
        )
    *axes, grid = (np.asarray(plain(part, label), float) for part in table)
    if grid.ndim != len(axes):
        raise ValueError(f"{label}: the table must have {len(axes)} dimension(s).")
    points, inside = [], True
    for k, (axis, column) in enumerate(zip(axes, values, strict=True)):
        is_ordered = axis.ndim == 1 and abs(np.sign(np.diff(axis)).sum()) == len(axis) - 1
        if not is_ordered or len(axis) - grid.shape[k] not in (0, 1):
            raise ValueError(
                f"{label}: axis {k} must rise or fall throughout, with {grid.shape[k]} values, or "
                f"{grid.shape[k] + 1} edges of cells."
            )
        if len(axis) > grid.shape[k]:
            cell = np.digitize(column, axis) - 1
            inside &= (axis.min() <= column) & (column <= axis.max())
            axes[k], column = np.arange(grid.shape[k]), cell
        points.append(np.clip(column, axes[k].min(), axes[k].max()))
    return RegularGridInterpolator(axes, grid)(np.column_stack(points)) * inside
