"""What is known of each object in a catalogue, as weighted points."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from hierbayes.data import Measured
from hierbayes.data.columns import as_column, plain, refuse_rows
from hierbayes.data.requirements import check_same_rows
from hierbayes.models.catalogues.points import Points, check_size, product, rule
from hierbayes.models.selection import evaluate

_FEWER = "Use fewer samples, or leave out errors that are negligible."
# Where an object's error distribution is cut into pieces, in sds.
_BREAKS = np.array([-7, -4.5, -3, -1.5, 0, 1.5, 3, 4.5, 7])[:, None]

type Bounds = dict[str, tuple[float, float]]


@dataclass(frozen=True, eq=False)
class Samples:
    """Each object's posterior samples, from an earlier fit of that object alone.

    Parameters
    ----------
    values
        By property, one array of samples for each object. Their lengths may differ.
    interim
        The prior density that the samples were drawn under, which is divided out. Give a function
        of the properties in their order, its values in the same form as one property, or
        ``"flat"``. It is a density in these very properties, not in their logs or exponentials.

    Examples
    --------
    >>> masses = Samples({"mass": [[30.1, 28.7, 33.0], [9.9, 11.2]]}, interim=lambda mass: 1 / mass)
    """

    values: Mapping[str, Any]
    _: KW_ONLY
    interim: Any

    def points(self, bounds: Bounds) -> Points:
        columns = {name: _by_object(name, column) for name, column in self.values.items()}
        if isinstance(self.interim, str) or callable(self.interim):
            if not callable(self.interim) and self.interim != "flat":
                raise ValueError(
                    f'interim: expected a function, arrays or "flat", not {self.interim!r}.'
                )
        else:
            columns[""] = _by_object("interim", self.interim)
        sizes = [[*map(len, column)] for column in columns.values()]
        if any(size != sizes[0] for size in sizes):
            raise ValueError(
                "Samples: each object needs as many samples of every property and of interim."
            )
        counts = np.array(sizes[0])
        check_size([counts.max(), len(counts)], _FEWER)
        # Short objects are padded with copies of their last sample, which get no weight.
        place = np.arange(counts.max())[:, None]
        index = counts.cumsum() - counts + np.minimum(place, counts - 1)
        padded = np.array([np.concatenate(column)[index] for column in columns.values()])
        values = padded[: len(self.values)]
        if callable(self.interim):
            density = evaluate("interim", self.interim, tuple(values))
        else:
            density = padded[-1] if "" in columns else np.ones(index.shape)
        advice = "Give the density itself, not its log."
        refuse_rows(
            "interim", (density <= 0).any(axis=0), "a density that is not positive", None, advice
        )
        return Points(values, (place < counts) * inside(values, bounds) / (density * counts))

    def summaries(self) -> dict[str, Measured]:
        """Return each object's mean and sd, which plots and predictives use."""
        columns = {name: _by_object(name, column) for name, column in self.values.items()}
        return {
            name: Measured([*map(np.mean, column)], [*map(np.std, column)], name=name)
            for name, column in columns.items()
        }


def _by_object(name: str, column: Any) -> list[np.ndarray]:
    found = [
        as_column(plain(samples, name), f"{name} of object {i}") for i, samples in enumerate(column)
    ]
    few = np.array([len(samples) < 2 for samples in found] or [True])
    refuse_rows(name, few, "fewer than two samples", None, "Give one array for each object.")
    return found


def inside(values: np.ndarray, bounds: Bounds) -> np.ndarray:
    """Return where points lie within the bounds."""
    within = [
        (v >= low) & (v <= high) for v, (low, high) in zip(values, bounds.values(), strict=True)
    ]
    return np.all(within, axis=0)


def checked_columns(catalogue: Any) -> dict[str, Measured]:
    """Return the catalogue's columns, or for samples their summaries."""
    if isinstance(catalogue, Samples):
        catalogue = catalogue.summaries()
    if not isinstance(catalogue, Mapping) or not catalogue:
        raise ValueError("catalogue: expected {name: Measured(values, err), ...} or Samples(...).")
    for name, column in catalogue.items():
        if type(column) is not Measured:
            raise TypeError(f"{name}: expected Measured(values, err), got {type(column).__name__}.")
        advice = "population takes limits and unknown values only as Samples."
        refuse_rows(name, column.is_bounded, "a limit or no value", None, advice)
    check_same_rows([*catalogue], [*catalogue.values()])
    return dict(catalogue)


def measured_points(
    columns: dict[str, Measured], bounds: Bounds, breaks: dict[str, np.ndarray], order: int
) -> Points:
    """Integrate over each error, in pieces that end wherever the integrand may jump."""
    rules = []
    for name, column in columns.items():
        (low, high), x = bounds[name], column.values
        weight = ((x >= low) & (x <= high)) * 1.0
        if not column.err.any():
            rules.append((x[None], weight[None]))
            continue
        own = x + _BREAKS * np.where(_BREAKS < 0, column.err_minus, column.err_plus)
        # Each object takes only the breaks within its own reach, padded to the most that any has.
        first, last = breaks[name].searchsorted(own[[0, -1]])
        check_size([len(own) - 1 + (most := (last - first).max()), order, len(x)], _FEWER)
        near = breaks[name].take(first + np.arange(most)[:, None], mode="clip")
        cuts = np.vstack([own, near.clip(own[0], own[-1])]).clip(low, high)
        nodes, weights = rule(np.sort(cuts, axis=0), order)
        with np.errstate(all="ignore"):
            z = (nodes - x) / np.where(nodes > x, column.err_plus, column.err_minus)
            weights = weights * np.exp(-0.5 * z**2) / (np.sqrt(2 * np.pi) * column.err)
        weights[:, column.err == 0] = 0
        weights[0, column.err == 0] = weight[column.err == 0]
        points = Points(nodes[None], weights).pruned()
        rules.append((points.values[0], points.weights))
        check_size([len(x), *(len(nodes) for nodes, _ in rules)], _FEWER)
    return product(rules)
