# %% [markdown]
# # What did the picture look like?
#
# Noise and blur have a simple likelihood. All the difficulty is in the prior: what do images look
# like? Zoran & Weiss (2011) fitted a mixture of Gaussians to small patches, and asked for the image
# near the data in which every patch is likely. The result is one image, a point estimate with no
# error bars. This study uses the photographs that come with `scikit-image`.
#
# ## The prior
#
# It never sees the photograph that we will restore. A larger one, from more images, does better.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import signal
from skimage import data, metrics, restoration

import hierbayes as hb

plt.rcParams["figure.dpi"] = 60
rng = np.random.default_rng(1)
training = [data.astronaut(), data.coffee(), data.chelsea(), data.rocket(), data.coins()]
prior = hb.learned.learn_image_prior(training, components=60, patches=600_000, seed=1)

# %% [markdown]
# ## Denoising and deblurring
#
# The first copy has noise of 25 grey levels. The second is smeared along a curve, as by a shaking
# camera, and has noise of 2. The blur brings in light from beyond the frame, as it would in life.

# %%
whole, reach = data.camera()[60:330, 120:390], 7
clean = whole[reach:-reach, reach:-reach]
noisy = rng.normal(clean, 25)

time = np.linspace(-1, 1, 200)
kernel = np.histogram2d(7 * time, 8 * time**2 - 3, 15, [(-7.5, 7.5)] * 2)[0] / len(time)
blurred = rng.normal(signal.convolve(whole, kernel, "valid"), 2)

ours = [prior.restore(noisy, 25), prior.restore(blurred, 2, kernel=kernel)]

# %% [markdown]
# ## The result
#
# We compare non-local means and a Wiener filter, each with the setting that the clean image says is
# best. The measure is the peak signal-to-noise ratio, in dB.


# %%
def psnr(image):
    return metrics.peak_signal_noise_ratio(clean, image.clip(0, 255), data_range=255)


padded = np.pad(blurred, 30, "edge")
others = [
    [restoration.denoise_nl_means(noisy, 5, 6, h, sigma=25) for h in (12, 15, 18, 21)],
    [
        restoration.wiener(padded, kernel, b, clip=False)[30:-30, 30:-30]
        for b in np.geomspace(1e-3, 1, 10)
    ],
]
images = {
    "data": [noisy, blurred],
    "classical": [max(found, key=psnr) for found in others],
    "EPLL": ours,
}
table = pd.DataFrame({name: [*map(psnr, pair)] for name, pair in images.items()}, ["noise", "blur"])
print(table.round(2))
assert (table["EPLL"] > table["classical"] + 0.3).all()

figure, axes = plt.subplots(2, 3, figsize=(10, 7), layout="constrained")
for column, (name, pair) in zip(axes.T, images.items(), strict=True):
    for axis, image in zip(column, pair, strict=True):
        axis.imshow(image, cmap="gray", vmin=0, vmax=255)
        axis.set(title=f"{name}: {psnr(image):.1f} dB", xticks=[], yticks=[])
plt.show()
