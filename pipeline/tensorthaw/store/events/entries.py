"""Entries on their way into a segment, and out of one again."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tensorthaw.blocks import Summary
from tensorthaw.errors import DataError
from tensorthaw.kernels.cells.entries import distinct, sort_order
from tensorthaw.store.events import chunks
from tensorthaw.store.events.manifest import Segment, Shares, Statistics
from tensorthaw.store.events.writer import Writer

Cells = tuple[list[Any], list[Any]]
"""The coordinates of a slice of time from one list up to another, in the order of lists."""

_CACHED = 2**15  # rows at a time, so that many passes over them stay in the cache


@dataclass(frozen=True)
class Entries:
    """A column of integers a mode, time last, and the part of each entry. Without values, each counts one."""

    coords: list[np.ndarray]
    parts: np.ndarray
    values: np.ndarray | None

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, rows: np.ndarray) -> Entries:
        values = None if self.values is None else self.values[rows]
        return Entries([column[rows] for column in self.coords], self.parts[rows], values)

    @property
    def amounts(self) -> np.ndarray:
        return np.ones(len(self)) if self.values is None else self.values

    @classmethod
    def join(cls, pieces: Sequence[Entries]) -> Entries:
        if len(pieces) == 1:
            return pieces[0]
        counted = all(piece.values is None for piece in pieces)
        return cls(
            [np.concatenate(columns) for columns in zip(*(piece.coords for piece in pieces), strict=True)],
            np.concatenate([piece.parts for piece in pieces]),
            None if counted else np.concatenate([piece.amounts for piece in pieces]),
        )

    def between(self, start: int, stop: int) -> Entries:
        time = self.coords[-1]
        if not len(time) or (start <= int(time.min()) and int(time.max()) < stop):
            return self
        return self[np.flatnonzero((time >= start) & (time < stop))]

    def summed(self) -> Entries:
        """Sorted by time and then by the other modes, with a part's neighbours in one cell added up."""
        columns = [self.coords[-1], *self.coords[:-1], self.parts]
        spans = [range(int(column.min()), int(column.max()) + 1) for column in columns]
        if self.values is None and sum(map(_bits, spans)) < 64:
            (time, *modes, parts), counts = _counted(columns, spans)
            return Entries([*modes, time], parts, counts)
        shifted = [
            np.subtract(c, span.start, dtype=np.int64) for c, span in zip(columns[:-1], spans, strict=False)
        ]
        order, cells = sort_order(shifted, [span.stop - span.start for span in spans[:-1]])
        del shifted
        new = _changes(self.parts[order])
        new[cells] = True
        starts = np.flatnonzero(new)
        firsts = order[starts]
        sums = Entries(
            [c[firsts] for c in self.coords], self.parts[firsts], _sums(self.amounts[order], starts)
        )
        return sums if sums.amounts.all() else sums[sums.amounts != 0]


def _counted(columns: list[np.ndarray], spans: list[range]) -> tuple[list[np.ndarray], np.ndarray]:
    """The different rows in order, and how often each occurs. One sort of packed rows needs no gathers."""
    varying = [(column, span) for column, span in zip(columns, spans, strict=True) if _bits(span)]
    key = np.zeros(len(columns[0]), np.int64)
    for at in range(0, len(key), _CACHED):
        some = key[at : at + _CACHED]
        for column, span in varying:
            some <<= _bits(span)
            some += column[at : at + _CACHED]
            if span.start:
                some -= span.start
    key.sort()
    new = _changes(key)
    counts = np.ones(np.count_nonzero(new))
    if len(counts) < len(key):
        key, repeats = key[new], np.flatnonzero(~new)
        np.add.at(counts, repeats - np.arange(1, len(repeats) + 1), 1.0)
    rows = [np.empty(len(key), _narrow(span.start, span.stop, 2 ** _bits(span))) for span in spans]
    for at in range(0, len(key), _CACHED):
        some = key[at : at + _CACHED]
        for row, span in zip(rows[::-1], spans[::-1], strict=True):
            column = row[at : at + _CACHED]
            np.bitwise_and(some, 2 ** _bits(span) - 1, out=column, casting="unsafe")
            column += span.start
            some >>= _bits(span)
    return rows, counts


def _bits(span: range) -> int:
    return (span.stop - span.start - 1).bit_length()


def _narrow(*bounds: int) -> type[np.signedinteger]:
    return np.int32 if max(abs(int(bound)) for bound in bounds) < 2**31 else np.int64


def _changes(*columns: np.ndarray) -> np.ndarray:
    """Which rows differ from the one before."""
    new = np.zeros(len(columns[0]), bool)
    new[0] = True
    for column in columns:
        new[1:] |= column[1:] != column[:-1]
    return new


