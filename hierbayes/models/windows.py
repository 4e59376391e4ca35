"""Write a completeness as a sum of Gaussian-edged windows, whose integrals have closed forms."""

import numpy as np

from hierbayes.models.selection import Completeness

_MOST = 16
# The rms relative error at which the fit stops, and above which it is refused.
_GOOD, _BAD = 0.002, 0.02
_REACH = 6.0
_OPEN = 1e3


def fit_windows(completeness: Completeness, values: np.ndarray, spread: float) -> list[np.ndarray]:
    """Return each window's lower and upper edge, softness and weight.

    Windows are added one at a time, and all are then adjusted together.
    """
    from scipy.optimize import least_squares, nnls

    origin = np.median(values)
    z = (values - origin) / spread
    fine = np.linspace(z.min() - _REACH, z.max() + _REACH, 20_001)
    curve = completeness(origin + spread * fine)
    change = np.cumsum(np.abs(np.gradient(curve))) + 1e-12 * np.arange(len(fine))
    busy = np.interp(np.linspace(0, change[-1], 202)[1:-1], change, fine)
    grid = np.concatenate(
        [np.linspace(fine[0], fine[-1], 300), busy, np.quantile(z, np.r_[:1:100j])]
    )
    target = completeness(origin + spread * grid)
    # The error is relative, down to the least completeness at which objects were still found.
    faintest = np.quantile(completeness(values), 0.005)
    scale = target + np.clip(faintest, 1e-4 * curve.max(), 0.05 * curve.max())
    target = target / scale

    def shapes(windows: np.ndarray) -> np.ndarray:
        from scipy.special import ndtr

        centre, log_softness, below, above = windows.T[..., None]
        offset = (grid - centre) / np.exp(log_softness)
        return (ndtr(offset + below) - ndtr(offset - above)).T / scale[:, None]

    def misfit(free: np.ndarray, edges: np.ndarray) -> np.ndarray:
        basis = shapes(np.column_stack([free.reshape(-1, 2), edges]))
        return basis @ nnls(basis, target)[0] - target

    # Steps up, steps down, bumps and a constant. Their edges are in units of the softness.
    kinds = [(0, _OPEN * 1e6), (_OPEN * 1e6, 0), (0.5, 0.5)]
    centres = np.concatenate([busy[2::5], grid[:300:10]])
    softnesses = np.log(np.geomspace(2e-3, 4, 10))
    menu = np.array([(c, s, *k) for c in centres for s in softnesses for k in kinds])
    menu = np.vstack([menu, (0, 0, _OPEN, _OPEN)])
    offered, chosen, miss = shapes(menu), np.empty((0, 4)), -target
    for _ in range(_MOST):
        span = np.linalg.qr(shapes(chosen))[0]
        novel = offered - span @ (span.T @ offered)
        gain = -miss @ novel / (np.linalg.norm(novel, axis=0) + 1e-6)
        chosen = np.vstack([chosen, menu[gain.argmax()]])
        limits = np.tile([[-np.inf, -12.0], [np.inf, 4.0]], len(chosen))
        best = least_squares(
            misfit, chosen[:, :2].ravel(), bounds=limits, args=(chosen[:, 2:],), max_nfev=15
        )
        chosen[:, :2], miss = best.x.reshape(-1, 2), best.fun
        if (error := np.sqrt(np.mean(miss**2))) < _GOOD:
            break
    if error > _BAD:
        raise ValueError(
            f"Completeness: it is too ragged to integrate (the best smooth fit is off by "
            f"{error:.0%}). Smooth the table, or use Threshold for a sharp edge."
        )
    weight = nnls(shapes(chosen), target)[0]
    centre, log_softness, below, above = chosen[weight > 0].T
    softness = np.exp(log_softness)
    lower, upper = (
        np.where(
            reach >= _OPEN, sign * np.inf, origin + spread * (centre + sign * reach * softness)
        )
        for sign, reach in ((-1, below), (1, above))
    )
    return [lower, upper, spread * softness, weight[weight > 0]]
