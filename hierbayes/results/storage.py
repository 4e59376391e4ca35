"""Save and load fits, as netCDF files that plain ArviZ can open."""

import xarray as xr

from hierbayes.data.files import PathLike, replacing
from hierbayes.sampling.trees import FORMAT_VERSION


def save(fit: xr.DataTree, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a fit as netCDF. An existing file is kept unless ``overwrite`` is true."""
    fit = fit.copy()
    fit.attrs = {"format_version": FORMAT_VERSION, **fit.attrs}
    with replacing(path, overwrite=overwrite) as partial:
        # HDF5 crashes the process if the disk fills under it, so it writes to memory.
        partial.write_bytes(fit.to_netcdf(engine="h5netcdf"))


def load(path: PathLike) -> xr.DataTree:
    """Read a whole fit into memory. No code in the file is run."""
    fit = xr.load_datatree(path, engine="h5netcdf")
    if fit.attrs.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise ValueError(f"{path} was saved by a newer hierbayes. Upgrade to read it.")
    return fit
