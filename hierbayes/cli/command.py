"""Options, files and exit status. Nothing heavy is imported until there is a table to fit."""

import argparse
import gc
import json
import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import hierbayes as hb

_BAD_INPUT, _NOT_CONVERGED, _INTERRUPTED = 2, 3, 130
_FILES = ("fit.nc", "report.html")
_COLUMNS = {
    "--y-err": "the 1-sigma error of y, or a number (default: exact)",
    "--corr": "correlation of the x and y errors, or a number",
    "--upper-limit": "true, 1 or < where y is an upper limit",
    "--lower-limit": "true, 1 or > where y is a lower limit",
    "--groups": "labels of groups, which get pooled intercepts and their own populations of x",
    "--y-min": "only objects measured above this entered the table: a column or a number",
    "--y-max": "only objects measured below this entered the table: a column or a number",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hierbayes", description=hb.__doc__)
    parser.add_argument("--version", action="version", version=f"hierbayes {hb.__version__}")
    about = "Fit a line with intrinsic scatter to a table with errors in x and y."
    fit = parser.add_subparsers(required=True).add_parser(
        "fit", help=about, description=about, allow_abbrev=False
    )
    fit.add_argument("table", type=Path, help="text, ECSV, MRT, FITS, VOTable, Parquet or xlsx")
    fit.add_argument("--sheet", help="which sheet, HDU or table of the file: a name or a number")
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "COLUMN"}
    fit.add_argument("--x", required=True, help="one or more predictors", **several)
    fit.add_argument(
        "--x-err", help="the 1-sigma error of each, or a number (default: exact)", **several
    )
    fit.add_argument("--y", required=True, metavar="COLUMN", help="measured y")
    for flag, meaning in _COLUMNS.items():
        fit.add_argument(flag, metavar="COLUMN", help=meaning)
    fit.add_argument("--drop-missing", action="store_true", help="leave out rows with gaps")
    fit.add_argument("--outliers", action="store_true", help="allow for rows that are off the line")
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
    # Importing PyMC makes millions of lasting objects, which the collector would search often.
    gc.set_threshold(100_000)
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


def _fit(options: argparse.Namespace) -> int:
    if options.out:
        _check_folder(options.out, options.overwrite)
    from hierbayes.cli.tables import model_of

    model, rows = model_of(options)

    from hierbayes.distributions import likelihoods
    from hierbayes.results.summaries import rounded

    for note in likelihoods(model)[""].notes(model):
        print(note, file=sys.stderr)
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
    if options.outliers and fit.attrs["converged"]:
        doubt = hb.latents(model, fit, draws=50, seed=0)["outlier_probability"].mean(
            ("chain", "draw")
        )
        odd = rows[doubt.values > 0.5].tolist()
        listed = f"{odd[:50]}{' ...' * (len(odd) > 50)}"
        print(f"{len(odd)} rows are probably outliers. From 0: {listed}", file=sys.stderr)
    saved = f"Saved {draws} and {page}."
    if not fit.attrs["converged"]:
        print(f"hierbayes: not converged.\n{fit.attrs['problems']}\n{saved}", file=sys.stderr)
        return _INTERRUPTED if fit.attrs["interrupted"] else _NOT_CONVERGED

    # Every group is listed, however many there are, but not what is sampled for each row.
    names = [str(n) for n, v in fit["posterior"].data_vars.items() if "row" not in str(v.dims)]
    summary = hb.summary(fit, [n for n in names if not n.startswith(("log_", "x_logits"))])
    print(json.dumps(summary.to_dict("index")) if options.json else rounded(summary).to_string())
    how = f"{len(rows)} rows, converged with {fit.attrs['method']}, seed {fit.attrs['seed']}."
    print(f"{how} {saved}", file=sys.stderr)
    return 0
