"""Simulators with known posteriors. The first four are the tasks of Lueckmann et al. (2021).

Each takes rows of parameters. Only NumPy is needed, so that a peer's environment can import this.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Task(NamedTuple):
    """The prior is uniform within ±``edge``, or without one a Gaussian of variance 0.1."""

    simulate: Callable
    dim: int
    edge: float | None

    @property
    def bounds(self):
        return None if self.edge is None else (-self.edge, self.edge)

    def pairs(self, count, seed):
        rng, shape = np.random.default_rng(seed), (count, self.dim)
        theta = rng.uniform(*self.bounds, shape) if self.edge else rng.normal(0, 0.1**0.5, shape)
        return theta, self.simulate(theta, rng)


def two_moons(theta, rng):
    a, b = theta.T
    angle, radius = rng.uniform(-np.pi / 2, np.pi / 2, a.shape), rng.normal(0.1, 0.01, a.shape)
    across = 0.25 + radius * np.cos(angle) - abs(a + b) / np.sqrt(2)
    return np.stack([across, radius * np.sin(angle) + (b - a) / np.sqrt(2)], -1)


def slcp(theta, rng):
    mean_a, mean_b, root_a, root_b, tilt = theta.T
    sd = np.sqrt(root_a**4 + 1e-6)
    shared = np.tanh(tilt) * root_a**2 * root_b**2 / sd
    z, w = rng.standard_normal((2, 4, *tilt.shape))
    points = [mean_a + sd * z, mean_b + shared * z + np.sqrt(root_b**4 + 1e-6 - shared**2) * w]
    return np.stack(points, 1).reshape(8, *tilt.shape).T


def gaussian_linear(theta, rng):
    return rng.normal(theta, 0.1**0.5)


def gaussian_mixture(theta, rng):
    return rng.normal(theta, rng.choice([1.0, 0.1], (*theta.shape[:-1], 1)))


def line_counts(theta):
    height, place, width, continuum = theta.T[..., None]
    line = np.exp(-0.5 * ((np.linspace(-1.5, 1.5, 16) - place) / (0.3 * np.exp(0.7 * width))) ** 2)
    return 15 * np.exp(1.5 * height) * line + 5 * np.exp(continuum)


def emission_line(theta, rng):
    """Photon counts of a line on a continuum."""
    return rng.poisson(line_counts(theta)).astype(float)


def orbit_speeds(theta):
    """Return a star's radial velocity at ten uneven times, and the sd of its measurements."""
    size, period, phase, jitter = theta.T[..., None]
    times = np.array([0.0, 0.3, 1.1, 1.5, 2.8, 3.2, 4.7, 5.1, 6.6, 8.0])
    angles = 2 * np.pi * times / (6 * np.exp(0.7 * period)) + np.pi * phase
    return 2 * (1 + size) * np.sin(angles), np.hypot(0.5, 1 + jitter)


def orbit(theta, rng):
    """A planet on a circular orbit."""
    speeds, sd = orbit_speeds(theta)
    return rng.normal(speeds, sd)


TASKS = {
    "two_moons": Task(two_moons, 2, 1.0),
    "slcp": Task(slcp, 5, 3.0),
    "gaussian_linear": Task(gaussian_linear, 10, None),
    "gaussian_mixture": Task(gaussian_mixture, 2, 10.0),
    "emission_line": Task(emission_line, 4, 1.0),
    "orbit": Task(orbit, 4, 1.0),
}
