"""Tables, maps, images and the command."""

import os
import subprocess
import sys
from importlib import import_module as load
from pathlib import Path

import numpy as np

import hierbayes as hb
from jobs.registry import job


def line_table(rows, rng):
    """A line with a random slope, origin, scatter and size of errors."""
    errors = rng.uniform(0.05, 0.4) * rng.lognormal(0, 0.4, (2, rows))
    true_x = rng.normal(rng.uniform(-3, 3), 1, rows)
    true_y = rng.normal(rng.uniform(-2, 2) + rng.uniform(0.5, 2) * true_x, rng.uniform(0.3, 0.8))
    x, y = rng.normal([true_x, true_y], errors)
    return load("pandas").DataFrame({"x": x, "x_err": errors[0], "y": y, "y_err": errors[1]})


@job(50_000, peer="pandas or astropy")
def tables(step, rows, rng):
    import pandas as pd
    from astropy.table import Table

    table = line_table(rows, rng).assign(name=[f"J{i:07}" for i in range(rows)])
    table.to_csv("t.csv", index=False)
    table.to_csv("t.txt", index=False, sep=" ")
    table.to_csv("commas.csv", index=False, sep=";", decimal=",")
    table.to_parquet("t.parquet")
    table[: rows // 10].to_excel("t.xlsx", index=False)
    Table.from_pandas(table).write("t.fits")
    peers = {
        "t.csv": pd.read_csv,
        "t.txt": lambda path: pd.read_csv(path, sep=r"\s+"),
        "commas.csv": lambda path: pd.read_csv(path, sep=";", decimal=","),
        "t.xlsx": pd.read_excel,
        "t.parquet": pd.read_parquet,
        "t.fits": lambda path: Table.read(path, character_as_bytes=False).to_pandas(),
    }
    kinds = "CSV", "spaces", "decimal commas", "xlsx, a tenth of the rows", "Parquet", "FITS"
    for kind, (path, peer) in zip(kinds, peers.items(), strict=True):
        step(f"`read_table`: {kind}", lambda p=path: hb.read_table(p), lambda p=path, f=peer: f(p))
    step("`Measured`", lambda: hb.Measured(table["y"], table["y_err"]))


@job(1000, peer="a PyMC script")
def command(step, rows, rng):
    line_table(rows, rng).to_csv("t.csv", index=False)
    run = [Path(sys.executable).with_name("hierbayes")]
    step("`hierbayes --help`", lambda: subprocess.run([*run, "--help"], check=True))
    options = ["fit", "t.csv", "--x", "x", "--x-err", "x_err", "--y", "y", "--y-err", "y_err"]
    script = (
        "import arviz as az, pandas as pd, pymc as pm; from scripts.by_hand import marginalised\n"
        "model = marginalised(*pd.read_csv('t.csv').to_numpy().T, fused=True)\n"
        "fit = pm.sample(model=model, chains=4, progressbar=False)\n"
        "print(az.summary(fit)); fit.to_netcdf('fit.nc')\n"
        "az.plot_pair(fit).savefig('pair.png'); az.plot_trace(fit).savefig('trace.png')"
    )
    step(
        "`hierbayes fit`",
        lambda: subprocess.run([*run, *options], check=True),
        lambda: subprocess.run([sys.executable, "-c", script], check=True),
    )


@job(128, "nside", "healpy", large=512)
def maps(step, nside, rng):
    import healpy

    lmax = 2 * nside
    cl = rng.uniform(1, 2) / np.arange(1, lmax + 2) ** 2
    beam, wide = (hb.data.gaussian_beam(arcmin / nside, lmax) for arcmin in (6000, 24_000))
    step(
        "`simulate_map`",
        lambda: hb.data.simulate_map(cl, nside=nside, beam=beam),
        lambda: healpy.synfast(cl * beam**2, nside, lmax),
    )
    healpy.write_map("map.fits", pixels := healpy.synfast(cl, nside), nest=True)
    step("`read_map`", lambda: hb.data.read_map("map.fits"), lambda: healpy.read_map("map.fits"))
    low = {"beam": beam, "new_beam": wide, "nside": nside // 4, "noise": 0.1}

    def by_hand():
        alm = healpy.almxfl(healpy.map2alm(pixels, nside // 2), wide / beam)
        return rng.normal(healpy.alm2map(alm, nside // 4), 0.1)

    step("`degrade`", lambda: hb.data.degrade(pixels, **low), by_hand)


@job(1, "calls", large=10)
def shipped_data(step, calls, rng):
    step("`example`", lambda: [hb.data.example() for _ in range(calls)])
    step("`gaussian_beam`", lambda: [hb.data.gaussian_beam(5, 3000) for _ in range(calls)])
    if os.environ.get("HIERBAYES_DATA"):
        name = "clusters/cluster_data.txt"
        step("`fetch`", lambda: [hb.data.fetch(name) for _ in range(calls)])
        step("`pixel_window`", lambda: [hb.data.pixel_window(64, 128) for _ in range(calls)])
        step("`planck_bandpowers`", lambda: [hb.data.planck_bandpowers() for _ in range(calls)])


@job(40_000, "pixels")
def images(step, pixels, rng):
    from scipy.ndimage import gaussian_filter

    side = int(pixels**0.5)
    first, second = np.tanh(30 * gaussian_filter(rng.normal(size=(2, side, side)), (0, 4, 4)))
    learn = hb.learned.learn_image_prior
    prior = step("`learn_image_prior`", lambda: learn([first], components=50, patches=2 * pixels))
    noisy, kernel = rng.normal(second, 0.1), np.outer(*[[1, 4, 6, 4, 1]] * 2)
    step("`restore`", lambda: prior().restore(noisy, 0.1))
    step("`restore`, with a blur", lambda: prior().restore(noisy, 0.1, kernel=kernel))
