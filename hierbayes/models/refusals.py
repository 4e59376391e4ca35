"""The checks that `regression` makes before it adds anything to a model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from hierbayes.data import Measured
from hierbayes.data.columns import as_column, check_same_order, name_of, refuse_rows
from hierbayes.distributions import likelihoods
from hierbayes.models.line_priors import POSITIVE
from hierbayes.models.priors import check_belongs, check_prior, is_distribution, is_fixed_at_zero

_DATA_NAMES = ("measured", "y_err", "x_spread", "y_spread")


def checked_data(x: Measured, y: Measured, corr: Any) -> np.ndarray | None:
    """Check that the columns belong together, and return the correlations that matter."""
    for label, column in (("x", x), ("y", y)):
        if not isinstance(column, Measured):
            raise TypeError(
                f"{label}: expected Measured(values, err), got {type(column).__name__}."
            )
    if len(x) != len(y):
        raise ValueError(f"{x.name or 'x'} has {len(x)} rows, but {y.name or 'y'} has {len(y)}.")
    check_same_order(x.name or "x", x.index, y.name or "y", y.index)
    if corr is None:
        return None
    label = name_of(corr, "corr")
    check_same_order(x.name or "x", x.index, label, getattr(corr, "index", None))
    corr = as_column(corr, label, rows=len(x))
    advice = "For a covariance, divide by both errors."
    refuse_rows(label, np.abs(corr) > 1, "a correlation outside [-1, 1]", corr, advice)
    return np.where((x.err > 0) & (y.err > 0), corr, 0.0) if x.err.any() else None


def check_priors(priors: Mapping[str, Any], names: list[str], model: pm.Model) -> None:
    """Refuse a prior for a parameter that the model lacks, or one that cannot be a prior."""
    for key, prior in priors.items():
        if key not in names:
            raise ValueError(f"priors: this model has no {key!r}. It has {', '.join(names)}.")
        check_prior(key, prior, model, positive=key in POSITIVE)


def check_room(
    model: pm.Model, rows: int, names: list[str], priors: Mapping[str, Any], is_noisy: bool
) -> None:
    """Refuse to reuse a name or a dim that the model already has for something else."""
    for name in (*names, *_DATA_NAMES, *(("xy", "x_err") if is_noisy else ("y", "exact_x"))):
        if model.named_vars.get(model.name_for(name), priors.get(name)) is not priors.get(name):
            raise ValueError(f"The model already has a variable {name!r}. Give this part a name=.")
    length = model.dim_lengths.get(dim := model.name_for("row"))
    if length is not None and length.eval(mode="FAST_COMPILE") != rows:
        raise ValueError(f"The model's dim {dim!r} does not have {rows} rows. Give a name=.")


def check_variance(
    x: Measured, y: Measured, priors: Mapping[str, Any], has_noise: np.ndarray, explicit_x: bool
) -> None:
    """Refuse rows that the fixed parameters leave with no variance, and so no density."""
    if is_fixed_at_zero(priors.get("scatter")):
        advice = "With scatter fixed at 0, give such rows an error in y, or free the scatter."
        refuse_rows(y.name or "y", ~has_noise, "no independent error", None, advice)
    exact = (x.err == 0) & (y.err == 0)
    if not priors and exact.sum() >= 3 and np.ptp(x.values[exact]):
        line = np.polynomial.Polynomial.fit(x.values[exact], y.values[exact], 1)
        if np.abs(line(x.values[exact]) - y.values[exact]).max() <= 1e-14 * np.abs(y.values).max():
            advice = "The scatter then has no proper posterior. Give them their errors."
            refuse_rows(y.name or "y", exact, "no errors, and lie exactly on a line", None, advice)
    if is_fixed_at_zero(priors.get("x_sd")) and (explicit_x or not x.err.all()):
        raise ValueError("priors['x_sd']: cannot be 0 with exact x values or with latent=True.")


def check_population(true_x: Any, x: Measured, model: pm.Model) -> None:
    """Refuse a ``true_x`` that cannot describe these rows."""
    if not isinstance(true_x, Variable):
        raise ValueError(
            'true_x: expected "gaussian" or a distribution such as pm.Uniform.dist(0, 1), '
            f"but got {true_x!r}."
        )
    if not x.err.any():
        raise ValueError("true_x: every x is exact, so a population has no effect. Leave it out.")
    check_belongs("true_x", true_x, model)
    if true_x.ndim == 0 and not is_distribution(true_x, model):
        raise ValueError(
            "true_x: this variable is one number for all rows. Pass a .dist() instead."
        )
    if true_x.ndim and (shape := true_x.shape.eval(mode="FAST_COMPILE").tolist()) != [len(x)]:
        raise ValueError(f"true_x: has shape {shape}, but x has {len(x)} rows.")
    if true_x.ndim and not x.err.all():
        raise ValueError("true_x: with some exact x values, it must be a scalar .dist().")
    for part in likelihoods(model.root).values():
        if (name := getattr(part, "true_x", None)) and model.root[name] is true_x:
            earlier = model.root[f"{part.name}::measured" if part.name else "measured"]
            if np.array_equal(earlier.get_value(borrow=True)[:, 0], x.values):
                raise ValueError(
                    "true_x: another regression already observes this variable with the same x, "
                    "which would count twice. Write the second relation in PyMC, on true_x itself."
                )
