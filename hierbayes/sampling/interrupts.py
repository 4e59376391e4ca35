"""Turn Ctrl-C back into a KeyboardInterrupt, where it has taken another form."""

from collections.abc import Iterator
from contextlib import contextmanager

import xarray as xr


@contextmanager
def plain_ctrl_c() -> Iterator[None]:
    """Raise the KeyboardInterrupt that a compiled function made the cause of a SystemError."""
    try:
        yield
    except SystemError as error:
        cause = error.__cause__
        while cause is not None and not isinstance(cause, KeyboardInterrupt):
            cause = cause.__cause__
        if cause is None:
            raise
        raise cause from None


def uninterrupted(fit: xr.DataTree) -> xr.DataTree:
    """Return a fit that is one step of a longer job, or stop that job if Ctrl-C cut it short."""
    if fit.attrs["interrupted"]:
        raise KeyboardInterrupt
    return fit
