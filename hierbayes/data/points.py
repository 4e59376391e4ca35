"""Points in several dimensions, each with its own errors, projection and gaps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hierbayes.data.columns import as_floats, check_same_order, refuse_rows
from hierbayes.data.measured import Measured
from hierbayes.data.requirements import check_gaussian, check_same_rows

MOST_AXES, MOST_POINTS = 12, 10**7
_SURVEYED, _SLACK = 5000, 1e-5


@dataclass(frozen=True)
class Points:
    """Each row is ``projection @ true + root @ Normal(0, I)``, but for the values that it lacks.

    Those are zero here, with no projection and an error of 1, so they tell nothing. ``root`` is
    lower triangular, and ``projection`` is None if it is the identity for every row. ``names`` and
    astropy ``units`` are those of the true axes, where they are known.
    """

    values: np.ndarray
    root: np.ndarray
    projection: np.ndarray | None
    is_missing: np.ndarray
    names: tuple[str, ...] | None
    units: tuple[Any, ...]

    @property
    def size(self) -> int:
        """The number of true dimensions."""
        return (self.values if self.projection is None else self.projection).shape[-1]

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the true values' rough centre and spread along each axis, errors included.

        Neither a wild value nor a huge error has much effect on them.
        """
        few = slice(None, None, max(len(self.values) // _SURVEYED, 1))
        is_seen, shape = ~self.is_missing[few], (*self.values[few].shape, self.size)
        design = np.eye(self.size) if self.projection is None else self.projection[few]
        design = np.broadcast_to(design, shape)[is_seen]
        units = np.sqrt(np.square(design).mean(axis=0)).clip(1e-150)
        lengths = np.linalg.norm(design / units, axis=1).clip(1e-150)
        design, values = design / units / lengths[:, None], self.values[few][is_seen] / lengths
        errors = np.linalg.norm(self.root[few], axis=2)[is_seen] / lengths
        if np.linalg.eigvalsh(design.T @ design)[0] < 1e-10 * len(design):
            raise ValueError("Some direction of the true values is not measured in any row.")
        weights, columns = np.ones(len(values)), np.nonzero(is_seen)[1]
        for _ in range(3):
            centre = np.linalg.solve((design.T * weights) @ design, weights * values @ design)
            sizes = np.hypot(values - design @ centre, errors)
            for mine in (columns == column for column in np.unique(columns)):
                limit = 3 * np.quantile(sizes[mine], 0.9) or np.inf
                weights[mine] = np.where(sizes[mine] > limit, 1e-30, 1)
        if not (spread := np.sqrt((weights * sizes**2) @ design**2 / (weights @ design**2))).all():
            raise ValueError(
                f"values: column {spread.argmin()} is exact and constant. Leave it out."
            )
        return centre / units, spread / units


def _aligned(errors: Any, name: str, values: Any) -> Any:
    """Put pandas errors in the order of the values' columns, and refuse another order of rows."""
    if not isinstance(errors, pd.DataFrame | pd.Series):
        return errors
    check_same_order("values", getattr(values, "index", None), name, errors.index)
    names = [*getattr(values, "columns", ())]
    for axis, labels in enumerate(errors.axes):
        is_named = all(isinstance(label, str) for label in labels)
        errors = errors.reindex(names, axis=axis) if is_named and {*labels} == {*names} else errors
    return errors


def _by_row(values: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    try:
        return np.broadcast_to(as_floats(values, name), shape)
    except ValueError:
        message = f"{name}: should have shape {shape}, or {shape[1:]} for all rows alike."
        raise ValueError(message + f" It has {np.shape(values)}.") from None


def _from_measured(columns: Any) -> tuple[np.ndarray, np.ndarray]:
    labels = [column.name or f"values[{j}]" for j, column in enumerate(columns)]
    check_same_rows(labels, columns)
    for label, column in zip(labels, columns, strict=True):
        check_gaussian(label, column)
    return np.transpose([c.values for c in columns]), np.transpose([c.err for c in columns])


def read_points(values: Any, err: Any, cov: Any, projection: Any) -> Points:
    """Check an array, a table, or a list of `Measured`. NaN is a value that was not measured."""
    if fields := getattr(getattr(values, "dtype", None), "names", None):
        values = pd.DataFrame({name: as_floats(values[name], name) for name in fields})
    err, cov = _aligned(err, "err", values), _aligned(cov, "cov", values)
    names, units = getattr(values, "columns", ()), ()
    values = [values] if isinstance(values, Measured) else values
    if isinstance(values, list | tuple) and values and all(isinstance(c, Measured) for c in values):
        if err is not None or cov is not None:
            raise ValueError("values has errors of its own, so leave out err and cov.")
        names, units = zip(*((column.name, column.unit) for column in values), strict=True)
        values, err = _from_measured(values)
    if (err is None) == (cov is None):
        raise ValueError("Give the errors as one of err= and cov=. For exact values, give err=0.")
    values = as_floats(values, "values")
    values = values[:, None] if values.ndim == 1 else values
    if values.shape[1:] == (1,):
        err = as_floats(err, "err")[:, None] if np.ndim(err) == 1 else err
        cov = as_floats(cov, "cov")[:, None, None] if np.ndim(cov) == 1 else cov
    if values.ndim != 2 or not values.size:
        raise ValueError(f"values: expected a row for each point, but got shape {values.shape}.")
    (rows, seen), is_missing = values.shape, np.isnan(values)
    size = seen if projection is None else np.shape(projection)[-1]
    if max(seen, size) > MOST_AXES or rows > MOST_POINTS:
        raise ValueError(
            f"values: has {rows} rows, one for each point, in {max(seen, size)} dimensions. The "
            f"limits are {MOST_POINTS:.0e} and {MOST_AXES}."
        )
    advice = "Correct or remove such rows."
    refuse_rows("values", np.isinf(values).any(axis=1), "an infinite value", None, advice)
    if cov is None:
        sds = np.where(is_missing, 1.0, _by_row(err, "err", (rows, seen)))
        is_bad = ~((sds >= 0) & (sds < np.inf)).all(axis=1)
        refuse_rows("err", is_bad, "a negative or missing error", None, advice)
        root = sds[..., None] * np.eye(seen)
    else:
        is_gap = is_missing[:, None] | is_missing[..., None]
        root = _roots(np.where(is_gap, np.eye(seen), _by_row(cov, "cov", (rows, seen, seen))))
    is_named = len({*names}) == size and all(isinstance(n, str) and n for n in names)
    labels = tuple(names) if is_named and projection is None else None
    units = units if units and projection is None else (None,) * size
    if projection is not None or is_missing.any():
        given = np.eye(size) if projection is None else projection
        given = _by_row(given, "projection", (rows, seen, size))
        projection = np.where(is_missing[..., None], 0.0, given)
        is_bad = ~np.isfinite(projection).all(axis=(1, 2))
        refuse_rows("projection", is_bad, "a missing value", None, advice)
    return Points(np.nan_to_num(values), root, projection, is_missing, labels, units)


def _roots(cov: np.ndarray) -> np.ndarray:
    """Return Cholesky factors, of singular matrices too."""
    cov = np.moveaxis(cov, 0, -1).copy()
    root, is_bad = np.zeros_like(cov), ~np.isfinite(cov).all(axis=(0, 1))
    with np.errstate(invalid="ignore"):
        sds = np.sqrt(np.einsum("iin->in", cov))
        for j in range(len(cov)):
            rest = cov[j:, j] - (root[j:, :j] * root[j, :j]).sum(axis=1)
            pivot = np.sqrt(np.maximum(rest[0], 1e-14 * sds[j] ** 2))
            root[j:, j] = np.vstack([pivot, rest[1:] / np.where(pivot, pivot, np.inf)])
            most = sds[j] * sds[j:]
            is_even = np.abs(cov[j:, j] - cov[j, j:]) <= _SLACK * most
            is_possible = (np.abs(cov[j:, j]) <= (1 + _SLACK) * most) & (
                rest[0] >= -_SLACK * most[0]
            )
            is_bad |= ~(is_even & is_possible).all(axis=0)
    advice = "It must be symmetric, with no negative variance."
    refuse_rows("cov", is_bad, "a matrix that is not a covariance", None, advice)
    return np.moveaxis(root, -1, 0)
