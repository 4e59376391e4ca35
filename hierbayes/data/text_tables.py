"""Have pandas read the rows of a text table, and check what it read."""

import csv
import io
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import pandas as pd

from hierbayes.data.cells import MISSING, NUMBER, VALUE, as_numbers, stripped
from hierbayes.data.headers import (
    COMMENT,
    NO_ROW,
    Layout,
    NoTable,
    cells_of,
    count_numbers,
    find_layout,
    first_row,
    head_of,
    in_brackets,
    is_row,
    lines_of,
)

_SAMPLED = 1000
_THOUSANDS = r"\D*[1-9]\d{0,2},\d{3}"


class _Ragged(ValueError):
    """A row with too many or too few cells."""


def parse(text: bytes) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the table in UTF-8 text, and the units that a row below its header states.

    The text stays in bytes, because decoding and copying it would take longer than reading it.
    """
    text = text.removeprefix(BOM_UTF8)
    if not text.isascii():
        text = text.decode().replace("−", "-").encode()
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    text += b"\n" * (not text.endswith(b"\n"))
    layout = find_layout(head := head_of(text))
    try:
        if layout is None:
            raise NoTable(
                "found no row of column names above rows of numbers. Add one, or read "
                "a bare matrix with numpy.loadtxt."
            )
        table = _separated(text, head, layout)
    except NoTable, _Ragged:
        if (layout and layout.separator != " ") or (aligned := _aligned(text, head)) is None:
            raise
        table, layout = _numeric(aligned, " ", False), None
    _check_last_row(table)
    units = zip(layout.names, layout.units, strict=False) if layout else ()
    return table, {name: unit for name, unit in units if name and unit}


def _start(head: list[str], line: int) -> int:
    """Return the place in the text of the line end before this line."""
    return len("\n".join(head[:line]).encode())


def _rows_only(text: bytes) -> bytes:
    """Remove the comments, rules and empty rows that follow a line end."""
    return re.sub(rf"\n{NO_ROW}(?=\n)".encode(), b"", text)


def _separated(text: bytes, head: list[str], layout: Layout) -> pd.DataFrame:
    counts = Counter(filter(None, layout.names))
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"line {layout.header + 1} names more than one column {repeated[0]!r}.")
    separator, start = layout.separator, _start(head, layout.first)
    rows = [cells_of(line, separator) for line in filter(is_row, head[layout.first :])]
    has_commas = _has_decimal_commas(rows, separator)
    names = [name or f"column {i}" for i, name in enumerate(layout.names)]

    def read(body: bytes, start: int = 0) -> pd.DataFrame:
        (file := io.BytesIO(body)).seek(start)
        try:
            table = pd.read_csv(
                file,
                sep=r"\s+" if separator == " " else separator,
                decimal="," if has_commas else ".",
                # Without semicolons a comma may mark thousands, which only the text can show.
                dtype=str if has_commas and separator != ";" else None,
                header=None,
                na_values=MISSING,
                skipinitialspace=True,
                low_memory=False,
            ).set_axis(names, axis=1)
        except ValueError:
            _check_widths(text, layout)
            raise
        # pandas fills a short row with NaN.
        if table.iloc[:, -1].hasnans and not (
            separator != " "
            and body.find(b'"', start) < 0
            and body.count(separator.encode(), start) == table.size - len(table)
        ):
            _check_widths(text, layout)
        return _numeric(table, separator, has_commas)

    # Most files have nothing between their rows, and looking takes as long as reading them.
    table = None
    if text.find(b"#", start) >= 0:
        _check_comments(text, start, rows[0], layout)
    elif all(map(is_row, head[layout.first :])):
        with suppress(pd.errors.ParserError):
            table = read(text, start)
    if table is None or not table.select_dtypes("number").notna().to_numpy().any(axis=1).all():
        table = read(_rows_only(text[start:]))
    unnamed = [column for column, name in zip(table, layout.names, strict=True) if not name]
    return table.drop(columns=[column for column in unnamed if table[column].isna().all()])


def _has_decimal_commas(rows: list[list[str]], separator: str) -> bool:
    """Whether most numbers have them. Without semicolons, one must be unlike a thousands mark."""
    numbers = [cell for row in rows for cell in row if count_numbers([cell])]
    commas = [cell for cell in numbers if "," in cell]
    is_sure = separator == ";" or not all(re.fullmatch(_THOUSANDS, cell) for cell in commas)
    return separator != "," and is_sure and len(commas) > sum("." in cell for cell in numbers)


def _check_comments(text: bytes, start: int, first: list[str], layout: Layout) -> None:
    """Refuse a line that may be a row, in a table whose rows start with names."""
    if count_numbers(first[:1]):
        return
    for match in re.compile(rf"\n(?=#\w)({COMMENT})".encode()).finditer(text, start):
        if len(cells_of(match[1].decode(), layout.separator)) == len(layout.names):
            line = text.count(b"\n", 0, match.end()) + 1
            raise ValueError(
                f"line {line} could be a comment, or a row whose name starts with #. "
                "Put the name in quotes, or a space after the #."
            )


def _check_last_row(table: pd.DataFrame) -> None:
    """Refuse the totals that a spreadsheet adds, which would be fitted as one more object."""
    label = str(table.iloc[-1, 0]).strip()
    is_summary = re.fullmatch(r"(?i)((grand )?totals?|sum|mean|average|median):?", label)
    if is_summary and (table.iloc[:, 0] == table.iloc[-1, 0]).sum() == 1:
        raise ValueError(
            f"the last row, {label!r}, looks like a summary of the others. Delete it, or rename it."
        )


def _check_widths(text: bytes, layout: Layout) -> None:
    """Name the first line that has too many or too few cells."""
    lines: Iterator[str] = islice(lines_of(text), layout.first, None)
    if layout.separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    lines = (line if is_row(line) else "" for line in lines)
    rows = csv.reader(lines, delimiter=layout.separator, skipinitialspace=True)
    for width in map(len, rows):
        if 0 < width != len(layout.names):
            line = layout.first + rows.line_num
            raise _Ragged(f"line {line} has {width} cells, but the header has {len(layout.names)}.")


def _aligned(text: bytes, head: list[str]) -> pd.DataFrame | None:
    """Read columns by their places on the line, if empty cells or spaces in names call for it."""
    found = first_row(head, " ")
    if not found or "  " not in head[found[0]]:
        return None
    for i in reversed(range(found[0])):
        header = head[i].replace("#", " ", 1)
        spellings = header.split(), re.split(r"\s{2,}", header.strip())
        if count_numbers(header.split()) or not is_row(header) or in_brackets(spellings[0]):
            continue
        page = (header + _rows_only(text[_start(head, i + 1) :]).decode()).expandtabs()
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


def _numeric(table: pd.DataFrame, separator: str, has_commas: bool) -> pd.DataFrame:
    """Convert the text columns that hold numbers, reading a comma as a decimal mark."""
    for name in table.select_dtypes(exclude=["number", "bool"]):
        cells = table[name] = stripped(table[name])
        some = cells.dropna()
        some = some.iloc[:: len(some) // _SAMPLED + 1]
        if all(c.str.fullmatch("(?i)true|false").all() for c in (some, cells)):
            table[name] = cells.str.lower() == "true"
        if 2 * some.str.fullmatch(VALUE).sum() < len(some):
            continue
        is_value = cells.str.fullmatch(VALUE)
        commas = cells[is_value & cells.str.contains(",")]
        could_be_thousands = commas.str.fullmatch(_THOUSANDS).all()
        if len(commas) and separator != ";" and could_be_thousands:
            raise _ambiguous(name, "comma", commas.iloc[0])
        points = cells[cells.str.fullmatch(r"\D*[1-9]\d{0,2}\.\d{3}")]
        if (has_commas or len(commas)) and len(points):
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
