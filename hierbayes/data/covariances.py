"""Check a covariance or its inverse, and factorise it."""

from typing import Any

import numpy as np

from hierbayes.data.columns import plain

MOST_ROWS = 10_000
_ASYMMETRY = 1e-5


def check_size(rows: int) -> None:
    """Refuse a dense covariance that is too large, before it is made."""
    if rows > MOST_ROWS:
        raise ValueError(f"A dense covariance is limited to {MOST_ROWS} rows, but data has {rows}.")


def whitening_of(matrix: Any, name: str, rows: int, *, is_inverse: bool = False) -> np.ndarray:
    """Return the lower triangular W for which ``Wᵀ W`` is the inverse covariance."""
    from scipy.linalg import cholesky
    from scipy.linalg.lapack import dpocon, dtrtri

    given = np.asarray(plain(matrix, name))
    if given.dtype.kind not in "fiu" or given.shape != (rows, rows):
        advice = " For independent errors, give their sds as err=." * (given.ndim < 2)
        raise ValueError(
            f"{name}: must be a {rows} × {rows} matrix, but has shape {given.shape}.{advice}"
        )
    if (gaps := np.argwhere(~np.isfinite(given) | np.ma.getmaskarray(matrix))).size:
        raise ValueError(f"{name}: entry {gaps[0].tolist()} is missing or infinite.")
    if (bad := np.flatnonzero(given.diagonal() <= 0)).size:
        raise ValueError(
            f"{name}: is not positive definite: diagonal entry {bad[0]} is "
            f"{given[bad[0], bad[0]]:g}."
        )
    # With a unit diagonal, no check depends on the rows' units.
    scale = np.sqrt(given.diagonal().astype(float))
    unit = given / scale / scale[:, None]
    i, j = np.unravel_index(np.abs(unit - unit.T).argmax(), unit.shape)
    if abs(unit[i, j] - unit[j, i]) > _ASYMMETRY:
        raise ValueError(
            f"{name}: is not symmetric: entry [{i}, {j}] is {given[i, j]:g}, but [{j}, {i}] is "
            f"{given[j, i]:g}. If only one triangle was stored, mirror it."
        )
    # Reversing the rows makes the factor of an inverse lower triangular too.
    order = slice(None, None, -1 if is_inverse else 1)
    unit = ((unit + unit.T) / 2)[order, order]
    rounding = max(1e-15 * rows, np.finfo(given.dtype).eps if given.dtype.kind == "f" else 0)
    try:
        root = cholesky(unit, check_finite=False)
    except np.linalg.LinAlgError:
        raise _refusal(unit, name) from None
    if dpocon(root, 1.0)[0] < rounding:
        raise _refusal(unit, name)
    return root[order, order] * scale if is_inverse else dtrtri(root)[0].T / scale


def _refusal(unit: np.ndarray, name: str) -> ValueError:
    values = np.linalg.eigvalsh(unit)
    if values[0] < -1e-5 * values[-1]:
        return ValueError(
            f"{name}: is indefinite: with its diagonal scaled to 1, it has an eigenvalue of "
            f"{values[0]:.3g}. Look for rounded entries, or blocks that were joined wrongly."
        )
    rank = (values > 3 * max(abs(values[0]), 1e-15 * values[-1])).sum()
    return ValueError(
        f"{name}: is under-determined: its rank is about {rank}, for {len(unit)} rows. Some rows "
        "repeat or combine others, or it came from too few simulations. Drop or compress rows."
    )
