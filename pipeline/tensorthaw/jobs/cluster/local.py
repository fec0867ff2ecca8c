"""Worker processes on this machine."""

from __future__ import annotations

import logging
import os
import signal
import sys
from contextlib import AbstractContextManager, suppress
from typing import Any

from tensorthaw import engine
from tensorthaw.engine import allocator
from tensorthaw.engine.memory import machine_memory
from tensorthaw.errors import RetryableError
from tensorthaw.jobs.cluster.base import (
    ONE_THREAD,
    TUNING,
    Capacity,
    ClusterSettings,
    Demand,
    Distributed,
    WorkerMemory,
    connect,
    quiet_dask,
)
from tensorthaw.jobs.settings import Count

_MEMORY_A_WORKER = 2**30
_MODEST_BYTES = 2**25
_BEFORE = "distributed.nanny.pre-spawn-environ"


class LocalSettings(ClusterSettings):
    workers: Count | None = None
    memory: WorkerMemory | None = None


class Local(Distributed):
    schema = LocalSettings
    settings: LocalSettings
    title = "a local Dask cluster"
    advice = "Try again, or use --cluster threads."
    _demand = Demand()

    def starting(self, demand: Demand) -> AbstractContextManager[None]:
        self._demand = demand
        return super().starting(demand)

    def capacity(self) -> Capacity:
        total, each = machine_memory(), self.settings.memory
        fitting = max(1, min(engine.thread_count(), total // (each or _MEMORY_A_WORKER)))
        workers = self.settings.workers or fitting
        return Capacity(workers, min(int(each or total), total // workers))

    def _launch(self) -> Any:
        _deafen()
        # To hold on to freed memory is quicker on large blocks, but on a modest input only fatter.
        keeping = allocator.FRUGAL if self._demand.nbytes < _MODEST_BYTES else allocator.GENEROUS
        allocator.FRUGAL.apply()  # this process mostly passes results on
        method = _start_method(ONE_THREAD | keeping.environment, self._demand.modules)
        import dask
        from distributed import LocalCluster, utils

        utils._forkserver_preload_set = True  # or Dask imports pandas here, for a list that comes too late
        quiet_dask()
        starting = {"distributed.worker.multiprocessing-method": method}
        starting[_BEFORE] = dask.config.get(_BEFORE) | keeping.environment
        self._closing.enter_context(dask.config.set(TUNING | starting))
        workers, memory = self.capacity()
        try:
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=memory,
                env=ONE_THREAD,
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


def _start_method(environment: dict[str, str], modules: tuple[str, ...]) -> str:
    """On Linux, start the process that workers are forked from. It imports for them all while Dask starts."""
    if sys.platform == "linux":
        from multiprocessing import forkserver

        # Dask sets these as it starts a worker, which is too late for one that is forked.
        os.environ.update(environment, PYTHONHASHSEED=os.environ.get("PYTHONHASHSEED", "6640"))
        forkserver.set_forkserver_preload(["distributed", *modules, "tensorthaw.jobs.freeze"])
        with suppress(OSError):  # such as a temporary folder whose path is too long for a socket
            forkserver.ensure_running()
            return "forkserver"
    return "spawn"


def _deafen() -> None:
    """Keep Ctrl-C from the processes that this thread starts. The job's own answers it, and closes them."""
    if os.name == "posix":
        from multiprocessing import resource_tracker

        resource_tracker.ensure_running()  # which would undo the mask if it came later
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
