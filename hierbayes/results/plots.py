"""Plots of a fit. Each returns its matplotlib axes.

Each draws on the ``figure`` it is given, or on a new pyplot figure. Labels are never read as
mathtext, because they can come from a user's table.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from hierbayes.checks import Calibration
from hierbayes.distributions.protocol import AnySketch, MapSketch, Sketch, SpectrumSketch, find_part
from hierbayes.results.sky_plots import draw_maps, draw_spectrum
from hierbayes.sampling.elements import series
from hierbayes.sampling.pairing import as_draws, thinned

_COLOUR = "#1f5fa8"
_MOST_PANELS = 8
_MOST_POINTS = 3000
_TRACE_POINTS = 1000


def _grid(figure: Any, rows: int, columns: int, size: tuple[float, float], **options: Any) -> Any:
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    figure.set_size_inches(size)
    axes = figure.subplots(rows, columns, squeeze=False, **options)
    width, height = size
    figure.subplots_adjust(0.9 / width, 0.75 / height, 1 - 0.15 / width, 1 - 0.3 / height)
    return axes


def _chosen(fit: xr.DataTree, names: Sequence[str] | None) -> dict[str, np.ndarray]:
    """Return the named series, or else the first few that vary."""
    found = series(fit, names)
    if names is not None:
        return found
    varying = [(k, v) for k, v in found.items() if np.isfinite(v).all() and np.ptp(v)]
    return dict((varying or [*found.items()])[:_MOST_PANELS])


def plot_fit(
    model: pm.Model, fit: xr.DataTree, *, name: str | None = None, figure: Any = None
) -> Any:
    """Plot the data with the median line, its 68% and 95% bands, and the 68% range of objects.

    Above 3,000 rows a random subset is shown, and the legend says so. With several predictors or
    properties there is a panel for each, and an array of axes is returned. A data vector adds
    its residuals. A sky shows its spectrum and its maps.
    """
    return plot_sketches(sketches(model, fit, name), figure=figure)


def sketches(model: pm.Model, fit: xr.DataTree, name: str | None) -> Sequence[AnySketch]:
    """Return what one part of a model has to plot."""
    draws = as_draws(model, thinned(model, fit, 500))
    return find_part(model, name).sketches(draws, np.random.default_rng(0))


def plot_sketches(panels: Sequence[AnySketch], *, figure: Any = None) -> Any:
    """Draw the panels of `plot_fit`."""
    size = 7.5, 5 if len(panels) == 1 else 4 * len(panels)
    axes = _grid(figure, len(panels), 1, size)[:, 0]
    for ax, sketch in zip(axes, panels, strict=True):
        if isinstance(sketch, SpectrumSketch):
            draw_spectrum(ax, sketch, _COLOUR)
        elif isinstance(sketch, MapSketch):
            draw_maps(ax, sketch)
        else:
            _draw_curve(ax, sketch)
    return axes if len(axes) > 1 else axes[0]


def _draw_curve(ax: Any, sketch: Sketch) -> None:
    _draw_points(ax, sketch)
    grid, line = sketch.grid, np.percentile(sketch.curve, [2.5, 16, 50, 84, 97.5], axis=0)
    for low, high, alpha, band in ((0, 4, 0.2, "fit, 95%"), (1, 3, 0.4, "fit, 68%")):
        ax.fill_between(grid, line[low], line[high], color=_COLOUR, alpha=alpha, lw=0, label=band)
    ax.plot(grid, line[2], color=_COLOUR, label="median")
    if sketch.objects is not None:
        # Each x has its own draws of the scatter, so the raw percentiles are ragged.
        known = np.isfinite(line[2])
        edges = np.percentile(sketch.objects[:, known], [16, 84], axis=0) - line[2, known]
        for edge, text in zip(edges, ("objects, 68%", None), strict=True):
            smooth = np.polynomial.Polynomial.fit(grid[known], edge, 4)
            ax.plot(grid, line[2] + smooth(grid), "--", color=_COLOUR, lw=1, label=text)
    for cut, text in zip(sketch.cuts, ("threshold", None), strict=False):
        ax.axhline(cut, color="0.3", ls=":", label=text)
    if sketch.is_log:
        ax.set_yscale("symlog", linthresh=2, linscale=0.3)
    ax.set_xlabel(sketch.x.name, parse_math=False)
    ax.set_ylabel(sketch.y.name, parse_math=False)
    ax.legend(frameon=False, loc="upper left" if line[2, -1] > line[2, 0] else "upper right")


def _draw_points(ax: Any, sketch: Sketch) -> None:
    x, y, total = sketch.x, sketch.y, len(sketch.x)
    shown = np.random.default_rng(0).permutation(total) < _MOST_POINTS
    faint = float(np.clip(8 / shown.sum() ** 0.5, 0.1, 1))
    rows = shown & ~(x.is_bounded | y.is_bounded)
    label = "data" if shown.all() else f"{shown.sum():,} of {total:,} rows"
    errors = ([c.err_minus[rows], c.err_plus[rows]] for c in (y, x))
    style = {"ms": 3, "color": "0.2", "elinewidth": 0.6, "alpha": faint, "zorder": 1}
    ax.errorbar(x.values[rows], y.values[rows], *errors, "o", label=label, **style)
    marked = [
        (y.upper_limit, "v", "upper limit"),
        (y.lower_limit, "^", "lower limit"),
        (x.upper_limit, "<", "upper limit on x"),
        (x.lower_limit, ">", "lower limit on x"),
    ]
    marked += [] if sketch.doubt is None else [(sketch.doubt > 0.5, "o", "likely outlier")]
    for flags, marker, label in marked:
        if (rows := flags & shown).any():
            colour = "#b3261e" if marker == "o" else "#c76a00"
            ax.plot(x.values[rows], y.values[rows], marker, color=colour, mfc="none", label=label)


def plot_corner(fit: xr.DataTree, names: Sequence[str] | None = None, *, figure: Any = None) -> Any:
    """Plot each parameter's histogram, and the 68% and 95% regions of each pair."""
    from scipy.ndimage import gaussian_filter

    found = {label: values.ravel() for label, values in _chosen(fit, names).items()}
    count = len(found)
    axes = _grid(
        figure, count, count, (1.5 * count + 1.2,) * 2, gridspec_kw={"hspace": 0.08, "wspace": 0.08}
    )
    edges = {}
    for label, values in found.items():
        low, high = np.percentile(values, [0.1, 99.9])
        is_whole = high - low < 40 and not np.mod(values, 1).any()
        edges[label] = np.arange(low - 0.5, high + 1) if is_whole else np.linspace(low, high, 36)
    for i, (y_label, y) in enumerate(found.items()):
        for j, (x_label, x) in enumerate(found.items()):
            ax, bins = axes[i, j], (edges[x_label], edges[y_label])
            if j > i:
                ax.set_visible(False)
                continue
            if j == i:
                ax.stairs(np.histogram(x, bins[0])[0], bins[0], color=_COLOUR)
                for level, style in zip(np.percentile(x, [16, 50, 84]), ":-:", strict=True):
                    ax.axvline(level, color="0.3", lw=0.7, ls=style)
            elif min(map(len, bins)) > 2:
                density = gaussian_filter(np.histogram2d(x, y, bins)[0], 0.8).T
                ordered = np.sort(density, axis=None)
                levels = ordered[
                    np.searchsorted(ordered.cumsum(), np.array([0.05, 0.32]) * ordered.sum())
                ]
                levels = np.unique([*levels, 1.01 * ordered[-1]])
                centres = [(axis[1:] + axis[:-1]) / 2 for axis in bins]
                ax.contourf(*centres, density, levels, colors=["#b5cbe6", "#5c8cc4"])
                ax.set_ylim(bins[1][0], bins[1][-1])
            ax.set_xlim(bins[0][0], bins[0][-1])
            ax.locator_params(nbins=3)
            ax.tick_params(labelsize=8)
            ax.set_xlabel(x_label, parse_math=False) if i == count - 1 else ax.set_xticks([])
            ax.set_ylabel(y_label, parse_math=False) if j == 0 < i else ax.set_yticks([])
    return axes


