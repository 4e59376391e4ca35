"""Save and load fits, as netCDF files that plain ArviZ can open."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xarray as xr

from hierbayes.sampling.trees import FORMAT_VERSION

type PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of ``path`` only once it is whole."""
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {path.parent}.")
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save(fit: xr.DataTree, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a fit as netCDF. An existing file is kept unless ``overwrite`` is true."""
    if Path(path).exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass overwrite=True.")
    fit = fit.copy()
    fit.attrs = {"format_version": FORMAT_VERSION, **fit.attrs}
    with replacing(path) as partial:
        fit.to_netcdf(partial, engine="h5netcdf")


def load(path: PathLike) -> xr.DataTree:
    """Read a whole fit into memory. No code in the file is run."""
    fit = xr.load_datatree(path, engine="h5netcdf")
    if fit.attrs.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise ValueError(f"{path} was saved by a newer hierbayes. Upgrade to read it.")
    return fit
