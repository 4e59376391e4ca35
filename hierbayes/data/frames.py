"""The DataFrame that `read_table` returns, and the units of its columns."""

from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from hierbayes.data.extras import optional


class UnknownColumn(KeyError, ValueError):
    """A name that fits no column of a table, or several."""

    __str__ = ValueError.__str__


class Table(pd.DataFrame):
    """A DataFrame that finds a column by its name in any letter case, or suggests the nearest."""

    @property
    def _constructor(self) -> type[Table]:
        return Table

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            key = self.column_called(key)
        elif isinstance(key, list) and all(isinstance(name, str) for name in key):
            key = [self.column_called(name) for name in key]
        return super().__getitem__(key)

    def dropna(self, *, subset: Any = None, **options: Any) -> Any:
        """Drop rows as pandas does, finding the columns of ``subset`` in any letter case."""
        if subset is not None and not options.get("axis"):
            subset = list(self[[subset] if isinstance(subset, str) else list(subset)])
        return super().dropna(subset=subset, **options)

    def column_called(self, name: str) -> str:
        """Return a column's exact name."""
        if name in self.columns:
            return name
        names = [column for column in self.columns if isinstance(column, str)]
        matches = [column for column in names if _plain(column) == _plain(name)]
        if len(matches) == 1:
            return matches[0]
        by_spelling = {_plain(column): column for column in names}
        near = [by_spelling[found] for found in get_close_matches(_plain(name), by_spelling)]
        listed = ", ".join(matches or near or names[:40])
        raise UnknownColumn(f"No column is called {name!r}. Did you mean: {listed}?")


def _plain(name: str) -> str:
    return "_".join(name.casefold().split())


class Units(dict[str, Any]):
    """The units of a table's columns, with the values that they were stated for.

    pandas hands ``attrs`` and a column's name on through arithmetic, so those alone cannot say
    whether a unit still holds.
    """

    def __init__(self, units: dict[str, Any], table: pd.DataFrame) -> None:
        super().__init__(units)
        self.as_read = pd.DataFrame({name: table[name] for name in units}, copy=False)

    def __deepcopy__(self, memo: Any) -> Units:
        return self


def stated_unit(column: Any) -> Any:
    """Return the unit that a file gave a column, if its values are still those of the file."""
    units = column.attrs.get("units") if isinstance(column, pd.Series) else None
    if not isinstance(units, Units) or column.name not in units:
        return None
    is_as_read = units.as_read[column.name].reindex(column.index).equals(column)
    return units[column.name] if is_as_read else None


def in_unit_of(column: Any, values: Any) -> Any:
    """Convert one column of a file to the unit of another, if it states two different units."""
    own, unit = stated_unit(column), stated_unit(values)
    if own is None or own == unit or (unit is None and str(own) != "%"):
        return column
    units = optional("astropy.units", f"Converting {column.name} from {own} to {unit}")
    own, unit = (units.Unit(u or "", parse_strict="silent") for u in (own, unit))
    if str(own) != "%" and any(isinstance(u, units.UnrecognizedUnit) for u in (own, unit)):
        return column
    # The error of a magnitude such as mag(AB) is in plain mag.
    unit = getattr(unit, "function_unit", unit)
    if str(own) == "%" or not own.is_equivalent(unit):
        raise ValueError(
            f"{column.name}: its unit, {own}, cannot be converted to {str(unit) or 'a number'}. "
            "Convert it yourself, and pass plain numbers."
        )
    converted = own.to(unit, column.to_numpy(float, na_value=np.nan))
    return pd.Series(converted, column.index, name=column.name)
