"""`sample`: run a method's attempts until one converges."""

import secrets
import warnings
from collections.abc import Mapping
from concurrent.futures import Executor
from numbers import Integral
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from hierbayes.distributions import likelihoods
from hierbayes.sampling.attempts import Attempt, Method, Setup
from hierbayes.sampling.auto import Auto
from hierbayes.sampling.chains import STATISTICS, Chain
from hierbayes.sampling.convergence import ConvergenceError, ConvergenceWarning, judge
from hierbayes.sampling.draws import PosteriorDraws
from hierbayes.sampling.executors import extend, one_blas_thread
from hierbayes.sampling.gibbs import Gibbs
from hierbayes.sampling.hamiltonian import HMC, NUTS
from hierbayes.sampling.metropolis import Metropolis
from hierbayes.sampling.scaled_priors import scaled_prior_faults
from hierbayes.sampling.trees import as_tree

_METHODS: dict[str, Method] = {
    "auto": Auto(),
    "metropolis": Metropolis(),
    "gibbs": Gibbs(),
    "hmc": HMC(),
    "nuts": NUTS(),
}
_FIRST_DRAWS = 1000
_CHECKED_DRAWS = 100
# A run is not extended beyond 2 GB of draws.
_MOST_NUMBERS = 2**28


def sample(
    model: pm.Model | None = None,
    *,
    method: str | Method = "auto",
    draws: int | None = None,
    chains: int = 4,
    seed: int | None = None,
    executor: Executor | None = None,
    tune: int | None = None,
    start: Mapping[str, Any] | None = None,
    keep_warmup: bool = False,
) -> xr.DataTree:
    """Sample any PyMC model until R-hat < 1.01, bulk and tail ESS ≥ 400 and nothing diverges.

    Parameters
    ----------
    model
        By default, the model of the enclosing ``with`` block.
    method
        ``"auto"``, ``"metropolis"``, ``"gibbs"``, ``"hmc"``, ``"nuts"``, or one of the option
        objects in `hierbayes.sampling`.
    draws
        Make exactly this many draws per chain, and only warn if they have not converged.
    chains
        The number of independent chains.
    seed
        It fixes the draws, on any number of cores. By default one is made up, and recorded.
    executor
        Any ``concurrent.futures.Executor``, to run the chains on.
    tune
        The number of warm-up draws per chain, if not the method's own.
    start
        Values by variable name at which all chains start, rather than around the peaks.
    keep_warmup
        Also return the groups ``warmup_posterior`` and ``warmup_sample_stats``.

    Returns
    -------
    xarray.DataTree
        The fit. Its ``attrs`` hold ``method``, ``reason``, ``converged``, ``problems``, ``seed``
        and ``versions``. After Ctrl-C it holds the finished draws, and a warning says so.

    Raises
    ------
    ConvergenceError
        With advice, and the draws as its ``fit``.

    Examples
    --------
    >>> with pm.Model():
    ...     rate = pm.Gamma("rate", 2, 1)
    ...     counts = pm.Poisson("counts", rate, observed=[3, 5, 4])
    ...     fit = sample(seed=1)
    >>> round(float(fit.posterior["rate"].mean()), 1)
    3.5
    """
    model = pm.modelcontext(model).root
    chosen = _METHODS.get(method) if isinstance(method, str) else method
    if chosen is None or not hasattr(chosen, "attempts") or isinstance(chosen, type):
        raise ValueError(
            f"method must be one of {[*_METHODS]} or an option object, not {method!r}."
        )
    _check_count("draws", draws, 1)
    _check_count("chains", chains, 1 if draws else 2)
    _check_count("tune", tune, 0)
    _check_count("seed", seed, 0)
    if not model.free_RVs:
        raise ValueError("The model has no free variables to sample.")
    seed = secrets.randbits(32) if seed is None else int(seed)

    history: list[Attempt] = []
    interrupted = False
    with one_blas_thread():
        setup = Setup(model, chains, tune, start, np.random.default_rng(seed))
        try:
            for attempt in chosen.attempts(setup):
                history.append(attempt)
                _run(attempt, setup, draws, executor)
                # At a fixed length, only "auto" tries again, and not for mere shortness.
                is_final = draws and (attempt.verdict.is_sound or not isinstance(chosen, Auto))
                if is_final or attempt.verdict.is_hopeless or not attempt.verdict.problems:
                    break
        except (KeyboardInterrupt, SystemError) as error:
            history = [a for a in history if any(chain.length for chain in a.chains)]
            if not history or not _is_ctrl_c(error):
                raise
            interrupted = True
            _assess(history[-1], setup)
        fit = _as_fit(history, seed, keep_warmup, interrupted)

    advice = "".join(f"\n- {problem}" for problem in history[-1].verdict.problems)
    for caveat in history[-1].verdict.caveats if not advice else ():
        warnings.warn(caveat, ConvergenceWarning, stacklevel=2)
    if interrupted:
        size = "{chain} chain(s) of {draw} draws".format_map(fit["posterior"].sizes)
        warnings.warn(f"Interrupted: keeping {size}.{advice}", ConvergenceWarning, stacklevel=2)
    elif advice and draws and not history[-1].verdict.is_hopeless:
        warnings.warn(f"These draws have not converged.{advice}", ConvergenceWarning, stacklevel=2)
    elif advice:
        raise ConvergenceError(f"Sampling did not converge. The draws are in .fit.{advice}", fit)
    return fit


