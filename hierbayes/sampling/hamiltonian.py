"""Hamiltonian Monte Carlo and NUTS, both run by nutpie."""

import ctypes
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hierbayes.sampling.attempts import Attempt, Setup
from hierbayes.sampling.chains import Chain, Tick
from hierbayes.sampling.frames import BlockFrame
from hierbayes.sampling.target import Target

_NUTPIE_NAMES = {
    "lp": "logp",
    "acceptance_rate": "mean_tree_accept",
    "diverging": "diverging",
    "energy": "energy",
    "step_size": "step_size",
    "n_steps": "n_steps",
    "tree_depth": "depth",
    "reached_max_treedepth": "maxdepth_reached",
}
_LARGEST_DENSE = 100
# Below this many numbers in the model, threads lose more on Python's lock than they gain.
_WORTH_THREADS = 8_000


@dataclass(frozen=True, kw_only=True)
class NUTS:
    """The No-U-Turn sampler.

    Funnels are non-centred. If the run diverges or mixes badly, it is tried centred, and then
    with a metric learned from its draws and with shorter steps.

    Parameters
    ----------
    target_accept
        The mean acceptance that the step size is tuned to, at first.
    """

    target_accept: float = 0.8
    name = "nuts"

    def __post_init__(self) -> None:
        if not 0 < self.target_accept < 1:
            raise ValueError(f"target_accept must be between 0 and 1, not {self.target_accept}.")

    def settings(self) -> dict[str, Any]:
        """Return what nutpie must be told."""
        return {}

    def attempts(self, setup: Setup) -> Iterator[Attempt]:
        target = setup.target
        if setup.gradient_obstacle:
            raise ValueError(
                f'{self.name} cannot run: {setup.gradient_obstacle}. Use method="auto".'
            )

        def attempt(
            target: Target,
            starts: np.ndarray,
            frame: np.ndarray,
            longest: int,
            why: str,
            **more: Any,
        ) -> Attempt:
            settings = {"target_accept": self.target_accept, **self.settings(), **more}
            chains: list[Chain] = [
                NutpieChain(target, setup.tune(400), rng, start, frame, settings)
                for start, rng in zip(starts, setup.rng.spawn(len(starts)), strict=True)
            ]
            return Attempt(self.name, why, chains, longest)

        why = f"Non-centred {', '.join(setup.funnels)}." if setup.funnels else ""
        accept = max(self.target_accept, 0.9 * bool(setup.funnels))
        best = attempt(
            target, setup.starts(target), first_frame(setup), 4000, why, target_accept=accept
        )
        yield best
        # Strong data turn a non-centred funnel upside down.
        if setup.funnels and (best.verdict.shortfall > 1 or best.verdict.divergences > 40):
            target = setup.as_written
            centred = attempt(
                target, best.ends(target), learned_frame(best, target, 0), 4000, "Centred."
            )
            yield centred
            best = min(
                best, centred, key=lambda a: (a.verdict.shortfall > 40, a.verdict.divergences)
            )
            target = best.chains[0].target
        for accept in (0.95, 0.995):
            if best.verdict.faults:
                return
            accept = (
                max(accept, self.target_accept) if best.verdict.divergences else self.target_accept
            )
            why = f"Metric learned from an earlier run, target acceptance {accept}."
            frame = learned_frame(best, target, _LARGEST_DENSE)
            adaptation = "diag" if frame.ndim == 2 else "low_rank"
            best = attempt(
                target,
                best.ends(target),
                frame,
                32_000,
                why,
                target_accept=accept,
                adaptation=adaptation,
            )
            yield best
            if not best.verdict.divergences:
                return


@dataclass(frozen=True, kw_only=True)
class HMC(NUTS):
    """Hamiltonian Monte Carlo with a fixed number of leapfrog steps.

    The draw is chosen from along the trajectory, so a trajectory that happens to close on itself
    does not stall the chain. Step size, metric and retries are as for `NUTS`.

    Parameters
    ----------
    steps
        One less than a power of two, because nutpie builds trajectories by doubling.
    """

    steps: int = 15
    name = "hmc"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps < 1 or self.steps & (self.steps + 1):
            raise ValueError(f"steps must be one of 1, 3, 7, 15, 31, ..., not {self.steps}.")

    def settings(self) -> dict[str, Any]:
        return {"maxdepth": self.steps.bit_length(), "check_turning": False}


