"""Worker processes on this machine."""

from __future__ import annotations

import logging
import os
import signal
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from tensorthaw import engine
from tensorthaw.engine.cluster import connect
from tensorthaw.engine.machine import machine_memory
from tensorthaw.errors import RetryableError
from tensorthaw.jobs.cluster.base import (
    TUNING,
    WORKER_ENVIRONMENT,
    Capacity,
    ClusterSettings,
    Distributed,
    WorkerMemory,
)
from tensorthaw.jobs.settings import Count

_MEMORY_A_WORKER = 2**30
_PRE_SPAWN = "distributed.nanny.pre-spawn-environ"


class LocalSettings(ClusterSettings):
    workers: Count | None = None
    memory: WorkerMemory | None = None


class Local(Distributed):
    schema = LocalSettings
    settings: LocalSettings
    title = "a local Dask cluster"
    advice = "Try again, or use --cluster threads."
    foreign = False
    _start_method = "spawn"

    def capacity(self) -> Capacity:
        total, each = machine_memory(), self.settings.memory
        fitting = max(1, min(engine.thread_count(), total // (each or _MEMORY_A_WORKER)))
        workers = self.settings.workers or fitting
        return Capacity(workers, min(int(each or total), total // workers))

    def share(self, modules: Sequence[str]) -> bool:
        if os.name == "posix":
            with suppress(OSError), ThreadPoolExecutor(1) as thread:  # a socket's path may be too long
                thread.submit(_start_fork_server, modules).result()
                self._start_method = "forkserver"
        return self._start_method == "forkserver"

    def reconnect(self) -> bool:
        return False  # with no network to fail, whatever killed the workers would do so again

    def _launch(self) -> Any:
        import dask
        from distributed import LocalCluster

        _block_interrupts()
        environment = dask.config.get(_PRE_SPAWN) | WORKER_ENVIRONMENT
        starting = {_PRE_SPAWN: environment, "distributed.worker.multiprocessing-method": self._start_method}
        self._closing.enter_context(dask.config.set(TUNING | starting))
        workers, memory = self.capacity()
        try:
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=memory,
                # In place of the fork server's environment.
                env={"PYTHONPATH": "", "PYTHONSAFEPATH": "", **os.environ, **WORKER_ENVIRONMENT},
                death_timeout=self.settings.wait,
                host="127.0.0.1",
                security=True,  # TLS with a key for this run alone, as other users can reach loopback too
                dashboard_address=None,
                # Even without a dashboard the scheduler serves HTTP, by default on a port that may be taken.
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.CRITICAL,
            )
        except (RuntimeError, TimeoutError, AssertionError) as error:
            # Dask fails an assertion as it closes a worker that has timed out.
            why = error if isinstance(error, RuntimeError) else f"It took over {self.settings.wait:g} s."
            raise RetryableError(f"The local cluster didn't start. {why} {self.advice}") from error
        return self._closing.enter_context(cluster)

    def _connect(self, launched: Any) -> Any:
        return connect(launched, direct_to_workers=True)  # so that results don't pass this process twice


def _start_fork_server(modules: Sequence[str]) -> None:
    """Start Python's fork server, unless it runs. It imports the modules, and each worker is a copy of it."""
    from multiprocessing import forkserver

    _block_interrupts()
    forkserver.set_forkserver_preload(["distributed", *modules, f"{__package__}.fork_server_end"])
    # Left alone, it would look for them in the current folder first.
    wanted = WORKER_ENVIRONMENT | {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    before = {name: os.environ[name] for name in wanted if name in os.environ}
    os.environ.update(wanted)
    try:
        forkserver.ensure_running()
    finally:
        for name in wanted.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def _block_interrupts() -> None:
    """Keep Ctrl-C from the processes that this thread starts. The job's own answers it, and closes them."""
    if os.name == "posix":
        from multiprocessing import resource_tracker

        resource_tracker.ensure_running()  # which would undo the mask if it came later
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
