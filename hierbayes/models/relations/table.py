"""The columns of a regression, checked against each other."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hierbayes.data import Counts, Measured
from hierbayes.data.columns import as_column, as_floats, check_same_order, name_of, refuse_rows
from hierbayes.data.requirements import check_same_rows

MOST_PREDICTORS, MOST_NOISY = 200, 10
MOST_LINKED_ROWS, MOST_CORRELATIONS = 5_000, 2 * 10**8


@dataclass(frozen=True)
class Layout:
    """Which predictors there are, and which of them have a population.

    The others are exact, and are conditioned on. ``is_list`` gives parameters a predictor dim.
    """

    count: int
    is_list: bool
    modelled: tuple[int, ...]

    @property
    def exact(self) -> list[int]:
        return [j for j in range(self.count) if j not in self.modelled]

    @property
    def measured(self) -> list[int]:
        """The columns that the likelihood is of. y is column ``count``."""
        return [*self.modelled, self.count]

    def axis(self, j: int) -> str:
        """Return the prefix of a column's variables."""
        return "y" if j == self.count else f"x{j}" if self.is_list else "x"

    @property
    def predictor(self) -> tuple[str, ...]:
        """The dim of a parameter that every predictor has, if it needs one."""
        return ("predictor",) * self.is_list

    @property
    def noisy(self) -> tuple[str, ...]:
        """The dim of a parameter that every modelled predictor has, if it needs one."""
        return ("noisy_predictor" if self.exact else "predictor",) * self.is_list

    def stack(self, values: Any) -> np.ndarray:
        """Turn a list over predictors into the last axis, if there is a predictor dim."""
        return np.stack(values, axis=-1) if self.is_list else np.asarray(values[0])


@dataclass(frozen=True)
class Table:
    """The predictors and then y.

    Attributes
    ----------
    corr
        Each row's correlation matrix, if any errors are correlated.
    shared
        For each column, its loadings on the sources of error that rows share, or None.
    errors
        For each column, the error that is a row's own.
    """

    columns: list[Measured]
    layout: Layout
    corr: np.ndarray | None
    shared: list[np.ndarray | None]
    errors: list[np.ndarray]

    @property
    def rows(self) -> int:
        return len(self.y)

    @property
    def y(self) -> Measured:
        return self.columns[-1]

    def label(self, j: int) -> str:
        return self.columns[j].name or self.layout.axis(j)

    @cached_property
    def values(self) -> list[np.ndarray]:
        """The columns' values, with a stand-in for those that are missing."""
        return [
            np.where(c.missing, np.nanmedian(c.values), c.values) if c.missing.any() else c.values
            for c in self.columns
        ]

    def find(self, on: Any) -> tuple[int, bool]:
        """Return the column that a selection is on, and whether it is on its true values."""
        names = {c.name: j for j, c in enumerate(self.columns) if c.name}
        names |= {self.layout.axis(j): j for j in range(len(self.columns))}
        names |= {"x": 0} if self.layout.count == 1 else {}
        if isinstance(on, str) and (on in names or on.removeprefix("true_") in names):
            return names.get(on, names.get(on.removeprefix("true_"), 0)), on not in names
        raise ValueError(f"selection: on= must be one of {[*names]}, or true_ and one, not {on!r}.")


def checked_table(x: Any, y: Measured, corr: Any, row_cov: Any, moves_x: bool) -> Table:
    """Check the columns. With ``moves_x`` even exact predictors are given a population."""
    is_list = isinstance(x, list | tuple) and (not x or any(isinstance(c, Measured) for c in x))
    columns = [*(x if is_list else [x]), y]
    count = len(columns) - 1
    if not 0 < count <= MOST_PREDICTORS:
        raise ValueError(f"x: needs from 1 to {MOST_PREDICTORS} predictors, not {count}.")
    names = Layout(count, is_list, ())
    for j, column in enumerate(columns):
        if not isinstance(column, Measured) or (j < count and isinstance(column, Counts)):
            kind = type(column).__name__
            raise TypeError(f"{names.axis(j)}: expected Measured(values, err), got {kind}.")
    labels = [column.name or names.axis(j) for j, column in enumerate(columns)]
    check_same_rows(labels, columns)
    for label, column in zip(labels, columns, strict=True):
        check_same_order(label, column.index, "row_cov", getattr(row_cov, "index", None))
        if column.missing.all():
            raise ValueError(f"{label}: every value is missing.")
    refuse_rows(labels[-1], y.missing, "no value", None, "Only a predictor can be missing.")

    errors = [column.err for column in columns]
    errors[-1] = 0 * y.err if isinstance(y, Counts) else y.err
    corr = None if corr is None else _correlations(corr, columns, errors)
    is_plain = corr is None and not any(c.is_lopsided or isinstance(c, Counts) for c in columns)
    shared = [None] * len(columns) if row_cov is None else _share(row_cov, errors, is_plain)
    modelled = tuple(
        j
        for j, column in enumerate(columns[:-1])
        if moves_x or errors[j].any() or column.is_bounded.any() or shared[j] is not None
    )
    if len(modelled) > MOST_NOISY:
        raise ValueError(f"x: at most {MOST_NOISY} predictors can be noisy, not {len(modelled)}.")
    return Table(columns, Layout(count, is_list, modelled), corr, shared, errors)


