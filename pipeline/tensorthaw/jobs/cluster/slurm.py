"""Workers as SLURM jobs, through dask-jobqueue. The scheduler is in the job's own process."""

from __future__ import annotations

import logging
import shlex
import shutil
import signal
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from tensorthaw.errors import ConfigError
from tensorthaw.jobs.cluster.base import (
    TUNING,
    WORKER_ENVIRONMENT,
    Capacity,
    ClusterSettings,
    Distributed,
    WorkerMemory,
    require,
)
from tensorthaw.jobs.cluster.security import shared_key
from tensorthaw.jobs.settings import Count

# dask-jobqueue writes these into a shell script as they are.
Word = Annotated[str, Field(pattern=r"^[\w.,:@+-]+$")]
Option = Annotated[str, Field(pattern=r"^-[^\r\n]+$")]

# Even without a dashboard, Dask serves HTTP, by default to anyone.
_HTTP = "127.0.0.1:0"
_NO_DASHBOARD = ["--no-dashboard", "--dashboard-address", _HTTP]
_LONGEST_HANDOVER = 600


class SlurmSettings(ClusterSettings):
    workers: Count = Field(description="How many workers to ask for. Each takes a core.")
    memory: WorkerMemory = Field(description="Each worker's memory, such as 4GB.")
    workers_per_job: Count = 1
    walltime: Annotated[str, Field(pattern=r"^(\d+-)?\d+(:\d+){0,2}$")] = "04:00:00"
    queue: Word | None = None
    account: Word | None = None
    interface: Word | None = None
    options: list[Option] = Field(default_factory=list)
    logs: str | None = None

    @model_validator(mode="after")
    def _whole_jobs(self) -> Self:
        if self.workers % self.workers_per_job:
            raise ConfigError(f"workers_per_job must divide workers, which is {self.workers}.")
        return self


class Slurm(Distributed):
    schema = SlurmSettings
    settings: SlurmSettings
    title = "a Dask cluster on SLURM"

    def __init__(self, settings: SlurmSettings, folder: Path = Path()) -> None:
        super().__init__(settings, folder)
        self._logs = folder / Path(settings.logs).expanduser() if settings.logs else Path.cwd() / "slurm-logs"
        self.advice = f"The queue may be full. Their logs are in {self._logs}."

    def starting(self) -> AbstractContextManager[None]:
        require("slurm", "dask_jobqueue")
        if not shutil.which("sbatch"):
            raise ConfigError("There is no sbatch here. Run the job on a machine that can submit to SLURM.")
        if shlex.quote(str(self._logs)) != str(self._logs):
            raise ConfigError(f'Set "logs" to a folder with no spaces or special signs, not {self._logs}.')
        _import_jobqueue()
        return super().starting()

    def capacity(self) -> Capacity:
        return Capacity(self.settings.workers, int(self.settings.memory))

    def _launch(self) -> Any:
        import dask
        from dask_jobqueue import SLURMCluster

        from tensorthaw.jobs.cluster.slurm_jobs import WorkerJobs

        self._closing.enter_context(dask.config.set(TUNING))
        settings, site = self.settings, dask.config.get("jobqueue.slurm")
        exports = [f"export {name}={value}" for name, value in WORKER_ENVIRONMENT.items()]
        extra = site.get("worker-extra-args") or []
        try:
            cluster = SLURMCluster(
                job_cls=_job_class(),
                job_name="tensorthaw-worker",
                cores=settings.workers_per_job,
                processes=settings.workers_per_job,
                memory=settings.workers_per_job * int(settings.memory),
                walltime=settings.walltime,
                queue=settings.queue,
                account=settings.account,
                interface=settings.interface,
                job_extra_directives=settings.options or None,
                job_script_prologue=[*(site.get("job-script-prologue") or []), *exports],
                python=shlex.quote(sys.executable),
                worker_extra_args=[*_lifetime(settings.walltime), *extra, *_NO_DASHBOARD],
                log_directory=str(self._logs),
                security=self._closing.enter_context(shared_key(self._logs)),
                scheduler_options={"dashboard": False, "dashboard_address": _HTTP},
                silence_logs=logging.CRITICAL,
            )
        except RuntimeError as error:
            raise ConfigError(f"The scheduler for SLURM can't start: {error.__cause__}") from None
        self._closing.enter_context(cluster)
        self._closing.enter_context(WorkerJobs(cluster, settings.workers).maintained())
        return cluster


def walltime_seconds(walltime: str) -> int:
    """Of minutes[:seconds], hours:minutes:seconds or days-hours[:minutes[:seconds]]. 0 is no limit."""
    days, _, rest = walltime.rpartition("-")
    parts = list(map(int, rest.split(":")))
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return 86400 * int(days or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False))


def _lifetime(walltime: str) -> list[str]:
    """Flags by which workers retire before SLURM kills them, in turn, and hand on what they hold."""
    seconds = walltime_seconds(walltime)
    margin = min(seconds / 10, _LONGEST_HANDOVER)
    return ["--lifetime", f"{seconds - margin}s", "--lifetime-stagger", f"{margin / 2}s"] if seconds else []


def _job_class() -> Any:
    from dask_jobqueue.slurm import SLURMJob
    from distributed.core import Status

    class Job(SLURMJob):
        async def close(self) -> None:
            await super().close()
            self.status = Status.closed  # which Dask asserts of a job that an error still refers to

    return Job


def _import_jobqueue() -> None:
    """Its import must be in the main thread, and makes Ctrl-C exit with 0, as if the job had succeeded."""
    ours = signal.getsignal(signal.SIGINT)
    import dask_jobqueue  # noqa: F401

    signal.signal(signal.SIGINT, ours)
