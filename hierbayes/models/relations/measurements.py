"""How the columns were measured and selected: the data for it, and the graph from that data."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from hierbayes.data import Counts
from hierbayes.distributions.gaussians import ahead, total
from hierbayes.distributions.normal_tails import FAR
from hierbayes.distributions.regression import Axis, Windows
from hierbayes.models.drafts import Draft, fixed_prior
from hierbayes.models.parts import Scope
from hierbayes.models.relations.table import Layout, Table
from hierbayes.models.selection import Completeness, Threshold
from hierbayes.models.windows import fit_windows

# The values of a column's ``_limit`` data.
UPPER, LOWER, MISSING = 1, -1, 2
_MOST_UNROLLED = 8


def unit_of(get: Any, layout: Layout, j: int) -> Any:
    """Return a column's typical size. A log rate has its own."""
    if j == layout.count:
        return get("y_spread") if get("exposure") is None else np.float64(1)
    return get("x_spread")[j] if layout.is_list else get("x_spread")


def hold_columns(draft: Draft, table: Table) -> None:
    """Keep the values and their errors."""
    layout, values = table.layout, list(table.values)
    for j in layout.exact:
        draft.hold(f"exact_{layout.axis(j)}", values[j], "row")
    errors = list(table.errors)
    if isinstance(table.y, Counts):
        draft.hold("exposure", table.y.exposure, "row")
        # The log rate needs some variance to be integrated over, even with no scatter.
        values[-1], errors[-1] = table.y.counts, np.full(table.rows, 1e-5)
    if layout.modelled:
        draft.coords["axis"] = [layout.axis(j) for j in layout.measured]
        draft.hold("measured", np.column_stack([values[j] for j in layout.measured]), "row", "axis")
    else:
        draft.hold("measured", values[-1], "row")
    for j in layout.measured:
        column, axis, unit = table.columns[j], layout.axis(j), unit_of(draft.held, layout, j)
        sides = {"err": column.err_minus, "err_plus": column.err_plus}
        # Any error will do for a missing value, and having one makes its true value free.
        for name, err in (sides if column.is_lopsided else {"err": errors[j]}).items():
            draft.hold(f"{axis}_{name}", np.where(column.missing, unit, err), "row")
        if column.is_bounded.any():
            kinds = column.upper_limit, column.lower_limit, column.missing
            draft.hold(f"{axis}_limit", np.select(kinds, [UPPER, LOWER, MISSING]), "row")
        if (shared := table.shared[j]) is not None:
            draft.coords["shared_source"] = len(shared)
            draft.hold(f"{axis}_shared", shared, "shared_source", "row")
    if "shared_source" in draft.coords:
        draft.declare({"shared_error": fixed_prior(pm.Normal, 0.0, 1.0, dims=("shared_source",))})
    if table.corr is not None:
        draft.hold("corr_root", _cholesky(table.corr[:, layout.measured][..., layout.measured]))


def _cholesky(matrices: np.ndarray) -> np.ndarray:
    """Factorise correlation matrices, which may be singular."""
    root = np.zeros_like(matrices)
    for k in range(matrices.shape[-1]):
        left = matrices[:, k:, k] - np.matvec(root[:, k:, :k], root[:, k, :k])
        root[:, k:, k] = left / np.sqrt(np.where(left[:, :1] > 1e-12, left[:, :1], np.inf))
    return root


def hold_selection(draft: Draft, table: Table, selection: Threshold | Completeness, j: int) -> None:
    """Keep the selection as windows. ``selected`` is a switch that turns them off."""
    column, unit = table.columns[j], unit_of(draft.held, table.layout, j)
    draft.hold("selected", 1.0)
    if isinstance(selection, Threshold):
        edges, dims = list(selection.bounds(column)), ["row"]
    else:
        *edges, softness, weight = fit_windows(selection, table.values[j], unit)
        draft.hold("selection_softness", softness, is_sized=True)
        draft.hold("selection_weight", weight, is_sized=True)
        dims = []
    centre = np.median(table.values[j])
    draft.hold("selection_span", [centre - FAR * unit, centre + FAR * unit])
    for name, edge in zip(("lower", "upper"), edges, strict=True):
        # One of the two is always kept, so that there is a window.
        if np.isfinite(edge).any() or (name == "upper" and "selection_lower" not in draft.data):
            edge = edge.clip(*draft.held("selection_span"))
            draft.hold(f"selection_{name}", edge, *dims, is_sized=not dims)
    if (group := draft.held("group_index")) is not None:
        draft.hold("typical_group_index", np.arange(group.max() + 1), is_sized=True)
    for name, (values, held_dims, _) in list(draft.data.items()):
        is_used = name.startswith(("exact_", "selection_")) or name.endswith("_err")
        if held_dims == ("row",) and is_used:
            middles = pd.Series(values).groupby(np.zeros(len(values)) if group is None else group)
            draft.hold(f"typical_{name}", middles.median().to_numpy(), is_sized=True)


