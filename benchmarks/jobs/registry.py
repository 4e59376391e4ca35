"""A job is a function of `step`, a size and a generator.

`step(label, ours, peer=None)` times one of the two functions. It returns `ours` with its result
remembered, for later steps to call.
"""

from typing import NamedTuple

JOBS = {}


class Job(NamedTuple):
    run: object
    sizes: tuple[int, int]
    unit: str
    peer: str


def job(small, unit="rows", peer="", large=None, name=None):
    def register(run):
        JOBS[name or run.__name__] = Job(run, (small, large or 10 * small), unit, peer)
        return run

    return register
