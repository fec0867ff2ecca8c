"""What only all the data can say of the modes: their kinds and steps."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

import numpy as np

from tensorthaw.errors import ConfigError, DataError
from tensorthaw.ingest.inputs import Log
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.parsing.settling import Settlement
from tensorthaw.ingest.parsing.times.instants import time_unit
from tensorthaw.ingest.readers.opening import quoted
from tensorthaw.ingest.staging.blobs import Receipts
from tensorthaw.ingest.staging.reading import read
from tensorthaw.ingest.staging.time_steps import SECOND, Grain, fine_step
from tensorthaw.resolution import Resolution
from tensorthaw.store.events.manifest import Manifest, Mode, Part


class Survey:
    """Reads logs that make a new store, or that extend `base`, of whose parts those `kept` stay."""

    def __init__(
        self,
        logs: list[Log],
        options: EventOptions,
        base: Manifest | None,
        receipts: Receipts,
        kept: Iterable[Part] | None = None,
    ) -> None:
        self._options, self._base = options, base
        self.unit = time_unit(base.modes[-1].resolution if base else options.resolution)
        own_step = bool(options.time) and not options.resolution and (base is None or base.anchor is not None)
        parts = list(base.parts.values() if base and kept is None else kept or ())
        settle = partial(Settlement, options=options, base=base, kept=parts, store=receipts.writer.store)
        self.readings, settlement = read(logs, options, self.unit, own_step, settle, receipts)
        self._timezone, self.respelled = settlement.timezone, settlement.respelled
        self._offsets = self._are_offsets()
        grains = [scan.grain for reading in self.readings for scan in reading.scans if scan.grain]
        self._grain = sum(grains, Grain()) if own_step else None
        if self._grain and base and base.anchor is not None:
            self._grain += Grain.of(np.array([base.anchor]), base.modes[-1].timezone)

    @property
    def notes(self) -> list[str]:
        """What the user should know of how the logs were read."""
        options, notes = self._options, [note for reading in self.readings for note in reading.notes()]
        notes += [
            f'{quoted(name)}: the stored ids lose their ".0", as the new ones have none.'
            for name in sorted(self.respelled)
        ]
        if not options.time:
            notes.append("No time is set, so all rows are added up, whenever they happened.")
        elif self._offsets and not (options.resolution or "0").isdecimal() and not options.time_format:
            notes.append("The times are plain numbers, and were read as seconds from zero.")
        return notes

    def _are_offsets(self) -> bool:
        """Whether times count from zero, and so are on no calendar."""
        if not self._options.time:
            return False
        kinds = {reading.offsets: reading.log.name for reading in self.readings if reading.runs}
        if self._base:
            kinds.setdefault(self._base.modes[-1].resolution is None, "the store")
        if len(kinds) > 1:
            raise DataError(
                f"The times of {kinds[True]} are offsets from zero, but those of {kinds[False]} are dates. "
                "Set time_format."
            )
        return True in kinds

    @property
    def anchor(self) -> int | None:
        return None if self._grain is None else self._grain.anchor

    def modes(self) -> list[Mode]:
        """The store's modes, once they are known to suit these logs. Their sizes are still to be found."""
        if self._base and bool(self._options.time) != bool(self._base.modes[-1].width):
            has = "no time" if self._options.time else "a time"
            raise ConfigError(f"time is {self._options.time}, but the store has {has}. Append with the same.")
        modes = self._base.modes if self._base else [*map(self._mode, self._options.modes), self._time()]
        for mode in modes[:-1]:
            least, most, _ = self._range(mode.name) if mode.step else (0, 0, True)
            if mode.step and max(-least, most) / mode.step > 2**40:
                raise DataError(
                    f"{quoted(mode.name)} runs from {least:g} to {most:g}, too far for a step of "
                    f"{mode.step:g}. Give it a wider one in ordered."
                )
        if self._base and self._grain:
            self._check_own_step(self._grain, modes[-1])
        return modes

    def _range(self, name: str) -> tuple[float, float, bool]:
        ranges = [run.ranges[name] for reading in self.readings for run in reading.runs]
        least, most, whole = zip(*ranges or [(0.0, 0.0, True)], strict=True)
        return min(least), max(most), all(whole)

    def _mode(self, name: str) -> Mode:
        options = self._options
        if name not in options.steps:
            return Mode(name=name, labels=options.shared[0] if name in options.shared else name)
        return Mode(name=name, step=options.steps[name] or fine_step(*self._range(name)))

    def _time(self) -> Mode:
        if not self._options.time:
            return Mode(name="time")
        if self._grain is None:
            return time_mode(self._options.resolution or "", self._timezone, self._offsets)
        if self._offsets:
            return Mode(name="time", step=self._grain.offset_step() / SECOND)
        return Mode(name="time", resolution=str(self._grain.resolution()), timezone=self._timezone)

    def _check_own_step(self, grain: Grain, stored: Mode) -> None:
        if not grain.fits(
            round(stored.step * SECOND) if stored.step else Resolution.parse(f"{stored.width}")
        ):
            raise ConfigError(
                f"The store took its step of {stored.width} from its first events, and the new ones fall "
                f'between its steps. Set resolution to "{stored.width}" to keep it, or ingest all anew.'
            )


def time_mode(resolution: str, timezone: str | None, offsets: bool) -> Mode:
    """The time mode for a given resolution. With a unit, it takes offsets from zero for seconds."""
    if not offsets:
        return Mode(name="time", resolution=str(Resolution.parse(resolution)), timezone=timezone)
    step = int(resolution) * 10**9 if resolution.isdecimal() else Resolution.parse(resolution).nanoseconds
    if step % 1000 or not 0 < step < 10**21:
        raise ConfigError(f'resolution is "{resolution}", but for offsets must be from "1us" to 10^12.')
    return Mode(name="time", step=step / 1e9)
