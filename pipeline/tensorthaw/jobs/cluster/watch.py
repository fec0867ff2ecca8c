"""Dask waits for workers for ever, and runs tasks on any that joins. A job must do neither."""

from __future__ import annotations

import logging
import platform
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from typing import Any

from tensorthaw.engine.cluster import cancel_all, workers_of
from tensorthaw.errors import ConfigError, RetryableError, TensorthawError

log = logging.getLogger(__name__)

_MUST_MATCH = {"tensorthaw": None, "Python": 2, "dask": None, "distributed": None, "pyarrow": 1}
"""What must agree for tasks and results to be unpickled, and in how many parts of its version."""
_POLL_SECONDS = 1.0


class Watch:
    """Sees to it that a client has workers, and that they all run this job's versions."""

    def __init__(self, client: Any, title: str, patience: float, advice: str) -> None:
        self._client, self._title, self._patience, self._advice = client, title, patience, advice
        self._checked: set[str] = set()
        self._last_seen = time.monotonic()
        self.fault: TensorthawError | None = None
        self.workers: list[dict[str, Any]] = []
        """The facts of those last seen."""

    def await_worker(self) -> None:
        try:
            self._check_scheduler()
            if not self._poll():
                log.info("Waiting up to %g s for a worker of %s", self._patience, self._title)
                while not self._poll():
                    time.sleep(_POLL_SECONDS / 4)
        except OSError as error:
            raise self._lost_error() from error

    def check(self) -> None:
        """Raise what has gone wrong since the first worker came, if anything has."""
        if self.fault:
            raise self.fault
        if self._client.status != "running":
            raise self._lost_error()

    @contextmanager
    def monitoring(self) -> Iterator[None]:
        """A context that starts with a worker, and in which a fault cancels the client's work."""
        self.await_worker()
        ended = threading.Event()
        threading.Thread(target=self._monitor, args=(ended,), daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def explain(self, error: Exception) -> None:
        """Raise the fault that lies behind `error`, if there is one."""
        if not isinstance(error, TensorthawError):
            self.check()
            self._note_fault()  # a worker without the package fails a task sooner than it is looked at
        if self.fault and self.fault is not error:
            raise self.fault from error

    def _monitor(self, ended: threading.Event) -> None:
        while not ended.wait(_POLL_SECONDS):
            self._note_fault()
            if self.fault:
                with suppress(Exception):
                    cancel_all(self._client)

    def _note_fault(self) -> None:
        with suppress(Exception):  # a lost scheduler fails the job's own calls, which say so
            try:
                self._poll()
            except TensorthawError as fault:
                self.fault = self.fault or fault

    def _poll(self) -> bool:
        """Whether there is a worker. A wrong one is an error, and so is too long a time with none."""
        workers = workers_of(self._client)
        if workers:
            self._last_seen, self.workers = time.monotonic(), list(workers.values())
        elif time.monotonic() - self._last_seen > self._patience:
            problem = f"There was no worker in {self._title} for {self._patience:g} s."
            raise RetryableError(f'{problem} {self._advice} A cluster file\'s "wait" sets that time.')
        if new := list(workers.keys() - self._checked):
            for name in _MUST_MATCH:
                versions = self._client.run(*_version_call(name), workers=new, on_error="return")
                # Any other answer is that of a worker which has just left.
                new = [
                    at for at, it in versions.items() if isinstance(it, str | metadata.PackageNotFoundError)
                ]
                for address in new:
                    self._compare(f"The worker {address}", name, versions[address])
            self._checked.update(new)
        return bool(workers)

    def _lost_error(self) -> RetryableError:
        return RetryableError(f"The scheduler of {self._title} was lost. Run the job again.")

    def _check_scheduler(self) -> None:
        """It unpickles tasks, so it needs the package too."""
        for name in _MUST_MATCH:
            try:
                version = self._client.run_on_scheduler(*_version_call(name))
            except metadata.PackageNotFoundError as missing:
                version = missing
            self._compare("The scheduler", name, version)

    def _compare(self, who: str, name: str, version: object) -> None:
        function, *arguments = _version_call(name)
        ours = function(*arguments)
        if str(version).split(".")[: _MUST_MATCH[name]] != ours.split(".")[: _MUST_MATCH[name]]:
            has = f"{name} {version}" if isinstance(version, str) else f"no {name}"
            raise ConfigError(f"{who} has {has}, but this job runs {ours}. Install that in {self._title}.")


def _version_call(name: str) -> tuple[Any, ...]:
    """A function of the standard library, as one of ours wouldn't load where it is most needed."""
    return (platform.python_version,) if name == "Python" else (metadata.version, name)
