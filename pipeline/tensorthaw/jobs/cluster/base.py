"""What every place has in common, and the life of a Dask cluster from its launch to its close."""

from __future__ import annotations

import importlib.util
import logging
import time
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import AfterValidator, Field

from tensorthaw import engine
from tensorthaw.configuration import config, limits
from tensorthaw.engine.cluster import (
    connect,
    current_client,
    is_listening,
    needs_client,
    workers_of,
)
from tensorthaw.engine.context import setting
from tensorthaw.engine.machine import machine_memory
from tensorthaw.errors import ConfigError
from tensorthaw.formatting import counted
from tensorthaw.jobs.cluster.watch import Watch
from tensorthaw.jobs.settings import Bytes, Number
from tensorthaw.options import Options

log = logging.getLogger(__name__)

_PROBE_SECONDS = 2.0

WORKER_ENVIRONMENT = {
    # A worker has one thread. Arrow too goes by the first of these.
    **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
    # Dask has glibc hand freed memory back at once, so that each block would cost its page faults again.
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
}

TUNING = {
    # No dashboard shows what these would gather or serve.
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.system-monitor.interval": "5s",
    # By default a task waits for up to a second behind a long one while another worker has nothing to do.
    "distributed.scheduler.work-stealing-interval": "100ms",
}
"""Dask's settings for a cluster that we start."""


def _check_worker_memory(memory: int) -> int:
    if memory < 256 * 10**6:
        raise ConfigError(f"{memory:,} bytes can't hold a worker. Give 256MB or more, with a unit: 4GB.")
    return memory


WorkerMemory = Annotated[Bytes, AfterValidator(_check_worker_memory)]


class Capacity(NamedTuple):
    """How many tasks run at once, and the bytes of memory that each of them can count on."""

    workers: int
    memory: int

    @classmethod
    def of(cls, client: Any) -> Capacity:
        return cls.of_workers(workers_of(client).values())

    @classmethod
    def of_workers(cls, workers: Collection[Mapping[str, Any]]) -> Capacity:
        """A worker of several threads counts as that many, and one with no limit as this machine."""
        shares = [(worker["memory_limit"] or machine_memory()) // worker["nthreads"] for worker in workers]
        return cls(sum(worker["nthreads"] for worker in workers), min(shares, default=0))


class Cluster:
    """The place that the caller is in already: the current Dask client if there is one, or else threads."""

    client: Any = None

    def starting(self) -> AbstractContextManager[None]:
        """A context for a job's steps."""
        return nullcontext()

    def join(self) -> None:
        """Wait until the cluster is up, and make it the one that the engine uses."""

    def reconnect(self) -> bool:
        """Wait for the network to come back, and say whether the cluster can be used again."""
        return False

    def capacity(self) -> Capacity:
        """What a job would have here. Nothing is started to find out."""
        if client := current_client():
            return Capacity.of(client)
        return Capacity(engine.thread_count(), machine_memory() // engine.thread_count())

    def describe(self) -> str:
        if client := current_client():
            return f"Dask, {counted(len(client.nthreads()), 'worker')}"
        return counted(engine.thread_count(), "thread")


class ClusterSettings(Options):
    """A cluster file, less its `kind`."""

    wait: Annotated[Number, Field(gt=0, le=10**7)] = 600
    """The seconds that a job may be without a worker, or cut off from its scheduler or its storage."""


class Distributed(Cluster):
    """A Dask cluster. It is launched in the background, watched while it works, and closed in any case."""

    schema: ClassVar[type[ClusterSettings]]
    title: str
    """What messages call it."""
    advice: str
    """Where to look when it has no workers."""

    def __init__(self, settings: Any, folder: Path = Path()) -> None:
        """The paths in `settings` start at `folder`."""
        self.settings, self.folder = settings, folder
        self._closing = ExitStack()
        self._launched: Future[Any] | None = None
        self._watch: Watch | None = None
        self._connection = ExitStack()

    def _launch(self) -> Any:
        """Ask for the cluster, and tell `_closing` how to end it. The result goes to `_connect`."""

    def _connect(self, launched: Any) -> Any:
        return connect(launched)

    def _launch_quietly(self) -> Any:
        self._closing.enter_context(quiet_dask())
        return self._launch()

    def starting(self) -> AbstractContextManager[None]:
        return self._lifetime()

    @contextmanager
    def _lifetime(self) -> Iterator[None]:
        import distributed  # noqa: F401  (in the background, that could collide with a step's import of Dask)

        # Signals reach only the main thread, so none cuts a launch or a close short in this one.
        patience = max(self.settings.wait, limits().outage_seconds)
        joined = setting(needs_client, lambda: self.client is not None)
        with ThreadPoolExecutor(1) as background, config(outage_seconds=patience), joined:
            try:
                self._launched = background.submit(self._launch_quietly)
                yield
            except Exception as error:
                if self._watch:
                    self._watch.explain(error)
                raise
            finally:
                _wait_through_signals(background.submit(self._closing.close))
                self.client = self._launched = self._watch = None

    def join(self) -> None:
        if self._launched and not self._watch:
            launched = self._launched.result()
            self._closing.enter_context(self._connection)
            self._attach(launched)
            log.info("Running on %s", self.title)
        if self._watch and self.client.status != "running":
            self.reconnect()
        if self._watch:
            self._watch.check()

    def reconnect(self) -> bool:
        if not (self._launched and self._watch) or self._watch.fault:
            return False
        self._connection.close()
        deadline = time.monotonic() + self.settings.wait
        while (listening := is_listening(self._address, _PROBE_SECONDS)) is None:
            if time.monotonic() > deadline:
                return False
            time.sleep(_PROBE_SECONDS / 4)
        if listening:
            self._attach(self._launched.result())
        return listening

    def _attach(self, launched: Any) -> None:
        self.client = self._connect(launched)
        self._connection.callback(self.client.close)
        self._address = self.client.scheduler.address
        self._watch = Watch(self.client, self.title, self.settings.wait, self.advice)
        self._connection.enter_context(self._watch.monitoring())


def require(extra: str, *modules: str) -> None:
    """Refuse a kind of cluster whose packages aren't installed."""
    for module in modules:
        if not importlib.util.find_spec(module):
            raise ConfigError(
                f'A {extra} cluster needs {module}. In tensorthaw\'s folder, run: pip install ".[{extra}]"'
            )


@contextmanager
def quiet_dask() -> Iterator[None]:
    """Dask's own `silence_logs` ends as a cluster closes, which is when cancelled tasks complain."""
    import distributed  # noqa: F401  (importing it sets the levels)

    with ExitStack() as restoring:
        for logger in map(logging.getLogger, ("distributed", "asyncio")):
            restoring.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


def _wait_through_signals(closed: Future[None]) -> None:
    """Wait even through further signals: batch systems send several, and workers left behind cost money."""
    signalled = None
    while not closed.done():
        try:
            wait([closed])
        except KeyboardInterrupt as stop:
            signalled = stop
    if signalled:
        raise signalled
    closed.result()
