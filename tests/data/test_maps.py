import healpy as hp
import numpy as np
import pytest
from astropy.io import fits

from hierbayes.data import (
    degrade,
    gaussian_beam,
    pixel_window,
    planck_bandpowers,
    read_map,
    simulate_map,
)

MAPS = np.random.default_rng(0).normal(size=(3, 3072))
MAPS[:, 7] = hp.UNSEEN


@pytest.mark.parametrize("nest", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", [{}, {"fits_IDL": False}, {"partial": True}])
def test_every_layout_reads_as_the_same_ring_map(tmp_path, nest, dtype, form):
    stored = hp.reorder(MAPS, r2n=True) if nest else MAPS
    hp.write_map(path := tmp_path / "map.fits.gz", stored, nest=nest, dtype=dtype, **form)
    expected = np.where(MAPS == hp.UNSEEN, np.nan, MAPS.astype(dtype))
    for column, row in ((0, 0), (2, 2), ("q_polarisation", 1)):
        found = read_map(path, column)
        np.testing.assert_array_equal(found, expected[row])
        assert found.dtype == np.dtype(float)


def test_a_file_that_is_no_map_is_refused(tmp_path):
    hp.write_map(path := tmp_path / "map.fits", MAPS)
    with pytest.raises(ValueError, match=r"no column 'V'. It has \['TEMPERATURE'"):
        read_map(path, "V")
    fits.delval(path, "ORDERING", ext=1)
    with pytest.raises(ValueError, match="ORDERING must be RING or NESTED"):
        read_map(path)
    fits.writeto(path, MAPS, overwrite=True)
    with pytest.raises(ValueError, match="not a HEALPix map"):
        read_map(path)


def test_wmap_reads_as_healpy_reads_it(public):
    path = public("wmap7_nside32/wmap_band_iqumap_r9_7yr_V_v4_udgraded32.fits")
    for column in range(3):
        np.testing.assert_array_equal(read_map(path, column), hp.read_map(path, column))


def test_beams_match_healpys(public):
    np.testing.assert_allclose(gaussian_beam(300, 64), hp.gauss_beam(np.radians(5), 64))
    table = hp.read_cl(public("pixel_windows/pixel_window_n0032.fits"))
    np.testing.assert_array_equal(pixel_window(32, 64), table[0][:65])


def test_a_simulated_map_has_its_spectrum():
    cl, beam = 1 / (1 + np.arange(65.0)), gaussian_beam(200, 64)
    found = hp.anafast(simulate_map(cl, nside=32, beam=beam, seed=0), lmax=64) / (cl * beam**2)
    assert np.average(found, weights=np.arange(65) + 0.5) == pytest.approx(1, abs=4 * 2**0.5 / 65)


def test_degrading_follows_the_recipe_in_healpy():
    old, new = gaussian_beam(200, 40), gaussian_beam(900, 16)
    pixels = simulate_map(np.ones(41), nside=32, beam=old, seed=0)
    mask = np.abs(hp.pix2vec(32, np.arange(12288))[0]) > 0.3
    found = degrade(pixels, beam=old, new_beam=new, nside=8, noise=0.01, mask=mask, seed=1)
    change = np.r_[1, 1, (new / old[:17])[2:]]
    smooth = hp.alm2map(hp.almxfl(hp.map2alm(pixels, 16), change), 8)
    assert np.std(found["pixels"] - smooth) == pytest.approx(0.01, rel=0.1)
    np.testing.assert_array_equal(found["mask"], hp.ud_grade(mask * 1.0, 8) > 0.5)


def test_unseen_pixels_do_not_leak_into_a_degraded_map():
    pixels = 100 + simulate_map(1 / np.arange(1, 42) ** 2, nside=32, seed=0)
    holed = np.where(hp.pix2vec(32, np.arange(12288))[2] > 0.8, hp.UNSEEN, pixels)
    recipe = {
        "beam": None,
        "new_beam": gaussian_beam(1200, 16),
        "nside": 8,
        "noise": 0.01,
        "seed": 1,
    }
    whole, found = degrade(pixels, **recipe), degrade(holed, **recipe)
    assert 0.6 < found["mask"].mean() < 0.9
    assert np.abs(found["pixels"] - whole["pixels"])[found["mask"]].max() < 0.02
    with pytest.raises(ValueError, match="spreads the unseen pixels"):
        degrade(np.where(np.arange(12288) % 7, pixels, np.nan), **recipe)


def test_plancks_bandpowers_give_the_known_likelihood(public):
    theory = np.loadtxt(public("planck2018_plik_lite/Dl_planck2015fit.dat"))
    tt, te, ee = np.pad(theory[:, 1:].T, ((0, 0), (2, 0)))
    planck = planck_bandpowers()
    misses = planck.values - planck.binned(tt=tt, te=te, ee=ee)
    assert misses @ np.linalg.solve(planck.cov, misses) / 2 == pytest.approx(
        291.33481235418, abs=1e-6
    )
