"""A progress bar for long work."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal, once the work has lasted a second."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, due = bar.add_task(label, total=total), time.monotonic() + 1

    def tick(count: int) -> None:
        bar.advance(task, count)
        if time.monotonic() > due:
            bar.start()

    try:
        yield tick
    finally:
        if bar.live.is_started:
            bar.stop()
