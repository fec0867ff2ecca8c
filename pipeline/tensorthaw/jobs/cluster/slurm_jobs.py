"""The SLURM jobs that hold a run's workers: submitting them, and replacing those that end."""

from __future__ import annotations

import logging
import os
import subprocess
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from distributed import SchedulerPlugin

from tensorthaw.errors import ConfigError, RetryableError

log = logging.getLogger(__name__)

_POLL_SECONDS, _QUEUE_SECONDS = 0.5, 10.0


class WorkerJobs(SchedulerPlugin):
    """Those of a dask-jobqueue cluster, which has a name for each. Its workers' names start with that.

    Only a job whose workers have joined is replaced. Any other would most likely fail again, and again.
    """

    def __init__(self, cluster: Any, workers: int) -> None:
        self._cluster, self._count = cluster, workers
        self._ids: dict[str, str] = {}
        self._joined: set[str] = set()
        self._present: dict[str, str] = {}

    def add_worker(self, scheduler: Any, worker: str) -> None:
        own = f"{scheduler.workers[worker].name}-"
        for name in self._cluster.worker_spec:
            if own.startswith(f"{name}-"):
                self._joined.add(name)
                self._present[worker] = name

    def remove_worker(self, scheduler: Any, worker: str, **_: Any) -> None:
        self._present.pop(worker, None)

    @contextmanager
    def maintained(self) -> Iterator[None]:
        """A context in which as many jobs as the workers need wait or run."""
        self._cluster.scheduler.add_plugin(self, name="tensorthaw-jobs")
        self._submit(())
        ended = threading.Event()
        thread = threading.Thread(target=self._maintain, args=(ended,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()  # or it could submit a job that nobody cancels

    def _maintain(self, ended: threading.Event) -> None:
        pause = _POLL_SECONDS
        while not ended.wait(pause):
            missing = self._joined.difference(list(self._present.values()))
            # While a job takes its time to end, SLURM is asked ever more rarely.
            pause = min(2 * pause, _QUEUE_SECONDS) if missing else _POLL_SECONDS
            try:
                active = _active_jobs() if missing else set()
                if over := [name for name in missing if self._ids.get(name) not in active]:
                    log.info("Replacing %d of the workers' SLURM jobs", len(over))
                    self._joined.difference_update(over)
                    self._submit(over)
            except (subprocess.SubprocessError, ConfigError, RetryableError) as error:
                log.warning("Workers could not be replaced yet. %s", error)
                self._joined.update(name for name, job in self._ids.items() if not job)

    def _submit(self, replaced: Collection[str]) -> None:
        cluster = self._cluster

        async def submitted() -> None:
            try:
                await cluster.scale_down(replaced)
                cluster.scale(self._count)
                await cluster  # without this, sbatch would fail unheard
            finally:
                self._ids |= {name: job.job_id for name, job in cluster.workers.items()}

        try:
            cluster.sync(submitted)
        except RuntimeError as error:
            said = str(error).rpartition("stderr:")[2].strip()
            passing = "Unable to contact" in said or "timed out" in said
            raise (RetryableError if passing else ConfigError)(f"SLURM took no workers. {said}") from None


def _active_jobs() -> set[str]:
    """This user's jobs that wait or run."""
    command = ["squeue", "--noheader", "--all", f"--user={os.getuid()}", "--format=%i %T"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    return {job for job, state in map(str.split, lines.splitlines()) if state != "COMPLETING"}
