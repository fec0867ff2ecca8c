"""Scanning all pieces of the logs, and scanning again those whose first guess proves wrong."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from tensorthaw.errors import DataError, TensorthawError
from tensorthaw.ingest.inputs import Log, should_read_here
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.parsing.parsers import Parsers
from tensorthaw.ingest.parsing.settling import Settlement
from tensorthaw.ingest.readers.columns import check_count
from tensorthaw.ingest.readers.opening import quoted
from tensorthaw.ingest.readers.text.delimited import OpenQuoteError
from tensorthaw.ingest.staging.blobs import Receipts
from tensorthaw.ingest.staging.pieces import WHOLE
from tensorthaw.ingest.staging.rejected import faults
from tensorthaw.ingest.staging.scan import USUAL_SHARE, Scanned, Task, scan
from tensorthaw.store.events.manifest import Rows
from tensorthaw.store.tasks import succeeded

_NOT_SCANNED = {"append", "overwrite", "on_conflict", "names"}
_ROUNDS = 4
_FEW_ROWS, _FEW_SHARE = 10, 0.05
_VACANT_SHARE = 0.1


class Reading:
    """What all the pieces of a log held."""

    def __init__(self, log: Log, scans: Sequence[Scanned], options: EventOptions, unit: str) -> None:
        self.log, self.scans, self._options = log, scans, options
        self.rows = sum((each.rows for each in scans), Rows())
        self._oddities = sum((Counter(each.oddities) for each in scans), Counter[str]())
        self.runs = [run for each in scans for run in each.runs]
        self.faults = [blob for each in scans for blob in each.faults]
        self.waiting = scans[-1].last_line == "waits"
        """Whether its last line has no line end, and is left for the next ingest."""
        self.provisional = scans[-1].last_line == "counts"
        """Whether that line has no line end, and is counted all the same."""
        self.lone_form = scans[-1].lone_form
        self.parsers = Parsers(options, unit, {})
        for each in scans:
            for key, parser in self.parsers.open.items():
                parser.learn(each.evidence[key])
        self.verdicts = {key: parser.verdict() for key, parser in self.parsers.voted.items()}
        self.shown = dict(self._shown())
        """What its own cells leave no choice about."""
        self.chosen: dict[str, str] = {}
        """How it is to be read, once that is settled."""

    def _shown(self) -> Iterator[tuple[str, str]]:
        for key, verdict in self.verdicts.items():
            if len(verdict.possible) == 1 and not verdict.doubt:
                yield key, verdict.possible[0]
        if len(clocks := [kind for kind in ("zoned", "unzoned") if self.parsers.times.votes[kind]]) == 1:
            yield "clock", clocks[0]
        for form, _ in sum((Counter(each.forms) for each in self.scans), Counter[str]()).most_common(1):
            yield "form", form

    @property
    def certain(self) -> dict[str, str]:
        """What the store keeps of its readings, for the logs that come later."""
        found = dict(self.shown)
        for key in self.verdicts.keys() & self.chosen.keys() - {"time", *found}:
            found[f"assumed {key}"] = self.chosen[key]
        if self.parsers.times.is_undated:
            first, last = self.parsers.times.years.ends(self.chosen["year"])
            found |= {"first day": str(first), "last day": str(last)}
            found |= {"given year": str(self._options.year)} if self._options.year else {}
        return dict(sorted(found.items()))

    @property
    def offsets(self) -> bool:
        """Whether its times count from zero."""
        return any("offset" in each.evidence["time"].used for each in self.scans)

    def is_misread(self, piece: Scanned) -> bool:
        """Whether the piece was read otherwise than is `chosen`."""
        if piece.last_line == "counts" and "last line" in self.chosen:
            return True
        return any(set(evidence.used) - {self.chosen.get(key)} for key, evidence in piece.evidence.items())

    def check(self, store: str) -> None:
        """Refuse a log whose times mean nothing definite, or that has too many unreadable rows."""
        rows, name, times = self.rows, self.log.name, self.parsers.times
        if times.unclear:
            raise DataError(f"{name}, column {quoted(times.column)}: {times.unclear}")
        abandoned = any(each.abandoned for each in self.scans)
        before = self.log.before
        if not abandoned and not before.read:
            check_count(name, rows.read, self.scans[0].stated)
        if abandoned or (rows.rejected and self._too_many_rejected(before)):
            line, column, reason = next(faults(store, self.faults))
            place = f"{name}, row {line}" + (f", column {quoted(column)}" if column else "")
            rows, so_far = rows + before, "Already" if abandoned else "In all,"
            raise DataError(
                f"{place}: {reason} {so_far} {rows.rejected:,} of {rows.read:,} "
                "rows can't be read; to set them aside, raise max_rejected."
            )
        zoned, unzoned = times.votes["zoned"], times.votes["unzoned"]
        if zoned and unzoned and not self._options.timezone:
            raise DataError(
                f"{name}, column {quoted(times.column)}: {zoned:,} times have an offset from UTC and "
                f"{unzoned:,} have none. Set timezone to the zone of the latter."
            )

    def _too_many_rejected(self, before: Rows) -> bool:
        rows = self.rows + before
        if self._options.max_rejected is not None:
            return rows.rejected > self._options.max_rejected * rows.read
        # A cell that states nothing, such as n/a, shows no misreading and hides no event.
        unreadable = self.rows.rejected - self._oddities["vacant"]
        rejected = rows.rejected - (min(self._oddities["missing"], _FEW_ROWS) if rows.kept else 0)
        few = max(1, min(_FEW_ROWS, _FEW_SHARE * rows.read))
        return (
            unreadable > max(few, USUAL_SHARE * rows.read)
            or rejected > max(few, _VACANT_SHARE * rows.read)
            or 2 * rejected >= rows.read
        )

    def notes(self) -> Iterator[str]:
        """What the user should know of how it was read."""
        name, times = self.log.name, self.parsers.times
        if short := self._oddities["short"]:
            yield f"{name}: {short:,} rows have fewer fields than the header, and were read from the left."
        if long := self._oddities["long"]:
            yield (
                f"{name}: {long:,} rows have more fields than the header, which were taken for free text in "
                "its last column. If they belong to another, put that cell in quotes."
            )
        if repeated := times.votes["repeated"]:
            yield f"{name}: {repeated:,} times are in an hour that clocks repeat, and count in the first."
        if self.waiting:
            yield f"{name}: the last line has no line end and is incomplete, so it waits for the next run."
        if times.is_undated and self._options.year is None:
            first, last = times.years.ends(self.chosen["year"])
            yield f"{name}: the times lack their year, and were dated {first} to {last}. If not so, set year."
        for mode in self.parsers.ids:
            if self.chosen.get(f"ids {mode}") == "bare":
                yield f'{name}, column {quoted(mode)}: ids lose their ".0", as they have none elsewhere.'


def read(
    logs: Sequence[Log],
    options: EventOptions,
    unit: str,
    own_step: bool,
    settle: Callable[[list[Reading]], Settlement],
    receipts: Receipts,
) -> tuple[list[Reading], Settlement]:
    """Stage the logs' rows, under the readings that `settle` chooses."""
    writer = receipts.writer
    settings = [options.model_dump_json(exclude=_NOT_SCANNED), unit, own_step]

    def scanned(groups: list[list[Task]]) -> list[list[Scanned | TensorthawError]]:
        jobs = [
            (task, [task.log.digest, task.piece, task.readings, settings]) for some in groups for task in some
        ]
        here = should_read_here(logs, writer.store)
        done = iter(
            receipts.outcomes(scan, Scanned, jobs, options, unit, own_step, writer, label="read", here=here)
        )
        return [list(islice(done, len(some))) for some in groups]

    tasks = [[Task(log, piece, {}) for piece in log.pieces] for log in logs]
    results = scanned(tasks)
    miscut = [k for k, some in enumerate(results) if some[1:] and OpenQuoteError in map(type, some)]
    for k in miscut:
        tasks[k] = [Task(logs[k], WHOLE, {})]
    for k, whole in zip(miscut, scanned([tasks[k] for k in miscut]), strict=True):
        results[k] = whole
    for log in logs:
        log.check_unchanged(options)
    found = [Reading(log, succeeded(some), options, unit) for log, some in zip(logs, results, strict=True)]

    # One reading may bear on another, as the order of day and month does on the year.
    for _ in range(_ROUNDS):
        settlement = settle(found)
        wrong = [
            [
                task._replace(readings=guess.chosen)
                for task, each in zip(some, guess.scans, strict=True)
                if guess.is_misread(each)
            ]
            for guess, some in zip(found, tasks, strict=True)
        ]
        if not any(wrong):
            break
        for k, (again, redone) in enumerate(zip(wrong, scanned(wrong), strict=True)):
            if better := {task.piece: each for task, each in zip(again, succeeded(redone), strict=True)}:
                scans = [
                    better.get(task.piece, old) for task, old in zip(tasks[k], found[k].scans, strict=True)
                ]
                found[k] = Reading(logs[k], scans, options, unit)
                logs[k].check_unchanged(options)
    else:
        name = next(some[0].log.name for some in wrong if some)
        raise DataError(f"{name}: no one way of reading suits all its rows. Set time_format and decimal.")
    for each in found:
        each.check(writer.store)
    settlement.check()
    return found, settlement
