"""Find the table in a page of text, and have pandas read it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from hierbayes.data.cells import MISSING, NUMBER, VALUE, as_numbers, stripped

_SEPARATORS = ("\t", ";", ",", "|", "&", " ")
_VALUE = re.compile(VALUE)
# A spreadsheet's #N/A, #DIV/0! or #### in the first column is a cell, not a comment.
_COMMENT = r"[ \t]*#(?!N/A|[A-Z/0]+[!?]|#+[,;\t][-\d]).*"
_RULE = r"(?=.*[-=]{4})[-=+|:;, \t]+"
_NO_ROW = rf'(?:{_COMMENT}|[ \t;,|"]*|```\w*|(?=[-=+| ]){_RULE})'
_LOOK_AHEAD = 500


class NoTable(ValueError):
    """Text in which no header stands above rows of numbers."""


@dataclass(frozen=True)
class _Layout:
    separator: str
    names: list[str]
    header: int
    first: int
    units: list[str]


def parse(text: str) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the table in a text, and the units that a row below its header states."""
    text = text.replace("−", "-") + "\n" * (not text.endswith("\n"))
    head = _head(text)
    layout = next(filter(None, (_layout(head, separator) for separator in _SEPARATORS)), None)
    if layout is None or layout.separator == " ":
        aligned = _aligned(text, head, layout)
        if aligned is not None:
            return _numeric(aligned, " "), {}
    if layout is None:
        raise NoTable("found no row of column names above rows of two or more values.")
    counts = Counter(filter(None, layout.names))
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"line {layout.header + 1} names more than one column {repeated[0]!r}.")
    _check_comments(text, head, layout)
    table = _read(text, head, layout)
    unnamed = [column for column, name in zip(table, layout.names, strict=True) if not name]
    table = table.drop(columns=[column for column in unnamed if table[column].isna().all()])
    _check_last_row(table)
    units = {name: u for name, u in zip(layout.names, layout.units, strict=False) if name and u}
    return _numeric(table, layout.separator), units


def _lines(text: str) -> Iterator[str]:
    return (match[1] for match in re.finditer(r"(.*)\n", text))


def _is_row(line: str) -> bool:
    return not re.fullmatch(_NO_ROW, line)


def _head(text: str) -> list[str]:
    """Return enough of the first lines to tell the layout, however long the comments are."""
    head, rows = [], 0
    for line in _lines(text):
        head.append(line)
        if (rows := rows + _is_row(line)) == _LOOK_AHEAD:
            break
    return head


def _cells(line: str, separator: str) -> list[str]:
    line = line.strip().replace("\t", " ") if separator == " " else line
    row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in row]


def _numbers(cells: list[str]) -> int:
    return sum(bool(_VALUE.fullmatch(cell)) for cell in cells)


def _first_row(head: list[str], separator: str) -> tuple[int, int] | None:
    """Return the first line of data and its width, if this separator yields rows of numbers."""
    content = [i for i, line in enumerate(head) if _is_row(line)]
    rows = {i: cells for i in content if _numbers(cells := _cells(head[i], separator))}
    if not rows or 2 * len(rows) < len(content) - 10:
        return None
    width = Counter(map(len, rows.values())).most_common(1)[0][0]
    most = max(_numbers(cells) for cells in rows.values() if len(cells) == width)
    return next((i, width) for i, r in rows.items() if len(r) == width and 2 * _numbers(r) > most)


