"""A record of each run, be it a success or not."""

from __future__ import annotations

import json
import platform
import re
import secrets
import socket
import time
from contextlib import suppress
from importlib import metadata
from typing import Any

from tensorthaw.configuration import limits
from tensorthaw.engine.context import peak_memory
from tensorthaw.errors import TensorthawError
from tensorthaw.jobs.outputs.output import RUNS, Output
from tensorthaw.jobs.planning.plan import Planned
from tensorthaw.jobs.record import FORMAT, Record, now, to_json
from tensorthaw.jobs.spec.job import Job
from tensorthaw.jobs.step import Changes

_LIBRARIES = ("tensorthaw", "numpy", "scipy", "numba", "dask", "distributed", "zarr", "xarray", "pyarrow")


class RunLog:
    """What is known of a run so far. It is saved at the start too, so that a killed run leaves a trace."""

    def __init__(self, job: Job, output: Output) -> None:
        self._job, self._output = job, output
        self._started, self._clock = now(), time.perf_counter()
        self._key = f"{RUNS}/{re.sub('[-:]', '', self._started[:-6])}Z-{secrets.token_hex(3)}.json"
        self.planned: list[Planned] = []
        self.records: dict[str, Record] = {}
        self.changes: dict[str, Changes] = {}
        self.failed_checks: list[str] = []
        self.ran_on: str | None = None
        self.worker_memory: int | None = None

    def facts(self) -> dict[str, Any]:
        """What summary.json says of the run too."""
        job = self._job
        statuses: dict[str, list[Any]] = {"inputs": [], "steps": []}
        for item in self.planned:
            status = "cached" if item.result else "ran" if item.name in self.records else "unfinished"
            statuses[job.place(item.name)[0]].append({"name": item.name, "status": status})
        seconds = {it.name: self.records[it.name].seconds for it in self.planned if it.name in self.records}
        unchanged = {it.name: Changes() for it in self.planned if it.result and it.step.keeps_history}
        return statuses | {
            "changes": unchanged | self.changes,
            "seed": job.seed,
            "checks": job.checks.model_dump(exclude_none=True),
            "settings": {it.name: {"use": it.step.use, **job.settings(it.name)} for it in self.planned},
            "ran_on": self.ran_on,
            "finished": now(),
            "timings": {"total": round(time.perf_counter() - self._clock, 3), "steps": seconds},
            "versions": {"python": platform.python_version()}
            | {it: metadata.version(it) for it in _LIBRARIES},
        }

    def save(self, outcome: str, error: BaseException | None = None) -> None:
        """A record that can't be written is no reason to hide how the run itself has ended."""
        inputs = (item for item in self.planned if item.files)
        record = {
            "format": FORMAT,
            "outcome": outcome,
            "error": self._job.document.redact(str(error) or type(error).__name__) if error else None,
            "failed_checks": self.failed_checks,
            "host": socket.gethostname(),
            "started": self._started,
            **self.facts(),
            "reasons": {item.name: item.why for item in self.planned},
            "fingerprints": {
                it.name: {"digest": it.data.digest, "files": len(it.files), "bytes": it.data.nbytes}
                for it in inputs
            },
            "peak_memory": {"client": peak_memory(), "worker": self.worker_memory},
        }
        folder = self._output.folder
        with suppress(TensorthawError):
            if error and self._output.is_unused():  # a mistyped command leaves no folder behind
                folder.remove([self._key])
                return
            folder.change([(self._key, f"{to_json(record)}\n".encode())])
            folder.remove([f"{RUNS}/{name}" for name in sorted(folder.names(RUNS))[: -limits().kept_runs]])


def last_run(output: Output) -> dict[str, Any] | None:
    if names := output.folder.names(RUNS):
        with suppress(ValueError):
            return json.loads(output.folder.get(f"{RUNS}/{max(names)}") or b"")
    return None