def _correlations(corr: Any, columns: list[Measured], errors: list[np.ndarray]) -> Any:
    label, size, rows = name_of(corr, "corr"), len(columns), len(columns[0])
    if rows * size**2 > MOST_CORRELATIONS:
        raise ValueError(
            f"{label}: {rows} rows of {size} × {size} correlations are over the limit of "
            f"{MOST_CORRELATIONS:.0e} numbers. Use fewer rows or predictors."
        )
    advice = "For a covariance, divide by both errors."
    if np.ndim(corr) < 2 and size == 2:
        for column in columns:
            check_same_order(column.name or "x", column.index, label, getattr(corr, "index", None))
        rho = as_column(corr, label, rows=rows)
        refuse_rows(label, np.abs(rho) > 1, "a correlation outside [-1, 1]", rho, advice)
        matrices = np.where(np.eye(2, dtype=bool), 1.0, rho[:, None, None])
    else:
        if np.shape(corr) not in ((size, size), (rows, size, size)):
            raise ValueError(
                f"{label}: expected shape {(rows, size, size)} or {(size, size)}, with y last, but "
                f"got {np.shape(corr)}."
            )
        matrices = np.broadcast_to(as_floats(corr, label), (rows, size, size))
        for fault, bad in (
            ("a missing or infinite value", ~np.isfinite(matrices)),
            ("a diagonal that is not 1", np.abs(np.diagonal(matrices, 0, 1, 2) - 1) > 1e-6),
            ("a matrix that is not symmetric", np.abs(matrices - matrices.mT) > 1e-6),
        ):
            refuse_rows(label, bad.reshape(rows, -1).any(axis=1), fault, None, advice)
    has_error = np.column_stack(errors) > 0
    matrices = np.where(has_error[:, None] & has_error[..., None], matrices, np.eye(size))
    if size > 2 or np.ndim(corr) > 1:
        least = np.linalg.eigvalsh(matrices)[:, 0]
        refuse_rows(label, least < -1e-6, "correlations that no errors can have", None, advice)
    return matrices if (matrices != np.eye(size)).any() else None


def _share(row_cov: Any, errors: list[np.ndarray], may_move: bool) -> list[Any]:
    """Factorise the covariance between rows. What of it is a row's own moves to ``errors``."""
    rows, size = len(errors[0]), len(errors)
    shape = np.shape(row_cov)
    if shape not in ((rows, rows), (size * rows,) * 2):
        raise ValueError(
            f"row_cov: expected shape {(rows, rows)} for y, or {(size * rows,) * 2} for each "
            f"predictor and then y, but got {shape}."
        )
    if shape[0] > MOST_LINKED_ROWS:
        raise ValueError(
            f"row_cov: has {shape[0]} rows, and the limit is {MOST_LINKED_ROWS}. For an offset "
            "that each survey's rows share, use groups=."
        )
    matrix = as_floats(row_cov, "row_cov")
    bad = ~np.isfinite(matrix).all(axis=1)
    refuse_rows("row_cov", bad, "a missing or infinite value", None, "Correct it.")
    sd = np.sqrt(np.abs(matrix.diagonal()))
    used = np.flatnonzero(matrix.any(axis=1))
    if not used.size:
        return [None] * size
    with np.errstate(all="ignore"):
        scaled = np.nan_to_num(matrix[np.ix_(used, used)] / sd[used] / sd[used, None], posinf=9)
    if np.abs(scaled - scaled.T).max() > 1e-5:
        raise ValueError("row_cov: is not symmetric. If it is one triangle, mirror it.")
    variances, modes = np.linalg.eigh(scaled)
    if variances[0] < -1e-6 * variances[-1] or not sd[used].all():
        raise ValueError("row_cov: has a negative variance in some direction, so is no covariance.")
    own = variances[0] if may_move and variances[0] > 1e-9 * variances[-1] else 0.0
    kept = variances - own > 1e-9 * variances[-1]
    loadings, start = np.zeros((kept.sum(), len(matrix))), size * rows - len(matrix)
    loadings[:, used] = (sd[used, None] * modes[:, kept] * (variances[kept] - own) ** 0.5).T
    for j, extra in enumerate(np.pad(sd * own**0.5, (start, 0)).reshape(size, rows)):
        errors[j] = np.hypot(errors[j], extra)
    blocks = np.split(loadings, len(matrix) // rows, axis=1)
    return [None] * (size - len(blocks)) + [block if block.any() else None for block in blocks]