def _is_ctrl_c(error: BaseException | None) -> bool:
    """Inside a compiled function, Ctrl-C surfaces as the cause of a SystemError."""
    return isinstance(error, KeyboardInterrupt) or (
        error is not None and _is_ctrl_c(error.__cause__)
    )


def _check_count(name: str, value: Any, least: int) -> None:
    if value is not None and not (isinstance(value, Integral) and int(value) >= least):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def _run(attempt: Attempt, setup: Setup, draws: int | None, executor: Executor | None) -> None:
    """Run to the given length, or for as long as more length can bring convergence."""
    length = draws or _FIRST_DRAWS
    while True:
        extend(attempt.chains, length, executor, f"Sampling ({attempt.method})")
        _assess(attempt, setup)
        verdict = attempt.verdict
        per_draw = sum(values[:, 0].size for values in attempt.variables.values())
        longest = min(attempt.longest, _MOST_NUMBERS // per_draw)
        # Diagnostics of a short run are noisy, so the forecast must be well out of reach.
        is_hopeless = length * verdict.shortfall > 3 * longest or length >= longest
        if draws or not verdict.problems or not verdict.is_sound or is_hopeless:
            return
        growth = np.clip(1.3 * verdict.shortfall, 1.5, 8)
        length = min(int(length * growth / 100) * 100, longest)


def _assess(attempt: Attempt, setup: Setup) -> None:
    """Fill in the attempt's variables and verdict, from the largest block of finished draws."""
    lengths = sorted((chain.length for chain in attempt.chains), reverse=True)
    length = lengths[int(np.argmax(np.array(lengths) * np.arange(1, len(lengths) + 1)))]
    chains = attempt.chains = [chain for chain in attempt.chains if chain.length >= length]
    attempt.variables, statistics = _gather(chains, chains[0].tune, length)
    target = chains[0].target
    must_move = [name for name in target.rvs if name not in target.discrete]
    attempt.verdict = judge(
        target.model, attempt.variables, must_move, int(statistics["diverging"].sum())
    )
    attempt.verdict.faults += (
        attempt.check(chains) or setup.peak_faults(chains) or scaled_prior_faults(chains)
    )
    draws = PosteriorDraws(target.model, attempt.variables).thinned(_CHECKED_DRAWS)
    for part in likelihoods(target.model).values():
        faults = part.faults(draws)
        attempt.verdict.faults += faults
        attempt.verdict.is_hopeless |= bool(faults)


def _gather(
    chains: list[Chain], start: int, length: int
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    piece = slice(start, start + length)
    positions = np.concatenate([chain.positions[piece] for chain in chains])
    variables = (target := chains[0].target).variables(target.sorter(positions), derived=True)
    return (
        {name: v.reshape(len(chains), length, *v.shape[1:]) for name, v in variables.items()},
        _statistics(chains, piece),
    )


def _statistics(chains: list[Chain], piece: slice) -> dict[str, np.ndarray]:
    return {name: np.array([c.statistics[name][piece] for c in chains]) for name in STATISTICS}


def _as_fit(history: list[Attempt], seed: int, keep_warmup: bool, interrupted: bool) -> xr.DataTree:
    *abandoned, attempt = history
    chains, tune = attempt.chains, attempt.chains[0].tune
    length = next(iter(attempt.variables.values())).shape[1]
    groups = {
        "posterior": attempt.variables,
        "sample_stats": _statistics(chains, slice(tune, tune + length)),
    }
    if keep_warmup and tune:
        groups["warmup_posterior"], groups["warmup_sample_stats"] = _gather(chains, 0, tune)
    attrs = {
        "method": attempt.method,
        "reason": attempt.reason,
        "abandoned": "\n".join(
            f"{a.method}: {a.verdict.problems[0].split('. ')[0]}." for a in abandoned
        ),
        "converged": int(not attempt.verdict.problems),
        "problems": "\n".join(attempt.verdict.problems),
        "sampled": "\n".join(chains[0].target.rvs),
        "caveats": "\n".join(attempt.verdict.caveats),
        "interrupted": int(interrupted),
        # netCDF has no integer wider than 64 bits.
        "seed": seed if seed < 2**63 else str(seed),
    }
    return as_tree(chains[0].target.model, groups, attrs)
