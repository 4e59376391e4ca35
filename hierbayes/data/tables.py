"""Read a table from a text or FITS file."""

import csv
import io
import re
from collections import Counter
from difflib import get_close_matches
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

_SEPARATORS = ("\t", ";", ",", "|", "&", " ")
_MISSING = ["", "-", "--", "NA", "N/A", "NaN", "nan", "null"]
_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+−]?\d+)?")
# A spreadsheet's #N/A, #DIV/0! or #### in the first column is a cell, not a comment.
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?]|#+[,;\t][-\d])")
_LOOK_AHEAD = 500


def read_table(path: str | PathLike[str]) -> pd.DataFrame:
    """Read a table that has a row of column names.

    Text is UTF-8, separated by commas, tabs, semicolons, bars, ampersands or spaces. Titles above
    the header, ``#`` comments and empty rows are skipped, and the header may itself be a comment.
    Missing cells become NaN.

    FITS and ECSV files need astropy. A DataFrame's columns have no units, so they are returned in
    its ``attrs["units"]``.
    """
    path = Path(path)
    if {".fits", ".fit", ".ecsv"} & {suffix.lower() for suffix in path.suffixes}:
        from astropy.table import Table

        read = Table.read(path)
        table = read[[name for name in read.colnames if read[name].ndim == 1]].to_pandas()
        table.attrs["units"] = {name: read[name].unit for name in table if read[name].unit}
        return table
    try:
        return _parse(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV, in UTF-8.") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def find_column(table: pd.DataFrame, name: str) -> Any:
    """Return a column with its unit, by its name in any letter case if that is unambiguous."""
    matches = [column for column in table.columns if _plain(column) == _plain(name)]
    if name in matches or len(matches) == 1:
        name = name if name in matches else matches[0]
        if unit := table.attrs.get("units", {}).get(name):
            from astropy.table import Column

            return Column(table[name].to_numpy(float, na_value=np.nan), name, unit=unit)
        return table[name]
    near = matches or get_close_matches(name, table.columns) or list(table.columns)
    raise ValueError(f"No column is called {name!r}. Did you mean: {', '.join(near)}?")


def _plain(name: str) -> str:
    return name.strip().casefold().replace(" ", "_")


def _cells(line: str, separator: str) -> list[str]:
    line = line.strip().replace("\t", " ") if separator == " " else line
    row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in row]


def _is_content(line: str) -> bool:
    return bool(line.strip(' \t;,|"')) and not _COMMENT.match(line)


def _numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _parse(text: str) -> pd.DataFrame:
    lines = text.split("\n")
    content = [i for i, line in enumerate(lines) if _is_content(line)]
    readings = (_header(lines, content[:_LOOK_AHEAD], separator) for separator in _SEPARATORS)
    found = next(filter(None, readings), None)
    if not found:
        raise ValueError("found no row of column names above rows of two or more values.")
    separator, header, names = found
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"line {header + 1} names more than one column {repeated[0]!r}.")

    body = [i for i in content if i > header]
    for i in body:
        plain = separator != " " and '"' not in lines[i]
        width = lines[i].count(separator) + 1 if plain else len(_cells(lines[i], separator))
        if width != len(names):
            raise ValueError(f"line {i + 1} has {width} cells, but the header has {len(names)}.")
    if body and not _numbers(_cells(lines[body[0]], separator)[:1]):
        for i, line in enumerate(lines[header + 1 :], header + 1):
            if (
                _COMMENT.match(line)
                and re.match(r"#\w", line)
                and len(_cells(line, separator)) == len(names)
            ):
                raise ValueError(
                    f"line {i + 1} could be a comment, or a row whose name starts with #. "
                    "Put the name in quotes, or a space after the #."
                )
    table = pd.read_csv(
        io.StringIO("\n".join(lines[i] for i in body).replace("−", "-")),
        sep=r"\s+" if separator == " " else separator,
        names=[name or f"column {i}" for i, name in enumerate(names)],
        na_values=_MISSING,
        skipinitialspace=True,
        low_memory=False,
    )
    return pd.DataFrame({name: _numeric(table[name], separator) for name in table})


def _header(
    lines: list[str], content: list[int], separator: str
) -> tuple[str, int, list[str]] | None:
    """Find the header, if this separator splits the file into rows that hold numbers."""
    rows = {i: cells for i in content if _numbers(cells := _cells(lines[i], separator))}
    if not rows or 2 * len(rows) < len(content) - 10:
        return None
    width = Counter(map(len, rows.values())).most_common(1)[0][0]
    most = max(_numbers(cells) for cells in rows.values() if len(cells) == width)
    first = next(i for i, row in rows.items() if len(row) == width and 2 * _numbers(row) > most)
    above = [
        (i, _cells(line.lstrip("# "), separator)) for i, line in enumerate(islice(lines, first))
    ]
    candidates = [
        (i, cells)
        for i, cells in above
        if len(cells) == width > 1 and 2 * sum(map(bool, cells)) > width and not _numbers(cells)
    ]
    if not candidates:
        return None
    # The first plain line that fits, or else the last comment. A title fills fewer cells.
    plain = [candidate for candidate in candidates if candidate[0] in content]
    return separator, *max(plain or candidates[::-1], key=lambda c: sum(map(bool, c[1])))


def _numeric(column: pd.Series, separator: str) -> pd.Series:
    """Convert a text column that holds only numbers, reading a comma as a decimal mark."""
    if not pd.api.types.is_string_dtype(column):
        return column
    column = column.str.strip()
    column = column.mask(column.isin(_MISSING))
    cells = column.dropna()
    if not cells.str.fullmatch(_NUMBER.pattern).all():
        return column
    commas = cells[cells.str.contains(",")]
    could_be_thousands = commas.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all()
    if len(commas) and could_be_thousands and separator != ";":
        raise ValueError(
            f"in column {column.name!r}, the comma in {commas.iloc[0]} could mark decimals or "
            "thousands. Save the numbers with decimal points and no grouping."
        )
    return column.str.replace(",", ".").astype(float)
