"""The ``hierbayes`` command. It imports nothing heavy until there is a table to fit."""

import argparse
import json
import re
import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import hierbayes as hb

_BAD_INPUT, _NOT_CONVERGED, _INTERRUPTED = 2, 3, 130
_NUMBER = re.compile(r"-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_FILES = ("fit.nc", "report.html")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hierbayes", description=hb.__doc__)
    parser.add_argument("--version", action="version", version=f"hierbayes {hb.__version__}")
    about = "Fit a line with intrinsic scatter to a table with errors in x and y."
    fit = parser.add_subparsers(required=True).add_parser(
        "fit", help=about, description=about, allow_abbrev=False
    )
    fit.add_argument("table", type=Path, help="a text or FITS table with named columns")
    for axis in "xy":
        fit.add_argument(f"--{axis}", required=True, metavar="COLUMN", help=f"measured {axis}")
        fit.add_argument(
            f"--{axis}-err",
            metavar="COLUMN",
            help=f"1-sigma error of {axis}, or one number (default: exact)",
        )
    fit.add_argument("--corr", metavar="COLUMN", help="correlation of the x and y errors")
    fit.add_argument(
        "--method", default="auto", choices=["auto", "metropolis", "gibbs", "hmc", "nuts"]
    )
    fit.add_argument("--seed", type=int, help="fixes the draws (default: made up, and recorded)")
    fit.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="folder for fit.nc and report.html (default: a new hierbayes_fit[_N])",
    )
    fit.add_argument("--overwrite", action="store_true", help="replace those files in --out")
    fit.add_argument("--json", action="store_true", help="print the summary as JSON, alone")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        return _fit(options)
    except (ValueError, OSError, ModuleNotFoundError) as error:
        print(f"hierbayes: {error}", file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED


def _check_folder(folder: Path, overwrite: bool) -> None:
    if any(path.is_file() for path in (folder, *folder.parents)):
        raise NotADirectoryError(f"--out {folder} is not a folder.")
    for name in _FILES:
        if (folder / name).exists() and not overwrite:
            raise FileExistsError(
                f"{folder / name} exists. Choose another --out, or add --overwrite."
            )


def _new_folder() -> Path:
    for number in count(1):
        folder = Path("hierbayes_fit" if number == 1 else f"hierbayes_fit_{number}")
        try:
            folder.mkdir()
            break
        except FileExistsError:
            continue
    return folder


def _column_or_number(table: Any, name: str | None) -> Any:
    from hierbayes.data.tables import find_column

    if name is None:
        return None
    return (
        float(name) if name not in table and _NUMBER.fullmatch(name) else find_column(table, name)
    )


def _fit(options: argparse.Namespace) -> int:
    if options.out:
        _check_folder(options.out, options.overwrite)

    from hierbayes.data.tables import find_column

    table = hb.read_table(options.table)
    x, y = find_column(table, options.x), find_column(table, options.y)
    x_err, y_err, corr = (
        _column_or_number(table, n) for n in (options.x_err, options.y_err, options.corr)
    )
    model = hb.regression(hb.Measured(x, x_err), hb.Measured(y, y_err), corr=corr)

    from hierbayes.results.summaries import rounded

    try:
        fit = hb.sample(model, method=options.method, seed=options.seed)
    except hb.ConvergenceError as error:
        assert error.fit is not None
        fit = error.fit

    folder = options.out or _new_folder()
    folder.mkdir(parents=True, exist_ok=True)
    draws, page = (folder / name for name in _FILES)
    hb.save(fit, draws, overwrite=options.overwrite)
    hb.report(model, fit, page)
    saved = f"Saved {draws} and {page}."
    if not fit.attrs["converged"]:
        print(f"hierbayes: not converged.\n{fit.attrs['problems']}\n{saved}", file=sys.stderr)
        return _INTERRUPTED if fit.attrs["interrupted"] else _NOT_CONVERGED

    summary = hb.summary(fit)
    print(json.dumps(summary.to_dict("index")) if options.json else rounded(summary).to_string())
    how = f"{len(table)} rows, converged with {fit.attrs['method']}, seed {fit.attrs['seed']}."
    print(f"{how} {saved}", file=sys.stderr)
    return 0
