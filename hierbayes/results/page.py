"""The one-page HTML report."""

import base64
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pymc as pm
import xarray as xr

from hierbayes.data.files import PathLike, replacing
from hierbayes.distributions import likelihoods
from hierbayes.results.findings import findings
from hierbayes.results.plots import (
    plot_autocorrelation,
    plot_corner,
    plot_sketches,
    plot_traces,
    sketches,
)
from hierbayes.results.priors import describe_priors
from hierbayes.results.summaries import rounded, summary
from hierbayes.sampling.convergence import MAX_RHAT, MIN_ESS, judge
from hierbayes.sampling.pairing import check_pair, divergences


def report(model: pm.Model, fit: xr.DataTree, path: PathLike) -> Path:
    """Write one self-contained HTML page about a fit of any PyMC model, and return its path.

    It holds the convergence verdict, medians with 16th and 84th percentiles, the data with the
    fitted band, corner, trace and autocorrelation plots, a predictive check, the priors and the
    fit's sensitivity to them, the seed and the versions. A file already at ``path`` is replaced.
    """
    import jinja2

    check_pair(model, fit)
    posterior = fit["posterior"].to_dataset().transpose("chain", "draw", ...)
    variables = {str(name): values.values for name, values in posterior.data_vars.items()}
    # Judged afresh, because the fit may have been cut since, or come from another sampler.
    verdict = judge(model, variables, [], divergences(fit))
    problems = dict.fromkeys([*fit.attrs.get("problems", "").splitlines(), *verdict.problems])

    table = summary(fit)
    listed = {label.partition("[")[0] for label in table.index}
    parts = likelihoods(model)
    panels = {name: sketches(model, fit, name) for name in parts}
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        attrs=fit.attrs,
        sizes=posterior.sizes,
        verdict=verdict,
        problems=problems,
        caveats=verdict.caveats,
        max_rhat=MAX_RHAT,
        min_ess=MIN_ESS,
        table=rounded(table),
        unlisted=[name for name in variables if name not in listed],
        findings=[] if problems else findings(model, fit),
        priors=describe_priors(model),
        notes=[
            f"{name}: " * bool(name) + note
            for name, part in parts.items()
            for note in part.notes(model)
        ],
        fits={
            name: (
                _picture(partial(plot_sketches, p)),
                " ".join(dict.fromkeys(s.caption for s in p)),
            )
            for name, p in panels.items()
            if p
        },
        corner=_picture(partial(plot_corner, fit)),
        traces=_picture(partial(plot_traces, fit)),
        autocorrelation=_picture(partial(plot_autocorrelation, fit)),
    )
    with replacing(path) as file:
        file.write_text(page, encoding="utf-8")
    return Path(path)


def _picture(plot: Callable[..., Any]) -> str:
    from matplotlib.figure import Figure

    figure, buffer = Figure(), io.BytesIO()
    plot(figure=figure)
    figure.savefig(buffer, format="png", dpi=120)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
