"""Decide whether draws can be trusted, and say why not."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pymc as pm
import xarray as xr

from hierbayes.sampling.labels import component_variables

MAX_RHAT = 1.01
MIN_ESS = 400
_PIECE = 2**20


class ConvergenceError(RuntimeError):
    """Sampling did not converge. The draws, which must not be reported, are in ``fit``."""

    def __init__(self, message: str, fit: xr.DataTree | None = None) -> None:
        super().__init__(message)
        self.fit = fit


class ConvergenceWarning(UserWarning):
    """A run of fixed length, or an interrupted one, has not converged."""


@dataclass
class Verdict:
    """The worst diagnostics over all variables.

    ``faults`` are the problems that a longer run would not cure, each with its advice. It is
    hopeless if the fault is in the likelihood itself, which no other method would cure.
    """

    rhat: tuple[float, str] = (1.0, "")
    ess: tuple[float, str] = (np.inf, "")
    divergences: int = 0
    faults: list[str] = field(default_factory=list)
    is_hopeless: bool = False
    caveats: list[str] = field(default_factory=list)

    @property
    def is_sound(self) -> bool:
        """Whether the draws need nothing but, perhaps, more length."""
        return not (self.faults or self.divergences)

    @property
    def shortfall(self) -> float:
        """Roughly how many times longer the run needs to be."""
        return max(MIN_ESS / max(self.ess[0], 1e-3), (self.rhat[0] - 1) / (MAX_RHAT - 1))

    @property
    def problems(self) -> list[str]:
        """Everything that is wrong, in plain words."""
        problems = list(self.faults)
        if self.divergences:
            problems.append(
                f"{self.divergences} trajectories diverged, so a narrow part of the posterior may "
                "be missing. Look for a scale parameter near zero or a hard edge in the density, "
                "and reparameterise it or tighten its prior."
            )
        if not self.rhat[0] < MAX_RHAT:
            problems.append(
                f"The chains disagree about {self.rhat[1]}: R-hat is {self.rhat[0]:.3f}, and must "
                f"be below {MAX_RHAT}. If longer runs do not help, look for several peaks, an "
                "improper posterior or parameters that the data cannot tell apart."
            )
        if self.ess[0] < MIN_ESS:
            problems.append(
                f"{self.ess[1]} has {self.ess[0]:.0f} effective draws, and needs {MIN_ESS}. "
                "Run longer, or try another method."
            )
        return problems


def judge(
    model: pm.Model, variables: Mapping[str, np.ndarray], must_move: list[str], divergences: int
) -> Verdict:
    """Check arrays of shape (chain, draw, ...). Those in ``must_move`` may not be constant.

    A mixture with a spare component can describe one population in several ways, between which
    chains seldom move. That does no harm if they agree on everything else.
    """
    apart = component_variables(model)
    verdict = _judge({n: v for n, v in variables.items() if n not in apart}, must_move, divergences)
    own = {name: values for name, values in variables.items() if name in apart}
    if own and _judge(own, [], 0).shortfall > 1:
        verdict.caveats.append(
            f"The mixture's separate components ({', '.join(own)}) have not converged, so do not "
            "quote them. The rest of the fit does not depend on that. If they matter, try fewer."
        )
    return verdict


def _judge(variables: Mapping[str, np.ndarray], must_move: list[str], divergences: int) -> Verdict:
    verdict = Verdict(divergences=divergences)
    chains, draws = next(iter(variables.values())).shape[:2]
    if draws < 8:
        return Verdict(rhat=(np.inf, "everything"), ess=(0.0, "Every variable"))
    if chains < 2:
        verdict.faults.append("One chain cannot show convergence. Run at least two.")
    for name, values in variables.items():
        rhat, bulk, tail = diagnose(values)
        if np.isnan(bulk).all():
            if name in must_move and bulk.size:
                verdict.faults.append(f"{name} never moved. Look for a constraint that pins it.")
            continue
        verdict.rhat = max(verdict.rhat, (float(np.fmax.reduce(rhat, axis=None, initial=1)), name))
        verdict.ess = min(verdict.ess, (float(np.nanmin([bulk, tail])), name))
    return verdict


def diagnose(values: np.ndarray) -> np.ndarray:
    """Return ArviZ's R-hat, bulk ESS and tail ESS for each element of a (chain, draw, ...) array.

    They are NaN for elements that are constant or hold NaN. ArviZ ranks the same draws three
    times over, which can take longer than sampling did, so it is handed them already ranked.
    """
    chains, draws = values.shape[:2]
    series = values.reshape(chains, draws, -1).transpose(2, 0, 1)
    result = np.full((3, len(series)), np.nan)
    (varying,) = np.nonzero(series.max(axis=(1, 2)) > series.min(axis=(1, 2)))
    step = max(1, _PIECE // (chains * draws))
    for start in range(0, len(varying) if draws >= 8 else 0, step):
        piece = varying[start : start + step]
        result[:, piece] = _diagnose(np.ascontiguousarray(series[piece], dtype=float))
    return result.reshape(3, *values.shape[2:])


def _diagnose(series: np.ndarray) -> list[np.ndarray]:
    from arviz_stats.base import array_stats

    half = series.shape[2] // 2
    split = np.concatenate([series[..., :half], series[..., -half:]], axis=2)
    with np.errstate(all="ignore"):
        scores, median = _normal_scores(split)
        folded, _ = _normal_scores(np.abs(split - median))
        rhat = np.fmax(*(array_stats.rhat(z, method="split") for z in (scores, folded)))
        tail = array_stats.ess(series, method="tail", prob=(0.05, 0.95))
        # ArviZ's own functions differ over where a tail starts. Near the limit, satisfy both.
        if (near := tail < 2.5 * MIN_ESS).any():
            tail[near] = np.fmin(
                tail[near], array_stats.ess(series[near], method="tail", prob=0.89)
            )
        return [rhat, array_stats.ess(scores, method="mean"), tail]


@lru_cache(maxsize=2)
def _rank_quantiles(size: int) -> np.ndarray:
    from scipy.special import ndtri

    # Ties share their mean rank, so ranks come in half steps.
    lower = ndtri((np.arange(2, size + 2) / 2 - 3 / 8) / (size + 1 / 4))
    return np.concatenate([lower, -lower[-2::-1]])


def _normal_scores(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Replace each series by the normal quantiles of its ranks. Return those, and its median."""
    flat = series.reshape(len(series), -1)
    size = flat.shape[1]
    quantiles = _rank_quantiles(size)
    scores, median = np.empty_like(flat), np.empty((len(flat), 1, 1))
    for k, row in enumerate(flat):
        order = row.argsort()
        ordered = row[order]
        edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
        scores[k, order] = quantiles[edges[:-1] + edges[1:] - 1].repeat(np.diff(edges))
        median[k] = (ordered[(size - 1) // 2] + ordered[size // 2]) / 2
    return scores.reshape(series.shape), median
