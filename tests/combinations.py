"""Small regressions with any set of options, and their answers by brute force.

The answers come from simulating the model forwards with quasi-random numbers. They share no algebra
with the package: nothing is integrated out, and there are no Gaussian components.
"""

from functools import cache

import numpy as np
import pymc as pm
from scipy import special, stats

import hierbayes as hb
from hierbayes.models import Counts, Groups, Mixture, Orthogonal, Outliers, StudentT, Varying

# Options with the same first word are alternatives.
OPTIONS = [
    *("two noisy predictors", "exact predictor", "some exact rows", "corr", "row_cov"),
    *("x-limits", "y-limits", "missing x", "x asymmetric", "y asymmetric", "y counts"),
    *("true_x mixture", "true_x own", "curve", "groups"),
    *("scatter student_t", "scatter varying", "scatter orthogonal", "outliers"),
    *("selection y", "selection true_y", "selection x", "selection true_x"),
    *("selection completeness y", "selection completeness true_x"),
]
ROWS, POINTS = 4, 2**16
GROUP = np.array([0, 1, 1, 0])
EXACT, EXPOSURE = np.array([0.5, -0.3, 0.1, 0.9]), np.array([1.0, 2.0, 0.5, 3.0])
LOWER, UPPER = np.array([-0.4, -0.2, -0.5, 0.0]), 2.5
SHARED, SHARED_VALUE = np.array([[0.2, 0.1, 0.3, 0.2], [0.3, 0.3, 0.1, 0.2]]), 0.8
CORR = np.array([[1, 0.3, 0.4], [0.3, 1, -0.2], [0.4, -0.2, 1]])


def completeness(value):
    return 0.9 * special.expit(3 * (value - 0.3))


@cache
def uniforms(dimensions, count):
    return stats.qmc.Sobol(dimensions, seed=0).random(count).T.clip(1e-12, 1 - 1e-12)