def _layout(head: list[str], separator: str) -> _Layout | None:
    if not (found := _first_row(head, separator)):
        return None
    first, width = found
    above = {i: _cells(line.lstrip("# "), separator) for i, line in enumerate(head[:first])}
    worded = {
        i: cells
        for i, cells in above.items()
        if len(cells) == width > 1 and not _numbers(cells) and _is_row(head[i].lstrip("# "))
    }
    # A title fills fewer cells than the header.
    filled = {i: sum(map(bool, cells)) for i, cells in worded.items() if not _in_brackets(cells)}
    if not filled or (max(filled.values()) < 2 and width > 2):
        return None
    # The first plain line that fits, or else the last comment.
    plain = [i for i in filled if _is_row(head[i]) and 2 * filled[i] >= max(filled.values())]
    header = max(plain or [*filled][::-1], key=filled.__getitem__)
    if 2 * filled[header] <= sum(map(bool, _cells(head[first], separator))):
        return None
    below = worded.get(header + 1)
    if below and (
        _are_units(below, _cells(head[first], separator)) or re.fullmatch(_RULE, head[header + 2])
    ):
        units = [re.sub(r"^\[(.*)\]$|^\((.*)\)$", r"\1\2", cell) for cell in below]
        units = [unit * (unit not in MISSING) for unit in units]
        return _Layout(separator, worded[header], header, header + 2, units)
    return _Layout(separator, worded[header], header, header + 1, [])


def _are_units(cells: list[str], data: list[str]) -> bool:
    """Whether a row of words, between the header and the data, describes the columns."""
    under = [value for cell, value in zip(cells, data, strict=True) if cell not in MISSING]
    return _in_brackets(cells) or (0 < len(under) == _numbers(under) and "#" not in "".join(cells))


def _in_brackets(cells: list[str]) -> bool:
    """Whether a row holds only units or column numbers, as in ``[km/s]`` or ``(2)``."""
    said = [cell for cell in cells if cell not in MISSING]
    return bool(said) and all(re.fullmatch(r"\[.*\]|\(.*\)", cell) for cell in said)


def _body(text: str, head: list[str], first: int) -> str:
    """Return the rows from a line on, with no comments, rules or empty rows between them."""
    start = sum(map(len, head[:first])) + first - 1
    return re.sub(rf"\n{_NO_ROW}(?=\n)", "", text[start:])[1:]


def _check_comments(text: str, head: list[str], layout: _Layout) -> None:
    """Refuse a line that may be a row, in a table whose rows start with names."""
    row = next(filter(_is_row, head[layout.first :]))
    if _numbers(_cells(row, layout.separator)[:1]):
        return
    start = sum(map(len, head[: layout.first])) + layout.first - 1
    for match in re.compile(rf"\n(?=#\w)({_COMMENT})").finditer(text, start):
        if len(_cells(match[1], layout.separator)) == len(layout.names):
            raise ValueError(
                f"line {text.count(chr(10), 0, match.end()) + 1} could be a comment, or a row "
                "whose name starts with #. Put the name in quotes, or a space after the #."
            )


def _check_last_row(table: pd.DataFrame) -> None:
    """Refuse the totals that a spreadsheet adds, which would be fitted as one more object."""
    label = str(table.iloc[-1, 0]).strip()
    is_summary = re.fullmatch(r"(?i)((grand )?totals?|sum|mean|average|median):?", label)
    if is_summary and (table.iloc[:, 0] == table.iloc[-1, 0]).sum() == 1:
        raise ValueError(
            f"the last row, {label!r}, looks like a summary of the others. Delete it, or rename it."
        )


def _read(text: str, head: list[str], layout: _Layout) -> pd.DataFrame:
    body, separator = _body(text, head, layout.first), layout.separator
    names = [name or f"column {i}" for i, name in enumerate(layout.names)]
    # Arrow's reader is the faster, but knows neither runs of spaces nor quotes after them.
    is_plain = separator != " " and '"' not in body
    options = {"skipinitialspace": True, "low_memory": False}
    if not is_plain:
        _check_widths(text, layout)
    try:
        table = pd.read_csv(
            io.BytesIO(body.encode()),
            sep=r"\s+" if separator == " " else separator,
            header=None,
            na_values=MISSING,
            **({"engine": "pyarrow"} if is_plain else options),
        )
        return table.set_axis(names, axis=1)
    except ValueError:
        _check_widths(text, layout)
        raise


