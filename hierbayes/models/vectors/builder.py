"""The `gaussian` builder."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm

from hierbayes.data import Measured
from hierbayes.data.columns import as_column, check_same_order, name_of
from hierbayes.data.requirements import check_gaussian
from hierbayes.distributions.laws import law_rv
from hierbayes.models.drafts import Draft
from hierbayes.models.vector_functions import VectorFunction
from hierbayes.models.vectors.linear import LinearTerms
from hierbayes.models.vectors.noise import VectorNoise
from hierbayes.models.vectors.posterior import VectorPosterior


def gaussian(
    data: Any,
    *,
    mean: Any = 0.0,
    cov: Any = None,
    precision: Any = None,
    err: Any = None,
    simulations: Any = None,
    linear: Mapping[str, Any] | None = None,
    x: Any = None,
    priors: Mapping[str, Any] | None = None,
    name: str = "",
) -> pm.Model:
    """Build the Gaussian likelihood of a data vector.

    ::

        data ~ Normal(mean(**parameters) + Σ amplitude_k · column_k, cov)

    If the covariance S of p rows is estimated from n simulations, the true one is integrated out.
    That gives the multivariate t of Sellentin & Heavens (2016)::

        L ∝ [1 + rᵀ S⁻¹ r / (n − 1)]^(−n/2)

    Parameters
    ----------
    data
        A column, or a `Measured` whose errors stand for ``err``.
    mean
        A function of named parameters, each of which needs an entry in ``priors``. It may use
        PyTensor, which gives gradients, or any Python. Wrap a slow one in `Emulator`. It may also
        be an expression of your own model's variables.
    cov, precision, err
        One of the covariance, its inverse, and the sds of independent rows. ``cov`` and ``err``
        may be functions or expressions too.
    simulations
        How many ``cov`` was estimated from, with divisor n − 1 and no Hartlap factor. Or, in place
        of ``cov``, the simulated vectors as the rows of an array.
    linear
        A column, or a number, for each linear nuisance parameter by name. One with a Normal prior
        is integrated out, and `latents` draws it. The default prior is a Normal that lets its term
        be 1,000 times the size of the data.
    x
        What to plot the rows against.
    priors, name
        As for `regression`.

    Examples
    --------
    >>> import hierbayes as hb
    >>> t = np.arange(4.0)
    >>> model = hb.gaussian(
    ...     [5.0, 5.9, 9.1, 14.0],
    ...     mean=lambda pull: pull * t**2 / 2,
    ...     cov=0.01 * np.eye(4) + 0.002,
    ...     linear={"offset": 1},
    ...     priors={"pull": pm.Uniform.dist(0, 10)},
    ... )
    >>> round(float(hb.sample(model, seed=1).posterior["pull"].mean()), 1)
    2.0
    """
    draft, unit, linear = Draft(name, priors), getattr(data, "unit", None), linear or {}
    label, index = name_of(data, "data"), getattr(data, "index", None)
    if isinstance(data, Measured):
        check_gaussian(label, data)
        if data.err.any() and err is not None:
            raise ValueError("data has errors of its own, so leave out err.")
        data, err = data.values, data.err if data.err.any() else err
    values = as_column(data, label, unit=unit)
    if not (rows := len(values)):
        raise ValueError(f"{label}: is empty.")
    draft.coords["row"] = rows
    draft.hold("data_values", values, "row")
    draft.hold("data_x", np.arange(rows) if x is None else as_column(x, "x", rows=rows), "row")

    given = {"err": err, "cov": cov, "precision": precision}
    noise = VectorNoise(draft, rows, unit, given, simulations, linear)
    function = VectorFunction(
        "mean", mean, draft, (rows,), taken=[*linear, *draft.parameters], unit=unit
    )
    size = np.sqrt(np.nanmean(values**2 + noise.sd**2 + np.nan_to_num(function.typical) ** 2))
    terms = LinearTerms(draft, linear, rows, size)
    for key, column in [*given.items(), ("x", x), *linear.items()]:
        check_same_order(label, index, key, getattr(column, "index", None))
    if terms.are_integrated:
        noise.allow_templates(rows)
    draft.derived.append("data")
    draft.check()

    with draft.model as model:
        draft.add()
        offers = VectorPosterior(
            model.prefix,
            (scope := draft.scope).names,
            tuple(map(model.name_for, draft.parameters)),
            tuple(map(model.name_for, terms.scaled)),
            (name_of(x, "row" if x is None else "x"), label),
            noise.count,
        )
        rv = law_rv(noise.law(*terms.apply(function(scope)), len(terms.scaled)), offers)
        model.register_rv(rv, "data", observed=scope["data_values"], dims=draft.dims("row"))
    return draft.result