class Case:
    def __init__(self, options, latent=False):
        # Orthogonal scatter gives exact predictors a population, as if they were noisy.
        all_exact = {"exact predictor", "scatter orthogonal"} <= set(options)
        options = ["two noisy predictors", "scatter orthogonal"] if all_exact else options
        self.has, self.latent = set(options).__contains__, latent
        self.noisy = 2 if self.has("two noisy predictors") else 1
        self.axes = [*range(self.noisy), 2]
        self.selection = next((o.split()[1:] for o in options if o.startswith("selection")), None)
        self.values = np.array([[0.3, 0.9, 0.1, 1.2], [0.2, -0.4, 0.6, 0.1], [0.5, 1.4, 0.9, 0.3]])
        if self.has("y counts"):
            self.values[2] = [0, 7, 2, 3]
        self.minus = np.array([[0.4, 0.5, 0.6, 0.4], [0.5, 0.4, 0.5, 0.6], [0.5, 0.4, 0.6, 0.5]])
        if self.has("some exact rows"):
            self.minus[:2, 2:] = 0
        self.minus[:2] *= not all_exact
        self.plus = self.minus * [[1 + 0.6 * self.has("x asymmetric")], [1], [1]]
        self.plus[2] *= 1 - 0.4 * self.has("y asymmetric")
        # 1 is an upper limit, -1 a lower one and 2 a missing value.
        self.flags = np.zeros((3, ROWS), int)
        self.flags[2] = np.array([1, -1, 0, 0]) * self.has("y-limits")
        self.flags[0] = np.array([-1, 0, 1, 0]) * self.has("x-limits")
        self.flags[0, 1] = 2 * self.has("missing x")
        grouped = self.has("groups")
        self.intercept = np.array([0.2, 0.6]) if grouped else 0.3
        self.slopes = np.array([0.8, -0.5][: self.noisy] + [0.4] * self.has("exact predictor"))
        self.offset = np.array([[0.0, 0.1], [0.4, -0.2]])[:, : self.noisy] * grouped
        self.stretch = np.array([[1.0, 1.1], [0.8, 0.9]])[:, : self.noisy] ** grouped
        self.weights = np.array([0.35, 0.65] if self.has("true_x mixture") else [1.0])
        self.means = np.array([[0.0, 0.3], [0.9, -0.1]])[: len(self.weights), : self.noisy]
        self.sds = np.array([[0.7, 0.6], [0.4, 0.8]])[: len(self.weights), : self.noisy]

    def column(self, k):
        flags, values = self.flags[k], np.where(self.flags[k] == 2, np.nan, self.values[k])
        limits = {"upper_limit": flags == 1, "lower_limit": flags == -1, "missing": True}
        return hb.Measured(values, err_minus=self.minus[k], err_plus=self.plus[k], **limits)

    def build(self, **priors):
        """Return the model, with its parameters fixed unless they are in ``priors``."""
        has, options = self.has, {}
        x = [self.column(k) for k in range(self.noisy)]
        x += [hb.Measured(EXACT)] * has("exact predictor")
        is_list = len(x) > 1
        y = Counts(self.values[2], EXPOSURE) if has("y counts") else self.column(2)

        def shaped(values):
            return values if is_list else values[..., 0]

        fixed = {"scatter": 0.45}
        if has("curve"):

            def curve(x, bend):
                columns = x if is_list else [x]
                return bend * columns[0] ** 2 + sum(
                    b * c for b, c in zip(self.slopes, columns, strict=True)
                )

            options["relation"] = curve
            fixed |= {"bend": 0.3} | ({"offset": self.intercept} if has("groups") else {})
        else:
            fixed |= {"intercept": self.intercept, "slope": shaped(self.slopes)}
        if has("true_x own"):
            shape = {"shape": 2} if self.noisy > 1 else {}
            options["true_x"] = pm.Logistic.dist(0.3, 0.4, **shape)
        else:
            fixed |= {"x_partial_corr": 0.4} if self.noisy > 1 else {}
            fixed |= {"x_trend": 0.5} if has("exact predictor") else {}
            options["true_x"] = Mixture(2) if has("true_x mixture") else "gaussian"
        if has("true_x mixture"):
            fixed |= {"x_means": shaped(self.means), "x_sds": shaped(self.sds)}
            fixed |= {"x_logits": np.log(self.weights)}
            if has("groups"):
                fixed |= {"x_offset": shaped(self.offset), "x_scale": shaped(self.stretch)}
        elif not has("true_x own"):
            rows = slice(None) if has("groups") else 0
            fixed |= {"x_mean": shaped((self.means + self.offset)[rows])}
            fixed |= {"x_sd": shaped((self.sds * self.stretch)[rows])}
        if has("scatter student_t"):
            options["scatter"], fixed["dof"] = StudentT(), 3
        if has("scatter varying"):
            options["scatter"], fixed["scatter_slope"] = Varying(), 0.3
        if has("scatter orthogonal"):
            options["scatter"] = Orthogonal(x_scale=0.8, y_scale=1.2)
        if has("outliers"):
            options["scatter"] = Outliers(
                **({"others": options["scatter"]} if "scatter" in options else {})
            )
            fixed |= {"outlier_fraction": 0.25, "outlier_mean": 0.4, "outlier_sd": 1.3}
        if has("corr"):
            places = [*range(self.noisy), *[0] * has("exact predictor"), 2]
            corr = CORR[np.ix_(places, places)]
            if has("exact predictor"):
                corr[-2], corr[:, -2] = (np.eye(len(corr))[-2],) * 2
            options["corr"] = corr
        if has("row_cov"):
            loading = np.concatenate(
                [SHARED[0], np.zeros((len(x) - 1) * ROWS), SHARED[1] * (not has("y counts"))]
            )
            options["row_cov"], fixed["shared_error"] = np.outer(loading, loading), SHARED_VALUE
        if has("groups"):
            options["groups"] = Groups(GROUP)
        if self.selection:
            on = self.selection[-1] + "0" * (is_list and self.selection[-1].endswith("x"))
            is_soft = self.selection[0] == "completeness"
            hard = hb.Threshold(lower=LOWER, upper=UPPER, on=on)
            options["selection"] = hb.Completeness(completeness, on=on) if is_soft else hard
        model = hb.regression(
            x if is_list else x[0], y, priors=fixed | priors, latent=self.latent, **options
        )
        if has("true_x mixture") and self.selection:
            # The logits are then shares of the catalogue, and the model works out the parent's.
            self.weights = model["x_weights"].eval(mode="FAST_COMPILE")
        self.centre = np.atleast_1d(model["x_centre"].get_value())
        if has("row_cov"):
            self.sign = np.sign(model["x0_shared" if is_list else "x_shared"].get_value().sum())
        return model

    def true_values(self, row, u, given=None):
        """Return true x and y, as (3, point), and if x is ``given`` its density."""
        has, g, q = self.has, GROUP[row] * self.has("groups"), self.noisy
        weights = self.weights.reshape(len(self.weights), -1)[:, g * (self.weights.ndim - 1)]
        k = (u[0] > weights[0]).astype(int)
        mean, sd = self.means, self.sds * self.stretch[g]
        if has("true_x mixture") and has("groups"):
            mean = self.centre[:q] + self.stretch[g] * (mean - self.centre[:q])
        mean = mean + self.offset[g] + 0.5 * has("exact predictor") * (EXACT[row] - self.centre[-1])
        corr = np.array([[1, 0.4], [0.4, 1]])[:q, :q]

        def density(x):
            if has("true_x own"):
                return stats.logistic(0.3, 0.4).pdf(x).prod(axis=0)
            parts = zip(weights, mean, sd, strict=True)
            return sum(
                w * stats.multivariate_normal(m, corr * np.outer(s, s)).pdf(x.T)
                for w, m, s in parts
            )

        x = mean[k].T + sd[k].T * (np.linalg.cholesky(corr) @ special.ndtri(u[1 : 1 + q]))
        x = 0.3 + 0.4 * special.logit(u[1 : 1 + q]) if has("true_x own") else x
        is_outlier = has("outliers") & (u[4] < 0.25)
        z = special.stdtrit(3, u[3]) if has("scatter student_t") else special.ndtri(u[3])
        move, size = np.zeros((q, 1)), 0.45
        if has("scatter orthogonal"):
            move, size = 0.45 * 0.8 * special.ndtri(u[11 : 11 + q]) * ~is_outlier, 0.45 * 1.2
        x = x if given is None else given - move + 0 * z
        every = np.vstack([x, np.full((has("exact predictor") * 1, x.shape[1]), EXACT[row])])
        y = self.slopes @ every + np.ravel(self.intercept)[g] * (has("groups") or not has("curve"))
        y += 0.3 * x[0] ** 2 * has("curve")
        if has("scatter varying"):
            size = size * np.exp(0.3 * (every.T - self.centre).sum(axis=1))
        y = np.where(is_outlier, 0.4 + 1.3 * special.ndtri(u[3]), y + size * z)
        true = np.vstack([x + move, np.zeros((2 - q, len(y))), y])
        return true, 1.0 if given is None else density(x)

    def shift(self, row):
        if not self.has("row_cov"):
            return np.zeros((3, 1))
        loading = [[SHARED[0, row]], [0], [SHARED[1, row] * (not self.has("y counts"))]]
        return self.sign * SHARED_VALUE * np.array(loading)

    def chance(self, row, true, measured):
        if not self.selection:
            return np.ones(true.shape[1])
        on = self.selection[-1]
        value = (true if on.startswith("true") else measured)[2 * on.endswith("y")]
        is_soft = self.selection[0] == "completeness"
        return completeness(value) if is_soft else (value > LOWER[row]) & (value < UPPER)

    def errors(self, row):
        """Return the noisy axes, their errors on both sides and their correlations."""
        minus, plus = self.minus[:, row].copy(), self.plus[:, row].copy()
        corr = CORR.copy() if self.has("corr") else np.eye(3)
        if self.flags[0, row] == 2:
            minus[0] = plus[0] = 1.0
            corr[0], corr[:, 0] = [1, 0, 0], [1, 0, 0]
        axes = [k for k in self.axes if minus[k] and not (k == 2 and self.has("y counts"))]
        return axes, minus[axes, None], plus[axes, None], corr[np.ix_(axes, axes)]

    def mock(self, row):
        """Return measured values of the parent population, and each one's chance of selection."""
        u = uniforms(13, POINTS)
        true, _ = self.true_values(row, u)
        axes, minus, plus, corr = self.errors(row)
        z = np.linalg.cholesky(corr) @ special.ndtri(u[5 : 5 + len(axes)])
        is_above = u[8 : 8 + len(axes)] < plus / (minus + plus)
        measured = true + self.shift(row)
        measured[axes] += np.where(
            minus == plus, z * plus, np.where(is_above, -plus, minus) * abs(z)
        )
        if self.has("y counts"):
            measured[2] = EXPOSURE[row] * np.exp(true[2].clip(max=30))
        return measured, self.chance(row, true, measured)

    def likelihood(self, row):
        """Return weights whose mean is the row's likelihood, and the true values they go with."""
        u, weight = uniforms(13, POINTS), np.ones(POINTS)
        measured = self.values[:, row, None] + np.zeros(POINTS)
        for k, flag in enumerate(self.flags[:, row]):
            if flag:
                step = stats.logistic(0, 0.8) if flag == 2 else stats.expon(0, 1.2)
                offset = step.ppf(u[5 + k])
                measured[k] -= np.sign(flag) * offset
                weight /= step.pdf(offset)
        axes, minus, plus, corr = self.errors(row)
        own = measured - self.shift(row)
        true, density = self.true_values(row, u, None if 0 in axes else own[: self.noisy])
        if axes:
            miss = (true - own)[axes]
            z = miss / np.where(miss > 0, plus, minus)
            weight *= stats.multivariate_normal(cov=corr).pdf(z.T) / np.prod((minus + plus) / 2)
        if self.has("y counts"):
            weight *= stats.poisson(EXPOSURE[row] * np.exp(true[2].clip(max=30))).pmf(
                self.values[2, row]
            )
        return weight * density * self.chance(row, true, measured) / self.mock(row)[1].mean(), true
