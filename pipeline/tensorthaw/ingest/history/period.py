"""`start` and `end` as a window on a store. Events outside it stay stored, and are no part of the tensor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw.errors import ConfigError
from tensorthaw.ingest.build.coding import Coder
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.parsing.times.instants import parse_bound, time_unit
from tensorthaw.store.events.entries import read_entries
from tensorthaw.store.events.manifest import Mode, Part, Period, Segment

_NEVER = 2**62


@dataclass(frozen=True)
class PeriodFilter:
    """The period of some options, on a store's mode of time."""

    time: Mode
    options: EventOptions

    @classmethod
    def of(cls, time: Mode, options: EventOptions) -> PeriodFilter:
        return cls(time, options.model_copy(update={"timezone": time.timezone}))

    @property
    def period(self) -> Period:
        return self.options.start, self.options.end

    @property
    def ticks(self) -> tuple[int, int]:
        """The first slice that the period reaches into, and the one after the last."""
        start, end = self._instants(self.period)
        first = start if start == -_NEVER else self.tick(start)
        return first, end if end == _NEVER else self.tick(end - 1) + 1

    @property
    def second(self) -> int:
        """In the unit of instants."""
        return 10**9 if time_unit(self.time.resolution) == "ns" else 10**6

    def ticks_of(self, instants: Sequence[int] | np.ndarray) -> np.ndarray:
        return Coder(self.options, time_unit(self.time.resolution), [self.time], {}).ticks(instants)

    def tick(self, instant: int) -> int:
        return int(self.ticks_of([instant])[0])

    @property
    def ends_in_slice(self) -> bool:
        _, end = self._instants(self.period)
        return end != _NEVER and self.tick(end) == self.tick(end - 1)

    def can_store(self, instants: np.ndarray) -> np.ndarray:
        """Which lie before the end, or in a later slice, where they can be hidden."""
        _, end = self._instants(self.period)
        return (instants < end) | (self.ticks_of(instants) >= self.ticks[1])

    def lacks_rows(self, part: Part, read_for: Period) -> bool:
        """Whether a part that was read for another period may have left out rows of this one."""
        if read_for == self.period or not part.rows.filtered:
            return False
        (start, end), (old_start, old_end) = self._instants(self.period), self._instants(read_for)
        return start < old_start or end > old_end

    def splits_a_slice(self, part: Part, read_for: Period) -> bool:
        """Whether the period has come to begin or end inside one of the part's slices."""
        if read_for == self.period or not part.extent:
            return False
        first, last = part.extent["time"]
        moved = set(self._instants(self.period)) - {*self._instants(read_for), -_NEVER, _NEVER}
        return any(first <= self.tick(edge) == self.tick(edge - 1) <= last for edge in moved)

    def apply(self, store: str, segments: Sequence[Segment], parts: dict[str, Part]) -> dict[str, Part]:
        """The parts, each with the count of its rows that the window hides.

        A cell of added values doesn't say how many rows it has, so then the count goes by the share of cells.
        """
        start, stop = self.ticks
        extents = {part.number: part.extent["time"] for part in parts.values() if part.extent}
        inside = {number for number, (first, last) in extents.items() if start <= first and last < stop}
        reached = {
            number for number, (first, last) in extents.items() if first < stop and last >= start
        } - inside
        split = [part for part in parts.values() if part.number in reached]
        sums: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(2))
        ends: dict[int, list[int]] = defaultdict(list)
        for segment in segments:
            numbers = [part.number for part in split if segment.holds(part)]
            for entries in read_entries(store, segment, -_NEVER, _NEVER) if numbers else ():
                weights = entries.amounts if self.options.value is None else np.ones(len(entries))
                ticks = entries.coords[-1].astype(np.int64)
                for number in numbers:
                    own = entries.parts == number
                    shown = own & (ticks >= start) & (ticks < stop)
                    sums[number] += weights[shown].sum(), weights[own].sum()
                    ends[number] += [int(ticks[shown].min()), int(ticks[shown].max())] if shown.any() else []

        def windowed(part: Part) -> Part:
            events, seen = part.rows.kept * (part.number in inside), ends[part.number]
            if seen:
                events = max(round(part.rows.kept * sums[part.number][0] / sums[part.number][1]), 1)
            shown = (min(seen), max(seen)) if seen else None
            return part.model_copy(update={"hidden": part.rows.kept - events, "shown": shown})

        return {key: windowed(part) for key, part in parts.items()}

    def _instants(self, period: Period) -> tuple[int, int]:
        options = self.options.model_copy(update={"start": period[0], "end": period[1]})
        unit, offsets = time_unit(self.time.resolution), self.time.resolution is None
        start, end = (parse_bound(option, options, unit, offsets) for option in ("start", "end"))
        if start is not None and end is not None and start >= end:
            raise ConfigError(f'start is "{period[0]}", which is not before end, "{period[1]}".')
        return -_NEVER if start is None else start, _NEVER if end is None else end
