"""Work as tasks of the current Dask client. Nothing else builds a Dask graph.

This is also the one file that relies on what Dask's manual doesn't promise. Each such use says why, and a
test in tests/engine names the behaviour.
"""

from __future__ import annotations

import functools
import pickle
import socket
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from tensorthaw.configuration import limits
from tensorthaw.engine.context import as_task, in_task
from tensorthaw.errors import RetryableError

_LOST = "The Dask scheduler was lost, or cancelled the work. Run it again."


class ClusterError(RetryableError):
    """Work was given up because workers or the scheduler were lost."""


needs_client: ContextVar[Callable[[], bool]] = ContextVar("needs_client", default=lambda: False)
"""Says whether work is meant for a cluster, so that it mustn't go to threads once the client has closed."""


def current_client() -> Any:
    """The Dask client to submit to, if any. A program that never imported `distributed` has none."""
    distributed: Any = sys.modules.get("distributed")
    # Another thread may be in the middle of importing it.
    if not (hasattr(distributed, "default_client") and hasattr(distributed, "get_worker")) or in_task.get():
        return None
    with suppress(ValueError):
        distributed.get_worker()
        return None  # inside a user's own task, waiting for further tasks could deadlock
    try:
        return distributed.default_client()
    except ValueError:
        if needs_client.get()():
            raise ClusterError(_LOST) from None
        return None


def memory_limits(client: Any) -> list[int]:
    with explained():
        return [worker["memory_limit"] or 0 for worker in client.scheduler_info(-1)["workers"].values()]


class Kept(list):
    """Futures of results that stay on their workers. As an item of work, they reach the task as values.

    Plain values may stand among them in an item.
    """

    def __getitem__(self, key: Any) -> Any:
        return Kept(super().__getitem__(key)) if isinstance(key, slice) else super().__getitem__(key)


class _Sealed:
    """A value that stays pickled until a task asks for it.

    Dask would search it for keys and tasks, hash it, and unpickle and pickle it again on the scheduler.
    """

    def __init__(self, *frames: Any) -> None:
        self._frames = frames

    @classmethod
    def of(cls, value: Any) -> _Sealed:
        return cls(*_frames_of(value))

    @functools.cached_property
    def value(self) -> Any:
        return pickle.loads(self._frames[0], buffers=self._frames[1:])

    def __reduce__(self) -> tuple[Any, ...]:
        return _Sealed, tuple(map(pickle.PickleBuffer, self._frames))

    def __dask_tokenize__(self) -> int:
        return id(self)


def _frames_of(value: Any) -> list[Any]:
    """A pickle, and then the buffers of its arrays, which are not copied."""
    from distributed.protocol.pickle import dumps  # unlike pickle's own, it takes lambdas and closures

    arrays: list[pickle.PickleBuffer] = []
    return [dumps(value, buffer_callback=arrays.append), *(array.raw() for array in arrays)]


