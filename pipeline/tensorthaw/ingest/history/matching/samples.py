"""A systematic sample of a file's rows, by which they are recognised after the file is gone."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

import numpy as np
import pyarrow as pa

SAMPLED_ROWS = 64
_EDGE_ROWS, _EDGE_CANDIDATES = 24, 48
_DAY = 86_400
_STRAY_WIDTHS = 3
_SHIFTS = np.array([0, 0, -60, 60, -3600, 3600, -_DAY, _DAY])
PROBES = len(_SHIFTS)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

Column = tuple[pa.Array | pa.ChunkedArray | None, np.ndarray]
"""Labels and each row's place among them, or None and each row's number."""


@dataclass(frozen=True, eq=False)
class RowSample:
    """Evenly spaced rows of `rows` in all, with the first and the last. Times are whole seconds."""

    rows: int
    first: int
    last: int
    """The least and the greatest time of all the rows."""
    positions: np.ndarray
    times: np.ndarray
    hashes: np.ndarray
    """Of the rows' cells in the modes."""
    edges: np.ndarray = field(default_factory=lambda: np.zeros((2, 0), np.int64))
    """The times and hashes of the earliest and the latest distinct rows, which show even a short overlap."""
    ties: tuple[int, int] = (0, 0)
    """How many rows have the first time, and how many the last."""

    @classmethod
    def of(cls, instants: np.ndarray, unit: str, columns: Sequence[Column]) -> RowSample:
        """Of rows with those times, and those cells in the modes."""
        even = evenly_spaced(len(instants))
        picked, count = np.concatenate([even, _outermost(instants, instants[even])]), len(even)
        times = seconds_of(instants[picked], unit)
        hashes = row_hashes(len(picked), [(labels, cells[picked]) for labels, cells in columns])
        edges = _edges(np.stack([times, hashes])[:, count:])
        first, last = edges[0, [0, -1]].tolist()
        ties = _count(first, times[count:], instants, unit), _count(last, times[count:], instants, unit)
        return cls(len(instants), first, last, even, times[:count], hashes[:count], edges, ties)

    @classmethod
    def joined(cls, samples: Sequence[RowSample]) -> RowSample | None:
        """Of the rows of several, end to end."""
        if len(samples) < 2:
            return samples[0] if samples else None
        *starts, rows = accumulate((each.rows for each in samples), initial=0)
        positions = np.concatenate([each.positions + at for each, at in zip(samples, starts, strict=True)])
        picked = np.unique(np.searchsorted(positions, evenly_spaced(rows)).clip(max=len(positions) - 1))
        first, last = min(each.first for each in samples), max(each.last for each in samples)
        return cls(
            rows,
            first,
            last,
            positions[picked],
            np.concatenate([each.times for each in samples])[picked],
            np.concatenate([each.hashes for each in samples])[picked],
            _edges(np.hstack([each.edges for each in samples])),
            (
                sum(it.ties[0] for it in samples if it.first == first),
                sum(it.ties[1] for it in samples if it.last == last),
            ),
        )

    @cached_property
    def _bounds(self) -> tuple[int, int]:
        """Dates beyond these are stray: they lie far outside the span of the middle four fifths."""
        outer = max(len(self.times) // 10, int(len(self.times) > 2))
        low, high = np.sort(self.times)[[outer, -1 - outer]].tolist()
        reach = max(_STRAY_WIDTHS * (high - low), _DAY)
        return low - reach, high + reach

    @cached_property
    def usual(self) -> np.ndarray:
        """The sampled times in order, without stray dates."""
        return np.sort(self.times[(self.times >= self._bounds[0]) & (self.times <= self._bounds[1])])

    @cached_property
    def span(self) -> tuple[int, int]:
        """The first and last time, without stray dates."""
        (low, high), known = (
            self._bounds,
            np.concatenate([self.times, self.edges[0], [self.first, self.last]]),
        )
        usual = known[(known >= low) & (known <= high)]
        return int(usual.min()), int(usual.max())

    def spans(self, times: np.ndarray) -> np.ndarray:
        """Which of the times lie between the first and the last."""
        return (times >= self.first) & (times <= self.last)

    def before(self, time: int) -> RowSample | None:
        """Of the earlier rows, whose number is an estimate."""
        if not (early := self.times < time).any():
            return None
        rows, times = max(round(self.rows * early.mean()), 1), self.times[early]
        return RowSample(rows, self.first, int(times.max()), self.positions[early], times, self.hashes[early])

    @cached_property
    def probes(self) -> tuple[np.ndarray, np.ndarray]:
        """The times and keys to search for: in row 0 of the sampled rows, and in the others of decoys.

        A decoy has another row's labels, or is a minute, an hour or a day off. Decoys are found where rows
        recur by chance or by a schedule, as in a dense log or a heartbeat.
        """
        return _with_decoys(self.times, self.hashes)

    @cached_property
    def probes_with_edges(self) -> tuple[np.ndarray, np.ndarray]:
        """`probes`, and after them those of the other edge rows."""
        others = self.edges[:, ~np.isin(row_keys(*self.edges), self.probes[1][0])]
        times, keys = _with_decoys(*others)
        return np.hstack([self.probes[0], times]), np.hstack([self.probes[1], keys])

    @property
    def outermost(self) -> np.ndarray:
        """The times and hashes of the earliest row and of the latest, stray dates aside."""
        first, last = self.span
        usual = self.edges[:, (self.edges[0] >= first) & (self.edges[0] <= last)]
        return usual[:, [0, -1]] if usual.size else usual

    def encode(self) -> str:
        steps = [np.diff(column, prepend=0) for column in (self.positions, self.times)]
        even = np.concatenate([[self.rows, self.first, self.last], *steps, self.hashes])
        edges = np.concatenate([self.ties, np.diff(self.edges[0], prepend=0), self.edges[1]])
        return f"{_packed(even)} {_packed(edges)}"

    @classmethod
    def decode(cls, text: str) -> RowSample:
        even, ends = map(_unpacked, text.split())
        (rows, first, last), (positions, times, hashes) = even[:3].tolist(), even[3:].reshape(3, -1)
        steps, others = np.split(ends[2:], 2)
        edges, ties = np.stack([steps.cumsum(), others]), (int(ends[0]), int(ends[1]))
        return cls(rows, first, last, positions.cumsum(), times.cumsum(), hashes, edges, ties)


def _count(second: int, outermost: np.ndarray, instants: np.ndarray, unit: str) -> int:
    """The rows of the first or the last second. A few are all among the `outermost` times."""
    found = np.count_nonzero(outermost == second)
    return int(found if found < _EDGE_CANDIDATES else np.count_nonzero(seconds_of(instants, unit) == second))


def _outermost(instants: np.ndarray, sampled: np.ndarray) -> np.ndarray:
    """The positions of the earliest and the latest. The `sampled` instants rule out most of them."""
    count = _EDGE_CANDIDATES
    if len(instants) <= 2 * count:
        return np.arange(len(instants))
    low, high = np.sort(sampled)[[2, -3]]
    near = np.flatnonzero((instants <= low) | (instants >= high))
    near = near if len(near) > 4 * count else np.arange(len(instants))
    order = np.argpartition(instants[near], [count, -count])
    return near[np.append(order[:count], order[-count:])]


def _edges(rows: np.ndarray) -> np.ndarray:
    """Of some times and hashes, the earliest and the latest distinct ones."""
    rows = rows[:, np.lexsort(rows[::-1])]
    rows = rows[:, np.diff(rows, prepend=rows[:, :1] - 1).any(axis=0)]
    return np.delete(rows, slice(_EDGE_ROWS, -_EDGE_ROWS), axis=1)


def _with_decoys(times: np.ndarray, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shifted, labels = times + _SHIFTS[:, None], np.tile(hashes, (PROBES, 1))
    others = np.roll(hashes, len(hashes) // 2)
    labels[1] = np.where(others == hashes, others ^ 1, others)
    return shifted, row_keys(shifted, labels)


def _packed(numbers: np.ndarray) -> str:
    planes = numbers.astype("<i8").view(np.uint8).reshape(-1, 8).T
    return base64.b64encode(zlib.compress(planes.tobytes())).decode()


def _unpacked(text: str) -> np.ndarray:
    planes = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
    return np.frombuffer(planes.reshape(8, -1).T.tobytes(), "<i8")


@dataclass(frozen=True, eq=False)
class Recurrence:
    """Which rows of a sample were found among other rows, and for each kind of decoy which of those."""

    recurs: np.ndarray
    decoys: np.ndarray

    @classmethod
    def of(cls, found: np.ndarray) -> Recurrence:
        """From flags in the shape of the sample's `probes`."""
        return cls(found[0], np.vstack([found[1], found[2::2] | found[3::2]]))

    def __getitem__(self, rows: np.ndarray) -> Recurrence:
        return Recurrence(self.recurs[rows], self.decoys[:, rows])

    @property
    def chance(self) -> float:
        """The share of the rows that would recur in an unrelated file of the same kind."""
        return float(self.decoys.mean(axis=1).max())


def row_keys(times: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    return (times << 32) | hashes


def evenly_spaced(rows: int) -> np.ndarray:
    """The positions to sample among so many rows."""
    return np.unique(np.linspace(0, rows - 1, SAMPLED_ROWS).round().astype(np.int64))


def seconds_of(instants: np.ndarray, unit: str) -> np.ndarray:
    return instants.astype(np.int64) // (10**9 if unit == "ns" else 10**6)


def row_hashes(rows: int, columns: Sequence[Column]) -> np.ndarray:
    """32 bits a row, which are the same in every run and on every machine."""
    mixed = np.zeros(rows, np.uint64)
    for labels, cells in columns:
        if labels is None:
            bits = cells.astype(np.float64).view(np.uint64)
        else:
            places, which = np.unique(cells, return_inverse=True)
            texts = labels.take(places).to_pylist()
            bits = np.array([zlib.crc32(str(text).encode()) for text in texts], np.uint64)[which]
        mixed = (mixed ^ (mixed >> np.uint64(32)) ^ bits) * _MULTIPLIER
    return (mixed >> np.uint64(32)).astype(np.int64)
