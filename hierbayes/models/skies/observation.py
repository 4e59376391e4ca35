"""Check a map and what goes with it, and refuse any setup that would give a wrong spectrum."""

from collections.abc import Collection, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from hierbayes.data.columns import orthonormaliser
from hierbayes.data.maps import as_beam, as_map, as_mask, nside_of
from hierbayes.kernels.harmonics import Degrees, Synthesis, pixelisation
from hierbayes.models.skies.filtering import Filter

# How many times the map's rms a template may contribute, at one sd of its prior.
_TEMPLATE_WIDTH = 100.0


def observe(
    pixels: Any,
    noise: Any,
    mask: Any,
    beam: Any,
    lmax: Any,
    marginalise: Collection[str],
    templates: Mapping[str, Any],
) -> tuple[Filter, dict[str, float]]:
    """Return the observation, and the sd of each template's prior by its name."""
    unit = getattr(pixels, "unit", None)
    pixels = as_map(pixels, "pixels")
    nside, size = nside_of(len(pixels), "pixels"), len(pixels)
    lmax = 2 * nside if lmax is None else lmax
    if not (isinstance(lmax, Integral) and 2 <= int(lmax) < 3 * nside):
        raise ValueError(
            f"lmax: a map of nside {nside} supports whole numbers from 2 to {3 * nside - 1}, "
            f"not {lmax!r}."
        )
    beam = as_beam(beam, "beam", int(lmax))[2:]
    noise = as_map(noise, "noise", size, unit, may_be_scalar=True)
    (seen,) = np.nonzero(as_mask(mask, size) & ~np.isnan(pixels) & (np.abs(noise) < np.inf))
    if len(seen) < 12:
        raise ValueError(
            f"Only {len(seen)} pixels are observed. The mask must be true where the sky is seen, "
            "and the pixels and their noise must be known there."
        )
    if (bad := seen[noise[seen] <= 0]).size:
        raise ValueError(
            f"noise: must be a positive sd, but is {noise[bad[0]]:g} in pixel {bad[0]} and "
            f"{len(bad) - 1} others. Mask them. A map with no noise needs some added: see "
            "hb.data.degrade."
        )
    pixels, noise = pixels[seen], noise[seen]

    shapes = _templates(nside, seen, marginalise, templates)
    rms = np.sqrt(np.mean(pixels**2 + noise**2))
    # An amplitude must be large where its template is nearly a combination of the others.
    sizes = np.linalg.norm(orthonormaliser("templates", shapes, 1e-5), axis=0) if shapes else []
    sds = {
        name: float(_TEMPLATE_WIDTH * rms * size) for name, size in zip(shapes, sizes, strict=True)
    }
    scaled = np.reshape([sds[name] * shape for name, shape in shapes.items()], (-1, len(seen)))
    harmonics = Synthesis(nside, Degrees(2, int(lmax)))
    return Filter(harmonics, beam, seen, pixels, noise, scaled), sds


def _templates(
    nside: int, seen: np.ndarray, marginalise: Collection[str], given: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    marginalise = {marginalise} if isinstance(marginalise, str) else {*(marginalise or ())}
    if unknown := marginalise - {"monopole", "dipole"}:
        raise ValueError(f'marginalise: may hold "monopole" and "dipole", not {sorted(unknown)}.')
    if not isinstance(given, Mapping):
        raise ValueError('templates: give a dict of maps by name, as in {"dust": dust_map}.')
    found = {"monopole": np.ones(len(seen))} if "monopole" in marginalise else {}
    if "dipole" in marginalise:
        axes = pixelisation(nside).pix2vec(seen).T
        found |= {f"dipole_{name}": axis for name, axis in zip("xyz", axes, strict=True)}
    for name, template in given.items():
        label = f"templates[{name!r}]"
        if name in found:
            raise ValueError(f"{label}: that name is taken.")
        found[str(name)] = values = as_map(template, label, 12 * nside**2)[seen]
        if not np.isfinite(values).all():
            raise ValueError(f"{label}: is unknown in some observed pixels. Mask them.")
    return found
