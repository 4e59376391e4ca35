"""The form of one simulation, by which later values are read."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.data.columns import as_floats, check_same_order


def names_of(values: Any) -> tuple[str, ...] | None:
    """Return the names of a table's columns, or of a row's entries."""
    if isinstance(values, Mapping | pd.DataFrame | pd.Series):
        keys = tuple(values.keys())
        return keys if all(isinstance(key, str) for key in keys) else None
    return getattr(getattr(values, "dtype", None), "names", None)


def check_paired(tables: Mapping[str, Any]) -> None:
    """Refuse pandas tables and columns, alone or in dicts, with their rows in different orders."""
    seen: dict[str, pd.Index] = {}
    for label, table in tables.items():
        for key, part in table.items() if isinstance(table, Mapping) else [(None, table)]:
            is_pandas = isinstance(part, pd.DataFrame | pd.Series)
            if is_pandas and not any(map(part.index.equals, seen.values())):
                name = label if key is None else f"{label}[{key!r}]"
                for other, index in seen.items():
                    check_same_order(other, index, name, part.index)
                seen[name] = part.index


def is_symbolic(values: Any) -> bool:
    """Whether a value is a PyTensor variable, or is a list or dict that holds one."""
    values = list(values.values()) if isinstance(values, Mapping) else values
    is_list = isinstance(values, list | tuple)
    return any(map(is_symbolic, values)) if is_list else isinstance(values, Variable)


@dataclass(frozen=True)
class Features:
    """The shape of one row, and its columns' names if it had any."""

    label: str
    shape: tuple[int, ...]
    names: tuple[str, ...] | None = None

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def labels(self) -> list[str]:
        """A name for each number in a row."""
        places = (f"[{', '.join(map(str, i))}]" if i else "" for i in np.ndindex(self.shape))
        return list(self.names or (self.label + place for place in places))

    def in_order(self, values: Any) -> Any:
        """Return named columns as a list, in the order of training."""
        if self.names is None or (names := names_of(values)) is None:
            if isinstance(values, Mapping):
                raise ValueError(
                    f"{self.label}: its columns had no names in training. Give a list."
                )
            return None
        if missing := [name for name in self.names if name not in names]:
            raise ValueError(f"{self.label}: lacks {missing}. It has {[*names]}.")
        check_paired({self.label: (columns := {name: values[name] for name in self.names})})
        return [*columns.values()]

    def _with_row_axes[T: Any](self, values: T, shape: tuple[Any, ...]) -> T:
        """Check a shape. A row of one number may come with or without its axis."""
        lead = len(shape) - len(self.shape)
        fits = lead >= 0 and all(
            n in (None, m) for n, m in zip(shape[lead:], self.shape, strict=True)
        )
        if fits and (self.shape, shape) != ((1,), (None,)):
            return values
        if self.shape == (1,):
            return values[..., None]
        raise ValueError(f"{self.label}: has shape {shape}, but each row should be {self.shape}.")

    def _as_columns(self, values: Any) -> Any:
        """Return a list that has an array or a number for each number in a row."""
        if not isinstance(values, list | tuple) or len(self.shape) != 1 or len(values) != self.size:
            return None
        if not any(getattr(value, "ndim", 0) for value in values):
            return None
        if self.size > 1 and all(np.shape(value) == self.shape for value in values):
            raise ValueError(f"{self.label}: these could be rows or columns. Stack them into rows.")
        return values

    def observations(self, values: Any) -> np.ndarray:
        """Do as `array` does, but never take a column of single numbers for a further axis."""
        flat = self.array(values)
        return flat[..., 0] if not self.shape and flat.shape[-2:] == (1, 1) else flat

    def array(self, values: Any) -> np.ndarray:
        """Return numbers with any leading axes, and then one flat axis for the row."""
        if (columns := self.in_order(values) or self._as_columns(values)) is not None:
            values = np.stack(np.broadcast_arrays(*(as_floats(c, self.label) for c in columns)), -1)
        values = self._with_row_axes(values := as_floats(values, self.label), values.shape)
        return values.reshape(*values.shape[: values.ndim - len(self.shape)], self.size)

    def tensor(self, values: Any) -> Variable:
        """Do the same for variables. A list of them has an entry for each number in a row."""
        if not is_symbolic(values):
            return pt.as_tensor(self.array(values))
        if isinstance(values := self.in_order(values) or values, list | tuple):
            if len(values) != self.size:
                raise ValueError(f"{self.label}: needs {self.labels}, but has {len(values)} parts.")
            parts = [
                pt.as_tensor(v if is_symbolic(v) else as_floats(v, self.label)) for v in values
            ]
            values = pt.stack(pt.broadcast_arrays(*parts), axis=-1)
        else:
            values = self._with_row_axes(values, values.type.shape)
            values = pt.join_dims(values, values.ndim - len(self.shape), len(self.shape))
        return pt.specify_shape(values.astype("float64"), (*[None] * (values.ndim - 1), self.size))

    def shaped(self, flat: np.ndarray) -> np.ndarray:
        """Undo `array`."""
        return flat.reshape((*flat.shape[:-1], *self.shape))
