import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal, stats

from hierbayes.learned import learn_image_prior, load, patches
from hierbayes.learned.deblurring import deblurrer

KERNEL = np.array([[0, 1, 2, 0, 0], [1, 3, 2, 1, 1], [0, 0, 1, 2, 1.0]]) / 15


def scene(seed, shape=(80, 90)):
    """Discs of random brightness, one over another."""
    rng, (rows, columns), image = np.random.default_rng(seed), np.indices(shape), np.zeros(shape)
    for down, across, radius, level in rng.random((40, 4)) * [*shape, 20, 1]:
        image[np.hypot(rows - down, columns - across) < radius] = level
    return image


@pytest.fixture(scope="module")
def prior():
    return learn_image_prior(
        map(scene, range(1, 9)), components=30, patch=5, patches=100_000, seed=1
    )


def test_a_pass_is_the_wiener_filter_of_each_patch(prior, monkeypatch):
    monkeypatch.setattr(patches, "_STRIP", 7)
    image, sd = np.random.default_rng(1).normal(scene(0)[30:42, 30:44] - 0.5, 0.1), 0.1
    basis, (weights, _, covariances) = patches.basis(5), prior.mixture
    noisy = [stats.multivariate_normal(cov=own + sd**2 * np.eye(24)) for own in covariances]
    total, cover = np.zeros((2, *image.shape))
    for (i, j), _ in np.ndenumerate(sliding_window_view(image, (5, 5))[..., 0, 0]):
        patch = image[place := np.s_[i : i + 5, j : j + 5]]
        seen = basis @ patch.ravel()
        k = np.argmax(np.log(weights) + [law.logpdf(seen) for law in noisy])
        removed = seen - covariances[k] @ np.linalg.solve(noisy[k].cov, seen)
        removed *= min(1, 1.5 * sd * 5 / np.linalg.norm(removed))
        total[place] += patch - (removed @ basis).reshape(5, 5)
        cover[place] += 1
    np.testing.assert_allclose(
        patches.cleaned(prior.mixture, image, sd, 1, 0), total / cover, atol=1e-5
    )


def test_the_deblurring_step_is_least_squares():
    rng = np.random.default_rng(1)
    data, guess = rng.normal(size=(7, 8)), rng.normal(size=(9, 12))
    blur = np.array(
        [signal.convolve(unit.reshape(9, 12), KERNEL, "valid").ravel() for unit in np.eye(108)]
    ).T
    exact = np.linalg.solve(
        blur.T @ blur + 0.04 * np.eye(108), blur.T @ data.ravel() + 0.04 * guess.ravel()
    )
    np.testing.assert_allclose(
        deblurrer(data, 0.1, KERNEL)(guess, 0.5 / 1.4).ravel(), exact, atol=0.05
    )


def test_it_denoises_and_deblurs(prior, tmp_path):
    prior.save(tmp_path / "prior.npz")
    clean, rng = scene(0), np.random.default_rng(1)
    restored = prior.restore(noisy := rng.normal(clean, 0.1), 0.1)
    assert np.std(restored - clean) < 0.04
    np.testing.assert_array_equal(load(tmp_path / "prior.npz").restore(noisy, 0.1), restored)
    blurred, clean = rng.normal(signal.convolve(clean, KERNEL, "valid"), 0.01), clean[1:-1, 2:-2]
    assert np.std(prior.restore(blurred, 0.01, kernel=7 * KERNEL) - clean) < 0.3 * np.std(
        blurred - clean
    )


@given(st.integers(-30, 30), st.floats(-1e3, 1e3))
def test_units_change_nothing(prior, power, origin):
    noisy, unit = np.random.default_rng(1).normal(scene(0)[:30, :30], 0.1), 10.0**power
    found = prior.restore((noisy + origin) * unit, 0.1 * unit) / unit - origin
    np.testing.assert_allclose(found, prior.restore(noisy, 0.1), atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1), (2, 40), (5, 5), (6, 7), (33, 20, 3)])
@pytest.mark.parametrize("kernel", [None, KERNEL], ids=["sharp", "blurred"])
def test_any_size_and_type(prior, shape, kernel):
    image = np.random.default_rng(1).integers(200, 256, shape).astype(np.uint8)
    found = prior.restore(image, 10, kernel=kernel)
    np.testing.assert_array_equal(found, prior.restore(image.astype(np.float32), 10, kernel=kernel))
    assert found.shape == shape and abs(found.mean() - image.mean()) < 5


def test_a_bright_star_is_kept(prior):
    clean = scene(0)
    clean[40, 40] = 1e4
    assert prior.restore(np.random.default_rng(1).normal(clean, 0.1), 0.1)[40, 40] == pytest.approx(
        1e4, abs=1
    )


def test_blank_sky_is_cleaned_beside_a_bright_star(prior):
    sky = 100 + 1e5 * np.exp(-np.square(np.indices((60, 60)) - 15).sum(axis=0) / 8)
    assert prior.restore(np.random.default_rng(1).normal(sky, 1), 1)[35:].std() < 0.4


@pytest.mark.parametrize(
    ("image", "noise", "kernel", "message"),
    [
        (np.where(np.eye(9)[::-1], np.nan, 1), 1, None, r"pixel \[0, 8\] is missing"),
        (np.ones(9), 1, None, "expected real numbers of shape"),
        (scene(0), 0, None, "one positive sd"),
        (scene(0), 25, None, "in the image's own units"),
        (scene(0), 0.1, np.ones((2, 3)), "odd sides"),
        (scene(0), 0.1, [[1, 0, -1]], "add up to a positive"),
    ],
)
def test_bad_input_is_named(prior, image, noise, kernel, message):
    with pytest.raises(ValueError, match=message):
        prior.restore(image, noise, kernel=kernel)
