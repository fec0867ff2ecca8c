"""Making one step's result, and handing it to the steps after it."""

from __future__ import annotations

import dataclasses
import logging
import pickle
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorthaw.configuration import config, limits
from tensorthaw.errors import TensorthawError
from tensorthaw.filesystem.changes import digest
from tensorthaw.filesystem.folder import DRAFTS
from tensorthaw.jobs.outputs import stores
from tensorthaw.jobs.outputs.output import Output
from tensorthaw.jobs.planning.plan import Planned
from tensorthaw.jobs.record import Record, now, plain
from tensorthaw.jobs.spec.job import Job
from tensorthaw.jobs.step import Changes, Context, Store

if TYPE_CHECKING:
    from tensorthaw.jobs.running.journal import FolderJournal
    from tensorthaw.tensor import Tensor

log = logging.getLogger(__name__)


class RunResults:
    """The results of a run so far. Fresh or cached, a result is always read from its folder."""

    def __init__(self, job: Job, planned: list[Planned], output: Output, once: bool = False) -> None:
        self.job, self._output, self._once = job, output, once
        self.shared: dict[Any, Any] = {}
        self._afresh = False
        self.records = {item.name: item.result for item in planned if item.result}
        self.changes: dict[str, Changes] = {}
        self._planned = {item.name: item for item in planned}
        self._tensors: dict[str, Tensor] = {}
        self._resident: dict[str, Tensor] = {}
        self._loading = threading.RLock()
        self._journals: dict[str, FolderJournal] = {}

    def tensor(self, name: str) -> Tensor:
        with self._loading:
            if name not in self._tensors:
                item, record = self._planned[name], self.records[name]
                store = Store(self._output.path(name, record.store)) if record.store else None
                self._tensors[name] = item.step.load(self._context(item, self._output.fetch(record), store))
            return self._tensors[name]

    def resident(self, name: str) -> Tensor:
        with self._loading:
            if name not in self._resident:
                self._resident[name] = self.tensor(name).resident()
            return self._resident[name]

    def record(self, name: str) -> Record:
        """A copy, which the caller may change. A pickle is several times quicker than `deepcopy`."""
        return pickle.loads(pickle.dumps(dataclasses.replace(self.records[name], hashes={})))

    def last(self, name: str) -> Record | None:
        if self._afresh or self._planned[name].forced:
            return None
        return self._output.held(name) or self._output.published(name)

    def folder(self, name: str) -> Path:
        return self._output.fetch(self.records[name])

    def make(self, item: Planned) -> None:
        started, name = time.perf_counter(), item.name
        used = {needed: self.records[needed].id for needed in item.step.needs()}
        with self.job.locating_errors(name), self._output.building(name) as (id, folder):
            with (
                config(scratch=limits().scratch or self._output.path(DRAFTS)),
                self._claim_store(item) if item.step.stores else self._keep_journal(item, used) as store,
            ):
                outcome = item.step.run(self._context(item, folder, store))
            self._afresh |= outcome.starts_afresh
            if outcome.changes:
                self.changes[name] = outcome.changes
                log.info("%s: %s", name, outcome.changes)
            fields: Any = {
                "facts": outcome.facts | {"text": outcome.section.lines},
                "section": outcome.section,
            }
            if item.step.is_input:  # it tells of its files
                fields = self.job.document.redact(plain(fields), under=("text", "lines", "notes"))
            if store:
                fields |= {"store": store.name, "stamp": item.step.stamp(store.path)}
            if store and not item.step.keeps_history:
                self._output.folder.sync_all(f"{name}/{store.name}")
                fields["store_bytes"] = stores.stored_bytes(self._output, name, store.name)
            seconds = round(time.perf_counter() - started, 3)
            record = dataclasses.replace(
                item.wanted, id=id, used=used, finished=now(), seconds=seconds, **fields
            )
            record = self._output.seal(record, durable=not self._once)
        if journal := self._journals.pop(name, None):
            journal.discard()
        self.records[name] = record
        log.info("%s: done in %.1f s", name, seconds)

    def checkpoint(self) -> None:
        """Save what the steps under way have done so far, if the output can still be written."""
        for journal in list(self._journals.values()):
            with suppress(TensorthawError):
                journal.flush()

    def _context(self, item: Planned, folder: Path, store: Store | None) -> Context:
        previous = self._output.fetch(item.previous) if item.previous and not self._afresh else None
        return Context(folder, item.files, self.job.seed, self, previous, store, self._once)

    @contextmanager
    def _keep_journal(self, item: Planned, used: dict[str, str]) -> Iterator[None]:
        from tensorthaw import engine
        from tensorthaw.jobs.running.journal import FolderJournal

        identity = digest([item.wanted.key, used, item.previous and item.previous.id])
        self._journals[item.name] = FolderJournal(self._output.folder, item.name, identity)
        with engine.journalling(self._journals[item.name]):
            yield

    @contextmanager
    def _claim_store(self, item: Planned) -> Iterator[Store]:
        """The store to write. One that can't grow is written beside the published one, which must last."""
        output, name = self._output, item.name
        if item.step.keeps_history:
            (store,) = item.step.stores
        else:
            last = output.published(name)
            spare = [it for it in item.step.stores if not last or it != last.store]
            for store in spare:
                stores.delete(output, name, store)
            store = min(spare, key=lambda it: len(output.folder.sizes_in(f"{name}/{it}")))
        stores.claim(output, name, store)
        try:
            yield Store(output.path(name, store), item.forced)
        except Exception:
            with suppress(TensorthawError):
                stores.release(output, name, store)
            raise
