"""Work that a process must not end in the middle of, even when it has been told to stop."""

from collections.abc import Iterator
from contextlib import contextmanager

_holding: set[object] = set()


@contextmanager
def postponed() -> Iterator[None]:
    """A context that has something to give back as it unwinds, such as a cluster's workers."""
    _holding.add(token := object())
    try:
        yield
    finally:
        _holding.discard(token)


def is_postponed() -> bool:
    return bool(_holding)
