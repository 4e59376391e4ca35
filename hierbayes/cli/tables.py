"""From the columns that the command names to a model."""

import re
import sys
from argparse import Namespace
from typing import Any

import numpy as np

import hierbayes as hb
from hierbayes.data.cells import LOWER, UPPER, stripped
from hierbayes.data.columns import listed
from hierbayes.data.frames import in_unit_of

_NUMBER = re.compile(r"-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def model_of(options: Namespace) -> tuple[Any, np.ndarray]:
    """Return the regression that the options ask for, and the table's rows that it holds."""
    sheet = int(options.sheet) if (options.sheet or "").isdecimal() else options.sheet
    whole = hb.read_table(options.table, sheet=sheet)
    errors = options.x_err or [None] * len(options.x)
    if len(errors) != len(options.x):
        raise ValueError(f"--x-err needs {len(options.x)} values, one for each --x. 0 means exact.")
    if options.corr and len(errors) > 1:
        raise ValueError("--corr is for one predictor. For several, use hb.regression in Python.")
    axes = [(name, err, None, None) for name, err in zip(options.x, errors, strict=True)]
    axes.append((options.y, options.y_err, options.upper_limit, options.lower_limit))
    others = options.corr, options.groups, options.y_min, options.y_max
    table = whole[~_gaps(whole, axes, others, options.drop_missing)]
    try:
        *x, y = (
            hb.Measured(table[name], _column(table, err), **_limits(table, name, *flags))
            for name, err, *flags in axes
        )
        lower, upper = (
            in_unit_of(_column(table, cut), table[options.y])
            for cut in (options.y_min, options.y_max)
        )
        model = hb.regression(
            x if len(x) > 1 else x[0],
            y,
            corr=in_unit_of(_column(table, options.corr), None),
            scatter="outliers" if options.outliers else "gaussian",
            groups=table[options.groups] if options.groups else None,
            selection=hb.Threshold(lower=lower, upper=upper) if any(others[2:]) else None,
        )
    except ValueError as error:
        note = " Rows are counted without the dropped ones." * (len(table) < len(whole))
        raise ValueError(f"{error}{note}") from None
    return model, table.index.to_numpy()


def _column(table: Any, name: str | None) -> Any:
    """Return the column of a name, or the number that stands in its place."""
    if name is None:
        return None
    return float(name) if name not in table and _NUMBER.fullmatch(name) else table[name]


def _limits(table: Any, name: str, upper: str | None, lower: str | None) -> dict[str, Any]:
    """Return the limit flags of a column. A CDS catalogue keeps those of ``X`` in ``l_X``."""
    flags = {"upper_limit": upper and table[upper], "lower_limit": lower and table[lower]}
    if (own := f"l_{table[name].name}") in table and not (upper or lower):
        signs = stripped(table[own])
        flags = {
            key: signs.str.match(sign) for key, sign in zip(flags, (UPPER, LOWER), strict=True)
        }
    return flags


def _gaps(table: Any, axes: list[Any], others: tuple[Any, ...], may_drop: bool) -> np.ndarray:
    """Return where a row lacks a cell that the fit needs, if such rows may be dropped."""
    gaps = {}
    for name, err, *flags in axes:
        measured = hb.Measured(table[name], missing=True, **_limits(table, name, *flags))
        gaps[measured.name] = measured.missing
        if np.ndim(column := _column(table, err)):
            gaps[column.name] = column.isna().to_numpy() & ~measured.is_bounded
    for column in (_column(table, name) for name in others):
        if np.ndim(column):
            gaps[column.name] = column.isna().to_numpy()
    lacking = np.any(list(gaps.values()), axis=0)
    where = "; ".join(f"{name}: {listed(g)} a missing value" for name, g in gaps.items() if g.any())
    if where and not may_drop:
        raise ValueError(
            f"{where}. Rows count from 0, below the header. Fill them in, or add --drop-missing."
        )
    if where:
        print(f"Dropped {lacking.sum()} of {len(table)} rows. {where}.", file=sys.stderr)
    return lacking
