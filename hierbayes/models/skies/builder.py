"""The `sky` builder."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor

from hierbayes.distributions.gaussian_noise import GaussianNoise
from hierbayes.distributions.laws import law_rv
from hierbayes.distributions.sky import IsotropicNormal
from hierbayes.kernels.linear import Linear
from hierbayes.models.drafts import Draft
from hierbayes.models.skies.field import SkyField
from hierbayes.models.skies.observation import observe
from hierbayes.models.skies.pilot import estimate
from hierbayes.models.skies.posterior import SkyPosterior
from hierbayes.models.skies.spectra import Bandpowers, Parametric, Powers, to_dl
from hierbayes.sampling.executors import one_blas_thread

# How many times the map's variance one multipole may hold, under the default prior.
_CEILING = 1000.0


def sky(
    pixels: Any,
    *,
    noise: Any,
    mask: Any = None,
    beam: Any = None,
    lmax: int | None = None,
    spectrum: Bandpowers | Callable[..., Any] | None = None,
    marginalise: Collection[str] = ("monopole", "dipole"),
    templates: Mapping[str, Any] | None = None,
    keep_sky: bool = False,
    priors: Mapping[str, Any] | None = None,
    name: str = "",
) -> pm.Model:
    """Build the power spectrum behind a masked, noisy, beam-smoothed HEALPix map.

    ::

        a_ℓm    ~ Normal(0, √C_ℓ)                  for ℓ from 2 to lmax
        pixel_p ~ Normal(Σ b_ℓ a_ℓm Y_ℓm(p) + Σ amplitude_k · template_k(p), noise_p)

    The variables ``cl`` and ``dl`` = ℓ(ℓ + 1) C_ℓ / 2π lie on the dim ``ell``. By default each C_ℓ
    is uniform, from zero to where that multipole alone would give 1,000 times the map's
    variance. The amplitudes are integrated out, under Gaussians 100 times as wide as the map.

    Parameters
    ----------
    pixels
        The map, in RING order. UNSEEN and NaN count as masked.
    noise
        The sd of each pixel's independent noise in the map's unit, as a number or a map.
    mask
        True, or 1, where the sky is observed.
    beam
        The whole transfer function b_ℓ from ℓ = 0, with any pixel window. By default it is 1.
    lmax
        The map must have no power above it. By default it is 2 · nside.
    spectrum
        `Bandpowers`, or a PyTensor function ``f(ell, **parameters)`` that returns C_ℓ. Each of its
        parameters needs an entry in ``priors``.
    marginalise
        Which of ``"monopole"`` and ``"dipole"`` are templates.
    templates
        Maps of foregrounds by name, as the beam shows them.
    keep_sky
        Store every draw of ``alm`` in the fit. `latents` needs none.
    priors, name
        As for `regression`. A free spectrum takes a prior on ``cl`` or on ``dl``.

    Examples
    --------
    >>> import hierbayes as hb
    >>> pixels = hb.data.simulate_map(np.ones(9), nside=8, noise=0.5, seed=1)
    >>> fit = hb.sample(hb.sky(pixels, noise=0.5, lmax=8), seed=1)
    >>> fit.posterior["cl"].sizes["ell"]
    7
    """
    draft = Draft(name, priors)
    seen, sds = observe(pixels, noise, mask, beam, lmax, marginalise, templates or {})
    degrees = seen.degrees
    draft.coords |= {"ell": degrees.ell.tolist(), "mode": degrees.shape[0], "pixel": len(seen.seen)}
    if spectrum is None or isinstance(spectrum, Bandpowers):
        form: Powers | Parametric = Powers(draft, degrees.ell, spectrum)
    elif callable(spectrum):
        form = Parametric(draft, degrees.ell, spectrum)
    else:
        raise ValueError(
            "spectrum: expected hb.models.Bandpowers or a function of ell and parameters. For "
            'known values or your own variable, use priors={"cl": ...}.'
        )
    draft.hold("pixel_index", seen.seen, "pixel")
    draft.hold("pixel_values", seen.pixels, "pixel")
    draft.hold("noise", seen.noise, "pixel")
    draft.hold("beam", seen.beam, "ell")
    if sds:
        draft.coords["template"] = list(sds)
        draft.hold("template_sd", list(sds.values()), "template")
        shapes = seen.templates / draft.held("template_sd")[:, None]
        draft.hold("templates", shapes, "template", "pixel")
    draft.derived += [key for key in ("cl", "dl", "alm", "pixels") if key != form.name]
    draft.check()

    with one_blas_thread():
        pilot = estimate(seen)
        cleaned = seen.residuals(0 * pilot.alm) * seen.noise
    variance = np.mean(cleaned**2 + seen.noise**2)
    form.guide(pilot, _CEILING * 4 * np.pi * variance / ((2 * degrees.ell + 1) * seen.beam**2))

    with draft.model as model:
        draft.add()
        scope, cl = draft.scope, form.cl()
        for key, values in {"cl": cl, "dl": cl * to_dl(degrees.ell)}.items():
            if key != form.name:
                pm.Deterministic(key, values, dims=draft.dims("ell"))
        guides = seen.sensitivity, pilot.alm, pilot.modes, pilot.noise, pilot.power
        shared = (pytensor.shared(values, shape=values.shape) for values in guides)
        alm = law_rv(IsotropicNormal._make([scope["cl"], *shared, degrees]))
        alm = model.register_rv(alm, "alm", dims=draft.dims("mode"))
        smoothed = Linear(seen.harmonics)(Linear(degrees)(scope["beam"]) * alm)
        law = GaussianNoise(
            smoothed[scope["pixel_index"]],
            1 / scope["noise"],
            scope["template_sd"][:, None] * scope["templates"] if sds else None,
            anchor=(scope["pixel_values"], len(sds)),
        )
        field = SkyField(model.prefix, scope.names, seen.harmonics, keep_sky, form.bands)
        offers = SkyPosterior(
            model.prefix,
            scope.names,
            field,
            tuple(map(model.name_for, draft.parameters)),
            tuple(map(model.name_for, draft.scaled)),
        )
        model.register_rv(
            law_rv(law, offers), "pixels", observed=scope["pixel_values"], dims=draft.dims("pixel")
        )
    return draft.result
