"""Pictures of a sky: its spectrum, and its maps."""

from typing import Any

import numpy as np

from hierbayes.distributions.protocol import MapSketch, SpectrumSketch
from hierbayes.results.modes import peak

_WIDTH = 480


def draw_spectrum(ax: Any, sketch: SpectrumSketch, colour: str) -> None:
    """Draw each band's mode and interval, and the level of the noise."""
    mode, low, high = np.transpose([peak(draws) for draws in sketch.draws.T])
    centre, half = (sketch.first + sketch.last) / 2, (sketch.last - sketch.first) / 2
    style = {"ms": 3, "elinewidth": 0.8, "color": colour, "label": "mode, 68%"}
    ax.errorbar(centre, mode, [mode - low, high - mode], half, "o", **style)
    ax.plot(*sketch.noise, ":", color="0.3", label="noise")
    # Where the noise swamps the signal, limits run to any height.
    measured = high[low > 0.25 * high]
    ax.set_ylim(0, min(1.1 * high.max(), 2 * measured.max() if measured.size else np.inf))
    ax.set(xlabel="ℓ", ylabel="ℓ(ℓ + 1) $C_ℓ$ / 2π")
    ax.legend(frameon=False)


def draw_maps(ax: Any, sketch: MapSketch) -> None:
    """Draw the maps two abreast, in Mollweide's projection. Those with both signs share a scale."""
    x, y = np.meshgrid(np.linspace(-1, 1, _WIDTH), np.linspace(1, -1, _WIDTH // 2))
    inside = x**2 + y**2 < 1
    angle = np.arcsin(y[inside])
    colatitude = np.arccos((2 * angle + np.sin(2 * angle)) / np.pi)
    longitude = -np.pi * x[inside] / np.cos(angle) % (2 * np.pi)
    places = sketch.locate(np.column_stack([colatitude, longitude]))
    reach = np.nanpercentile(np.abs(next(iter(sketch.maps.values()))), 99.5)
    ax.set_axis_off()
    rows = -(-len(sketch.maps) // 2)
    for i, (title, values) in enumerate(sketch.maps.items()):
        image = np.full(x.shape, np.nan)
        image[inside] = values[places]
        left, bottom = i % 2 * 0.55 - 0.1, 1 - (i // 2 + 0.82) / rows * 1.1
        own = ax.inset_axes([left, bottom, 0.52, 0.85 / rows])
        signed = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
        own.imshow(np.where(inside, 0.0, np.nan), cmap="gray", vmin=-3, vmax=2)
        shown = own.imshow(image, **(signed if np.nanmin(values) < 0 else {"vmin": 0}))
        own.set_axis_off()
        own.set_title(title, fontsize=9, pad=2)
        bar = ax.figure.colorbar(shown, cax=own.inset_axes([1.02, 0.1, 0.025, 0.8]))
        bar.ax.tick_params(labelsize=7)
