"""Worker processes on this machine."""

from __future__ import annotations

import atexit
import gc
import logging
import os
import signal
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

    def capacity(self) -> Capacity:
        total, each = machine_memory(), self.settings.memory
        fitting = max(1, min(engine.thread_count(), total // (each or _MEMORY_A_WORKER)))
        workers = self.settings.workers or fitting
        return Capacity(workers, min(int(each or total), total // workers))

    def reconnect(self) -> bool:
        return False  # with no network to fail, whatever killed the workers would do so again

    def _launch(self) -> Any:
        import dask
        from distributed import LocalCluster

        _block_interrupts()
        environment = dask.config.get(_PRE_SPAWN) | WORKER_ENVIRONMENT
        self._closing.enter_context(dask.config.set(TUNING | {_PRE_SPAWN: environment}))
        workers, memory = self.capacity()
        try:
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=memory,
                env=WORKER_ENVIRONMENT,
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
        client = connect(launched, direct_to_workers=True)  # so that results don't pass this process twice
        # A worker would spend longer on searching its modules for garbage, as it exits, than on a small job.
        client.run(atexit.register, gc.freeze, on_error="ignore")
        return client


def _block_interrupts() -> None:
    """Keep Ctrl-C from the processes that this thread starts. The job's own answers it, and closes them."""
    if os.name == "posix":
        from multiprocessing import resource_tracker

        resource_tracker.ensure_running()  # which would undo the mask if it came later
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
