"""How much of the population a survey sees, as weighted points."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from hierbayes.data import Measured
from hierbayes.data.columns import as_column, plain, refuse_rows
from hierbayes.models.catalogues.objects import Bounds, inside
from hierbayes.models.catalogues.points import Points, check_size, product, rule
from hierbayes.models.selection import Completeness, Threshold, evaluate
from hierbayes.models.windows import fit_windows

# How many pieces each property's range is cut into, by the number of properties.
_PIECES = {1: 200, 2: 32, 3: 10}
_MOST_CLASSES = 48
_REACH = 2


@dataclass(frozen=True, eq=False)
class Detection:
    """The chance that an object of given true properties is detected, when that is decided by its
    data. It may be in any unit, such as the volume within which the object would be seen.

    Use `Completeness` on ``true_`` properties instead if detection owes nothing to the noise in the
    measurements, as a transit's geometry does not.

    Parameters
    ----------
    chance, on
        A function or a table, as for `Completeness`, and the property or properties that it takes.

    Examples
    --------
    >>> volume = Detection(lambda log_mass: 10 ** (1.5 * (log_mass - 7)), on="log_mass")
    """

    chance: Any
    _: KW_ONLY
    on: Any

    def __call__(self, *values: np.ndarray) -> np.ndarray:
        return evaluate("Detection", self.chance, values)


@dataclass(frozen=True, eq=False)
class Injections:
    """Simulated objects that were put through the survey's pipeline.

    Parameters
    ----------
    found
        By property, the true values of those that were detected.
    density
        At each of those, the normalised probability density that injections were drawn from.
    total
        How many were injected, detected or not.

    Examples
    --------
    >>> mock = Injections({"mass": [31.0, 45.2]}, density=1 / 95, total=10)
    """

    found: Mapping[str, Any]
    _: KW_ONLY
    density: Any
    total: int

    def points(self, bounds: Bounds) -> Points:
        if set(self.found) != set(bounds):
            raise ValueError(f"Injections: needs exactly the catalogue's properties, {[*bounds]}.")
        count = len(next(iter(self.found.values())))
        values = np.array(
            [
                as_column(plain(self.found[n], "Injections"), f"injected {n}", rows=count)
                for n in bounds
            ]
        )
        density = as_column(
            plain(self.density, "Injections"), "density of the injections", rows=count
        )
        refuse_rows("Injections", density <= 0, "no density", density, "Give it, not its log.")
        if not self.total >= count:
            raise ValueError(f"Injections: total is {self.total}, but {count} were found.")
        if not (kept := inside(values, bounds)).any():
            raise ValueError("Injections: none lies within the bounds.")
        return Points(values[:, kept, None], 1 / (self.total * density[kept, None]))


class Survey:
    """A selection, read against a catalogue.

    Attributes
    ----------
    breaks
        By property, where the selection jumps or bends.
    windows, classes
        For selection on measured values: its windows, and which rows have the same errors and
        thresholds, and so the same chance of selection.
    """

    def __init__(self, selection: Any, columns: dict[str, Measured], has_samples: bool) -> None:
        self.selection, self.columns = selection, columns
        self.breaks = {name: np.empty(0) for name in columns}
        self.classes = np.zeros(len(next(iter(columns.values()))), np.int64)
        self.windows: dict[str, np.ndarray] = {}
        self.on: list[str] = []
        if len(columns) not in _PIECES and not isinstance(selection, Injections):
            raise ValueError("With more than three properties, give the selection as Injections.")
        if selection is None or isinstance(selection, Injections):
            return
        if not isinstance(selection, Threshold | Completeness | Detection):
            raise ValueError(
                "selection: expected a Threshold, Completeness, Detection or Injections, but got "
                f"{selection!r}."
            )
        given = [selection.on] if isinstance(selection.on, str) else list(selection.on)
        self.on = [name if name in columns else name.removeprefix("true_") for name in given]
        if not set(self.on) <= set(columns) or (
            isinstance(selection, Threshold) and len(given) > 1
        ):
            raise ValueError(
                f"selection: on= must be among {[*columns]}, with true_ before it for true values, "
                f"but got {selection.on!r}."
            )
        is_noisy = any(name in columns and columns[name].err.any() for name in given)
        column = columns[self.on[0]]
        if isinstance(selection, Threshold):
            edges = selection.bounds(column)
            selection.check(column, self.on[0], not is_noisy)
            self.breaks[self.on[0]] = np.unique(edges)[np.isfinite(np.unique(edges))]
            if np.ptp(np.nan_to_num(edges), axis=1).any() and not is_noisy and column.err.any():
                raise ValueError("A Threshold by row on true values cannot be used in population.")
            if is_noisy or not column.err.any():
                self.windows = {"lower": edges[0], "upper": edges[1]}
        elif not callable(selection.chance):
            selection(*(columns[name].values for name in self.on))
            self.breaks |= {
                n: np.asarray(a, float) for n, a in zip(self.on, selection.chance, strict=False)
            }
        if is_noisy and not isinstance(selection, Detection):
            if has_samples or column.is_lopsided or len(given) > 1:
                raise ValueError(
                    "Selection on measured values needs one property with symmetric errors. "
                    "Give its average over the noise, as a Detection or as Injections."
                )
            if isinstance(selection, Completeness):
                selection.check(column, self.on[0], False)
                parts = fit_windows(
                    selection, column.values, np.std(column.values) or column.err.max()
                )
                self.windows = dict(
                    zip(("lower", "upper", "softness", "weight"), parts, strict=True)
                )
        if self.windows:
            self._classify(column)

    def check_reach(self, bounds: Bounds) -> None:
        """Refuse a bound so near a cut on measured values that objects would scatter in over it."""
        if not isinstance(self.selection, Threshold) or not self.windows:
            return
        column, (low, high) = self.columns[name := self.on[0]], bounds[name]
        for cut, bound in ((self.windows["lower"], low), (self.windows["upper"], high)):
            if np.mean(np.abs(cut - bound) < _REACH * column.err) > 0.5:
                raise ValueError(
                    f"bounds of {name}: {bound:g} is within {_REACH} errors of the Threshold, so "
                    "objects from beyond it would scatter into the catalogue. Widen the bounds or "
                    "the bins. If the population ends there, give the selection as a Detection."
                )

    def _classify(self, column: Measured) -> None:
        by_row = [] if "weight" in self.windows else [self.windows["lower"], self.windows["upper"]]
        cuts = np.unique(np.column_stack([0 * column.err, *by_row]), axis=0, return_inverse=True)[1]
        if cuts.max() >= _MOST_CLASSES:
            raise ValueError(
                f"Threshold: population takes up to {_MOST_CLASSES} different thresholds. If they "
                "depend on a property, add it to the catalogue and give a Detection."
            )
        # Rows of nearly the same error share a class.
        levels = max(_MOST_CLASSES // (int(cuts.max()) + 1), 8)
        edges = np.unique(column.err)
        if len(edges) > levels:
            ranked = np.quantile(column.err, np.linspace(0, 1, levels // 2, endpoint=False))
            edges = np.union1d(
                ranked, np.linspace(edges[0], edges[-1], levels // 2, endpoint=False)
            )
        kinds = cuts.ravel() * (len(edges) + 1) + np.digitize(column.err, edges)
        self.classes = np.unique(kinds, return_inverse=True)[1]

    @property
    def is_by_true_values(self) -> bool:
        """Whether the chance is also a factor in each object's own integral."""
        return not self.windows and isinstance(self.selection, Threshold | Completeness)

    def chance(self, values: np.ndarray) -> np.ndarray:
        """Return the chance of selection at true values, or 1 if it is not given by them."""
        if self.windows or not self.on:
            return np.ones(1)
        chosen = [values[[*self.columns].index(name)] for name in self.on]
        if not isinstance(self.selection, Threshold):
            return self.selection(*chosen)
        lower, upper = (edge[0] for edge in self.selection.bounds(self.columns[self.on[0]]))
        return (chosen[0] >= lower) & (chosen[0] <= upper)

    def _check_reach(self, injected: np.ndarray) -> None:
        """Where nothing was injected, nothing is expected, and any rate would seem to fit."""
        for (name, column), values in zip(self.columns.items(), injected, strict=True):
            low, high = column.values - 3 * column.err, column.values + 3 * column.err
            beyond = (high < values.min()) | (low > values.max())
            if beyond.sum() > 2 + 6 * len(column) / len(values):
                advice = "Inject over the whole of the bounds."
                refuse_rows(
                    name, beyond, "a value beyond every found injection", column.values, advice
                )

    def _blurred(self, x: np.ndarray) -> np.ndarray:
        """Return the chance that each true value is measured inside the windows, by class."""
        from scipy.special import ndtr

        column, first = self.columns[self.on[0]], np.unique(self.classes, return_index=True)[1]
        sd = np.sqrt(np.bincount(self.classes, column.err**2) / np.bincount(self.classes))
        lower, upper = self.windows["lower"], self.windows["upper"]
        if "weight" in self.windows:
            parts = zip(lower, upper, self.windows["softness"], self.windows["weight"], strict=True)
        else:
            parts = zip([lower[first]], [upper[first]], [1e-300], [1.0], strict=True)
        total = np.zeros((len(x), len(sd)))
        with np.errstate(over="ignore"):
            for low, high, softness, weight in parts:
                a, b = ((edge - x) / np.hypot(sd, softness) for edge in (low, high))
                total += weight * np.where(a > 0, ndtr(-a) - ndtr(-b), ndtr(b) - ndtr(a))
        return total

    def points(
        self, bounds: Bounds, breaks: dict[str, np.ndarray], order: int
    ) -> tuple[Points, np.ndarray]:
        """Return the points that give each class's detected number, and their cells' sizes."""
        if isinstance(self.selection, Injections):
            points = self.selection.points(bounds)
            self._check_reach(points.values)
            return points, np.zeros_like(points.values)
        rules = []
        for name, (low, high) in bounds.items():
            # A range of several decades needs fine pieces at its low end too.
            is_wide = 0 < 20 * low < high
            count = _PIECES[len(bounds)] + 1
            cuts = [np.linspace(low, high, count // (1 + is_wide)), breaks[name].clip(low, high)]
            cuts += [np.geomspace(low, high, count)] if is_wide else []
            rules.append(rule(np.unique(np.concatenate(cuts))[:, None], order))
        advice = "Give the selection as a coarser table, as a function or as Injections."
        check_size([int(self.classes.max()) + 1, *(len(nodes) for nodes, _ in rules)], advice)
        grid, widths = product(rules), product([(weights, weights) for _, weights in rules]).values
        x = grid.values[[*bounds].index(self.on[0]) if self.on else 0]
        grid = grid.times(self._blurred(x) if self.windows else self.chance(grid.values))
        if not grid.weights.any(axis=0).all():
            raise ValueError("selection: nothing within the bounds can be detected.")
        kept = grid.weights.any(axis=1)
        return Points(grid.values[:, kept], grid.weights[kept]), widths[:, kept]