def hold_gaps(
    draft: Draft, table: Table, selection: Any, on: tuple[int, bool] | None, is_explicit: bool
) -> None:
    """Deal with limits and missing values. One in each row is integrated over, if the row's one
    integral is not already taken. The others are sampled, as ``_filled``."""
    layout, rows = table.layout, table.rows
    is_taken = isinstance(table.y, Counts) or table.y.is_lopsided or bool(on and on[1])
    is_free = np.full(rows, not is_taken)
    near, far = np.full(rows, FAR), np.full(rows, -FAR)
    if isinstance(table.y, Counts):
        draft.hold("y_gap", np.ones(rows), "row")
    for j in reversed(layout.measured):
        column, axis, unit = table.columns[j], layout.axis(j), unit_of(draft.held, layout, j)
        if not column.is_bounded.any():
            continue
        low = np.where(column.lower_limit, 0.0, -FAR)
        high = np.where(column.upper_limit, 0.0, FAR)
        is_exact, may = (table.errors[j] == 0) & ~column.missing, not column.is_lopsided
        if on and on[0] == j and isinstance(selection, Threshold):
            edges = [(edge - table.values[j]) / unit for edge in selection.bounds(column)]
            applies = is_exact | (not on[1])
            low = np.where(applies, np.maximum(low, edges[0]), low)
            high = np.where(applies, np.minimum(high, edges[1]), high)
        elif on and on[0] == j:
            may = False
        integrated = column.is_bounded & is_free & may
        integrated &= ~is_exact | (not is_explicit or j == layout.count)
        is_free &= ~integrated
        if integrated.any():
            is_rising = high == FAR
            draft.hold(f"{axis}_gap", integrated * np.where(is_rising, -1.0, 1.0), "row")
            near = np.where(integrated, np.where(is_rising, -low, high), near)
            far = np.where(integrated & ~is_rising, low, far)
            draft.hold("gap_near", near, "row")
        if (sampled := np.flatnonzero(column.is_bounded & ~integrated)).size:
            draft.coords[dim := f"{axis}_filled_row"] = sampled.tolist()
            draft.hold(f"{axis}_filled_rows", sampled, dim)
            draft.hold(f"{axis}_filled_angles", np.arctan([low[sampled], high[sampled]]))
            draft.declare({f"{axis}_filled": fixed_prior(pm.Uniform, 0.0, 1.0, dims=(dim,))})
    if (far > -FAR).any():
        draft.hold("gap_far", far, "row")


def axes(scope: Scope, layout: Layout) -> tuple[tuple[Axis, ...], Any]:
    """Return the measured axes, and each row's log Jacobian for the values that are sampled."""
    found, jacobians, root = [], [], scope.get("corr_root")
    for k, j in enumerate(layout.measured):
        axis, unit, filled, shift = layout.axis(j), unit_of(scope.get, layout, j), None, None
        err = scope[f"{axis}_err"]
        if (share := scope.get(f"{axis}_filled")) is not None:
            # A uniform variable is stretched over the allowed range, which may be infinite.
            rows, angles = scope[f"{axis}_filled_rows"], scope[f"{axis}_filled_angles"]
            offset = pt.tan(angles[0] + share * (angles[1] - angles[0]))
            given = scope["measured"][:, k] if layout.modelled else scope["measured"]
            blank = pt.zeros_like(err)
            filled = blank[rows].set(1.0), given + blank[rows].set(unit * offset)
            jacobians.append(
                blank[rows].set(pt.log(unit * (angles[1] - angles[0]) * (1 + offset**2)))
            )
        if (shared := scope.get(f"{axis}_shared")) is not None:
            sources = scope["shared_error"]
            if (count := sources.type.shape[0]) and count <= _MOST_UNROLLED:
                shift = (pt.specify_shape(shared, (count, None)) * sources[:, None]).sum(axis=0)
            else:
                shift = sources @ shared
        mix = () if root is None or not k else tuple(root[:, k, i] for i in range(k + 1))
        err_plus, gap = scope.get(f"{axis}_err_plus"), scope.get(f"{axis}_gap")
        found.append(Axis(pt.as_tensor(unit), err, err_plus, mix, shift, filled, gap))
    return tuple(found), total(jacobians)


def typical_rows(scope: Scope) -> Scope:
    """Return a scope of one selected row for each group, with the medians of its data."""
    names = [name for name in scope.names if f"typical_{name}" in scope.names]
    return scope.with_rows(selected=pt.as_tensor(1.0), **{n: scope[f"typical_{n}"] for n in names})


def plain_axes(scope: Scope, layout: Layout) -> tuple[Axis, ...]:
    """Return the measured axes with nothing but their own errors."""
    return tuple(
        Axis(pt.as_tensor(unit_of(scope.get, layout, j)), scope[f"{layout.axis(j)}_err"])
        for j in layout.measured
    )


def windows(scope: Scope, axis: int, is_true: bool) -> Windows:
    """Return the selection."""
    selected, span, weight = (
        scope["selected"],
        scope["selection_span"],
        scope.get("selection_weight"),
    )
    lower, upper = (
        None if edge is None else pt.switch(selected, edge, span[side])
        for side, edge in enumerate(map(scope.get, ("selection_lower", "selection_upper")))
    )
    if weight is None:
        return Windows(axis, is_true, lower, upper)
    log_weight = pt.log(weight / pt.switch(selected, 1.0, weight.sum()))
    parts = lower, upper, scope["selection_softness"], log_weight
    return Windows(axis, is_true, *(None if part is None else ahead(part, 3) for part in parts))
