import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import hierbayes as hb
from hierbayes import learned

SMALL = {"hidden": (8, 8), "networks": 2, "epochs": 3}
RNG = np.random.default_rng(1)
THETA = RNG.uniform(0, 1, (200, 2))
X = RNG.normal(THETA**2, 0.1)
FAMILIES = [
    learned.Gaussian(),
    learned.GaussianMixture(2),
    learned.MixtureNetwork(**SMALL),
    learned.Autoregressive(**SMALL),
    learned.Flow(**SMALL),
]


def reloaded(estimator, folder):
    estimator.save(folder / "saved.npz")
    again = learned.load(folder / "saved.npz")
    assert type(again) is type(estimator)
    return again


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: type(family).__name__)
def test_a_posterior_reloads_to_the_same_density_and_draws(family, tmp_path):
    first = hb.learn_posterior(THETA, X, bounds=(0, 1), density=family, seed=1)
    again = reloaded(first, tmp_path)
    np.testing.assert_array_equal(again.logp(THETA, X), first.logp(THETA, X))
    np.testing.assert_array_equal(again.draw(X[0], 9, seed=1), first.draw(X[0], 9, seed=1))


@pytest.mark.parametrize(
    ("make", "use"),
    [
        (lambda: hb.learn_prior({"a": X[:, 0]}, density="mixture"), lambda p: p.logp({"a": 0.3})),
        (
            lambda: hb.learn_likelihood(THETA, np.where(X < 0.8, X, np.nan), density="gaussian"),
            lambda likelihood: [likelihood.failed, *likelihood.logp(X, THETA)],
        ),
        (lambda: learned.learn_summary(THETA, X), lambda summarise: summarise(X[0])),
        (lambda: learned.moped(np.square, [1, 2], np.eye(2)), lambda compress: compress(X)),
    ],
    ids=["prior", "likelihood", "summary", "compression"],
)
def test_every_kind_reloads(make, use, tmp_path):
    np.testing.assert_array_equal(use(reloaded(first := make(), tmp_path)), use(first))


def test_a_file_of_format_1_still_gives_what_it_did():
    likelihood = learned.load(Path(__file__).with_name("likelihood_format_1.npz"))
    found = likelihood.logp([[0.3, 2.0], [0.1, 0.0]], {"a": [0.5, 0.2], "b": 0.4})
    np.testing.assert_allclose(found, [-2.5635613202911505, -0.4131767422183027], rtol=1e-10)


def test_other_files_are_refused_and_none_is_lost(tmp_path):
    path = tmp_path / "saved.npz"
    (prior := hb.learn_prior(X, density="gaussian")).save(path)
    with pytest.raises(FileExistsError):
        prior.save(path)
    whole, arrays = path.read_bytes(), dict(np.load(path))
    about = json.loads(arrays.pop("about").item())
    for changed, message in [
        (about | {"format_version": 2}, "newer hierbayes"),
        (about | {"estimator": {"class": "Popen", "fields": {}}}, "damaged"),
    ]:
        np.savez(path, about=json.dumps(changed), **arrays)
        with pytest.raises(ValueError, match=message):
            learned.load(path)
    np.savez(path, about=json.dumps(about), **arrays | {"array_0": np.array([print], object)})
    for contents in (path.read_bytes(), pickle.dumps(print), whole[:500], b""):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="not a saved estimator"):
            learned.load(path)
