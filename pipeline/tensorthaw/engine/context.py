"""What surrounds a piece of work: its random stream, its threads, and who hears of its progress."""

from __future__ import annotations

import functools
import os
import sys
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from tensorthaw import configuration
from tensorthaw.engine.machine import machine_cores
from tensorthaw.errors import whole_number

T = TypeVar("T")
Listener = Callable[[str, int, int], None]

_threads: ContextVar[int | None] = ContextVar("threads", default=None)
in_task: ContextVar[bool] = ContextVar("in_task", default=False)
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def generator(seed: int, *identity: int | str) -> np.random.Generator:
    """The random stream of the piece of work with that identity, such as ("restart", 3)."""
    key = [zlib.crc32(part.encode()) if isinstance(part, str) else int(part) for part in identity]
    return np.random.default_rng(np.random.SeedSequence(whole_number("seed", seed, 0), spawn_key=key))


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def threads(count: int) -> AbstractContextManager[None]:
    """Limit the threads of local work. No result depends on their number.

    Whatever the limit, BLAS is held to one thread while tensorthaw computes, so that results are the same
    everywhere. That holds for the whole process: matrix products on your other threads are slower meanwhile.

    Parameters
    ----------
    count : int
        At most so many threads. Without this, there is one a core.

    Returns
    -------
    context manager
        The limit holds within its ``with`` block, for the calling thread.

    Examples
    --------
    >>> with tt.threads(1):
    ...     tt.open_tensor(np.ones((2, 3))).sum()
    6.0
    """
    return setting(_threads, whole_number("threads", count))


def watching(listener: Listener) -> Any:
    """A context in which labelled work calls `listener(label, done, total)` as it advances."""
    return setting(_listener, listener)


def report(label: str | None, done: int, total: int) -> None:
    """Tell the listener, if there is one, how far the work called `label` has come."""
    if label and (listener := _listener.get()) and not in_task.get():
        listener(label, done, total)


def thread_count() -> int:
    """How many threads the calling code may keep busy."""
    return 1 if in_task.get() else _threads.get() or machine_cores()


def peak_memory() -> int:
    """The most bytes that this process has ever held."""
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@functools.cache
def _blas_libraries(with_scipy: bool) -> list[Any]:
    """Those that are loaded. SciPy brings one of its own, so they are looked for again once it has come."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_threads(library: Any, count: int) -> None:
    # For OpenBLAS, threadpoolctl obeys only the thread that last set a limit, but any thread may be the first
    # to come into `serial_blas`, and another the last to leave.
    release = getattr(library, "clear_controlling_thread", lambda force: None)
    release(force=True)
    library.set_num_threads(count)
    release(force=True)


class _SerialBlas:
    """Holds BLAS to one thread while anyone is inside. Its limit is the process's, hence the count."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
                    import scipy.linalg  # noqa: F401  (loaded later, its BLAS would start with all threads)
                counts = ((it, it.get_num_threads()) for it in _blas_libraries("scipy.linalg" in sys.modules))
                self._held = [(library, count) for library, count in counts if count != 1]
                for library, _ in self._held:
                    _set_threads(library, 1)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                for library, count in self._held:
                    _set_threads(library, count)


serial_blas = _SerialBlas()


def as_task(config: configuration.Config, function: Callable[..., T], *arguments: Any) -> T:
    with setting(in_task, True), setting(configuration.active, config), serial_blas:
        return function(*arguments)
