"""Which job wrote what, since several may share an output.

A job is known by the path of its file. Where no such file is on record or it has gone, as after a rename, a
job is known by its inputs and steps.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tensorthaw.jobs.outputs.output import JOURNALS, OWNERS, PAGE, RESULTS, STORES, SUMMARY, Output
from tensorthaw.jobs.spec.job import Job


class Owners:
    """The owner of each name at the top of an output, as one job sees it."""

    def __init__(self, job: Job, output: Output) -> None:
        self._job, self._output = job, output
        # From a local output the path is relative, so that a project can move.
        self._start = os.path.realpath(output.folder.root) if output.folder.local else ""
        self._me = self._identity()
        self._saved: dict[str, str] = {}
        with suppress(ValueError, TypeError):
            self._saved = dict(json.loads(output.folder.get(OWNERS) or b""))
        self._owners = {name: self._saved.get(name, "") for name in _names_in_use(output)}
        for owner in set(self._owners.values()) - {self._me or None}:
            names = [name for name, it in self._owners.items() if it == owner]
            if not self._exists(owner) and self._resembles(names):
                self._owners |= dict.fromkeys(names, self._me)

    def mine(self) -> list[str]:
        return [name for name, owner in self._owners.items() if owner == self._me]

    def others(self) -> list[str]:
        return [name for name, owner in self._owners.items() if owner != self._me]

    def take(self, names: Iterable[str]) -> None:
        self._owners |= dict.fromkeys(names, self._me)

    def forget_removed(self) -> None:
        left = _names_in_use(self._output)
        self._owners = {name: owner for name, owner in self._owners.items() if name in left}

    def save(self) -> None:
        if not self._owners:
            self._output.folder.remove([OWNERS])
        elif self._owners != self._saved:
            self._output.folder.change([(OWNERS, json.dumps(self._owners).encode())])
        self._saved = dict(self._owners)

    def _identity(self) -> str:
        """Empty for a job that flags have made."""
        if not (written := self._job.document.origins.get(())):
            return ""
        path = os.path.join(os.path.realpath(self._job.base), Path(written).name)
        with suppress(ValueError):  # there is no start, or it is on another drive
            path = os.path.relpath(path, self._start)
        return Path(path).as_posix()

    def _exists(self, owner: str) -> bool:
        return bool(owner) and os.path.isfile(os.path.join(self._start, owner))

    def _resembles(self, names: list[str]) -> bool:
        """Whether one job's results there are of this job's inputs, and its last run's are of its steps."""
        job, output = self._job, self._output
        last_run = (output.summary() or {}).get("results", {}) if SUMMARY in names else {}
        if not self._me or not last_run.keys() <= job.steps.keys():
            return False
        shares_an_input = False
        for name in job.steps.keys() & names:
            step, records = job.steps[name], [*output.results(name), output.copy(name)]
            if basis := next((record.basis for record in records if record and record.basis), None):
                if basis["use"] != step.use:
                    return False
                if step.is_input and basis["settings"][step.use] != job.settings(name)[step.use]:
                    return False
                shares_an_input |= step.is_input
        return shares_an_input


def _names_in_use(output: Output) -> list[str]:
    """The files at the top that are ours, and the steps that have left more than a mark."""
    steps = {name for key in (RESULTS, STORES, JOURNALS) for name in output.folder.names(key)}
    copies = filter(None, map(output.copy, output.folder.kinds().keys() - steps))
    steps |= {copy.name for copy in copies if copy.id or copy.files}
    return [*filter(output.owns, (SUMMARY, PAGE)), *sorted(steps)]