def _misfit(text: str, layout: _Layout) -> tuple[int, int] | None:
    """Return the first line that has too many or too few cells, and how many it has."""
    lines: Iterator[str] = islice(_lines(text), layout.first, None)
    if layout.separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    is_row = re.compile(rf"(?!{_NO_ROW}$)").match
    lines = (line if is_row(line) else "" for line in lines)
    rows = csv.reader(lines, delimiter=layout.separator, skipinitialspace=True)
    width = len(layout.names)
    return next(((layout.first + rows.line_num, n) for n in map(len, rows) if 0 < n != width), None)


def _check_widths(text: str, layout: _Layout) -> None:
    if found := _misfit(text, layout):
        line, width = found
        raise ValueError(f"line {line} has {width} cells, but the header has {len(layout.names)}.")


def _aligned(text: str, head: list[str], layout: _Layout | None) -> pd.DataFrame | None:
    """Read columns by their places on the line, if empty cells or spaces in names call for it."""
    found = _first_row(head, " ")
    if not found or "  " not in head[found[0]] or (layout and not _misfit(text, layout)):
        return None
    for i in reversed(range(found[0])):
        header = head[i].replace("#", " ", 1)
        spellings = header.split(), re.split(r"\s{2,}", header.strip())
        if _numbers(header.split()) or not _is_row(header) or _in_brackets(spellings[0]):
            continue
        page = f"{header}\n{_body(text, head, i + 1)}".expandtabs()
        spans = _spans(page.splitlines())
        table = pd.read_fwf(io.StringIO(page), colspecs=spans, dtype=str, na_values=MISSING)
        return table if list(table) in spellings and table.shape[1] > 1 else None
    return None


def _spans(lines: list[str]) -> list[tuple[int, int]]:
    """Return where columns start and end. One space parts two only if the header names both."""
    used = np.zeros(max(map(len, lines)) + 2, bool)
    for line in lines:
        used[1 : len(line) + 1] |= np.frombuffer(line.encode("utf-32-le"), np.uint32) != ord(" ")
    spans: list[tuple[int, int]] = []
    for start, end in np.flatnonzero(np.diff(used)).reshape(-1, 2).tolist():
        is_near = spans and start == spans[-1][1] + 1
        if is_near and not (lines[0][start:end].strip() and lines[0][slice(*spans[-1])].strip()):
            start = spans.pop()[0]
        spans.append((start, end))
    return spans


def _numeric(table: pd.DataFrame, separator: str) -> pd.DataFrame:
    """Convert the text columns that hold numbers, reading a comma as a decimal mark."""
    for name in table.select_dtypes(exclude=["number", "bool"]):
        cells = table[name] = stripped(table[name])
        if cells.str.fullmatch("true|false", case=False).all():
            table[name] = cells.str.lower() == "true"
        is_value = cells.str.fullmatch(VALUE)
        if 2 * is_value.sum() < cells.count():
            continue
        commas = cells[is_value & cells.str.contains(",")]
        could_be_thousands = commas.str.fullmatch(r"\D*[1-9]\d{0,2},\d{3}").all()
        if len(commas) and separator != ";" and could_be_thousands:
            raise _ambiguous(name, "comma", commas.iloc[0])
        points = cells[cells.str.fullmatch(r"\D*[1-9]\d{0,2}\.\d{3}")]
        if len(commas) and len(points):
            raise _ambiguous(name, "point", points.iloc[0])
        cells = cells.mask(is_value, cells.str.replace(",", "."))
        is_whole = cells.str.fullmatch(r"[-+]?\d{1,18}").all()
        is_numeric = cells.dropna().str.fullmatch(NUMBER).all()
        table[name] = cells.astype(int) if is_whole else as_numbers(cells) if is_numeric else cells
    return table


def _ambiguous(name: str, mark: str, cell: str) -> ValueError:
    return ValueError(
        f"in column {name!r}, the {mark} in {cell} could mark decimals or thousands. "
        "Save the numbers with decimal points and no grouping."
    )
