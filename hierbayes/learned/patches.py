"""An image's overlapping patches, without their means, and a mixture fitted to such patches."""

from collections.abc import Iterator
from functools import cache
from math import isqrt

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hierbayes.learned.maximisation import Gaussians, from_sums, products, summed
from hierbayes.sampling.progress import progress

# The least variance of a component, where an image's range is 1: about that of 8-bit rounding.
_FLOOR = 2e-6
# The most that a pass may change a patch: its rms, in the noise's sd.
_MOST_REMOVED = 1.5
_ROUNDS, _PIECE, _STRIP = 120, 512, 16_384


@cache
def basis(side: int) -> np.ndarray:
    """Return orthonormal rows that span the patches of mean zero."""
    from scipy.fft import dct

    cosines = dct(np.eye(side), norm="ortho", axis=0)
    return np.kron(cosines, cosines)[1:].astype(np.float32)


def _random_patches(
    images: list[np.ndarray], side: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return columns in the `basis`. Each patch is turned, flipped and negated at random."""
    views = [sliding_window_view(image, (side, side)) for image in images]
    areas = np.array([view.shape[0] * view.shape[1] for view in views])
    counts = rng.multinomial(count, areas / areas.sum())
    places = (
        rng.integers(view.shape[:2], size=(n, 2)).T for view, n in zip(views, counts, strict=True)
    )
    found = np.concatenate([view[*place] for view, place in zip(views, places, strict=True)])
    for turn in (np.fliplr, lambda p: p[..., ::-1], lambda p: p.mT, np.negative):
        chosen = rng.random(count) < 0.5
        found[chosen] = turn(found[chosen])
    return basis(side) @ rng.permutation(found.reshape(count, -1)).T


def fit_patches(
    images: list[np.ndarray], side: int, components: int, patches: int, rng: np.random.Generator
) -> Gaussians:
    """Run stepwise EM: each round blends the sums of fresh patches into those of earlier ones."""
    size, count = side**2 - 1, max(patches // _ROUNDS, 20 * components)
    columns = _random_patches(images, side, count, rng).astype(float)
    # Each component starts as one patch, blurred by the spectrum of them all at its own contrast.
    seeds, spectrum = columns.T[:components], columns @ columns.T / count
    contrast = np.square(seeds).sum(axis=1)[:, None, None] / (np.trace(spectrum) + _FLOOR)
    covariances = 0.3 * seeds[:, None] * seeds[..., None] + 0.7 * contrast * spectrum
    mixture = Gaussians(
        np.full(components, 1 / components), 0 * seeds, covariances + _FLOOR * np.eye(size)
    )
    # One patch's worth of its start keeps a component that wins none.
    first = _sums_of(mixture) * components
    sums = 10 * first
    with progress("Learning patches", _ROUNDS) as tick:
        for done in range(_ROUNDS):
            columns = _random_patches(images, side, count, rng)
            share = 0.5 if done < _ROUNDS / 2 else 1 / (2 + 0.3 * (done - _ROUNDS / 2))
            _, fresh = summed(columns, np.ones(count, np.float32), mixture)
            sums += share * (fresh - sums)
            counts, means, covariances = from_sums(sums + first, size)
            covariances += means[:, None] * means[..., None] + _FLOOR * np.eye(size)
            mixture = Gaussians(counts / counts.sum(), 0 * means, covariances)
            tick(1)
    return mixture


def _sums_of(mixture: Gaussians) -> np.ndarray:
    size = mixture.means.shape[1]
    moments = np.pad(mixture.covariances, [(0, 0), (1, 0), (1, 0)])
    moments[:, 0, 0] = 1
    return mixture.weights[:, None] * moments[:, *np.triu_indices(size + 1)]


def _blocks(length: int, side: int, stride: int, shift: int, most: int) -> Iterator[np.ndarray]:
    """Yield the patches' places along an axis, a few at a time. Both ends are among them."""
    places = np.unique(np.r_[0, shift % stride : length - side : stride, length - side])
    yield from np.array_split(places, -(-len(places) // most))


def cleaned(
    mixture: Gaussians, image: np.ndarray, sd: float, stride: int, shift: int
) -> np.ndarray:
    """Wiener-filter each patch under its likeliest component, and average where they overlap."""
    side = isqrt(mixture.means.shape[1] + 1)
    noisy = mixture.covariances + sd**2 * np.eye(side**2 - 1)
    coefficients = mixture._replace(covariances=noisy).quadratic().astype(np.float32)
    removers = (sd**2 * np.linalg.inv(noisy)).astype(np.float32)
    view = sliding_window_view(image.astype(np.float32), (side, side))
    removed, cover = np.zeros((2, *image.shape), np.float32)
    for across in _blocks(image.shape[1], side, stride, shift, _STRIP):
        strip, later = _STRIP // len(across), shift + shift // stride
        for down in _blocks(image.shape[0], side, stride, later, strip):
            rows = view[down[:, None], across].reshape(-1, side**2) @ basis(side).T
            pieces = (rows[i : i + _PIECE].T for i in range(0, len(rows), _PIECE))
            best = np.concatenate([(products(p).T @ coefficients.T).argmax(axis=1) for p in pieces])
            for k in np.unique(best):
                rows[best == k] = rows[best == k] @ removers[k]
            # What is unlike any training patch, such as a bright star, must not be taken for noise.
            sizes = np.linalg.norm(rows, axis=1, keepdims=True) / (sd * side)
            rows /= np.maximum(sizes / _MOST_REMOVED, 1)
            noise = (basis(side).T @ rows.T).reshape(side, side, len(down), len(across))
            for i, j in np.ndindex(side, side):
                removed[place := np.ix_(down + i, across + j)] += noise[i, j]
                cover[place] += 1
    return image - removed / cover
