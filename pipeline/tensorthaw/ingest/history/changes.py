"""Once the new bytes are read: what each log adds to the store, and what it replaces."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from tensorthaw.errors import ConfigError
from tensorthaw.ingest.history import format_1
from tensorthaw.ingest.history.ledger import existing
from tensorthaw.ingest.history.plan import Plan, Read
from tensorthaw.ingest.history.recurrence import StagedRows
from tensorthaw.ingest.history.rules import Comparison, Relation, Verdict, judge
from tensorthaw.ingest.history.samples import RowSample
from tensorthaw.ingest.staging.reading import Reading
from tensorthaw.ingest.staging.survey import Survey
from tensorthaw.store.events.manifest import Content, Input, Part


class Changes:
    """The contents and inputs of the next generation, and the `readings` that it takes in."""

    def __init__(self, plan: Plan, survey: Survey) -> None:
        self._plan, self._ledger, self._options, self._unit = (
            plan,
            plan.ledger,
            plan.request.options,
            survey.unit,
        )
        ledger = plan.ledger
        self.contents = {
            key: each
            for key, each in ledger.contents.items()
            if key not in plan.released and (each.part or not plan.request.forgets)
        }
        self.inputs = ledger.inputs | {
            log.name: Input(digest=log.key, stamp=log.stamp, options=plan.options_digest) for log in plan.logs
        }
        self.readings: list[Reading] = []
        self.notes: list[str] = []
        self.pruning = bool(plan.released)
        """Whether a label may have lost its last event."""
        self._successors: dict[str, str] = {}
        """By a content that goes, the name of the file whose rows take its place."""
        self._unchanged: Counter[str] = Counter()
        """By a file's name, how many of its events were only read again."""
        self._sample, self._exists = cache(self._stored_sample), cache(self._has_a_file)
        self._siblings, self._absent = defaultdict(list), defaultdict(list)
        for key, content in ledger.contents.items():
            self._siblings[content.scope, content.parent].append(key)
        for key, content in ledger.latest.items():
            if key not in plan.holders and key not in plan.released and content.size and not content.table:
                self._absent[content.scope].append(key)

        for key in (key for read in plan.reads for key in read.again):
            self.contents.pop(key, None)
        for read, reading in zip(plan.reads, survey.readings, strict=True):
            self._take(read, reading)
        lost = {key for key in plan.endangered if key in self.contents and self.contents[key].part}
        plan.check_nothing_is_lost(lost)
        self.contents = {
            key: self._renamed(key, each) for key, each in self.contents.items() if key not in lost
        }
        present = {log.name for log in plan.request.logs}
        self.inputs = {
            name: it for name, it in self.inputs.items() if name in present or it.digest in self.contents
        }
        self.notes += [*self._copies(), *self._beyond_reach()]

    @property
    def kept(self) -> dict[str, Part]:
        """The stored parts that stay."""
        fresh = {reading.log.digest for reading in self.readings}
        return {
            it.part: self._ledger.parts[it.part]
            for it in self.contents.values()
            if it.part and it.part not in fresh
        }

    def counts(self, parts: dict[str, Part]) -> tuple[int, int, int]:
        """The events that are added, replaced and dropped, given the next generation's parts."""
        kept, old, new = self.kept, Counter[str](), Counter[str]()
        shown = hidden = 0
        for key, part in self._ledger.live.items():
            content = self._ledger.contents[key]
            if content.part in kept:
                change = parts[content.part].events - part.events
                shown, hidden = shown + max(change, 0), hidden + max(-change, 0)
            else:
                old[content.table or self._successors.get(key, content.name)] += part.events
        for reading in self.readings:
            new[reading.log.table or reading.log.name] += reading.rows.kept
        return (
            (new - old).total() + shown,
            ((new & old) - self._unchanged).total(),
            (old - new).total() + hidden,
        )

    def _take(self, read: Read, reading: Reading) -> None:
        log, ledger = read.log, self._ledger
        rows = StagedRows(ledger.store, reading.runs, self._options, self._unit)
        sample = rows.sample()
        verdict, keys = self._judged(read, reading, rows, sample) if sample else (Verdict.NEW, [])
        if verdict is Verdict.PREFIX:
            longer = ledger.contents[keys[0]].name
            self.notes.append(f"{log.name} has only the start of what {longer} had, so it adds no events.")
            return
        if verdict is Verdict.CONFLICT:
            keys = self._answered(read, keys)
        if not keys and self._is_known(read):
            return
        for key in keys:
            self._retire(key, log.name)
        for key in self._plan.held.get(log.key, ()) if keys else ():
            if key in self.contents and not self.contents[key].part:
                del self.contents[key]  # it is the start of what counts now
        for key in read.again:
            self._read_again(key, log.name, rows)
        if not reading.rows.read:
            if read.parent:
                self.inputs[log.name] = self.inputs[log.name].model_copy(update={"digest": read.parent})
            elif not reading.waiting:
                self.notes.append(f"{log.name} has no rows.")
            return
        self.readings.append(reading)
        self.contents[log.key] = Content(
            name=log.name,
            part=log.digest,
            parent=read.parent,
            size=log.length,
            head=log.head,
            scope=log.scope,
            partitioned=log.is_file and bool(log.source.keys),
            table=log.table,
            resume=log.resume if log.resume and (reading.waiting or log.resume[0] == log.length) else None,
            provisional=reading.provisional,
            sample=sample.encode() if sample else "",
            options=self._plan.options_digest,
            period=(self._options.start, self._options.end),
        )

    def _retire(self, last: str, successor: str) -> None:
        """Drop the rows of a content and of those that it grew from, and remember it as corrected."""
        ledger, self.pruning = self._ledger, True
        for key in filter(ledger.live.__contains__, ledger.chain(last)):
            self._successors[key] = successor
            if key in self.contents and self.contents[key].part == ledger.contents[key].part:
                del self.contents[key]
        sample = ledger.sample(ledger.chain(last))
        remembered = {"part": None, "parent": None, "sample": sample.encode() if sample else ""}
        self.contents.setdefault(last, ledger.contents[last].model_copy(update=remembered))

    def _is_known(self, read: Read) -> bool:
        """Whether the store has, or has had corrected, a content that was read only to compare it."""
        key = read.log.key
        return key in self._plan.held.get(key, ()) and key not in read.again

    def _read_again(self, key: str, name: str, rows: StagedRows) -> None:
        content, part = self._ledger.contents[key], self._ledger.live[key]
        self._successors[key] = name
        if key in self._plan.stale and content.options is not None:
            self.pruning = True
            return
        self._unchanged[name] += part.events - content.provisional
        if content.options is None:
            self.pruning = True
        elif content.provisional and content.sample:
            self.pruning |= not rows.recurring(RowSample.decode(content.sample))[-1]

    def _judged(
        self, read: Read, reading: Reading, rows: StagedRows, new: RowSample
    ) -> tuple[Verdict, list[str]]:
        manifest, comparisons, by_cells = self._ledger.manifest, list[Comparison](), list[Comparison]()
        if manifest is None or read.log.table:
            return Verdict.NEW, []
        for key, relation in self._relatives(read, new):
            doomed = key in self._plan.endangered and self._plan.request.anew
            if doomed and self._options.time and reading.offsets != bool(manifest.modes[-1].step):
                return Verdict.CORRECTION, [key]  # offsets and dates don't compare
            coarse = self._ledger.contents[key].options is None
            own = replace(rows, slices=manifest.modes[-1]) if coarse else rows
            if old := self._sample(key, read.parent is not None):
                # Rows that were read with other settings compare only by their span.
                recurs = np.ones(len(old.times), bool) if doomed else own.recurring(old)
                (by_cells if coarse else comparisons).append(Comparison(key, relation, old, recurs))
        if by_cells and (cells := replace(rows, slices=manifest.modes[-1]).sample()):
            verdict, keys = judge(cells, by_cells)
            if keys:
                return verdict, keys
        verdict, keys = judge(new, comparisons, reading.provisional, reading.waiting)
        if verdict is Verdict.NEW and not read.parent and not self._is_known(read):
            # It was read whole, so to add it would repeat the contents that it starts with.
            keys = [key for key in self._plan.held.get(read.log.key, ()) if key in self._ledger.live]
            if keys := [key for key in keys if key not in read.again]:
                return Verdict.CONFLICT, keys
        return verdict, keys

    def _relatives(self, read: Read, new: RowSample) -> Iterator[tuple[str, Relation]]:
        """The stored contents that the rows may repeat."""
        plan, ledger, log = self._plan, self._ledger, read.log
        own = {*read.again, *ledger.chain(read.parent), *plan.released}
        names = [*read.names, *read.shorter]
        borne = {key: name for name in reversed(names) for key in ledger.borne_by(name) if key not in own}
        for key, name in borne.items():
            yield key, Relation.MOVED if key in plan.holders or name not in read.names else Relation.SAME_NAME
        if read.again or not log.is_file:
            return
        for key in self._longer(read, borne):
            yield key, Relation.LONGER
        for key in () if read.parent else self._absent[log.scope]:
            content = ledger.contents[key]
            near = content.partitioned or content.name.rpartition("/")[0] == log.name.rpartition("/")[0]
            old = self._sample(key, False) if near and key not in borne else None
            if old and old.first <= new.last and new.first <= old.last and not self._exists(content.name):
                yield key, Relation.VANISHED_FROM_PARTITION if content.partitioned else Relation.VANISHED

    def _longer(self, read: Read, borne: Iterable[str]) -> Iterator[str]:
        """The contents that begin like the log, are longer, and stay or are read again."""
        plan, log = self._plan, read.log
        for key in dict.fromkeys([*self._siblings[log.scope, read.parent], *borne]):
            content = self._ledger.contents[key]
            going = (
                key in plan.released or key in plan.endangered or (plan.request.forgets and not content.part)
            )
            if (content.size or 0) > (log.length or 0) and content.head.startswith(log.head) and not going:
                yield key

    def _stored_sample(self, key: str, tail_only: bool) -> RowSample | None:
        ledger = self._ledger
        if ledger.manifest and ledger.contents[key].options is None:
            spoilt = ledger.contents[key].part in self._plan.request.damage
            return None if spoilt else format_1.cell_sample(ledger.store, ledger.manifest, ledger.live[key])
        return ledger.sample([key] if tail_only else ledger.chain(key))

    def _has_a_file(self, name: str) -> bool:
        return existing(name, self._options) is not None

    def _answered(self, read: Read, keys: list[str]) -> list[str]:
        """The contents to replace in a conflict, as the user has answered it."""
        if self._options.on_conflict == "replace":
            return keys
        if self._options.on_conflict == "add":
            return []
        name, old = read.log.name, self._ledger.contents[keys[0]].name
        events = (
            f"{self._ledger.rows({key for last in keys for key in self._ledger.chain(last)}).kept:,} events"
        )
        problem = (
            f"overlaps in time with the {events} that it had before, but neither continues nor corrects them"
            if old in read.names
            else f"covers the time of the {events} of {old}, which is gone, and may be a rewrite of it"
        )
        raise ConfigError(
            f'{name} {problem}. Set on_conflict to "add" to keep both, or to "replace" to keep only the new.'
        )

    def _renamed(self, key: str, content: Content) -> Content:
        holders = self._plan.holders.get(key, [content.name])
        return content if content.name in holders else content.model_copy(update={"name": holders[0]})

    def _copies(self) -> Iterator[str]:
        """Notes on the new files that add nothing."""
        for log in self._plan.logs:
            last, content = self._ledger.inputs.get(log.name), self.contents.get(log.key)
            if last and last.digest == log.key:
                continue
            if log.length == 0:
                yield f"{log.name} is empty."
            elif content and not content.part:
                yield f"{log.name} has events that were corrected later, so they don't count again."
            elif content and content.name != log.name:
                yield f"{log.name} has the same content as {content.name}, so its events count once."
            elif not content and (longer := self._plan.longer.get(log.key)):
                yield f"{log.name} has only the start of {longer.name}, so it adds no events."

    def _beyond_reach(self) -> Iterator[str]:
        """Notes on the contents that a new period would have had read again, had a file held them."""
        plan, ledger, window = self._plan, self._ledger, self._plan.window
        if not (window and ledger.manifest and ledger.manifest.period != window.period):
            return
        for key, part in ledger.live.items():
            content = self.contents.get(key)
            if content and content.part and key not in plan.holders:
                if window.lacks_rows(part, content.period):
                    yield f"{content.name} wasn't read again, so it lacks its rows outside the old period."
                if window.splits_a_slice(part, content.period):
                    yield f"{content.name} wasn't read again, so its events are cut at a slice's edge."
