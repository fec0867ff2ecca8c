"""Before any row is read: which bytes of the logs are new, and which contents the store must give up."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from tensorthaw.errors import ConfigError, DataError, TensorthawError
from tensorthaw.filesystem.location import shown
from tensorthaw.ingest import inputs, paths
from tensorthaw.ingest.history.ledger import Ledger, existing_log
from tensorthaw.ingest.history.matching.rules import FEW_ROWS
from tensorthaw.ingest.history.period import PeriodFilter
from tensorthaw.ingest.history.request import Request
from tensorthaw.ingest.inputs import Log, are_namesakes
from tensorthaw.ingest.lake.pruning import ruled_out
from tensorthaw.ingest.staging.blobs import Receipts
from tensorthaw.store.events.manifest import Part

_LISTED = 3


@dataclass(frozen=True)
class Read:
    """A log, or its tail after the content `parent`, that is to be read."""

    log: Log
    parent: str | None
    again: Sequence[str]
    """The live contents that it reads again."""
    names: Sequence[str]
    """Of the files that have it, and whose earlier contents it may correct or contradict."""
    shorter: Sequence[str]
    """The same of the files that have only its start."""


class ReadPlan:
    """Making one hashes the logs that are new or touched.

    A content is `stale` if it must be read again where a file has it. If no file has it, it stays, unless it
    is `released`, and so goes, or is `endangered`, and so must be corrected or else stops the ingest.
    """

    def __init__(self, ledger: Ledger, request: Request, receipts: Receipts) -> None:
        self.ledger, self.request, self._options = ledger, request, request.options
        self.options_digest = inputs.options_digest(request.options)
        self._period = request.options.start, request.options.end
        self.window = PeriodFilter.of(ledger.manifest.modes[-1], request.options) if ledger.manifest else None
        self.stale = set(filter(self._is_stale, ledger.live))
        logs = [*request.logs, *self._sources_of_damaged_parts()]
        excluded = ruled_out([log.source for log in logs if log.is_file], request.options)
        self._excluded = {log.name for log in logs if log.is_file and log.source in excluded}
        self._tables = {log.table for log in logs if log.table}
        logs = [log for log in logs if log.name not in self._excluded]

        untouched = {log.name: ledger.inputs[log.name].digest for log in logs if self._is_untouched(log)}
        self.logs = inputs.identify(
            [log for log in logs if log.name not in untouched], self._options, receipts
        )
        """Those that are new or touched."""
        self.held, self.longer = ledger.find_starts(self.logs, self._options)
        self._exclude_outdated_copies()
        self.holders: dict[str, list[str]] = defaultdict(list)
        """The names of the files that have each content, or start with it."""
        for name, key in untouched.items():
            for held in ledger.chain(key):
                self.holders[held].append(name)
        for log in self.logs:
            for held in self.held[log.key]:
                self.holders[held].append(log.name)
        self.holders = dict(self.holders)
        self.released, self.endangered = self._classify_absent(
            [key for key in ledger.live if key not in self.holders]
        )
        self.reads = self._reads()
        changed = {name for read in self.reads for name in read.names}
        correctable = {
            key for name in changed for last in ledger.contents_named(name) for key in ledger.chain(last)
        }
        self.check_nothing_is_lost(self.endangered - correctable)

    @property
    def staying(self) -> list[Part]:
        """The stored parts that stay, unless a log proves to correct them."""
        going = {*self.released, *self.endangered, *(key for read in self.reads for key in read.again)}
        return [part for key, part in self.ledger.live.items() if key not in going]

    def is_known(self, read: Read) -> bool:
        """Whether the store has, or has had corrected, a content that is read only to compare it."""
        key = read.log.key
        return key in self.held.get(key, ()) and key not in read.again

    def _is_stale(self, key: str) -> bool:
        request, content, part = self.request, self.ledger.contents[key], self.ledger.live[key]
        if request.anew or content.part in request.damage or (request.feed and request.feed.forced):
            return True
        if content.options != self.options_digest:
            return True
        window = self.window
        return bool(
            window
            and content.period != self._period
            and (window.lacks_rows(part, content.period) or window.splits_a_slice(part, content.period))
        )

    def _sources_of_damaged_parts(self) -> list[Log]:
        """The files that an append doesn't name, but needs to mend the store."""
        if self.request.feed or not self._options.append:
            return []
        contents = self.ledger.contents.values()
        spoilt = [each for each in contents if each.part in self.request.damage]
        names = {each.name for each in spoilt if each.options in (None, self.options_digest)}
        names -= {log.name for log in self.request.logs}
        return [log for name in sorted(names) if (log := existing_log(name, self._options))]

    def _is_untouched(self, log: Log) -> bool:
        """Whether the store has all that it needs of a file, by the file's stamp."""
        last, request = self.ledger.inputs.get(log.name), self.request
        if not (last and log.stamp and (last.stamp, last.options) == (log.stamp, self.options_digest)):
            return False
        if last.digest in self.ledger.live:
            return self.stale.isdisjoint(self.ledger.chain(last.digest))
        # It added nothing, perhaps for the sake of a content that is about to go.
        if last.digest not in self.ledger.contents and self._options.on_conflict == "replace":
            return False
        return not (request.anew or request.damage or self._options.overwrite or self._has_another_input())

    def _has_another_input(self) -> bool:
        feed, manifest = self.request.feed, self.ledger.manifest
        return bool(feed and manifest and (not manifest.origin or manifest.origin.input != feed.origin.input))

    def _classify_absent(self, absent: list[str]) -> tuple[set[str], set[str]]:
        """Among the live contents that no log has: those to drop, and those that can neither go nor stay."""
        ledger, request, options, feed = self.ledger, self.request, self._options, self.request.feed
        if options.overwrite:
            return set(absent), set()
        released = {key for key in absent if self._has_left_its_table(key)}
        if not feed and not options.append:  # such an ingest replaces what its files last had
            last = (ledger.inputs[log.name].digest for log in request.logs if log.name in ledger.inputs)
            released.update(set(absent).intersection(key for each in last for key in ledger.chain(each)))
        spoilt = {key for key in absent if ledger.contents[key].part in request.damage}
        leaving = set(absent) if request.anew else set(spoilt)
        if feed and not options.append and self._has_another_input():
            names = {ledger.contents[key].name for key in absent}
            names = {name for name in names if not paths.matches(feed.patterns, feed.folder, name)}
            leaving.update(key for key in absent if ledger.contents[key].name in names)
        leaving -= released
        seen = {log.name for log in request.logs} - self._excluded
        names = {ledger.contents[key].name for key in leaving} - seen if feed else self._excluded
        elsewhere = [key for key in leaving if ledger.contents[key].name in names]
        released |= ledger.in_files(elsewhere, options) | (
            spoilt if options.on_conflict == "replace" else set()
        )
        return released, leaving - released

    def _has_left_its_table(self, key: str) -> bool:
        content = self.ledger.contents[key]
        inside = any(content.table == table or content.name.startswith(f"{table}/") for table in self._tables)
        return inside and content.name not in self._excluded

    def _reads(self) -> list[Read]:
        ledger, changed, shorter = self.ledger, defaultdict(list), defaultdict(list)
        for log in self.logs:
            last = ledger.inputs.get(log.name)
            if not last or last.digest != log.key:
                changed[log.key].append(log.name)
                if log.key in self.longer:
                    shorter[self.longer[log.key].key].append(log.name)
        branches = defaultdict(list)
        for key in ledger.live:
            content = ledger.contents[key]
            branches[content.parent].append((key, content.name))
        reads, first = [], {log.key: log for log in reversed(self.logs)}
        for log in self.logs:
            if first[log.key] is not log or log.length == 0:
                continue
            held, diverged = self.held[log.key], self._diverges(log, changed[log.key])
            if log.key in self.longer and not diverged:
                continue
            kept = self._parsed_start(log)
            again = [key for key in held[len(kept) :] if key in ledger.live]
            if diverged:
                spoilt = self.request.anew or self.request.damage
                kept, again = [], [key for key in held if key in ledger.live and spoilt]
            if log.key in kept:
                continue
            if kept and not again and self._is_another_source(log, kept[-1], branches[kept[-1]]):
                self.held[log.key] = []
                reads.append(Read(log, None, [], [], []))
                continue
            if kept:
                branches[kept[-1]].append((log.key, log.name))
            # What continues a content corrects no other, whichever name it has come to have.
            continues = (kept or again) and not diverged
            names = ([], []) if continues else (changed[log.key], shorter[log.key])
            reads.append(Read(log, kept[-1] if kept else None, again, *names))
        return [self._tail_read(read) for read in self._share_starts(reads)]

    def _parsed_start(self, log: Log) -> list[str]:
        """Those of the contents that a log starts with that need not be read again."""
        contents, whole_lines = self.ledger.contents, log.resume[0] if log.resume else 0
        kept = list(takewhile(lambda key: key not in self.stale, self.held[log.key]))
        if kept and contents[kept[-1]].size == log.length:
            return kept
        # A line without its end is judged beside the lines before it, so it is never read alone.
        while kept and ((resume := contents[kept[-1]].resume) is None or resume[0] >= whole_lines):
            kept.pop()
        return kept

    def _is_another_source(self, log: Log, start: str, branches: list[tuple[str, str]]) -> bool:
        """Whether a log only happens to begin like another, which has since grown in another way.

        It does if they share just a few rows, or have one name in two folders. Each of the `branches` from
        that start is a key and a name.
        """
        few = start in self.ledger.live and self.ledger.rows(self.ledger.chain(start)).read <= FEW_ROWS
        others = [each for each in branches if each[0] not in self.held[log.key]]
        if any(self.may_begin(log, key) for key, _ in others):
            return False
        return any(few or are_namesakes(name, log.name) for _, name in others)

    def may_begin(self, log: Log, key: str) -> bool:
        """Whether a log may be the start of a longer content of the store."""
        content = self.ledger.contents.get(key)
        return bool(content and (content.size or 0) > (log.length or 0) and content.head.startswith(log.head))

    def _share_starts(self, reads: list[Read]) -> Iterator[Read]:
        """The same, but a content that several logs have grown from is read once, and apart from them."""
        readers, done = Counter(key for read in reads for key in read.again), set()
        for read in reads:
            parent, start = read.parent, 0
            for end, key in enumerate(read.again, 1):
                content = self.ledger.contents[key]
                if readers[key] > 1 and content.resume and key != read.log.key:
                    if key not in done:
                        yield Read(read.log.up_to(key, content), parent, read.again[start:end], [], [])
                    done.add(key)
                    parent, start = key, end
            yield replace(read, parent=parent, again=read.again[start:])

    def _tail_read(self, read: Read) -> Read:
        ledger = self.ledger
        resume = ledger.contents[read.parent].resume if read.parent else None
        return (
            replace(read, log=read.log.tail(resume, ledger.rows(ledger.chain(read.parent))))
            if resume
            else read
        )

    def _diverges(self, log: Log, names: list[str]) -> bool:
        """Whether a file has gone back on what it last had, so that all its rows must be compared with those.

        It has an earlier part of that but not the rest, or again has what a correction had replaced.
        """
        ledger, held = self.ledger, set(self.held[log.key])
        if held - ledger.live.keys():
            return self._undoes_a_correction(log, names)
        lost = {key for name in names for key in ledger.contents_named(name)} - held - self.released
        if longer := self.longer.get(log.key):
            held.update(self.held[longer.key])
        return any(held.intersection(ledger.chain(key)) for key in lost)

    def _undoes_a_correction(self, log: Log, names: list[str]) -> bool:
        """Whether one of the names last had a live content of the time of a corrected one in the log."""
        ledger = self.ledger
        old = ledger.sample(key for key in self.held[log.key] if key not in ledger.live)
        last = [ledger.inputs[name].digest for name in names if name in ledger.inputs]
        samples = (ledger.sample(ledger.chain(key)) for key in last if key in ledger.live)
        return any(old and new and old.first <= new.last and new.first <= old.last for new in samples)

    def _exclude_outdated_copies(self) -> None:
        """Keep an older copy from standing in for its correction, which may be the start of it."""
        ledger, outdated = self.ledger, set()
        for key in {log.key for log in self.logs}:
            held = self.held[key]
            live = [each for each in held if each in ledger.live]
            names = {log.name for log in self.logs if log.key == key} if live != held else set()
            grown = any(each in live for name in names for each in ledger.contents_named(name))
            if self.request.forgets or grown:
                self.held[key] = live
            elif live != held and held[-1] not in live:
                self.held[key] = held[-1:]
                outdated.add(key)
        self.longer = {
            key: log for key, log in self.longer.items() if log.key not in outdated or key not in ledger.live
        }

    def check_nothing_is_lost(self, keys: set[str]) -> None:
        """Stop if any of these endangered contents has events."""
        if any(self.ledger.live[key].rows.kept for key in keys):
            raise self._loss_error(keys)

    def _loss_error(self, keys: set[str]) -> TensorthawError:
        request, contents, store = self.request, self.ledger.contents, shown(self.ledger.store)
        spoilt = {key for key in keys if contents[key].part in request.damage}
        names = sorted({contents[key].name for key in spoilt or keys})
        files = ", ".join(names[:_LISTED]) + (
            f" and {len(names) - _LISTED:,} more" if names[_LISTED:] else ""
        )
        events = f"{self.ledger.rows(spoilt or keys).kept:,} events of {files}"
        if spoilt:
            return DataError(
                f"{store}: {request.damage[contents[min(spoilt)].part or '']} is missing or damaged, and the "
                f"{events} are lost with it, as no file has them any more. Restore the store or those files "
                'from a copy, or set on_conflict to "replace" for one run to go on without these events.'
            )
        if not request.feed:
            return ConfigError(
                f"{store} holds the {events}, which this ingest would drop. Set append to add to them, or "
                "overwrite to replace them."
            )
        keeping = "Undo the change or choose another output" if request.anew else "Set append"
        return ConfigError(
            f"{request.anew or 'The input has changed'}, so {store} would be made anew, but no file has its "
            f"{events} any more. {keeping} to keep them, or set overwrite for one run to drop them."
        )
