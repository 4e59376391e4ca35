"""Replace a model's slow functions by their stand-ins, and keep those right for its posterior."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from hierbayes.distributions.affine import Standardised
from hierbayes.distributions.protocol import StandIn
from hierbayes.distributions.typical import is_truncated, typical
from hierbayes.sampling.draws import PosteriorDraws, flattened
from hierbayes.sampling.outlines import outline
from hierbayes.sampling.progress import progress
from hierbayes.sampling.surgery import with_replaced
from hierbayes.sampling.target import Target

MOST_ROUNDS = 25
# An error of this rms in the log density moves no mean by more than this many sds.
_TOLERANCE, _TAIL_TOLERANCE = 0.1, 0.5
_TYPICAL, _EXTREME = 14, 6
# One time in twenty, the true rms is this many times that of so few points.
_DOUBT = 1.46
_CLOUD, _MARGIN = 1500, 1.3
# While a step gains more log density than this, the posterior is still some way off.
_FAR = 20.0
# In the logarithms and logits that bounded variables are sampled in.
_STRIDE, _ON_BOUND = 2.0, 30.0


def _uses(model: pm.Model) -> dict[StandIn, list[Variable]]:
    """Return each stand-in, with the results of its function in the model."""
    uses: dict[StandIn, list[Variable]] = {}
    for result in ancestors([*model.basic_RVs, *model.potentials, *model.deterministics]):
        if stand_in := result.owner and getattr(result.owner.op, "stand_in", None):
            uses.setdefault(stand_in, []).append(result)
    return uses


@contextmanager
def forgetting(model: pm.Model) -> Iterator[None]:
    """Undo any training afterwards, so that one fit of a batch does not depend on the last."""
    states = {stand_in: vars(stand_in).copy() for stand_in in _uses(model)}
    try:
        yield
    finally:
        for stand_in, state in states.items():
            vars(stand_in).update(state)


class StandIns:
    """It moves them by Gauss-Newton steps with linear fits, and then raises their degree."""

    def __init__(self, model: pm.Model, rng: np.random.Generator) -> None:
        self.model, self.rng, self.uses = model, rng, _uses(model)
        self._best: tuple[np.ndarray, float] | None = None
        self._near_fits, self.are_exhausted = 0, False
        self._errors: list[float] = []

    @cached_property
    def _exact(self) -> Target:
        return Target(outline(self.model), compiled=False)

    @property
    def are_rough(self) -> bool:
        """Whether any is only good for finding the way."""
        return any(stand_in.degree < 2 for stand_in in self.uses)

    def approximated(self) -> pm.Model:
        """Return the model with the stand-ins as they now are."""
        if not self.uses:
            return self.model
        return with_replaced(
            self.model,
            lambda copies: {
                copies[result]: result.type.filter_variable(
                    stand_in.graph(copies[result].owner.inputs[0])
                )
                for stand_in, results in self.uses.items()
                for result in results
            },
        )

    def begin(self, start: Mapping[str, Any] | None) -> None:
        """Give each untrained stand-in the function's slopes at the model's starting point."""
        if all(stand_in.degree for stand_in in self.uses):
            return
        exact = self._exact
        starts = exact.model.rvs_to_initial_values
        cut = {rv.name: typical(rv) for rv in starts if is_truncated(rv) and starts[rv] is None}
        centre = exact.point_with(cut | dict(start or {}))
        self._best = centre, exact.logps(centre[None])[0]
        for stand_in, inputs in self._inputs(self._around(centre)).items():
            if not stand_in.degree:
                stand_in.refit(inputs, 1)

    def _around(self, centre: np.ndarray) -> np.ndarray:
        """Return points close enough to one to show the slopes there."""
        exact = self._exact
        spread = np.nan_to_num(exact.prior_draws(32, self.rng), posinf=0, neginf=0).std(axis=0)
        spread[spread == 0] = 1.0
        spread[exact.index(exact.discrete)] = 0
        return centre + 0.02 * spread * self.rng.standard_normal((200, exact.dim))

    def review(self, variables: Mapping[str, np.ndarray]) -> str:
        """Check them over draws of shape (chain, draw, ...). If they fail, refit and say why."""
        points = self._points(variables)
        inputs = self._inputs(points)
        if not self.are_rough and all(s.covers(rows) for s, rows in inputs.items()):
            if not (objection := self._inaccuracy(points)):
                for stand_in in self.uses:
                    stand_in.is_checked = True
                return ""
            # A stand-in lowers a degree that it cannot afford, and has then done its best.
            asked = 2 + (self._near_fits - 1) // 2
            is_stuck = len(self._errors) > 2 and min(self._errors[-2:]) > 0.7 * self._errors[-3]
            self.are_exhausted = is_stuck or all(s.degree < asked for s in self.uses)
            if self.are_exhausted:
                return objection
            # If the last fit was not made here, moving it may be enough.
            self._near_fits += self._near_fits % 2
            shift, is_far = 0.0, False
        else:
            objection = "the posterior keeps leaving the region where it was trained"
            shift, is_far = self._step(points)
        self._refit(points + shift, is_far)
        return objection

    def fitted_to(self, variables: Mapping[str, np.ndarray]) -> pm.Model:
        """Return the model with stand-ins that are right over a finished fit's draws."""
        if not self.uses:
            return self.model
        points = self._points(variables)
        if not all(s.is_checked and s.covers(rows) for s, rows in self._inputs(points).items()):
            self._best = None
            if not all(s.degree > 1 and s.covers(v) for s, v in self._inputs(points).items()):
                self._refit(points, False)
            if all(self.review(variables) for _ in range(6)):
                return self.model
        return self.approximated()

    def _points(self, variables: Mapping[str, np.ndarray]) -> np.ndarray:
        flat = flattened(variables)
        chosen = self.rng.permutation(len(next(iter(flat.values()))))[:_CLOUD]
        points = self._exact.vectors({name: values[chosen] for name, values in flat.items()})
        # A rough stand-in can press draws onto a bound, which is at infinity here.
        return np.nan_to_num(points, posinf=_ON_BOUND, neginf=-_ON_BOUND)

    def _inputs(self, points: np.ndarray) -> dict[StandIn, np.ndarray]:
        """Return the arguments that each is called with at these points, one call to a row."""
        values = self._exact.variables(points)
        draws = PosteriorDraws(self.model, {name: v[None] for name, v in values.items()})
        found = {
            s: draws.evaluate([r.owner.inputs[0] for r in uses]) for s, uses in self.uses.items()
        }
        return {s: np.hstack(rows).reshape(-1, rows[0].shape[1]) for s, rows in found.items()}

    def _refit(self, points: np.ndarray, is_far: bool) -> None:
        centre = points.mean(axis=0)
        cloud = centre + _MARGIN * (points - centre)
        discrete = self._exact.index(self._exact.discrete)
        cloud[:, discrete] = points[:, discrete]
        cloud = self._around(self._best[0]) if is_far and self._best else cloud
        degree = 1 if is_far else 2 + self._near_fits // 2
        self._near_fits = 0 if is_far else self._near_fits + 1
        for stand_in, inputs in self._inputs(cloud).items():
            stand_in.refit(inputs, degree)

    def _step(self, points: np.ndarray) -> tuple[Any, bool]:
        """Return how to shift draws so that their centre is no worse than the best point so far,
        and whether the posterior still seems far off."""
        exact = self._exact
        centre = np.median(points, axis=0)
        discrete = exact.index(exact.discrete)
        centre[discrete] = points[0, discrete]
        best, height = self._best or (centre, -np.inf)
        # A long stride towards a bound would leave it where the function hardly changes.
        transforms = exact.model.rvs_to_transforms
        free = [rv.name for rv in transforms if isinstance(transforms[rv], Standardised | None)]
        reach = np.full(exact.dim, _STRIDE)
        reach[exact.index([name for name in free if name in exact.rvs])] = np.inf
        stride = (centre - best).clip(-reach, reach)
        for share in 0.5 ** np.arange(8):
            tried = best + share * stride
            tried[discrete] = centre[discrete]
            if (logp := exact.logps(tried[None])[0]) > height - _FAR * (share == 1):
                self._best, is_short = (tried, logp), share < 1 or (stride != centre - best).any()
                return tried - centre, bool(is_short or logp - height > _FAR)
        return best - centre, True

    def offset(self, variables: Mapping[str, np.ndarray]) -> tuple[float, float]:
        """Return by how much the stand-ins lower the log density on average, and its error."""
        errors = self._misses(self._points(variables))[0][:_TYPICAL]
        return errors.mean(), errors.std(ddof=1) / np.sqrt(_TYPICAL)

    def _misses(self, points: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the errors that fresh calls show, in the bulk and then in the tails: those of the
        log density, and those of each Deterministic in units of its sd."""
        rough = Target(outline(self.approximated()), compiled=False)
        logp = rough.logps(same := rough.from_other(self._exact, points))
        chosen = [*range(_TYPICAL), *np.argsort(logp)[:_EXTREME]]
        errors = -logp[chosen]
        with progress("Checking the emulator", len(chosen)) as tick:
            for i, point in enumerate(points[chosen]):
                errors[i] += self._exact.logps(point[None])[0]
                tick(1)
        if not np.isfinite(errors).all():
            raise ValueError(
                "The emulated function fails, or is not finite, at some of the posterior's draws. "
                "Narrow the priors to where it works."
            ) from self._exact.last_error
        derived = {}
        if rough.model.deterministics:
            true = self._exact.variables(points[chosen], derived=True)
            found = rough.variables(np.vstack([same[chosen], same[:200]]), derived=True)
            for name in (variable.name for variable in rough.model.deterministics):
                own, others = np.split(found[name].astype(float), [len(chosen)])
                scale = others.std(axis=0) + 1e-9 * np.abs(others).max(axis=0) + 1e-300
                derived[name] = np.nan_to_num((own - true[name]) / scale)
        return errors, derived

    def _inaccuracy(self, points: np.ndarray) -> str:
        errors, derived = self._misses(points)
        sizes = {
            "its log density": (
                errors[:_TYPICAL].std(ddof=1),
                np.abs(errors - np.median(errors)).max(),
            )
        }
        for name, misses in derived.items():
            rms = np.sqrt(np.square(misses[:_TYPICAL]).mean(axis=0)).max(initial=0)
            sizes[f"{name}, in units of its sd,"] = _DOUBT * rms, np.abs(misses).max(initial=0)
        what, (bulk, worst) = max(
            sizes.items(), key=lambda item: max(np.divide(item[1], (_TOLERANCE, _TAIL_TOLERANCE)))
        )
        # A fit that was made for another posterior says nothing of what a higher degree gains.
        self._errors += [max(bulk / _TOLERANCE, worst / _TAIL_TOLERANCE)] * bool(self._near_fits)
        if bulk <= _TOLERANCE and worst <= _TAIL_TOLERANCE:
            return ""
        return f"{what} is out by {bulk:.2g} rms, and by up to {worst:.2g}"
