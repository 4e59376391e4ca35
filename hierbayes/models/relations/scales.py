"""The numbers that scale the default priors, so that units and origin do not matter."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hierbayes.models.drafts import Draft
from hierbayes.models.priors import is_fixed
from hierbayes.models.relations.table import Table

_FEWEST_ROWS = 3


def _centre_and_weights(values: np.ndarray, err: np.ndarray) -> tuple[float, np.ndarray]:
    """Return a mean that discounts rows whose errors exceed the bulk of the data."""
    bulk = np.median(np.abs(values - np.median(values))) or np.ptp(values) or 1.0
    weight = 1 / (1 + (err / bulk) ** 2)
    weight /= weight.sum()
    return np.sum(weight * values), weight


def _rms(offsets: np.ndarray, weight: Any = None) -> float:
    span = np.abs(offsets).max() or 1.0
    return span * np.sqrt(np.average((offsets / span) ** 2, weights=weight))


def _apart(offsets: list[np.ndarray], weights: list[np.ndarray]) -> np.ndarray:
    """Return how much each predictor varies while the others are held still."""
    sds = np.array(list(map(_rms, offsets, weights, strict=True)))
    if len(sds) == 1 or not sds.all():
        return sds
    scaled = np.column_stack(
        [o * np.sqrt(w) / s for o, w, s in zip(offsets, weights, sds, strict=True)]
    )
    return sds / np.sqrt(np.linalg.inv(scaled.T @ scaled + 1e-14 * np.eye(len(sds))).diagonal())


def hold_scales(draft: Draft, table: Table, group: np.ndarray | None) -> None:
    """Keep the centres and spreads, overall and by group, as data."""
    layout, values = table.layout, table.values
    centres, weights, spreads = [], [], []
    for column, own in zip(table.columns, values, strict=True):
        known = ~column.missing
        centre, weight = _centre_and_weights(own, np.where(known, column.err, 1e3 * np.ptp(own)))
        centres.append(centre)
        weights.append(weight)
        spreads.append(np.hypot(_rms(own[known] - own[known].mean()), np.median(column.err)))
    offsets = [own - centre for own, centre in zip(values, centres, strict=True)]
    x_centre, x_spread = np.array(centres[:-1]), np.array(spreads[:-1])
    # Rows with huge errors widen the spread of x, which must not narrow the slope's prior.
    core = _apart(offsets[:-1], weights[:-1])
    x_spread, y_spread, slope_scale = _allow_for_fixed(
        draft.priors, table, x_centre, x_spread, core, centres[-1], spreads[-1]
    )
    x_spread[x_spread == 0], y_spread = 1.0, y_spread or 1.0
    if group is not None:
        slope_scale = np.maximum(slope_scale, _hold_groups(draft, table, group, x_spread, y_spread))
    modelled = list(layout.modelled)
    draft.hold("x_centre", layout.stack(x_centre), *layout.predictor)
    draft.hold("x_spread", layout.stack(x_spread), *layout.predictor)
    draft.hold("slope_scale", layout.stack(slope_scale), *layout.predictor)
    draft.hold("y_centre", centres[-1])
    draft.hold("y_spread", y_spread)
    if group is not None:
        draft.hold("level_spread", max(y_spread, np.max(slope_scale * x_spread)))
    if modelled and layout.exact:
        draft.hold("noisy_centre", x_centre[modelled], *layout.noisy)
        draft.hold("noisy_spread", x_spread[modelled], *layout.noisy)
        apart = _apart(*([column[j] for j in layout.exact] for column in (offsets, weights)))
        draft.hold("trend_scale", np.outer(x_spread[modelled], 1 / np.where(apart, apart, 1.0)))


def _allow_for_fixed(
    priors: Mapping[str, Any],
    table: Table,
    x_centre: np.ndarray,
    x_spread: np.ndarray,
    core: np.ndarray,
    y_centre: float,
    y_spread: float,
) -> tuple[np.ndarray, float, np.ndarray]:
    """Fixed parameters can hold the line away from the data. The others must be able to make up."""
    fixed = {
        name: np.asarray(prior, float)
        for name, prior in priors.items()
        if is_fixed(prior) and np.shape(prior) in ((), x_centre.shape) and np.isfinite(prior).all()
    }
    slope, reach = fixed.get("slope", 0.0), np.hypot(x_centre, core)
    reach[reach == 0] = 1.0
    x_spread = np.hypot(x_spread, fixed.get("x_mean", x_centre) - x_centre)
    y_spread = np.hypot(y_spread, np.hypot.reduce(slope * x_spread, initial=0))
    slope_scale = y_spread / np.where(core, core, 1.0)
    if "intercept" in fixed:
        gap = y_centre - fixed["intercept"].mean() - np.sum(slope * x_centre)
        slope_scale = np.hypot(slope_scale, gap / reach)
        y_spread = np.hypot(y_spread, gap if "slope" in fixed else gap * np.max(core / reach))
    return x_spread, y_spread, slope_scale


def _hold_groups(
    draft: Draft, table: Table, group: np.ndarray, x_spread: np.ndarray, y_spread: float
) -> np.ndarray:
    """Keep rough estimates for each group. Return the scale of the slope within groups."""
    layout, sizes = table.layout, np.bincount(group)
    modelled, units = list(layout.modelled), np.array([*x_spread, y_spread])

    def means(columns: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(group, column) / sizes for column in columns.T])

    def hold(name: str, values: np.ndarray, dims: tuple[str, ...]) -> None:
        draft.hold(name, values if layout.is_list else values[:, 0], "group", *dims, is_sized=True)

    values = np.column_stack(table.values)
    centres = means(values)
    offsets = (values - centres[group]) / units
    freedom = len(group) - len(sizes)
    within = np.sqrt(np.square(offsets).sum(axis=0) / freedom).clip(1e-6)
    x, y = offsets[:, :-1], offsets[:, -1]
    slope = np.linalg.lstsq(x, y, rcond=1e-6)[0]
    noise = max(np.sqrt(np.square(y - x @ slope).sum() / freedom), 1e-3 * within[-1])
    squares = sizes[:, None] * means(x**2) + within[:-1] ** 2
    own_slopes = slope + sizes[:, None] * means(x * (y - x @ slope)[:, None]) / squares

    hold("group_x", centres[:, :-1], layout.predictor)
    hold("group_slope", own_slopes * y_spread / x_spread, layout.predictor)
    hold("group_slope_err", noise / np.sqrt(squares) * y_spread / x_spread, layout.predictor)
    draft.hold("group_y", centres[:, -1], "group", is_sized=True)
    draft.hold("group_y_err", noise * y_spread / np.sqrt(sizes), "group", is_sized=True)
    if modelled:
        total = squares[:, modelled] / sizes[:, None]
        noisy = means(np.column_stack([table.errors[j] / units[j] for j in modelled]) ** 2)
        true = np.maximum(total - noisy, 0.1 * total)
        hold("group_noisy_x", centres[:, modelled], layout.noisy)
        hold("group_noisy_x_err", np.sqrt(total / sizes[:, None]) * units[modelled], layout.noisy)
        hold("group_log_sd", np.log(np.sqrt(true) * units[modelled]), layout.noisy)
        hold("group_log_sd_err", total / true / np.sqrt(2 * sizes[:, None] - 1.9), layout.noisy)
        draft.hold("x_within", layout.stack((within * units)[modelled]), *layout.noisy)
    # A predictor that is the same throughout each group says nothing here.
    return np.where(within[:-1] > 1e-6, within[-1] / within[:-1], 0) * y_spread / x_spread


def check_scalable(draft: Draft, table: Table) -> None:
    """Refuse data that cannot scale the default priors which the model is left with."""
    if not (scaled := draft.scaled):
        return
    advice, y = f"Give your own with priors= for: {', '.join(scaled)}.", table.y
    if table.rows < _FEWEST_ROWS:
        raise ValueError(
            f"{table.label(0)} and {table.label(table.layout.count)}: {table.rows} row(s) are too "
            f"few to scale the default priors, which need {_FEWEST_ROWS}. {advice}"
        )
    for j, column in enumerate(table.columns):
        if column.is_bounded.all():
            raise ValueError(f"{table.label(j)}: every row is a limit. Is the flag inverted?")
    needs_x = any(name.startswith(("slope", "x_")) for name in scaled)
    for j, values in enumerate(table.values[:-1]):
        if needs_x and not np.ptp(values):
            raise ValueError(
                f"{table.label(j)}: all {table.rows} rows are {values[0]:g}, and a constant x "
                f"cannot scale the default priors. {advice}"
            )
    if "slope" in scaled and table.layout.count > 1:
        offsets = np.column_stack(table.values[:-1])
        offsets = (offsets - offsets.mean(axis=0)) / np.ptp(offsets, axis=0)
        if np.linalg.matrix_rank(offsets, rtol=1e-7) < table.layout.count:
            raise ValueError(f"x: one predictor is a linear function of the others. {advice}")
    needs_y = any(not name.startswith("x_") for name in scaled)
    if needs_y and not np.ptp(y.values) and not np.median(y.err):
        raise ValueError(
            f"{table.label(table.layout.count)}: all {table.rows} rows are exactly "
            f"{y.values[0]:g}, and a constant y cannot scale the default priors. {advice}"
        )
