"""Choosing how each log is read, from its own cells, from the other logs and from the store."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import TYPE_CHECKING

import pyarrow as pa

from tensorthaw.errors import ConfigError, DataError
from tensorthaw.filesystem.location import locate, read_with_retries
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.parsing.labels import spelling
from tensorthaw.ingest.parsing.times import years
from tensorthaw.ingest.parsing.times.unended import is_cut
from tensorthaw.ingest.readers.opening import quoted
from tensorthaw.store.events import chunks
from tensorthaw.store.events.manifest import Manifest, Part

if TYPE_CHECKING:
    from tensorthaw.ingest.inputs import Log
    from tensorthaw.ingest.staging.reading import Reading


class Settlement:
    """Gives each of the `logs` its `chosen` readings. `kept` are the parts of `base` that stay."""

    def __init__(
        self,
        logs: Sequence[Reading],
        options: EventOptions,
        base: Manifest | None,
        kept: Sequence[Part],
        store: str,
    ) -> None:
        self._logs, self._options, self._base, self._store = logs, options, base, store
        self._stored = _by_key(kept)
        self.respelled: set[str] = set()
        """The sets of labels in which the store has 17.0, and must now have 17."""
        self.timezone = self._zone()
        self._shown: dict[str, set[str]] = defaultdict(set, {key: {*it} for key, it in self._stored.items()})
        for log in logs:
            for key, reading in log.shown.items():
                self._shown[key].add(reading)
        for log in logs:
            log.chosen = dict(self._choose_readings(log)) | {"zone": self.timezone or "UTC"}
            if log.lone_form and any(is_cut(log.lone_form, form) for form in self._shown["form"]):
                log.chosen["last line"] = "waits"
        self._date_logs()
        for mode in options.modes:
            if mode not in options.steps and mode not in options.shared[1:]:
                self._spell_ids(options.shared if mode in options.shared else [mode])

    def check(self) -> None:
        """Refuse logs that are each clear, but that don't go with one another or with the store."""
        clocks = dict.fromkeys(self._stored["clock"], "the store")
        clocks |= {log.shown["clock"]: log.log.name for log in self._logs if "clock" in log.shown}
        if len(clocks) > 1 and not self._options.timezone:
            raise DataError(
                f"The times of {clocks['zoned']} have an offset from UTC, but those of {clocks['unzoned']} "
                "have none. Set timezone to the zone of the latter."
            )
        for name in self._options.quantities:
            key = f"decimal {name}"
            now = "," if self._shown[key] == {","} else "."
            for log in self._logs if self._stored[f"assumed {key}"] - {now} else ():
                if key in log.shown and not self._options.decimal:
                    raise ConfigError(
                        f'{log.log.name}, column {quoted(name)}: the decimal mark is "{log.shown[key]}", but '
                        "the store has numbers such as 1.234 that were read with the other. Set decimal. "
                        "Then ingest all anew if those are wrong, or append again if they are right."
                    )

    def _choose_readings(self, log: Reading) -> Iterator[tuple[str, str]]:
        for key, verdict in log.verdicts.items():
            supported = [reading for reading in verdict.possible if reading in self._shown[key]]
            if len(supported) != 1 and verdict.doubt:
                raise DataError(
                    f"{log.log.name}, column {quoted(log.parsers.voted[key].column)}: {verdict.doubt}"
                )
            if verdict.possible:
                yield key, (supported or verdict.possible)[0]

    def _zone(self) -> str | None:
        if self._options.timezone or self._base:
            return self._options.timezone or (self._base.modes[-1].timezone if self._base else None)
        zones = {zone: log.log.name for log in self._logs for zone in log.parsers.times.zone.votes}
        if len(zones) > 1:
            listed = " and ".join(f'{name} in "{zone}"' for zone, name in list(zones.items())[:2])
            raise DataError(f"The times are in several zones: {listed}. Set timezone to that of the days.")
        return next(iter(zones), None)

    def _date_logs(self) -> None:
        for log in self._logs:
            log.chosen["year"] = years.DAMAGED
        if not (logs := [log for log in self._logs if log.parsers.times.is_undated]):
            return
        year, before = self._options.year, _by_key(self._base.parts.values() if self._base else ())
        # A year that is given for the first time is that of these logs. Later, it is the store's first.
        new = year is not None and str(year) not in before["given year"]
        stored = [] if new else [date.fromisoformat(day) for day in before["first day"] | before["last day"]]
        undated = [
            years.Undated(log.log.name, log.parsers.times.years, _last_modified(log.log)) for log in logs
        ]
        for log, reading in zip(logs, years.settle(undated, year, stored), strict=True):
            log.chosen["year"] = reading

    def _spell_ids(self, modes: list[str]) -> None:
        """17.0 is 17 in a column whose numerals all end so, if those labels are bare elsewhere."""
        found = {log.parsers.ids[mode].spelling for log in self._logs for mode in modes}
        stored = self._stored_spelling(modes[0]) if found - {None} else None
        if stored == "pointed" and "bare" in found:
            self.respelled.add(modes[0])
        for log in self._logs:
            for mode in modes:
                loses = log.parsers.ids[mode].spelling == "pointed" and "bare" in {*found, stored}
                log.chosen[f"ids {mode}"] = "bare" if loses else "pointed"

    def _stored_spelling(self, name: str) -> str | None:
        if not (pieces := self._base.labels.get(name) if self._base else None):
            return None
        first = [(piece, 0) for piece in pieces[:1] if piece.length]  # numerals come first
        if first and spelling(pa.array(chunks.read(self._store, first)[0], pa.large_string())) == "bare":
            return "bare"
        return spelling(pa.array(chunks.joined(self._store, *pieces), pa.large_string()))


def _by_key(parts: Iterable[Part]) -> dict[str, set[str]]:
    found = defaultdict(set)
    for part in parts:
        for key, reading in part.readings.items():
            found[key].add(reading)
    return found


def _last_modified(log: Log) -> float | None:
    """The moment at which a file was last written, if its file system says."""
    if not isinstance(log.source, str):
        return None
    fs, path = locate(log.source)
    try:
        return years.moment(read_with_retries(log.source, lambda: fs.modified(path)))
    except NotImplementedError:
        return None
