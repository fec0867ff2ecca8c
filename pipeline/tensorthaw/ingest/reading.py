"""Scanning all pieces of the logs, and scanning again those whose first guess proves wrong."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from tensorthaw.errors import DataError, TensorthawError
from tensorthaw.ingest.columns import check_count
from tensorthaw.ingest.delimited import OpenQuoteError
from tensorthaw.ingest.faults import faults
from tensorthaw.ingest.inputs import Log, are_near
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.pieces import WHOLE
from tensorthaw.ingest.scan import Parsers, Scanned, Task, scan
from tensorthaw.ingest.staging import Receipts
from tensorthaw.ingest.text import quoted
from tensorthaw.store.manifest import Rows
from tensorthaw.store.tasks import succeeded

_SHAPING_RUNS = {
    "modes",
    "value",
    "ordered",
    "resolution",
    "timezone",
    "self_loops",
    "shared_labels",
    "undirected",
    "min_count",
    "top",
}


class Reading:
    """What all the pieces of a log held."""

    def __init__(self, log: Log, scans: Sequence[Scanned], options: EventOptions, unit: str) -> None:
        self.log, self.scans = log, scans
        self.waiting = self.provisional = False
        self.rows = sum((each.rows for each in scans), Rows())
        self.runs = [run for each in scans for run in each.runs]
        self.faults = [blob for each in scans for blob in each.faults]
        self.parsers = Parsers(options, unit, {})
        for each in scans:
            for key, parser in self.parsers.open.items():
                parser.learn(each.evidence[key])
        self.verdicts = {key: parser.verdict() for key, parser in self.parsers.open.items()}

    @property
    def certain(self) -> dict[str, str]:
        """The readings that its own cells leave no choice about."""
        return {key: each.possible[0] for key, each in self.verdicts.items() if len(each.possible) == 1}

    @property
    def offsets(self) -> bool:
        """Whether its times count from zero."""
        return any("offset" in each.evidence["time"].used for each in self.scans)

    def settled(self, shown: set[tuple[str, str]]) -> dict[str, str]:
        """Its readings, given those that other logs have shown."""
        readings = {}
        for key, verdict in self.verdicts.items():
            supported = [reading for reading in verdict.possible if (key, reading) in shown]
            if len(supported) != 1 and verdict.doubt:
                column = quoted(self.parsers.open[key].column)
                raise DataError(f"{self.log.name}, column {column}: {verdict.doubt}")
            if verdict.possible:
                readings[key] = (supported or verdict.possible)[0]
        return readings

    def check(self, options: EventOptions, store: str) -> None:
        """Refuse a log whose times mean nothing definite, or that has too many unreadable rows."""
        rows, name, times = self.rows, self.log.name, self.parsers.times
        check_count(name, rows.read, self.scans[0].stated)
        if rows.rejected > (0.0005 if options.max_rejected is None else options.max_rejected) * rows.read:
            line, column, reason = next(faults(store, self.faults))
            place = f"{name}, row {line}" + (f", column {quoted(column)}" if column else "")
            raise DataError(
                f"{place}: {reason} In all, {rows.rejected:,} of {rows.read:,} rows can't be read; "
                f"to set them aside, raise max_rejected from {options.max_rejected or 0.0005:g}."
            )
        zoned, unzoned = times.votes["zoned"], times.votes["unzoned"]
        if zoned and unzoned and not options.timezone:
            raise DataError(
                f"{name}, column {quoted(times.column)}: {zoned:,} times have an offset from UTC and "
                f"{unzoned:,} have none. Set timezone to the zone of the latter."
            )


def read(
    logs: Sequence[Log],
    options: EventOptions,
    unit: str,
    own_step: bool,
    shown: set[tuple[str, str]],
    receipts: Receipts,
) -> list[Reading]:
    """Stage the logs' rows. `shown` are the readings that the store's earlier inputs left no choice about."""
    writer = receipts.writer
    settings = [options.model_dump_json(include=_SHAPING_RUNS), unit, own_step]

    def scanned(groups: list[list[Task]]) -> list[list[Scanned | TensorthawError]]:
        jobs = [
            (task, [task.log.digest, task.piece, task.readings, settings]) for some in groups for task in some
        ]
        here = are_near(logs, writer.store)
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
    guesses = [Reading(log, succeeded(some), options, unit) for log, some in zip(logs, results, strict=True)]

    shown = shown | {pair for guess in guesses for pair in guess.certain.items()}
    wrong = []
    for guess, some in zip(guesses, tasks, strict=True):
        readings = guess.settled(shown)
        pairs = zip(some, guess.scans, strict=True)
        wrong.append([task._replace(readings=readings) for task, each in pairs if _misread(each, readings)])
    found = []
    for guess, some, again, redone in zip(guesses, tasks, wrong, scanned(wrong), strict=True):
        better = {task.piece: each for task, each in zip(again, succeeded(redone), strict=True)}
        scans = [better.get(task.piece, each) for task, each in zip(some, guess.scans, strict=True)]
        found.append(Reading(guess.log, scans, options, unit) if better else guess)
        if better:
            guess.log.check_unchanged(options)
        found[-1].check(options, writer.store)
    return found


def _misread(piece: Scanned, readings: dict[str, str]) -> bool:
    return any(set(evidence.used) - {readings.get(key)} for key, evidence in piece.evidence.items())
