"""Planck's 2018 bandpowers of the CMB alone ("plik lite")."""

from typing import Any, NamedTuple

import numpy as np

from hierbayes.data.public import fetch

_COUNTS = {"TT": 215, "TE": 199, "EE": 199}
_LMAX = 2508


class PlanckBandpowers(NamedTuple):
    """Each band's ``spectrum`` (TT, TE or EE), mean ``ell`` and C_ℓ in µK², and their ``cov``."""

    spectrum: np.ndarray
    ell: np.ndarray
    values: np.ndarray
    cov: np.ndarray
    windows: Any

    @property
    def lmax(self) -> int:
        return _LMAX

    def binned(self, *, tt: Any, te: Any, ee: Any) -> np.ndarray:
        """Return the bandpowers of a theory, given as D_ℓ in µK² from ℓ = 0 to at least `lmax`."""
        if min(map(len, (tt, te, ee))) <= _LMAX:
            raise ValueError(f"Each spectrum must run from ℓ = 0 to at least {_LMAX}.")
        return self.windows @ np.concatenate([dl[: _LMAX + 1] for dl in (tt, te, ee)])


def planck_bandpowers(*, low_ell: bool = False) -> PlanckBandpowers:
    """Return the 613 bands from ℓ = 30, by `fetch`. The credit is the Planck Collaboration's.

    With ``low_ell``, two TT bands for ℓ = 2 to 29 by Prince & Dunkley (2019) come first.
    """
    from scipy.linalg import block_diag
    from scipy.sparse import lil_array

    def read(name: str) -> np.ndarray:
        return np.loadtxt(fetch(f"planck2018_plik_lite/{name}.dat"))

    def bands(suffix: str, lmin: int, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        first, last, weights = (read(f"{name}{suffix}") for name in ("blmin", "blmax", "bweight"))
        places = (np.arange(a, b + 1, dtype=int) for a, b in zip(first, last[:count], strict=False))
        return [(lmin + place, weights[place]) for place in places]

    table, spectra = read("cl_cmb_plik_v22"), [k for k, n in _COUNTS.items() for _ in range(n)]
    rows = [band for count in _COUNTS.values() for band in bands("", 30, count)]
    # One Fortran record, of which the lower triangle is filled.
    path = fetch("planck2018_plik_lite/c_matrix_plik_v22.dat")
    lower = np.tril(np.fromfile(path, "<f8", len(table) ** 2, offset=4).reshape(len(table), -1))
    cov = lower + np.tril(lower, -1).T
    if low_ell:
        low = read("CTT_bin_low_ell_2018")
        table, cov = np.vstack([low, table]), block_diag(np.diag(low[:, 2] ** 2), cov)
        spectra, rows = ["TT", "TT", *spectra], bands("_low_ell", 2, 2) + rows

    windows = lil_array((len(rows), 3 * (_LMAX + 1)))
    for i, (ell, weights) in enumerate(rows):
        start = [*_COUNTS].index(spectra[i]) * (_LMAX + 1)
        windows[i, start + ell] = weights * 2 * np.pi / (ell * (ell + 1))
    return PlanckBandpowers(np.array(spectra), table[:, 0], table[:, 1], cov, windows.tocsr())
