"""Bayesian hierarchical models for noisy data, as plain PyMC graphs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that `hierbayes --help` does not wait for PyMC.
_HOMES = {
    "Completeness": "models",
    "ConvergenceError": "sampling",
    "ConvergenceWarning": "sampling",
    "Measured": "data",
    "Threshold": "models",
    "calibrate": "checks",
    "compare": "checks",
    "evidence": "checks",
    "flat": "models",
    "gaussian": "models",
    "jeffreys": "models",
    "latents": "results",
    "learn_likelihood": "learned",
    "learn_posterior": "learned",
    "learn_prior": "learned",
    "load": "results",
    "population": "models",
    "predict": "results",
    "read_table": "data",
    "regression": "models",
    "report": "results",
    "sample": "sampling",
    "save": "results",
    "sky": "models",
    "summary": "results",
}
_PACKAGES = set(_HOMES.values())
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from hierbayes.checks import calibrate, compare, evidence
    from hierbayes.data import Measured, read_table
    from hierbayes.learned import learn_likelihood, learn_posterior, learn_prior
    from hierbayes.models import (
        Completeness,
        Threshold,
        flat,
        gaussian,
        jeffreys,
        population,
        regression,
        sky,
    )
    from hierbayes.results import latents, load, predict, report, save, summary
    from hierbayes.sampling import ConvergenceError, ConvergenceWarning, sample


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*_HOMES, *_PACKAGES})
