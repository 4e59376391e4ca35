"""The jobs of everything.py. Heavy packages load inside steps, so that cold ones count them."""

from jobs import files, fits, models, simulations  # noqa: F401
from jobs.registry import JOBS

__all__ = ["JOBS"]
