"""Restore images under a learned prior of their patches (EPLL; Zoran & Weiss 2011)."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from math import isqrt
from typing import Any

import numpy as np

from hierbayes.data.columns import as_floats, plain
from hierbayes.learned.deblurring import Reconcile, deblurrer
from hierbayes.learned.maximisation import Gaussians
from hierbayes.learned.patches import cleaned, fit_patches
from hierbayes.learned.storage import Stored
from hierbayes.sampling.executors import one_blas_thread
from hierbayes.sampling.progress import progress
from hierbayes.sampling.seeds import check_count, chosen_seed, own_stream

MOST_PIXELS, _LARGEST_PATCH, _MOST_COMPONENTS, _MOST_CHANNELS = 10**8, 12, 1000, 4
# Each pass of denoising: the noise that the prior is told of, in the true sd, and the stride.
_DENOISING = ((1.0, 2), (0.5, 2), (0.354, 2), (0.25, 2), (0.177, 1))
_DEBLURRING_PASSES, _COARSEST = 10, 0.15
_DEEPEST = 250


def _channels(image: Any, name: str) -> np.ndarray:
    """Return floats of shape (channel, row, column)."""
    values = np.ma.asarray(plain(image, name))
    is_colour = values.ndim == 3 and values.shape[2] <= _MOST_CHANNELS
    if values.dtype.kind not in "fiub" or not values.size or not (values.ndim == 2 or is_colour):
        raise ValueError(
            f"{name}: expected real numbers of shape (rows, columns), or with up to "
            f"{_MOST_CHANNELS} channels last, but got {values.dtype} of shape {values.shape}."
        )
    if values.size > MOST_PIXELS:
        raise ValueError(f"{name}: has {values.size} values, of at most {MOST_PIXELS:.0e}.")
    floats = as_floats(values, name)
    if (bad := np.argwhere(~np.isfinite(floats))).size:
        raise ValueError(f"{name}: pixel {bad[0].tolist()} is missing or infinite. Fill it in.")
    return np.moveaxis(np.atleast_3d(floats), 2, 0)


def _levels(channels: np.ndarray) -> tuple[np.ndarray, float]:
    """Return each channel's middle and the widest range, little moved by noise or bright spots."""
    from scipy.ndimage import uniform_filter

    low, high = np.percentile(
        uniform_filter(channels, (1, 3, 3)), [0.2, 99.8], (1, 2), keepdims=True
    )
    return (low + high) / 2, (high - low).max()


