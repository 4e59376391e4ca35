"""Two optimisers that work in any units: one for few dimensions, one for many."""

import numpy as np

from hierbayes.sampling.target import Target

_ITERATIONS = 60
_STENCIL_STEP = 0.25
_LINE_SEARCH = np.array([0.05, 0.3, 1.0, 2.5, 8.0])[:, None]
_LARGEST_DENSE = 600


@np.errstate(all="ignore")
def newton(
    target: Target, x: np.ndarray, logp: np.ndarray, spread: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Climb from each row of ``x``. Return the ends, their heights, frames and success.

    Derivatives are finite differences in a frame that follows the curvature, so neither units
    nor correlations matter, and all climbers share each call of the density.
    """
    d, h = target.dim, _STENCIL_STEP
    eye, (i, j) = np.eye(d), np.triu_indices(d, 1)
    stencil = h * np.vstack([eye, -eye, eye[i] + eye[j]])
    frames = np.tile(np.diag(0.1 * spread), (len(x), 1, 1))
    done, stalls = np.zeros(len(x), bool), np.zeros(len(x), int)
    kept = np.ones(len(x), bool)
    for _ in range(_ITERATIONS):
        (active,) = np.nonzero(kept & ~done & (stalls < 6))
        if not active.size:
            break
        here, frame = x[active, None], frames[active]
        around = here + stencil @ frame.mT
        rise = target.logps(around) - logp[active, None]
        # A wall counts as a steep slope, which narrows the frame across it.
        at_wall = np.isinf(rise)
        finite = np.where(at_wall, -5.0, rise).clip(-1e100, 1e100)
        up, down, both = finite[:, :d], finite[:, d : 2 * d], finite[:, 2 * d :]
        curvature = -(up + down)[:, None] * eye
        cross = np.where(at_wall.any(axis=1, keepdims=True), 0, up[:, i] + up[:, j] - both)
        curvature[:, i, j] = curvature[:, j, i] = cross
        values, vectors = np.linalg.eigh(curvature / h**2)
        scale = np.abs(values).clip(0.01, 1e4) ** -0.5
        slope = np.vecmat((up - down) / (2 * h), vectors)
        move = slope / np.abs(values).clip(0.01)
        frames[active] = frame @ vectors * scale[:, None]

        along = here + _LINE_SEARCH * np.matvec(frame @ vectors, move)[:, None]
        ahead = target.logps(along) - logp[active, None]
        # Going on after the line has turned downhill could carry a climber off to another peak.
        is_rising = np.logical_and.accumulate(np.diff(ahead, prepend=0) > 0, axis=1)
        tried, gains = np.hstack([along, around]), np.hstack([np.where(is_rising, ahead, 0), rise])
        best, gain = gains.argmax(axis=1), gains.max(axis=1).clip(0)
        x[active[gain > 0]] = tried[gain > 0, best[gain > 0]]
        logp[active] += gain
        settled = (values.min(axis=1) > 0.4) & (values.max(axis=1) < 2.5) & ~at_wall.any(axis=1)
        done[active] = settled & (gain < 0.02) & ((slope * move).sum(axis=1) < 0.3)
        stalls[active] = np.where(gain < 0.02, stalls[active] + 1, 0)
        kept &= ~_overtaken(x, logp, frames, kept)
    return x[kept], logp[kept], frames[kept], done[kept]


def _overtaken(x: np.ndarray, logp: np.ndarray, frames: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Find the climbers that have joined a higher one: each is within the other's bulk."""
    try:
        offsets = np.linalg.solve(frames, (x - x[:, None]).mT)
    except np.linalg.LinAlgError:
        return ~kept
    is_close = np.abs(offsets).max(axis=1) < 2
    gap = logp - logp[:, None]
    return (is_close & is_close.T & (gap > 0) & (gap < 10) & kept).any(axis=1)


def climb_with_gradients(
    target: Target, x: np.ndarray, spread: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, float, np.ndarray, bool]:
    """Climb by L-BFGS, rescaling the axes as it goes. Return what `newton` does, for one start."""
    from scipy.optimize import minimize

    def downhill(z: np.ndarray, origin: np.ndarray, scale: np.ndarray) -> tuple[float, np.ndarray]:
        logp, gradient = target.gradient(origin + scale * z)
        if np.isfinite(logp) and np.isfinite(gradient).all():
            return -float(logp), -scale * gradient
        return 1e100, np.zeros_like(z)

    scale, height = 0.1 * spread, -np.inf
    for iterations in (15, 30, 60, 120):
        scale = _equilibrate(target, x, scale, rng)
        options = {"maxiter": iterations, "ftol": 0.0, "gtol": 1e-3}
        end = minimize(downhill, 0 * x, (x, scale), "L-BFGS-B", jac=True, options=options)
        x, gain, height = x + scale * end.x, -end.fun - height, -end.fun
        if gain < 0.05:
            break
    return x, height, scale, bool(gain < 1 and np.abs(end.jac).max() < 0.1)


def _equilibrate(
    target: Target, x: np.ndarray, scale: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Rescale the axes until each row of the Hessian has unit length, as random probes see it."""
    gradient = target.gradient(x)[1]
    for _ in range(4):
        probes = 1e-4 * scale * rng.choice([-1.0, 1.0], (3, len(x)))
        with np.errstate(all="ignore"):
            rows = [1e4 * scale * (target.gradient(x + probe)[1] - gradient) for probe in probes]
            length = np.sqrt(np.mean(np.square(rows), axis=0))
        scale = scale / np.sqrt(np.where(np.isfinite(length), length, 100).clip(0.1, 1e8))
    return scale


def polish(
    target: Target, x: np.ndarray, logp: float, scale: np.ndarray, regular: bool
) -> tuple[np.ndarray, float, np.ndarray, bool]:
    """Finish a gradient climb with Newton's method, which also gives Laplace's frame.

    The climb's own result stands if the Hessian is too large, or is not that of a peak.
    """
    if len(x) > _LARGEST_DENSE:
        return x, logp, scale, regular
    for _ in range(3):
        gradient = target.gradient(x)[1]
        rows = np.array([gradient - target.gradient(x + step)[1] for step in np.diag(1e-4 * scale)])
        curvature = rows * scale / 1e-4
        if not np.isfinite(curvature).all():
            break
        values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
        if values[0] <= 0:
            break
        frame = scale[:, None] * vectors / np.sqrt(values)
        move = gradient @ frame
        if move @ move < 0.1:
            return x, logp, frame, True
        height = float(target.gradient(x + frame @ move)[0])
        if not height > logp:
            break
        x, logp = x + frame @ move, height
    return x, logp, scale, False
