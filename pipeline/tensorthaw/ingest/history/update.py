"""Once the new bytes are read: what each log adds to the store, and what it replaces."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tensorthaw.errors import ConfigError
from tensorthaw.ingest.history import rolling
from tensorthaw.ingest.history.matching.relatives import Relatives
from tensorthaw.ingest.history.matching.rewrites import Rewrite, SampledContent, find_rewrites
from tensorthaw.ingest.history.matching.rules import Verdict, runs_on
from tensorthaw.ingest.history.matching.samples import RowSample
from tensorthaw.ingest.history.matching.staged import StagedRows
from tensorthaw.ingest.history.notes import copy_notes, period_notes
from tensorthaw.ingest.history.period import PeriodFilter
from tensorthaw.ingest.history.read_plan import Read, ReadPlan
from tensorthaw.ingest.inputs import should_read_here
from tensorthaw.ingest.staging.reading import Reading
from tensorthaw.ingest.staging.survey import Survey
from tensorthaw.store.events.manifest import Content, Input, Part, Rows
from tensorthaw.store.events.writer import Writer

_ANSWERS = 'Set on_conflict to "add" to keep both, or to "replace" to keep only the new.'
_ROLLING_ANSWERS = (
    'Set on_conflict to "add" to keep both in full. If it is a rolling export, set it to "replace" for good: '
    "the earlier events then stay, and the file replaces those of its own time."
)
_OVERLAP_ANSWERS = 'Set on_conflict to "add" to keep both in full, or to "replace" to count those rows once.'
_EVER = 2**40  # seconds


class StoreUpdate:
    """The contents and inputs of the next generation, its new `readings`, and the parts `kept`."""

    def __init__(self, plan: ReadPlan, survey: Survey, writer: Writer) -> None:
        self._plan, self._survey, self._writer = plan, survey, writer
        self._ledger, self._options = ledger, _ = plan.ledger, plan.request.options
        going = {*plan.released, *(key for read in plan.reads for key in read.again)}
        self.contents = {
            key: each
            for key, each in ledger.contents.items()
            if key not in going and (each.part or not plan.request.forgets)
        }
        self.inputs = ledger.inputs | {
            log.name: Input(digest=log.key, stamp=log.stamp, options=plan.options_digest) for log in plan.logs
        }
        self.notes: list[str] = []
        self.pruning = bool(plan.released)
        """Whether a label may have lost its last event."""
        self._taken: dict[str, tuple[Read, Reading, StagedRows]] = {}
        self._prefixes: list[tuple[str, Read, Reading, StagedRows]] = []
        """The files that have only the start of a content, each after that content's key."""
        self._rewritten: set[str] = set()
        """The contents whose rows have moved into other files."""
        self._successors: dict[str, str] = {}
        """By a content that goes, the name of the file whose rows take its place."""
        self._unchanged: Counter[str] = Counter()
        """By a file's name, how many of its events were only read again."""
        self._relatives = Relatives(plan)

        for read, reading in zip(plan.reads, survey.readings, strict=True):
            self._take(read, reading)
        self._resolve_rewrites()
        self._take_first_pieces()
        lost = {key for key in plan.endangered if key in self.contents and self.contents[key].part}
        plan.check_nothing_is_lost(lost)
        # A rewritten file is remembered only while it exists, since a later rewrite may make it again.
        rewritten = (key for key, it in self.contents.items() if it.size and not (it.part or it.sample))
        lost.update(key for key in rewritten if key in ledger.contents and self._relatives.is_gone(key))
        self.contents = {
            key: self._with_present_name(key, it) for key, it in self.contents.items() if key not in lost
        }
        present = {log.name for log in plan.request.logs}
        self.inputs = {
            name: it for name, it in self.inputs.items() if name in present or it.digest in self.contents
        }
        self.readings = [self._counted_rows(key, *taken[1:]) for key, taken in self._taken.items()]
        self.kept = {
            it.part: self._remainder(key, it)
            for key, it in self.contents.items()
            if it.part and key not in self._taken
        }
        self.notes += [*copy_notes(plan, self.contents), *period_notes(plan, self.contents)]

    def counts(self, parts: dict[str, Part]) -> tuple[int, int, int]:
        """The events that are added, replaced and dropped, given the next generation's parts."""
        old, new = Counter[str](), Counter[str]()
        shown = hidden = 0
        for key, part in self._ledger.live.items():
            content = self._ledger.contents[key]
            left = parts[content.part].events if content.part in self.kept else 0
            if content.part in self.kept and key not in self._successors:
                shown, hidden = shown + max(left - part.events, 0), hidden + max(part.events - left, 0)
            else:
                old[content.table or self._successors.get(key, content.name)] += part.events - left
        for reading in self.readings:
            new[reading.log.table or reading.log.name] += parts[reading.log.digest].events
        replaced = ((new & old) - self._unchanged).total()
        return (new - old).total() + shown, replaced, (old - new).total() + hidden

    def _take(self, read: Read, reading: Reading) -> None:
        log, ledger = read.log, self._ledger
        rows = StagedRows(ledger.store, reading.runs, self._options, self._survey.unit)
        verdict, replaced, rolled = self._relatives.judge(read, reading, rows)
        if verdict is Verdict.PREFIX:
            self._prefixes.append((replaced[0], read, reading, rows))
            return
        if verdict is Verdict.CONFLICT:
            old, events = ledger.contents[replaced[0]].name, ledger.describe_events(replaced)
            problem = f"covers the time of the {events} of {old}, which is gone, and may be a rewrite of it"
            if old in read.names:
                problem = f"overlaps in time with the {events} that it had, and is no mere correction of them"
            replaced = (
                replaced
                if self._ask(f"{log.name} {problem}", _ROLLING_ANSWERS if rolled else _ANSWERS)
                else []
            )
        if not replaced and self._plan.is_known(read):
            return
        for key in self._plan.held.get(log.key, ()) if replaced else ():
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
        for key in replaced:
            if key not in rolled:
                self._retire(key, read)
                self._rewritten.update(ledger.chain(key) * (ledger.contents[key].name not in read.names))
        earlier = [*read.again, *(key for key in replaced if key not in rolled)]
        self._add(read, reading, rows, [] if self._plan.request.forgets else earlier)
        for key in rolled if replaced else ():
            self._roll(key, read)

    def _add(self, read: Read, reading: Reading, rows: StagedRows, earlier: Sequence[str] = ()) -> None:
        """Take in a file's rows. In a rolling export, they have the place of the `earlier` contents."""
        log, contents = read.log, self._ledger.contents
        self._taken[log.key] = read, reading, rows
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
            sample=rows.sample.encode() if rows.sample else "",
            options=self._plan.options_digest,
            period=(self._options.start, self._options.end),
            follows=contents[self._ledger.chain(earlier[0])[0]].follows
            if earlier and not read.parent
            else None,
            until=contents[earlier[-1]].until if earlier else None,
            precedes=contents[earlier[-1]].precedes if earlier else None,
        )

    def _take_first_pieces(self) -> None:
        """The start of a content adds nothing, unless it is the first piece of a split."""
        for key, read, reading, rows in sorted(self._prefixes, key=lambda it: -it[2].rows.kept):
            name = self._ledger.contents[key].name
            if key in self._rewritten and not self._is_among_new_rows(rows.sample):
                self._add(read, reading, rows)
            else:
                self.notes.append(f"{read.log.name} is only the start of what {name} had, and adds nothing.")

    def _is_among_new_rows(self, sample: RowSample | None) -> bool:
        found = [rows.recurrence(sample).recurs for _, _, rows in self._taken.values()] if sample else []
        return bool(found) and np.any(found, axis=0).mean() > 0.5

    def _ask(self, problem: str, answers: str) -> bool:
        """Whether the user's answer to a conflict is to replace. With no answer, the ingest stops."""
        if self._options.on_conflict == "stop":
            raise ConfigError(f"{problem}. {answers}")
        return self._options.on_conflict == "replace"

    def _resolve_rewrites(self) -> None:
        """Ask about every content whose rows recur in the new files."""
        ledger = self._ledger
        new = [
            SampledContent(
                key, self.contents[key], rows.sample, rows=rows, ancestors=ledger.chain(read.parent)
            )
            for key, (read, _, rows) in self._taken.items()
            if rows.sample and not (read.again or read.log.table)
        ]
        if not (new and self._options.time) or self._options.on_conflict == "add":
            return
        again = {key for read, _, _ in self._taken.values() for key in read.again}
        stored = [
            SampledContent(key, content, sample, content.size is not None and self._relatives.is_gone(key))
            for key, content in self._relatives.reaching(min(each.sample.first for each in new))
            if (key in again or (key in self.contents and key not in self._successors))
            and (sample := self._relatives.sample(key, False))
        ]
        here = should_read_here([read.log for read, _, _ in self._taken.values()], ledger.store)
        for rewrite in list(find_rewrites(stored, new, here)):
            files = [each for each in rewrite.files if each.key in self._taken]
            if files and (rewrite.old.key in self._taken or not rewrite.old.rows):
                self._resolve(rewrite._replace(files=files))

    def _resolve(self, rewrite: Rewrite) -> None:
        """Files that overlap only an end of a content leave it the rest. Others take its place."""
        old, files, whole = rewrite
        later = [it for it in files if runs_on(it.sample, old.sample)]
        earlier = [it for it in files if runs_on(old.sample, it.sample) and not whole]
        names = files[0].content.name + (f" and {len(files) - 1:,} more have" if files[1:] else " has")
        problem = f"{names} rows that are among the {old.sample.rows:,} of {old.content.name}"
        if len(later) + len(earlier) < len(files):
            self._ask(f"{problem}, and may be a rewrite or a correction of that", _ANSWERS)
            self._drop_rewritten(old.key, self._taken[files[0].key][0])
            return
        self._ask(f"{problem}, as exports do whose periods overlap", _OVERLAP_ANSWERS)
        for it in earlier:
            first, last = old.sample.span
            own = self.contents[it.key]
            first = min([first, *(span[0] for span in (old.content.follows, own.precedes) if span)])
            self.contents[it.key] = own.model_copy(update={"precedes": (first, max(last, it.sample.span[1]))})
        if later:
            self._roll(old.key, self._taken[min(later, key=lambda it: it.sample.span).key][0])

    def _drop_rewritten(self, last: str, successor: Read) -> None:
        """Retire a content, but for a start of it that has become a file of its own."""
        ledger, holders = self._ledger, self._plan.holders
        own = set(holders.get(last, ()))
        spared = [key for key in ledger.chain(last) if set(holders.get(key, ())) - own]
        spared = [key for key in spared if not self._is_among_new_rows(ledger.sample([key]))]
        self._retire(last, replace(successor, parent=spared[-1]) if spared else successor)
        self._rewritten.update(ledger.chain(last)[len(spared) :])
        self.contents[last] = self.contents[last].model_copy(update={"sample": ""})

    def _lineage(self, last: str, successor: Read) -> list[str]:
        """A content, its ancestors and what this run has read of its file. These all get a successor."""
        ledger, spared = self._ledger, {*self._ledger.chain(successor.parent), successor.log.key}
        heirs = [key for key, (it, _, _) in self._taken.items() if last in (key, it.parent, *it.again)]
        keys = dict.fromkeys([*filter(ledger.live.__contains__, ledger.chain(last)), *heirs])
        self._successors |= dict.fromkeys(keys.keys() - spared, successor.log.name)
        self.pruning = True
        return [key for key in keys if key not in spared]

    def _retire(self, last: str, successor: Read) -> None:
        """Drop the rows of a content, and remember it as corrected."""
        ledger, corrected = self._ledger, {"part": None, "parent": None}
        for key in self._lineage(last, successor):
            if self._taken.pop(key, None):
                self.contents[key] = self.contents[key].model_copy(update=corrected)
            else:
                self.contents.pop(key, None)
        if last in ledger.contents:
            sample = ledger.sample(ledger.chain(last))
            remembered = corrected | {"sample": sample.encode() if sample else ""}
            self.contents.setdefault(last, ledger.contents[last].model_copy(update=remembered))

    def _roll(self, last: str, successor: Read) -> None:
        """Let the next window of a rolling export take over from a content."""
        ledger, key = self._ledger, successor.log.key
        chain, new = ledger.chain(last), self._taken[key][2].sample
        old = ledger.sample(chain) if chain else self._taken[last][2].sample
        assert new
        start, (first, end) = new.span[0], (old.first, old.last) if old else (-_EVER, _EVER)
        for window in (ledger.contents[chain[0]] if chain else self.contents[last], self.contents[key]):
            if window.follows:
                first, end = min(first, window.follows[0]), max(end, window.follows[2])
        self.contents[key] = self.contents[key].model_copy(update={"follows": (first, start, end)})
        for each in filter(self.contents.__contains__, self._lineage(last, successor)):
            self.contents[each] = self.contents[each].model_copy(update={"until": start})

    def _counted_rows(self, key: str, reading: Reading, rows: StagedRows) -> Reading:
        """The reading, without the rows that other windows of its export hold, or that `end` can't hide."""
        content, later = self.contents[key], self._plan.request.keeps_later_rows
        overlaps = content.follows or content.precedes or content.until is not None
        if not (reading.runs and (overlaps or later)):
            return reading
        window = PeriodFilter.of(self._survey.modes()[-1], self._options)

        def keep(wanted: Callable[[np.ndarray], np.ndarray]) -> int:
            reading.runs = replace(rows, runs=reading.runs).filtered(
                wanted, self._writer, window.time.timezone
            )
            return sum(run.rows for run in reading.runs)

        kept = counted = reading.rows.kept
        if overlaps:
            kept = counted = keep(partial(rolling.counted_rows, content, window))
        if later and window.ends_in_slice:
            kept = keep(window.can_store)
        reading.rows += Rows(kept=kept - reading.rows.kept, filtered=counted - kept)
        return reading

    def _remainder(self, key: str, content: Content) -> Part:
        ledger, window = self._ledger, self._plan.window
        if not (window and ledger.manifest and content.until is not None and key in self._successors):
            return ledger.live[key]
        return rolling.truncate(ledger.live[key], content.until, window, ledger.manifest, self._writer)

    def _read_again(self, key: str, name: str, rows: StagedRows) -> None:
        content, part = self._ledger.contents[key], self._ledger.live[key]
        self._successors[key] = name
        self.pruning |= key in self._plan.stale
        if content.options in (None, self._plan.options_digest):
            last = RowSample.decode(content.sample) if content.provisional and content.sample else None
            altered = bool(last and key not in self._plan.stale and not rows.recurrence(last).recurs[-1])
            self._unchanged[name] += part.events - altered
            self.pruning |= altered

    def _with_present_name(self, key: str, content: Content) -> Content:
        holders = self._plan.holders.get(key, [content.name])
        return content if content.name in holders else content.model_copy(update={"name": holders[0]})
