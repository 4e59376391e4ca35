"""Reconcile a guess at a scene with a blurred, noisy image of it."""

from collections.abc import Callable

import numpy as np

# A blurred guess is further out than the prior is told. This was tuned on training images.
_DOUBT = 1.4

# From a guess, and the sd of its errors, to the image that best suits both it and the data.
type Reconcile = Callable[[np.ndarray, float], np.ndarray]


def deblurrer(data: np.ndarray, sd: float, kernel: np.ndarray) -> Reconcile:
    """Solve by conjugate gradients for a scene that is wider than the data by the kernel."""
    from scipy import fft
    from scipy.sparse.linalg import LinearOperator, cg

    scene = tuple(np.add(data.shape, kernel.shape) - 1)
    padded = [fft.next_fast_len(length, real=True) for length in scene]
    transfer, inner = fft.rfft2(kernel, padded), np.s_[: scene[0], : scene[1]]
    seen = tuple(map(slice, np.subtract(kernel.shape, 1), scene, strict=True))

    def filtered(image: np.ndarray, gain: np.ndarray) -> np.ndarray:
        return fft.irfft2(fft.rfft2(image, padded) * gain, padded)

    def spread_back(misses: np.ndarray) -> np.ndarray:
        whole = np.zeros(padded)
        whole[seen] = misses
        return filtered(whole, transfer.conj())[inner]

    def reconcile(guess: np.ndarray, width: float) -> np.ndarray:
        ridge = (sd / (_DOUBT * width)) ** 2
        inverse = 1 / (np.abs(transfer) ** 2 + ridge)

        def operator(function: Callable[[np.ndarray], np.ndarray]) -> LinearOperator:
            return LinearOperator(
                (guess.size,) * 2, lambda v: function(v.reshape(scene)), dtype=float
            )

        system = operator(lambda v: spread_back(filtered(v, transfer)[seen]) + ridge * v)
        # With no edges, that system would be diagonal in frequency.
        helper = operator(lambda v: filtered(v, inverse)[inner])
        pull = spread_back(data - filtered(guess, transfer)[seen]).ravel()
        return guess + cg(
            system,
            pull,
            rtol=0,
            atol=0.03 * sd * (ridge * guess.size) ** 0.5,
            maxiter=300,
            M=helper,
        )[0].reshape(scene)

    return reconcile
