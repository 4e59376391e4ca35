"""The simulated table that the line benchmarks share."""

import numpy as np


def simulate(rows, seed=0):
    """Return x, x_err, y and y_err. True x is Normal(1, 1), and true y is 1 + 2x ± 0.5."""
    rng = np.random.default_rng(seed)
    x_err, y_err = rng.uniform(0.1, 0.5, (2, rows))
    true_x = rng.normal(1, 1, rows)
    true_y = rng.normal(1 + 2 * true_x, 0.5)
    return rng.normal(true_x, x_err), x_err, rng.normal(true_y, y_err), y_err