def _sums(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    if len(starts) == len(values):
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        return np.add.reduceat(values, starts)


def write_segment(writer: Writer, entries: Entries) -> Segment:
    """Write summed entries. If they are of several parts, each part's share is kept beside the sums."""
    coords, values, shares = entries.coords, entries.amounts, {}
    least, most = int(entries.parts.min()), int(entries.parts.max())
    if least != most:
        starts = np.flatnonzero(_changes(*coords))
        shares = {
            "share_count": ("entry", np.diff(starts, append=len(values)).astype(np.int32)),
            "share_part": ("share", entries.parts.astype(np.int32, copy=False)),
            "share_value": ("share", values),
        }
        if len(starts) < len(values):
            coords, values = [column[starts] for column in coords], _sums(values, starts)
    if not np.isfinite(values).all():
        raise DataError("The values are too large to add, or are no numbers. Divide them by a constant.")
    coords = [c if c.dtype == np.int32 else c.astype(_narrow(c.min(), c.max()), copy=False) for c in coords]
    names = [*(f"mode_{k}" for k in range(len(coords) - 1)), "time", "value"]
    columns = {name: ("entry", column) for name, column in zip(names, [*coords, values], strict=True)}
    arrays = writer.add_group("segments", columns | shares)
    time, size = coords[-1], arrays["time"].chunk
    firsts = [*range(0, len(time), size), -1]
    return Segment(
        coords=[arrays[name] for name in names[:-1]],
        values=arrays["value"],
        ticks=[(int(time[at]), int(time[at : at + size][-1])) for at in range(0, len(time), size)],
        parts=(least, most),
        shares=Shares(counts=arrays["share_count"], parts=arrays["share_part"], values=arrays["share_value"])
        if shares
        else None,
        statistics=_statistics(coords, values),
        corners=[[int(column[at]) for column in coords[:-1]] for at in firsts] if time[0] == time[-1] else [],
    )


def _statistics(coords: list[np.ndarray], values: np.ndarray) -> Statistics | None:
    """None in the rare cases that parts cancel in a cell, or that JSON has no number for the norm."""
    summary = Summary.of_counts(values)
    if summary.nnz < len(values) or not math.isfinite(summary.sqnorm):
        return None
    occupied = []
    for column in coords[:-1]:
        shifted = column if (least := column.min()) >= 0 else np.subtract(column, least, dtype=np.int64)
        occupied.append(len(distinct(shifted, int(shifted.max()) + 1)))
    return Statistics(**asdict(summary), occupied=[*occupied, int(np.count_nonzero(_changes(coords[-1])))])


def read_columns(
    store: str, segment: Segment, start: int, stop: int, cells: Cells | None = None
) -> list[list[np.ndarray]]:
    """A segment's coordinates and values in a range of ticks: a list of columns for each chunk.

    Of a single tick, it may be only some `cells`.
    """
    numbers = [k for k, (first, last) in enumerate(segment.ticks) if first < stop and last >= start]
    if cells and (corners := segment.corners):
        numbers = [k for k in numbers if cells[1] > corners[k] and cells[0] <= corners[k + 1]]
    arrays = (*segment.coords, segment.values)
    read = iter(chunks.read(store, [(array, k) for k in numbers for array in arrays]))
    pieces = []
    for k in numbers:
        columns = [next(read) for _ in arrays]
        first, last = segment.ticks[k]
        if first < start or last >= stop:
            low, high = np.searchsorted(columns[-2], [start, stop])
            columns = [column[low:high].copy() for column in columns]  # so that the rest can be freed
        if cells:
            low, high = (_count_before(columns, corner) for corner in cells)
            columns = [column[low:high].copy() for column in columns]
        if len(columns[0]):
            pieces.append(columns)
    return pieces


def _count_before(columns: list[np.ndarray], corner: list[Any]) -> int:
    """How many of the sorted rows come before those leading coordinates."""
    return bisect.bisect_left(range(len(columns[0])), corner, key=lambda at: [it[at] for it in columns[:-2]])


def read_entries(store: str, segment: Segment, start: int, stop: int) -> list[Entries]:
    """What each part has in a range of a segment's ticks."""
    if segment.shares is None:
        return [
            Entries(coords, np.full(len(values), segment.parts[0], np.int32), values)
            for *coords, values in read_columns(store, segment, start, stop)
        ]
    counts, parts, values = (chunks.joined(store, array) for _, array in segment.shares)
    coords = [np.repeat(chunks.joined(store, array), counts) for array in segment.coords]
    return [Entries(coords, parts, values).between(start, stop)]
