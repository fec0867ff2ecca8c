"""Keeping a store's segments few, large and apart in time, at a cost that follows what is added."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from tensorthaw.configuration import limits
from tensorthaw.store.events.entries import Entries, read_entries, write_segment
from tensorthaw.store.events.manifest import Segment
from tensorthaw.store.events.writer import Writer

_GROWTH = 4  # an entry is written again only with several times as many others, and so only a few times
_TAIL = 8
_MAX_DEPTH = 16
_POINTS = 16
_NEVER = np.iinfo(np.int64).max

Sample = tuple[np.ndarray, float]
"""Some ticks, and how many entries each stands for."""


@dataclass(frozen=True)
class Range:
    """The ticks from `start` to `stop` - 1, which one task writes, and the old segments that it takes in."""

    start: int
    stop: int
    segments: list[Segment]
    dropped: Mapping[int, int]
    """The parts to leave out of them, each from some tick on."""

    def merge(self, writer: Writer, new: Iterable[Entries] = ()) -> list[Segment]:
        """Write old and new entries as one segment, or as several if a single slice holds too many."""
        written, held = [], []
        for entries in filter(len, chain(self._old(writer.store), new)):
            held.append(entries)
            del entries
            if sum(map(len, held)) > 2 * limits().segment_entries:
                held = _summed(held)
                if sum(map(len, held)) > 1.5 * limits().segment_entries:
                    written.append(write_segment(writer, held.pop()))
        return written + [write_segment(writer, entries) for entries in _summed(held)]

    def _old(self, store: str) -> Iterator[Entries]:
        for segment in self.segments:
            for entries in read_entries(store, segment, self.start, self.stop):
                if self.dropped:
                    stops = np.full(max(segment.parts[1], *self.dropped) + 1, _NEVER)
                    stops[list(self.dropped)] = list(self.dropped.values())
                yield entries[entries.coords[-1] < stops[entries.parts]] if self.dropped else entries


def _summed(held: list[Entries]) -> list[Entries]:
    """The sum, if anything is left of it. `held` is emptied, to free its memory before the sort."""
    if not held:
        return []
    joined = Entries.join(held)
    held.clear()
    return list(filter(len, [joined.summed()]))


@dataclass(frozen=True)
class Plan:
    """The segments that stay, the ranges that cover all time, and about how many entries those write."""

    kept: list[Segment]
    ranges: list[Range]
    entries: float

    @classmethod
    def of(
        cls, segments: Sequence[Segment], new: Sequence[Sample], dropped: Mapping[int, tuple[int, int]]
    ) -> Plan:
        """For adding entries like the samples, and for dropping parts, each given with the ticks to drop."""
        stops = {number: first for number, (first, _) in dropped.items()}
        segments = [s for s in segments if s.shares or s.first < stops.get(s.parts[0], _NEVER)]
        firsts, lasts, weights = _measures(segments)
        taken = _piled_up(firsts, lasts) | _small_tail(weights)
        for k, segment in enumerate(segments):
            taken[k] |= any(
                segment.parts[0] <= number <= segment.parts[1]
                and first <= segment.last
                and last >= segment.first
                for number, (first, last) in dropped.items()
            )
        while True:
            load = _Load([*new, *(each for k in np.flatnonzero(taken) for each in _samples(segments[k]))])
            more = ~taken & (_GROWTH * load.within(firsts, lasts + 1) >= weights)
            if not more.any():
                break
            taken |= more
        kept = [segments[k] for k in np.flatnonzero(~taken)]
        return cls._cut(kept, [segments[k] for k in np.flatnonzero(taken)], load, stops)

    @classmethod
    def anew(cls, segments: Sequence[Segment]) -> Plan:
        """For writing all the segments again."""
        return cls._cut([], list(segments), _Load([each for s in segments for each in _samples(s)]), {})

    @classmethod
    def _cut(cls, kept: list[Segment], taken: list[Segment], load: _Load, dropped: Mapping[int, int]) -> Plan:
        # Today's events get a segment apart from the few late ones, which would stretch it over the past.
        firsts, lasts, _ = _measures(sorted(kept, key=lambda segment: segment.first))
        starts, stops = np.append(-_NEVER, np.maximum.accumulate(lasts) + 1), np.append(firsts, _NEVER)
        filled = load.within(starts, stops) > min(load.total, limits().segment_entries) / _POINTS
        fixed = sorted({-_NEVER, _NEVER, *starts[filled].tolist(), *stops[filled].tolist()})
        edges = sorted({*fixed, *(cut for start, stop in pairwise(fixed) for cut in load.cuts(start, stop))})
        firsts, lasts, _ = _measures(taken)
        ranges = [
            Range(
                start, stop, [taken[k] for k in np.flatnonzero((firsts < stop) & (lasts >= start))], dropped
            )
            for start, stop in pairwise(edges)
        ]
        return cls(kept, ranges, load.total)


class _Load:
    """How the entries to be written are spread over time."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        ticks = np.concatenate([np.empty(0, np.int64), *(ticks for ticks, _ in samples)])
        weights = np.repeat([weight for _, weight in samples], [len(ticks) for ticks, _ in samples] or 0)
        order = np.argsort(ticks, kind="stable")
        self._ticks, self._before = ticks[order], np.append(0, np.cumsum(weights[order]))
        self.total = float(self._before[-1])

    def within(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        return (
            self._before[np.searchsorted(self._ticks, stops)]
            - self._before[np.searchsorted(self._ticks, starts)]
        )

    def cuts(self, start: int, stop: int) -> list[int]:
        """The ticks that part a range into even segments. A slice that fills one has a cut on each side."""
        low, high = self._before[np.searchsorted(self._ticks, [start, stop])]
        shares = np.linspace(low, high, int(np.ceil((high - low) / limits().segment_entries)) + 1)[1:-1]
        cuts = self._ticks[np.searchsorted(self._before, shares) - 1]
        return [*cuts.tolist(), *(cuts[self.within(cuts, cuts + 1) > limits().segment_entries] + 1).tolist()]


def _measures(segments: Sequence[Segment]) -> np.ndarray:
    """The first ticks, the last ticks, and the numbers of entries that a rewrite would handle."""
    return np.array([(s.first, s.last, _weight(s)) for s in segments], np.int64).reshape(-1, 3).T


def _weight(segment: Segment) -> int:
    return (segment.shares or segment).values.length


def _samples(segment: Segment) -> Iterator[Sample]:
    for first, last in segment.ticks:
        ticks = [first + (last + 1 - first) * (2 * k + 1) // (2 * _POINTS) for k in range(_POINTS)]
        yield np.array(ticks), _weight(segment) / len(segment.ticks) / _POINTS


def _small_tail(weights: np.ndarray) -> np.ndarray:
    """The latest segments, once there are enough of a like size to make one of."""
    totals, largest = np.cumsum(weights[::-1]), np.maximum.accumulate(weights[::-1])
    counts = np.flatnonzero((totals <= limits().segment_entries) & (_GROWTH * largest <= totals)) + 1
    count = counts[counts >= _TAIL].max(initial=0)
    return np.arange(len(weights)) >= len(weights) - count


def _piled_up(firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
    """The segments at the ticks that too many cover. Those of one slice would be no fewer if merged."""
    wide = firsts < lasts
    starts, ends = np.sort(firsts[wide]), np.sort(lasts[wide])
    deep = starts[np.searchsorted(starts, starts, "right") - np.searchsorted(ends, starts) > _MAX_DEPTH]
    return wide & (np.searchsorted(deep, lasts, "right") > np.searchsorted(deep, firsts))
