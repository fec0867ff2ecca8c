"""Work on this process's threads."""

from __future__ import annotations

import contextvars
import functools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from tensorthaw.configuration import limits
from tensorthaw.engine.context import as_task, in_task, setting, thread_count

T = TypeVar("T")
U = TypeVar("U")

_LEAST_PART, _MOST_HALVINGS = 2**14, 3


def results(
    function: Callable[..., T], items: Sequence[Any], shared: tuple[Any, ...]
) -> Generator[T, None, None]:
    """Results in order, with few enough in flight that a fold's memory follows its pieces."""
    count = thread_count()
    if count == 1 or len(items) <= 1:
        yield from (function(item, *shared) for item in items)
        return
    flying: deque[Future[T]] = deque()
    try:
        for item in items:
            flying.append(_pool(os.getpid(), count).submit(as_task, limits(), function, item, *shared))
            if len(flying) > 4 * count:
                yield flying.popleft().result()
        while flying:
            yield flying.popleft().result()
    finally:
        _cancel_and_wait(flying)


def map_threads(function: Callable[[Any], T], pieces: Sequence[Any]) -> list[T]:
    """`[function(piece) for piece in pieces]` on this process's threads, for kernels that share memory."""
    count = min(thread_count(), len(pieces))
    if count <= 1:
        return [function(piece) for piece in pieces]
    done: list[Any] = [None] * len(pieces)
    turns = iter(range(len(pieces)))

    def work() -> None:
        try:
            for turn in turns:
                done[turn] = function(pieces[turn])
        finally:
            deque(turns, maxlen=0)  # after a failure or an interrupt, no other thread starts another piece

    helpers = [_pool(os.getpid(), thread_count()).submit(as_task, limits(), work) for _ in range(count - 1)]
    try:
        with setting(in_task, True):
            work()
    finally:
        started = _cancel_and_wait(helpers)
    for helper in started:
        helper.result()
    return done


def even_parts(count: int, least: int = 0) -> list[slice]:
    """That many entries in a few parts for `map_threads`, each of at `least` so many and worth a thread.

    The parts don't follow the number of threads, so neither does a sum over them.
    """
    parts = 2 ** min(max(count // max(least, _LEAST_PART), 1).bit_length() - 1, _MOST_HALVINGS)
    return [slice(count * k // parts, count * (k + 1) // parts) for k in range(parts)]


def concurrently(first: Callable[[], T], second: Callable[[], U]) -> tuple[T, U]:
    """The results of two independent stages, so that one's serial parts overlap the other's passes.

    Unlike tasks, each may spread work of its own. The second runs on a thread that has this one's settings.
    """
    if thread_count() == 1:
        return first(), second()
    with ThreadPoolExecutor(1, thread_name_prefix="tensorthaw-stage") as thread:
        later = thread.submit(contextvars.copy_context().run, second)
        return first(), later.result()


def _cancel_and_wait(futures: Iterable[Future[T]]) -> list[Future[T]]:
    """Those that had started, once they have ended, so that no cleaning up after a failure races them."""
    started = [future for future in futures if not future.cancel()]
    wait(started)
    return started


@functools.cache
def _pool(process: int, count: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(count, thread_name_prefix="tensorthaw")
