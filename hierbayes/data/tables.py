"""Read a table, in whichever format its file has."""

import csv
import gzip
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from hierbayes.data.columns import check_rows
from hierbayes.data.extras import optional
from hierbayes.data.files import PathLike
from hierbayes.data.frames import Table, Units
from hierbayes.data.headers import NoTable
from hierbayes.data.text_tables import parse

MOST_BYTES = 2**32

type Sheet = str | int | None
type Read = tuple[pd.DataFrame, dict[str, Any]]


def read_table(path: PathLike, *, sheet: Sheet = None) -> pd.DataFrame:
    """Read a table from UTF-8 text, ECSV, CDS or MRT, FITS, VOTable, Parquet or a spreadsheet.

    Text is aligned, or separated by commas, tabs, semicolons, bars, ampersands or spaces. Titles,
    ``#`` comments and empty rows are skipped, and the header may itself be a comment. Missing cells
    become NaN, and no row is dropped. A column with cells such as ``<3.2`` stays text, which
    `Measured` reads as limits.

    Parameters
    ----------
    path
        The file. ECSV, CDS, MRT, FITS and VOTable need the ``astropy`` extra.
    sheet
        The name or number, from 0, of a spreadsheet's sheet, a FITS HDU or a VOTable's table.

    Returns
    -------
    pandas.DataFrame
        It finds a column by its name in any letter case. Units are in its ``attrs["units"]``.

    Examples
    --------
    >>> table = read_table(Path(__file__).with_name("example.csv"))
    >>> table["X_Err"].name
    'x_err'
    """
    path = Path(path)
    _check_bytes(path.stat().st_size, path)
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    try:
        read, units = _READERS.get(kind, _text)(path, sheet)
    except UnicodeDecodeError:
        raise ValueError(
            f"{path} is not UTF-8 text. Save it as CSV in UTF-8, or end its name in one of "
            f"{', '.join(_READERS)} if it has that format."
        ) from None
    except ModuleNotFoundError, PermissionError, MemoryError:
        raise
    except Exception as error:
        # Each library has errors of its own for a damaged file.
        raise ValueError(f"{path}: {error}") from error
    check_rows(str(path), len(read))
    table = Table(read).rename(columns=_tidy)
    if repeated := [name for name, count in Counter(table.columns).items() if count > 1]:
        raise ValueError(f"{path}: more than one column is called {repeated[0]!r}.")
    table.attrs["units"] = Units({_tidy(name): unit for name, unit in units.items()}, table)
    return table


def _tidy(name: Any) -> str:
    return " ".join(str(name).split())


def _check_bytes(size: int, path: Path) -> None:
    if size > MOST_BYTES:
        raise ValueError(
            f"{path} holds over {MOST_BYTES / 2**30:g} GB, the limit for a table. "
            "Save only the rows and columns that you need."
        )


def _no_sheet(sheet: Sheet) -> None:
    if sheet is not None:
        raise ValueError("this format holds one table, so there is no sheet to choose.")


def _text(path: Path, sheet: Sheet) -> Read:
    _no_sheet(sheet)
    opener: Callable[..., Any] = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as file:
        text = file.read(MOST_BYTES + 1 if opener is gzip.open else -1)
    _check_bytes(len(text), path)
    if b"%ECSV" in text[:20] or b"byte-by-byte description of" in text[:100_000].lower():
        kind = "ecsv" if b"%ECSV" in text[:20] else "cds"
        lines = text.decode("utf-8-sig").splitlines()
        return _by_astropy(kind.upper(), lines, format=f"ascii.{kind}")
    try:
        return parse(text)
    except NoTable, csv.Error:
        # A catalogue from CDS has no header, but a ReadMe beside it describes its bytes.
        readme = path.with_name("ReadMe")
        if not readme.is_file():
            raise
        return _by_astropy("CDS", str(path), format="ascii.cds", readme=str(readme))


def _by_astropy(kind: str, source: Any, **options: Any) -> Read:
    read = optional("astropy.table", f"Reading {kind}").Table.read(source, **options)
    check_rows("the table", len(read))
    read = read[[name for name in read.colnames if read[name].ndim == 1]]
    read.convert_bytestring_to_unicode()
    return read.to_pandas(index=False), {c.name: c.unit for c in read.itercols() if c.unit}


def _fits(path: Path, sheet: Sheet) -> Read:
    return _by_astropy("FITS", path, format="fits", hdu=sheet, memmap=False)


def _votable(path: Path, sheet: Sheet) -> Read:
    document = optional("astropy.io.votable", "A VOTable").parse(path)
    tables = {
        table.name or table.ID or str(i): table for i, table in enumerate(document.iter_tables())
    }
    chosen = tables[_chosen(list(tables), sheet)]
    return _by_astropy("VOTable", chosen, format="votable", use_names_over_ids=True)


def _parquet(path: Path, sheet: Sheet) -> Read:
    from pyarrow.parquet import read_metadata

    _no_sheet(sheet)
    check_rows("the table", read_metadata(path).num_rows)
    table = pd.read_parquet(path)
    return table.reset_index(drop=table.index.names == [None]), {}


def _spreadsheet(path: Path, sheet: Sheet) -> Read:
    with pd.ExcelFile(path, engine="calamine") as book:
        names = [str(name) for name in book.sheet_names]
        tables = {}
        for name in names if sheet is None else [_chosen(names, sheet)]:
            cells = pd.read_excel(book, name, header=None, dtype=str, keep_default_na=False)
            text = cells.replace(r"\s", " ", regex=True).to_csv(sep="\t", header=False, index=False)
            with suppress(NoTable):
                tables[name] = parse(text.encode())
    if not tables:
        raise NoTable("found no sheet with a row of column names above rows of numbers.")
    # A sheet of notes can look like a table of one column.
    wide = [name for name, (table, _) in tables.items() if table.shape[1] > 1]
    return tables[_chosen(wide or list(tables), None)]


def _chosen(names: list[str], sheet: Sheet) -> str:
    if sheet is None and len(names) == 1:
        return names[0]
    for number, name in enumerate(names):
        if str(sheet) == name or (sheet == number and str(sheet) not in names):
            return name
    fault = "holds several tables" if sheet is None else f"has no sheet {sheet!r}"
    raise ValueError(f"it {fault}. Choose one of {names} with sheet=, or --sheet.")


_READERS: dict[str, Callable[[Path, Sheet], Read]] = {
    **dict.fromkeys([".fits", ".fit", ".fts"], _fits),
    **dict.fromkeys([".vot", ".votable", ".xml"], _votable),
    **dict.fromkeys([".parquet", ".parq", ".pq"], _parquet),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], _spreadsheet),
}
