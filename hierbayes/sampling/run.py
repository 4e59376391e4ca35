"""`sample`: check its arguments, run it, and turn the outcome into a fit or an error."""

import warnings
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from hierbayes.sampling.attempts import Attempt, Method
from hierbayes.sampling.auto import Auto
from hierbayes.sampling.convergence import ConvergenceError, ConvergenceWarning
from hierbayes.sampling.executors import one_blas_thread
from hierbayes.sampling.gibbs import Gibbs
from hierbayes.sampling.hamiltonian import HMC, NUTS
from hierbayes.sampling.interrupts import plain_ctrl_c
from hierbayes.sampling.metropolis import Metropolis
from hierbayes.sampling.running import Run, gather, statistics_of
from hierbayes.sampling.seeds import check_count, chosen_seed
from hierbayes.sampling.trees import as_tree

_MOST_DRAWS, _MOST_CHAINS = 10**7, 1000
_METHODS: dict[str, Method] = {
    "auto": Auto(),
    "metropolis": Metropolis(),
    "gibbs": Gibbs(),
    "hmc": HMC(),
    "nuts": NUTS(),
}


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
    chosen, seed = chosen_method(method), chosen_seed(seed)
    check_count("draws", draws, 1, _MOST_DRAWS)
    check_count("chains", chains, 1 if draws else 2, _MOST_CHAINS)
    check_count("tune", tune, 0, _MOST_DRAWS)
    if not model.free_RVs:
        raise ValueError("The model has no free variables to sample.")

    run = Run(chosen, np.random.default_rng(seed), executor, draws, chains, tune, start)
    try:
        with one_blas_thread(), plain_ctrl_c():
            history = run.with_stand_ins(model)
            fit = _as_fit(model, history, seed, keep_warmup, interrupted=False)
    except KeyboardInterrupt:
        with one_blas_thread():
            if not (history := run.salvaged()):
                raise
            fit = _as_fit(model, history, seed, keep_warmup, interrupted=True)

    advice = "".join(f"\n- {problem}" for problem in history[-1].verdict.problems)
    for caveat in history[-1].verdict.caveats if not advice else ():
        warnings.warn(caveat, ConvergenceWarning, stacklevel=2)
    if fit.attrs["interrupted"]:
        size = "{chain} chain(s) of {draw} draws".format_map(fit["posterior"].sizes)
        warnings.warn(f"Interrupted: keeping {size}.{advice}", ConvergenceWarning, stacklevel=2)
    elif advice and draws and not history[-1].verdict.is_hopeless:
        warnings.warn(f"These draws have not converged.{advice}", ConvergenceWarning, stacklevel=2)
    elif advice:
        raise ConvergenceError(f"Sampling did not converge. The draws are in .fit.{advice}", fit)
    return fit


def chosen_method(method: str | Method) -> Method:
    """Return the method that a user named or gave."""
    chosen = _METHODS.get(method) if isinstance(method, str) else method
    if chosen is None or not hasattr(chosen, "attempts") or isinstance(chosen, type):
        raise ValueError(
            f"method must be one of {[*_METHODS]} or an option object, not {method!r}."
        )
    return chosen


def _as_fit(
    model: pm.Model, history: list[Attempt], seed: int, keep_warmup: bool, interrupted: bool
) -> xr.DataTree:
    *abandoned, attempt = history
    chains, tune = attempt.chains, attempt.chains[0].tune
    length = next(iter(attempt.variables.values())).shape[1]
    groups = {
        "posterior": attempt.variables,
        "sample_stats": statistics_of(chains, slice(tune, tune + length)),
    }
    if keep_warmup and tune:
        groups["warmup_posterior"], groups["warmup_sample_stats"] = gather(chains, 0, tune)
    attrs = {
        "method": attempt.method,
        "reason": attempt.reason,
        "abandoned": "\n".join(
            f"{a.method}: {a.verdict.problems[0].split('. ')[0]}." for a in abandoned
        ),
        "converged": int(not attempt.verdict.problems),
        "problems": "\n".join(attempt.verdict.problems),
        "sampled": "\n".join(chains[0].stored.rvs),
        "caveats": "\n".join(attempt.verdict.caveats),
        "interrupted": int(interrupted),
        # netCDF has no integer wider than 64 bits.
        "seed": seed if seed < 2**63 else str(seed),
    }
    return as_tree(model, groups, attrs)
