"""Give Ctrl-C one form, wherever it lands."""

from collections.abc import Iterator
from contextlib import contextmanager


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
