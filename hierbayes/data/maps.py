"""HEALPix maps and beams: read them, and check them."""

from math import isqrt
from typing import Any

import numpy as np

from hierbayes.data.extras import optional
from hierbayes.data.files import PathLike
from hierbayes.data.public import fetch
from hierbayes.kernels.harmonics import pixelisation

LARGEST_NSIDE = 2048
# HEALPix's UNSEEN is −1.6375e30. It is still unseen after rounding, or after a change of unit.
_UNSEEN = -1e20
_WINDOW_NSIDES = (16, 32, 64, 128, 256, 512)


def nside_of(size: int, name: str) -> int:
    """Return the resolution of a map with this many pixels."""
    nside = isqrt(size // 12)
    if not nside or size != 12 * nside**2:
        raise ValueError(
            f"{name}: has {size} values, but a HEALPix map has 12 · nside². Give the whole map, "
            "with a mask or NaN for the part that is not observed."
        )
    if nside > LARGEST_NSIDE:
        raise ValueError(f"{name}: nside {nside} is beyond the limit of {LARGEST_NSIDE}.")
    return nside


def as_map(
    values: Any,
    name: str,
    size: int | None = None,
    unit: Any = None,
    *,
    may_be_scalar: bool = False,
) -> np.ndarray:
    """Return a float64 copy of a map, in an astropy ``unit`` if both have one. Unseen is NaN."""
    array = np.asarray(values)
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{name}: expected numbers. Read a file with hb.data.read_map.")
    if array.ndim != 1 and (array.ndim or not may_be_scalar):
        raise ValueError(
            f"{name}: expected one HEALPix map, but got an array of shape {array.shape}. "
            "Of I, Q and U, give I."
        )
    if size is None:
        nside_of(len(array), name)
    elif array.ndim and len(array) != size:
        raise ValueError(f"{name}: has {len(array)} pixels, but the map has {size}.")
    array = np.where(np.ma.getmaskarray(values) | (array < _UNSEEN), np.nan, array.astype(float))
    if unit is not None and getattr(values, "unit", None) is not None:
        array = values.unit.to(unit, array)
    if not may_be_scalar and np.isinf(array).any():
        raise ValueError(f"{name}: pixel {np.isinf(array).argmax()} is infinite. Make it NaN.")
    return np.broadcast_to(array, size) if array.ndim == 0 and size else array


def as_mask(mask: Any, size: int) -> np.ndarray:
    """Return which pixels are observed."""
    values = np.ones(size) if mask is None else np.nan_to_num(as_map(mask, "mask", size))
    if (bad := np.flatnonzero((values != 0) & (values != 1))).size:
        raise ValueError(
            f"mask: must be 0 or 1, but pixel {bad[0]} is {values[bad[0]]:g}. The likelihood needs "
            "no apodising: give a condition, such as mask > 0.5."
        )
    return values == 1


def as_beam(beam: Any, name: str, lmax: int) -> np.ndarray:
    """Return b_ℓ from 0 to ``lmax``."""
    values = np.ones(lmax + 1) if beam is None else np.asarray(beam)
    if values.ndim != 1 or values.dtype.kind not in "fiu":
        raise ValueError(
            f"{name}: expected one value of b_ℓ for each ℓ from 0. For a Gaussian, give "
            "hb.data.gaussian_beam(fwhm_arcmin, lmax)."
        )
    if len(values) <= lmax:
        raise ValueError(
            f"{name}: is too short. It has {len(values)} values, and ℓ from 0 to lmax = {lmax} "
            f"needs {lmax + 1}."
        )
    values = values[: lmax + 1].astype(float)
    if (bad := np.flatnonzero(~(np.isfinite(values) & (np.abs(values) > 1e-30))[2:]) + 2).size:
        raise ValueError(
            f"{name}: is {values[bad[0]]:g} at ℓ = {bad[0]}, so the map says nothing of that "
            "multipole. Lower lmax."
        )
    return values


def read_map(path: PathLike, column: int | str = 0) -> np.ndarray:
    """Read a HEALPix FITS file, as float64 in RING order with NaN where it is unseen.

    Values keep the file's unit. It needs the ``astropy`` extra.

    Parameters
    ----------
    column
        A position from 0, or a name in any letter case. The first is usually the temperature.
    """
    fits = optional("astropy.io.fits", "A FITS map")
    with fits.open(path) as file:
        table = next((hdu for hdu in file if isinstance(hdu, fits.BinTableHDU)), None)
        if table is None:
            raise ValueError(f"{path} has no binary table, so it is not a HEALPix map.")
        order, scheme = (
            str(table.header.get(k, "")).strip().upper() for k in ("ORDERING", "INDXSCHM")
        )
        if order not in ("RING", "NEST", "NESTED"):
            raise ValueError(f"{path}: its ORDERING must be RING or NESTED, but is {order!r}.")
        names = [name.upper() for name in table.columns.names]
        # A part of the sky lists its pixels' numbers first.
        first = int(scheme == "EXPLICIT" or names[0] == "PIXEL")
        places = {
            **dict(enumerate(range(first, len(names)))),
            **{n: i for i, n in enumerate(names)},
        }
        if (place := places.get(column.upper() if isinstance(column, str) else column)) is None:
            raise ValueError(f"{path} has no column {column!r}. It has {names[first:]}.")
        values = table.data.field(place).ravel()
        if first:
            nside_of(size := 12 * table.header["NSIDE"] ** 2, str(path))
            whole = np.full(size, np.nan)
            whole[table.data.field(0).ravel()] = values
            values = whole
        values = as_map(values, str(path))
    if order == "RING":
        return values
    return values[pixelisation(nside_of(len(values), ""), "NEST").ring2nest(np.arange(len(values)))]


def gaussian_beam(fwhm_arcmin: float, lmax: int) -> np.ndarray:
    """Return b_ℓ of a Gaussian beam, from ℓ = 0.

    >>> gaussian_beam(300, 40)[[0, 40]].round(3)
    array([1.   , 0.324])
    """
    ell = np.arange(lmax + 1)
    return np.exp(-ell * (ell + 1) * np.radians(fwhm_arcmin / 60) ** 2 / (16 * np.log(2)))


def pixel_window(nside: int, lmax: int) -> np.ndarray:
    """Return HEALPix's pixel window from ℓ = 0, which a map of pixel averages has in its beam.

    It is a public data file, which `fetch` gets. It needs the ``astropy`` extra.
    """
    fits = optional("astropy.io.fits", "A pixel window")
    if nside not in _WINDOW_NSIDES or lmax > 4 * nside:
        raise ValueError(
            f"Pixel windows are known for nside in {_WINDOW_NSIDES}, to ℓ = 4 · nside."
        )
    table = fits.getdata(fetch(f"pixel_windows/pixel_window_n{nside:04}.fits"))
    return table.field(0).ravel()[: lmax + 1].astype(float)
