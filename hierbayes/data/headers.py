"""Find the header and the separator of a table among the first lines of a text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from hierbayes.data.cells import MISSING, VALUE

_LOOK_AHEAD = 100
_SEPARATORS = ("\t", ";", ",", "|", "&", " ")
_VALUE = re.compile(VALUE)
# A spreadsheet's #N/A, #DIV/0! or #### in the first column is a cell, not a comment.
COMMENT = r"[ \t]*#(?!N/A|[A-Z/0]+[!?]|#+[,;\t][-\d]).*"
_RULE = r"(?=.*[-=]{4})[-=+|:;, \t]+"
NO_ROW = rf'(?:{COMMENT}|[ \t;,|"]*|```\w*|(?=[-=+| ]){_RULE})'


class NoTable(ValueError):
    """Text in which no header stands above rows of numbers."""


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    header: int
    first: int
    units: list[str]


def lines_of(text: bytes) -> Iterator[str]:
    return (line[:-1].decode() for line in io.BytesIO(text))


def is_row(line: str) -> bool:
    return not re.fullmatch(NO_ROW, line)


def head_of(text: bytes) -> list[str]:
    """Return enough of the first lines to tell the layout, however long the comments are."""
    head, rows = [], 0
    for line in lines_of(text):
        head.append(line)
        if (rows := rows + is_row(line)) == _LOOK_AHEAD:
            break
    return head


def cells_of(line: str, separator: str) -> list[str]:
    line = line.strip().replace("\t", " ") if separator == " " else line
    row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in row]


def count_numbers(cells: list[str]) -> int:
    return sum(bool(_VALUE.fullmatch(cell)) for cell in cells)


def first_row(head: list[str], separator: str) -> tuple[int, int] | None:
    """Return the first line of data and its width, if this separator yields rows of numbers."""
    content = [i for i, line in enumerate(head) if is_row(line)]
    rows = {i: cells for i in content if count_numbers(cells := cells_of(head[i], separator))}
    if not rows or 2 * len(rows) < len(content) - 10:
        return None
    width = Counter(map(len, rows.values())).most_common(1)[0][0]
    most = max(count_numbers(cells) for cells in rows.values() if len(cells) == width)
    return next(
        (i, width) for i, r in rows.items() if len(r) == width and 2 * count_numbers(r) > most
    )


def find_layout(head: list[str]) -> Layout | None:
    """Return the layout under the first separator that puts a header above rows of numbers."""
    separators = (mark for mark in _SEPARATORS if any(mark in line for line in head))
    layouts = filter(None, (_layout_by(head, separator) for separator in separators))
    return next(layouts, None) or _one_column(head)


def _one_column(head: list[str]) -> Layout | None:
    """Return the layout of a name above single values. A comma in them could part two columns."""
    cells = [line.strip(' \t"') for line in head]
    is_value = [bool(_VALUE.fullmatch(cell)) and "," not in cell for cell in cells]
    if not any(is_value):
        return None
    first = is_value.index(True)
    rest = (i for i in range(first, len(head)) if is_row(head[i]))
    names = {i: cell.lstrip("# ") for i, cell in enumerate(cells[:first]) if cell not in MISSING}
    names = {i: name for i, name in names.items() if is_row(name) and not in_brackets([name])}
    if not names or not all(is_value[i] or cells[i] in MISSING for i in rest):
        return None
    header = max(names, key=lambda i: (is_row(head[i]), i))
    if header - 1 in names and is_row(head[header - 1]):
        raise NoTable(
            f"line {header + 1}, {names[header]!r}, could be the column's name or its first cell. "
            "Put an empty line below a title, or correct the cell."
        )
    units = [cell[1:-1] for cell in cells[header + 1 : header + 2] if in_brackets([cell])]
    return Layout("\t", [names[header]], header, header + 1 + len(units), units)


def _layout_by(head: list[str], separator: str) -> Layout | None:
    if not (found := first_row(head, separator)):
        return None
    first, width = found
    above = {i: cells_of(line.lstrip("# "), separator) for i, line in enumerate(head[:first])}
    worded = {
        i: cells
        for i, cells in above.items()
        if len(cells) == width > 1 and not count_numbers(cells) and is_row(head[i].lstrip("# "))
    }
    # A title fills fewer cells than the header.
    filled = {i: sum(map(bool, cells)) for i, cells in worded.items() if not in_brackets(cells)}
    if not filled or (max(filled.values()) < 2 and width > 2):
        return None
    # The first plain line that fits, or else the last comment.
    plain = [i for i in filled if is_row(head[i]) and 2 * filled[i] >= max(filled.values())]
    header = max(plain or [*filled][::-1], key=filled.__getitem__)
    if 2 * filled[header] <= sum(map(bool, cells_of(head[first], separator))):
        return None
    below = worded.get(header + 1)
    if below and (
        _are_units(below, cells_of(head[first], separator)) or re.fullmatch(_RULE, head[header + 2])
    ):
        units = [re.sub(r"^\[(.*)\]$|^\((.*)\)$", r"\1\2", cell) for cell in below]
        units = [unit * (unit not in MISSING) for unit in units]
        return Layout(separator, worded[header], header, header + 2, units)
    return Layout(separator, worded[header], header, header + 1, [])


def _are_units(cells: list[str], data: list[str]) -> bool:
    """Whether a row of words, between the header and the data, describes the columns."""
    under = [value for cell, value in zip(cells, data, strict=True) if cell not in MISSING]
    return in_brackets(cells) or (
        0 < len(under) == count_numbers(under) and "#" not in "".join(cells)
    )


def in_brackets(cells: list[str]) -> bool:
    """Whether a row holds only units or column numbers, as in ``[km/s]`` or ``(2)``."""
    said = [cell for cell in cells if cell not in MISSING]
    return bool(said) and all(re.fullmatch(r"\[.*\]|\(.*\)", cell) for cell in said)