class _Sized:
    """Dask takes an object of ours for a few bytes, and would move it to a task instead of the reverse."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __sizeof__(self) -> int:
        return sum(map(len, _frames_of(self.value)))


def with_size(function: Callable[..., Any], *arguments: Any) -> _Sized:
    """A result that is to be `Kept`."""
    return _Sized(function(*arguments))


def _identity(sealed: _Sealed) -> _Sealed:
    return sealed


def _run(item: _Sealed | list[_Sized | _Sealed], common: _Sealed) -> Any:
    config, function, shared = common.value
    value = item.value if isinstance(item, _Sealed) else [it.value for it in item]
    return as_task(config, function, value, *shared)


def _merge(merge: _Sealed, *parts: Any) -> Any:
    return merge.value(*parts)


class Graph:
    """A task for each item, whose keys are `leaves`, and any tasks that merge their results.

    The leaves' keys start with `name`. Dask shows it, and expects tasks of one name to take equally long.
    """

    def __init__(
        self, function: Callable[..., Any], items: Sequence[Any], shared: tuple[Any, ...], name: str
    ) -> None:
        from dask.task_spec import List, TaskRef
        from distributed import Future

        def held(it: Any) -> Any:
            return TaskRef(it.key) if isinstance(it, Future) else _Sealed.of(it)

        self._tasks: dict[Any, Any] = {}
        self._token = uuid.uuid4().hex
        # As a task's result, unlike scattered data, what is shared survives the loss of every worker.
        common = TaskRef(self._add("shared", _identity, _Sealed.of((limits(), function, shared))))
        # Dask sends a task to a worker that has one of its inputs, unless it is marked as a producer of data.
        # Without the mark, all would queue on the one worker that holds what is shared.
        self.leaves = [
            self._add(name, _run, List(*map(held, item)), common)
            if isinstance(item, Kept)
            else self._add(name, _run, _Sealed.of(item), common, _data_producer=True)
            for item in items
        ]

    def merging(self, merge: Callable[..., Any]) -> Callable[..., Any]:
        """A function that adds a task to `merge` the results of some keys, and returns its key."""
        from dask.task_spec import TaskRef

        sealed = _Sealed.of(merge)
        return lambda *keys: self._add("merge", _merge, sealed, *map(TaskRef, keys))

    def _add(self, kind: str, function: Callable[..., Any], *arguments: Any, **marks: bool) -> Any:
        from dask.task_spec import Task

        key = f"{kind}-{self._token}", len(self._tasks)
        self._tasks[key] = Task(key, function, *arguments, **marks)
        return key

    @contextmanager
    def submitted(self, client: Any, keys: list[Any]) -> Iterator[list[Any]]:
        """The futures of those keys. The work is cancelled if the context ends in an error."""
        import dask

        with explained():
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
                futures = client.get(self._tasks, keys, sync=False)
            try:
                yield futures
            except BaseException:
                if client.status == "running":
                    with suppress(OSError):
                        client.cancel(futures)
                raise


def as_completed(futures: Sequence[Any], least: int = 1) -> Iterator[list[int]]:
    """The positions of the futures as they end, `least` or more at a time. The first failure is raised."""
    import distributed

    positions, ended = {future.key: k for k, future in enumerate(futures)}, []
    for batch in distributed.as_completed(futures).batches():
        for future in batch:
            if future.status != "finished":
                future.result()
        ended += [positions.pop(future.key) for future in batch]
        if len(ended) >= least or not positions:
            yield ended
            ended = []


@contextmanager
def explained() -> Iterator[None]:
    """Turn the ways in which Dask tells of a lost worker or scheduler into errors with a way out."""
    try:
        yield
    except Exception as error:
        if "distributed" not in sys.modules:
            raise
        from distributed import CancelledError, KilledWorker
        from distributed.client import ClosedClientError
        from distributed.comm import CommClosedError

        if isinstance(error, KilledWorker):
            problem = "Every worker that took up one task died, most likely for lack of memory."
            raise ClusterError(f"{problem} Give the workers more.") from error
        # Failing to open a connection is a plain OSError, which a task may raise too.
        unreachable = type(error) is OSError and str(error).startswith("Timed out")
        if unreachable or isinstance(error, CancelledError | ClosedClientError | CommClosedError):
            raise ClusterError(_LOST) from error
        raise


def connect(address: Any, **options: Any) -> Any:
    """A Dask client. One that fails to connect is closed, or it would take all later work."""
    from distributed import Client

    client = Client.__new__(Client)
    try:
        Client.__init__(client, address, **options)
    except BaseException:
        with suppress(Exception):  # it may have failed before there was anything to close
            client.close(timeout=1)
        raise
    return client


def is_listening(address: str, timeout: float) -> bool | None:
    """Whether a scheduler's port is open. None if its host gives no answer, as when the network is down."""
    from distributed.comm import get_address_host_port

    try:
        socket.create_connection(get_address_host_port(address), timeout).close()
    except OSError as error:
        return False if isinstance(error, ConnectionRefusedError) else None
    return True


def workers_of(client: Any) -> dict[str, Any]:
    """Every worker's facts by its address. Unlike `scheduler_info`, this fails if the scheduler is gone."""
    if client.scheduler is None:
        raise ConnectionError("The client has lost its scheduler.")
    return client.sync(client.scheduler.identity, n_workers=-1)["workers"]


def cancel_all(client: Any) -> None:
    """Cancel the client's work, whichever thread waits for it."""
    from distributed import Future

    client.cancel([Future(key, client) for key in list(client.futures)])