def plot_ranks(calibration: Calibration, *, bins: int = 10, figure: Any = None) -> Any:
    """Plot a histogram of each quantity's ranks, over the band that holds 99% of uniform ones.

    A U shape means posteriors that are too narrow, a hump too wide, and a slope a bias.
    """
    from scipy.stats import binom

    names = calibration.table["p"].sort_values(kind="stable").index[: 2 * _MOST_PANELS]
    columns = min(len(names), 4)
    rows = -(-len(names) // columns)
    axes = _grid(
        figure, rows, columns, (2.4 * columns + 1, 1.9 * rows + 1), gridspec_kw={"hspace": 0.5}
    )
    for ax in axes.flat[len(names) :]:
        ax.set_visible(False)
    for ax, name in zip(axes.flat, [n for n in calibration.ranks if n in names], strict=False):
        ranks = calibration.ranks[name].dropna()
        ax.axhspan(*binom.interval(0.99, len(ranks), 1 / bins), color="0.88")
        ax.hist(ranks, bins, range=(0, 1), histtype="step", color=_COLOUR)
        ax.set_title(name, parse_math=False, fontsize=9)
    return axes


def plot_traces(fit: xr.DataTree, names: Sequence[str] | None = None, *, figure: Any = None) -> Any:
    """Plot each chain's draws in order, thinned to 1,000 points."""
    found = _chosen(fit, names)
    axes = _grid(figure, len(found), 1, (7.5, len(found) + 1.1), sharex=True)[:, 0]
    for ax, (label, values) in zip(axes, found.items(), strict=True):
        shown = np.arange(0, values.shape[1], -(-values.shape[1] // _TRACE_POINTS))
        ax.plot(shown, values[:, shown].T, lw=0.4, alpha=0.7)
        ax.set_ylabel(label, parse_math=False)
        ax.margins(x=0)
    axes[-1].set_xlabel("draw")
    return axes


def plot_autocorrelation(
    fit: xr.DataTree, names: Sequence[str] | None = None, *, lags: int = 50, figure: Any = None
) -> Any:
    """Plot each parameter's autocorrelation, averaged over the chains."""
    from arviz_stats.base import array_stats

    ax = _grid(figure, 1, 1, (7.5, 3.2))[0, 0]
    found = _chosen(fit, names)
    with np.errstate(all="ignore"):
        curves = [array_stats.autocorr(v / v.std())[:, : lags + 1].mean(0) for v in found.values()]
    lines = [ax.plot(curve)[0] for curve in curves]
    ax.axhline(0, color="0.5", lw=0.6)
    ax.set(xlabel="lag", ylabel="autocorrelation")
    for text in ax.legend(lines, list(found), frameon=False, ncols=2).get_texts():
        text.set_parse_math(False)
    return ax
