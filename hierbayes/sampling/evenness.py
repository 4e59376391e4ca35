"""Judge whether importance weights are even enough to trust."""

import numpy as np

LEAST_EFFICIENCY, LARGEST_K = 0.2, 0.7


def efficiency(log_weights: np.ndarray) -> float:
    """Return the importance sample's effective size, as a share of its size."""
    if log_weights.max() == -np.inf:
        return 0.0
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.mean() ** 2 / np.square(weights).mean())


def pareto_k(log_weights: np.ndarray) -> float:
    """Return the shape of the weights' tail, or 0 if none is far enough out for that to matter."""
    from arviz_stats.base import array_stats

    finite = log_weights[np.isfinite(log_weights)]
    if np.exp(finite - finite.max()).mean() > 1 / 20:
        return 0.0
    with np.errstate(over="ignore"):
        return float(array_stats.psislw(-finite)[1])


def are_even(log_weights: np.ndarray, least: float = LEAST_EFFICIENCY) -> bool:
    """Whether importance weights show no place where the proposal is too light."""
    return efficiency(log_weights) >= least and pareto_k(log_weights) < LARGEST_K