def first_frame(setup: Setup) -> np.ndarray:
    """Return the main peak's frame if undoing its correlations will pay, or else its widths."""
    peak = setup.peaks[0]
    # The summit of a hierarchical model is not where its mass is, so its shape misleads.
    if peak.frame.ndim == 1 or not peak.regular or setup.funnels or setup.has_several_peaks:
        return peak.widths
    is_cheap = setup.target.dim <= _LARGEST_DENSE
    return (
        peak.frame if is_cheap or np.linalg.cond(peak.frame.T / peak.widths) > 15 else peak.widths
    )


def learned_frame(attempt: Attempt, target: Target, largest_dense: int) -> np.ndarray:
    """Return a square root of the covariance within an earlier run's chains, or its diagonal."""
    draws = [target.from_other(c.stored, c.positions[c.tune :][-1000:]) for c in attempt.chains]
    offsets = np.vstack([chain - chain.mean(axis=0) for chain in draws])
    widths = offsets.std(axis=0)
    widths[~(widths > 0)] = 1.0
    if target.dim > largest_dense:
        return widths
    scaled = offsets / widths
    correlation = scaled.T @ scaled / len(scaled) + 1e-10 * np.eye(target.dim)
    return widths[:, None] * np.linalg.cholesky(correlation)


class NutpieChain(Chain):
    """It moves ``z``, where the point is ``start + frame @ z``.

    nutpie cannot resume, so each extension tunes afresh from the last draw.
    """

    def __init__(
        self,
        target: Target,
        tune: int,
        rng: np.random.Generator,
        start: np.ndarray,
        frame: np.ndarray | BlockFrame,
        settings: dict[str, Any],
    ) -> None:
        super().__init__(target, tune, rng)
        self.last, self.frame, self.settings = start, frame, settings
        self.parallel = target.size > _WORTH_THREADS

    def _model(self, origin: np.ndarray) -> Any:
        from nutpie.compiled_pyfunc import from_pyfunc

        gradient, frame, dim = self.target.gradient, self.frame, self.target.dim
        times: Any = operator.matmul if frame.ndim == 2 else np.multiply
        tries = iter([0.0])

        def logp(z: np.ndarray) -> tuple[float, np.ndarray]:
            value, slope = gradient(origin + times(frame, z))
            return float(value), times(slope, frame)

        def expand(z: np.ndarray) -> dict[str, np.ndarray]:
            self.last = origin + times(frame, z)
            return {"x": self.last[self.columns]}

        def first_point(seed: int) -> np.ndarray:
            # Otherwise Python makes and unmaps a state for nutpie's thread at every gradient.
            ctypes.pythonapi.PyGILState_Ensure()
            # nutpie asks again if the gradient has a zero.
            return next(tries, 0.1) * np.random.default_rng(seed).standard_normal(dim)

        return from_pyfunc(
            dim,
            lambda: logp,
            lambda *_: expand,
            [np.dtype(float)],
            [(self.stored.dim,)],
            ["x"],
            make_initial_point_fn=first_point,
        )

    def run(self, count: int, tick: Tick) -> None:
        import nutpie

        is_first = not len(self.positions)
        tune = max(self.tune, 1)
        discard = tune - self.tune if is_first else tune
        made = [0]
        sampler = nutpie.sample(
            self._model(self.last),
            draws=count + discard - tune,
            tune=tune,
            chains=1,
            cores=1,
            seed=int(self.rng.integers(2**63)),
            blocking=False,
            progress_bar=False,
            progress_callback=lambda chains: made.append(
                max(chains[0].finished_draws - discard, 0)
            ),
            return_raw_trace=True,
            **self.settings,
        )
        trace, shown = None, 0
        try:
            while trace is None:
                try:
                    trace = sampler.wait(timeout=0.1)
                except TimeoutError:
                    tick(-shown + (shown := made[-1]))
        except KeyboardInterrupt:
            trace = sampler.abort()
            raise
        finally:
            if trace is not None:
                self._record_trace(trace, discard)
        tick(count - shown)

    def _record_trace(self, trace: Any, discard: int) -> None:
        import pyarrow

        for draws, statistics in zip(*trace.get_arrow_trace(), strict=True):
            positions = pyarrow.array(draws.column("x")).flatten().to_numpy()
            named = {
                ours: pyarrow.array(statistics.column(theirs)).to_numpy(False)[discard:]
                for ours, theirs in _NUTPIE_NAMES.items()
            }
            named["reached_max_treedepth"] &= self.settings.get("check_turning", True)
            self.record(positions.reshape(-1, self.stored.dim)[discard:], named)
