"""The stored contents that a file is related to by its name, its bytes or its partition."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from tensorthaw.ingest.history import format_1
from tensorthaw.ingest.history.ledger import existing_log
from tensorthaw.ingest.history.matching.rules import ContentMatch, Relation, Verdict, judge
from tensorthaw.ingest.history.matching.samples import RowSample
from tensorthaw.ingest.history.matching.staged import StagedRows
from tensorthaw.ingest.history.read_plan import Read, ReadPlan
from tensorthaw.ingest.staging.reading import Reading
from tensorthaw.store.events.manifest import Content


class Relatives:
    """Compares the files of a plan with the store. Samples and look-ups of files are cached."""

    def __init__(self, plan: ReadPlan) -> None:
        self._plan, self._ledger = _, ledger = plan, plan.ledger
        self._touched = {log.name for log in plan.logs}
        self.sample, self.is_gone = cache(self._stored_sample), cache(self._has_no_file)
        self._siblings, self._partitions = defaultdict(list), defaultdict(list)
        for key, content in ledger.contents.items():
            self._siblings[content.scope, content.parent].append(key)
        for key, content in ledger.latest.items():
            if content.partitioned and not (content.table or key in plan.holders or key in plan.released):
                self._partitions[content.scope].append(key)

    def judge(self, read: Read, reading: Reading, rows: StagedRows) -> tuple[Verdict, list[str], list[str]]:
        """What a file is, to which of its relatives, and which of those have only rolled on."""
        plan, ledger, comparisons = self._plan, self._ledger, []
        if ledger.manifest is None or read.log.table or rows.sample is None:
            return Verdict.NEW, [], []
        time = ledger.manifest.modes[-1]
        for key, relation in self._find(read, rows.sample):
            doomed = key in plan.endangered and plan.request.anew
            if doomed and self._plan.request.options.time and reading.offsets != bool(time.step):
                return Verdict.CORRECTION, [key], []  # offsets and dates don't compare
            own = replace(rows, slices=time) if ledger.contents[key].options is None else rows
            if (old := self.sample(key, read.parent is not None)) and own.sample:
                follows = bool(ledger.contents[ledger.chain(key)[0]].follows)
                comparisons.append(ContentMatch(key, relation, own.sample, old, own.recurrence(old), follows))
        verdict, concerned = judge(comparisons, reading.provisional, reading.waiting)
        if verdict is Verdict.NEW and not read.parent and not plan.is_known(read):
            # It was read whole, so to add it would repeat the contents that it starts with.
            held = plan.held.get(read.log.key, ())
            if keys := [key for key in held if key in ledger.live and key not in read.again]:
                return Verdict.CONFLICT, keys, []
        rolled = [it.key for it in concerned if it.has_rolled and not plan.request.forgets]
        return verdict, list(dict.fromkeys(it.key for it in concerned)), rolled

    def _find(self, read: Read, new: RowSample) -> Iterator[tuple[str, Relation]]:
        """The stored contents that a file may replace, or be the start of, going by its name and bytes."""
        plan, ledger, log = self._plan, self._ledger, read.log
        own = {*read.again, *ledger.chain(read.parent), *plan.released}
        names = [*read.names, *read.shorter]
        borne = {
            key: name for name in reversed(names) for key in ledger.contents_named(name) if key not in own
        }
        for key, name in borne.items():
            yield key, Relation.MOVED if key in plan.holders or name not in read.names else Relation.SAME_NAME
        if read.again or not log.is_file:
            return
        for key in dict.fromkeys([*self._siblings[log.scope, read.parent], *borne]):
            forgotten = plan.request.forgets and key not in ledger.live
            if plan.may_begin(log, key) and not (key in plan.released or key in plan.endangered or forgotten):
                yield key, Relation.LONGER
        for key in () if read.parent else self._partitions[log.scope]:
            old = None if key in borne else self.sample(key, False)
            if old and old.first <= new.last and new.first <= old.last and self.is_gone(key):
                yield key, Relation.SAME_PARTITION

    def _stored_sample(self, key: str, tail_only: bool) -> RowSample | None:
        ledger = self._ledger
        if ledger.manifest and ledger.contents[key].options is None:
            spoilt = ledger.contents[key].part in self._plan.request.damage
            return None if spoilt else format_1.cell_sample(ledger.store, ledger.manifest, ledger.live[key])
        sample, until = ledger.sample([key] if tail_only else ledger.chain(key)), ledger.contents[key].until
        return sample if sample is None or until is None else sample.before(until)

    def _has_no_file(self, key: str) -> bool:
        """Whether a content's file has vanished or changed. An append need not name every file."""
        name = self._ledger.contents[key].name
        if key in self._plan.holders:
            return False
        last = self._ledger.inputs.get(name)
        changed = name in self._touched or (last and last.digest != key)
        return bool(changed) or not existing_log(name, self._plan.request.options)

    def reaching(self, second: int) -> Iterator[tuple[str, Content]]:
        """The stored contents whose slices reach that second, going by the manifest alone."""
        ledger, window = self._ledger, self._plan.window
        if window:
            first = window.tick(second * window.second)
            for key, content in ledger.latest.items():
                chain = ledger.chain(key) if content.parent else [key]
                extents = [ledger.live[it].extent for it in chain if it in ledger.live]
                if (
                    content.sample
                    and not content.table
                    and any(it["time"][1] >= first for it in extents if it)
                ):
                    yield key, content
