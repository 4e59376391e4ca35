"""Share the cores between chains and the threaded kernels inside them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_running: list[int] = []


def cores() -> int:
    """Return the number of cores that this process may use."""
    return os.process_cpu_count() or 1


@contextmanager
def sharing(chains: int) -> Iterator[None]:
    """Tell kernels that this many chains are calling them at once."""
    _running.append(chains)
    try:
        yield
    finally:
        _running.remove(chains)


def share() -> int:
    """Return how many threads one call of a kernel may use now."""
    return max(cores() // max(sum(_running), 1), 1)