@dataclass(frozen=True, eq=False, repr=False)
class ImagePrior(Stored):
    """A mixture of Gaussians for the patches of an image whose range is 1."""

    mixture: Gaussians
    seed: int

    def restore(self, image: Any, noise: Any, *, kernel: Any = None) -> np.ndarray:
        """Return a point estimate of the clean image, as floats in the image's own units.

        Parameters
        ----------
        image
            Integers or floats, of shape (rows, columns) or (rows, columns, channels).
        noise
            The sd of its white Gaussian noise, in the same units.
        kernel
            What it was convolved with, if it is blurred. Its sides are odd, and it is scaled to
            add up to 1. Nothing is assumed of what lies beyond the image's edges.
        """
        from scipy.fft import dct, idct

        channels = _channels(image, "image")
        if np.ndim(noise := as_floats(noise, "noise")[()]) or not 0 < noise < np.inf:
            raise ValueError(f"noise: expected one positive sd, in the image's units, not {noise}.")
        kernel = None if kernel is None else _checked_kernel(kernel)
        middle, extent = _levels(channels)
        if noise > 3 * (extent := extent or noise) and channels.std() > 0:
            raise ValueError(
                f"noise: {noise:g} is more than the image holds: its range is {extent:.3g}. Give "
                "the sd in the image's own units."
            )
        # The prior knows nothing smoother than a photograph, so faint noise would pass for detail.
        extent = min(extent, _DEEPEST * noise)
        # Colours share most of their structure, and a rotation of them leaves the noise white.
        planes = dct((channels - middle) / extent, norm="ortho", axis=0)
        passes = len(_DENOISING) if kernel is None else _DEBLURRING_PASSES
        with progress("Restoring", passes * len(planes)) as tick, one_blas_thread():
            for plane in planes:
                plane[:] = self._restored(plane, noise / extent, kernel, tick)
        found = middle + extent * idct(planes, norm="ortho", axis=0)
        return np.moveaxis(found, 0, 2).reshape(np.shape(image))

    def _restored(self, data: np.ndarray, sd: float, kernel: Any, tick: Any) -> np.ndarray:
        """Alternate between the prior and the data, trusting the guess more at each pass."""
        side, shape = isqrt(self.mixture.means.shape[1] + 1), np.array(data.shape)
        data = np.pad(data, [(0, n) for n in (side - shape).clip(0)], "symmetric")
        if kernel is None:
            guess, margin = data, np.zeros(2, int)
            schedule = [(sd * share, stride) for share, stride in _DENOISING]
            reconcile: Reconcile = partial(_blended, data, sd)
        else:
            margin, reconcile = np.array(kernel.shape) // 2, deblurrer(data, sd, kernel)
            widths = np.geomspace(max(_COARSEST, 3 * sd), sd, _DEBLURRING_PASSES)
            guess, schedule = np.pad(data, np.c_[margin, margin], "edge"), [(w, 2) for w in widths]
            guess = reconcile(guess, widths[0])
        for shift, (width, stride) in enumerate(schedule):
            guess = cleaned(self.mixture, guess, width, stride, shift)
            guess = reconcile(guess, width)
            tick(1)
        return guess[*map(slice, margin, margin + shape, strict=True)]


def _blended(data: np.ndarray, sd: float, guess: np.ndarray, width: float) -> np.ndarray:
    return guess + (data - guess) * (width**2 / (width**2 + sd**2))


def _checked_kernel(kernel: Any) -> np.ndarray:
    values = _channels(kernel, "kernel")
    if len(values) > 1 or not all(length % 2 for length in values.shape):
        raise ValueError("kernel: needs two odd sides, so that it has a centre. Pad it with zeros.")
    if not values.sum() > 1e-6 * np.abs(values).sum():
        raise ValueError("kernel: must add up to a positive number.")
    return values[0] / values.sum()


def learn_image_prior(
    images: Iterable[Any],
    *,
    components: int = 200,
    patch: int = 8,
    patches: int = 3_000_000,
    seed: int | None = None,
) -> ImagePrior:
    """Learn a prior from clean images, which may differ in size, type and units.

    Parameters
    ----------
    components
        The number of Gaussians. Training and restoring take a time in proportion.
    patch
        The side of a patch, in pixels.
    patches
        How many to draw from the images over the whole training.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> first, second = (np.kron(rng.random((8, 8)), np.ones((9, 9))) for _ in range(2))
    >>> prior = learn_image_prior([first], components=20, patch=5, patches=50_000, seed=1)
    >>> bool(np.std(prior.restore(rng.normal(second, 0.1), 0.1) - second) < 0.04)
    True
    """
    check_count("components", components, 2, _MOST_COMPONENTS)
    check_count("patch", patch, 2, _LARGEST_PATCH)
    check_count("patches", patches, 1)
    if isinstance(images, np.ndarray) and (images.ndim == 2 or images.shape[-1] <= _MOST_CHANNELS):
        images = [images] if images.ndim < 4 else images
    planes = []
    for i, image in enumerate(images):
        grey = _channels(image, f"images[{i}]")[:3].mean(axis=0, keepdims=True)
        middle, extent = _levels(grey)
        if min(grey.shape[1:]) < patch or not extent:
            raise ValueError(f"images[{i}]: is blank, or smaller than a patch.")
        planes.append(((grey - middle)[0] / extent).astype(np.float32))
    if not planes:
        raise ValueError("images: give at least one.")
    rng = own_stream(seed := chosen_seed(seed), "patches")
    with one_blas_thread():
        return ImagePrior(fit_patches(planes, patch, components, patches, rng), seed)
