"""Recognise rows that are the steps of Markov chains, and count how many are independent."""

import numpy as np

_MOST_ROWS, _MOST_FEATURES, _MOST_WALKERS = 2**19, 8, 4096


def independent_count(columns: np.ndarray) -> int:
    """Return the effective number of rows, given each feature as a row of ``columns``.

    Chains may follow each other, or take turns as emcee's flattened walkers do. Rows that are
    merely sorted, or on a grid, all count.
    """
    from scipy.signal import correlate

    total, columns = columns.shape[1], columns[:_MOST_FEATURES, :_MOST_ROWS]
    columns = columns[np.ptp(columns, axis=1) > 0]
    if not len(columns):
        return total
    columns = (columns - columns.mean(axis=1, keepdims=True)) / columns.std(axis=1, keepdims=True)
    size = columns.shape[1]
    likeness = np.mean([correlate(c, c, method="fft")[size - 1 :] for c in columns], axis=0) / size
    walkers = 1 + int(likeness[1 : min(size // 10, _MOST_WALKERS)].argmax())
    by_step = likeness[::walkers]
    one, two = (columns[:, lag:] - columns[:, :-lag] for lag in (walkers, 2 * walkers))
    # A walk moves either way, and gets further in two steps than in one.
    is_even = (np.abs(np.sign(one).mean(axis=1)) < 0.2).all()
    if not (is_even and by_step[1] > 0.5 and two.var() > 1.3 * one.var()):
        return total
    return int(total / (2 * by_step[: np.argmax(by_step < 0.05)].sum() - 1))
