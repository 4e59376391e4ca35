"""Denoise Set12 at σ = 25, with a prior trained on 400 other images. It needs scikit-image.

python benchmarks/images.py FOLDER [FILE_FOR_THE_PRIOR]

The folder holds Set12/ and Train400/, as distributed by Zhang et al. (2017).
"""

import timing  # noqa: F401, I001

import sys
import time
from pathlib import Path

import numpy as np
from skimage import io, restoration

import hierbayes as hb


def read(name):
    return [io.imread(path) for path in sorted(Path(sys.argv[1], name).glob("*.png"))]


start = time.process_time()
prior = hb.learned.learn_image_prior(read("Train400"), seed=1)
print(f"Training: {time.process_time() - start:.0f} s")
if len(sys.argv) > 2:
    prior.save(sys.argv[2], overwrite=True)

methods = {
    "hierbayes": lambda noisy: prior.restore(noisy, 25),
    "non-local means": lambda noisy: restoration.denoise_nl_means(noisy, 5, 6, 0.7 * 25, sigma=25),
}
for name, method in methods.items():
    rng, scores, seconds = np.random.default_rng(1), [], {}
    for clean in read("Set12"):
        noisy, start = rng.normal(clean, 25), time.process_time()
        error = method(noisy).clip(0, 255) - clean
        seconds.setdefault(len(clean), []).append(time.process_time() - start)
        scores.append(10 * np.log10(255**2 / np.mean(error**2)))
    times = ", ".join(f"{max(spent):.2f} s at most for {side}²" for side, spent in seconds.items())
    print(f"{name}: {np.mean(scores):.2f} dB; {times}")
