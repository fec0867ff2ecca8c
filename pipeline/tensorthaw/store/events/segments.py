"""An event store's entries as blocks, each a range of time or a part of one slice, merged across segments."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from itertools import accumulate, pairwise

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import SparseBlock, Summary
from tensorthaw.configuration import limits
from tensorthaw.source import Source
from tensorthaw.store.events import chunks
from tensorthaw.store.events.entries import Cells, read_columns
from tensorthaw.store.events.manifest import Manifest, Segment

Columns = list[np.ndarray]


class Segments(Source):
    """One generation of a store. It holds names and checksums, but no labels and no entries."""

    sparse = True

    def __init__(self, store: str, manifest: Manifest) -> None:
        self.store, self._modes = store, manifest.modes
        period = manifest.modes[-1].span
        within = (
            each for each in manifest.segments if each.first < period.stop and each.last >= period.start
        )
        by_time = sorted(within, key=lambda segment: segment.first)
        self._segments = [segment.model_copy(update={"shares": None}) for segment in by_time]
        self._firsts, self._lasts = np.array([(s.first, s.last) for s in by_time], np.int64).reshape(-1, 2).T
        self._origin = [mode.span.start for mode in self._modes]
        self._pooled = any(mode.pooled for mode in self._modes)
        self.shape = tuple(len(mode.span) for mode in self._modes)
        self.nbytes = 8 * (len(self.shape) + 1) * sum(segment.values.length for segment in by_time)
        self._clipped = any(each.first < period.start or each.last >= period.stop for each in by_time)
        large = _large_slices(by_time)
        cuts = {*_cuts(by_time), *large, *(tick + 1 for tick in large)}
        edges = [period.start, *sorted(cut for cut in cuts if period.start < cut < period.stop), period.stop]
        self._blocks = [
            (start, stop, cells) for start, stop in pairwise(edges) for cells in large.get(start, [None])
        ]
        self.edges = np.array(edges, np.int64) - period.start
        """Of the ranges of time that each have one block, or for a large slice several."""
        self.spans = None if large else self.edges

    def __len__(self) -> int:
        return len(self._blocks)

    def read(self, index: int) -> SparseBlock:
        return self._block(*self._blocks[index])

    def whole(self) -> SparseBlock:
        return self._block(self._blocks[0][0], self._blocks[-1][1])

    def summary(self) -> Summary:
        """From the manifest, but for the blocks in which segments overlap."""
        stated = [self._stated(index) for index in range(len(self))]
        unknown = [index for index, summary in enumerate(stated) if summary is None]
        read = engine.map(_summary, unknown, self) if unknown[1:] else [_summary(k, self) for k in unknown]
        return reduce(Summary.__add__, [*filter(None, stated), *read])

    def occupied(self) -> list[np.ndarray]:
        return self._stated_occupied() or super().occupied()

    def _stated_occupied(self) -> list[np.ndarray] | None:
        """For each mode the slices that hold data, if the manifest shows them without a pass."""
        known = [segment.statistics for segment in self._segments if segment.statistics]
        if self._pooled or self._clipped or not known or len(known) < len(self._segments):
            return None
        if not _apart(self._segments) and min(each.minimum for each in known) < 0:
            return None  # cells may cancel
        *most, _ = np.max([each.occupied for each in known], axis=0)
        times = np.array([each.occupied[-1] for each in known])
        if tuple(most) != self.shape[:-1] or np.any(times <= self._lasts - self._firsts):
            return None
        ticks = np.concatenate([np.arange(s.first, s.last + 1) for s in self._segments])
        return [*(np.arange(size) for size in self.shape[:-1]), np.unique(ticks) - self._origin[-1]]

    def _within(self, start: int, stop: int) -> list[Segment]:
        return [self._segments[k] for k in np.flatnonzero((self._firsts < stop) & (self._lasts >= start))]

    def _stated(self, index: int) -> Summary | None:
        start, stop, cells = self._blocks[index]
        segments = self._within(start, stop)
        known = [s.statistics for s in segments if s.statistics and start <= s.first and s.last < stop]
        if cells or self._pooled or len(known) < len(segments) or not _apart(segments):
            return None
        return sum((Summary(**each.model_dump(exclude={"occupied"})) for each in known), Summary())

    def _block(self, start: int, stop: int, cells: Cells | None = None) -> SparseBlock:
        held: list[Columns] = []
        limit, ordered, last = 2 * limits().block_entries, True, start - 1
        for segment in self._within(start, stop):
            if pieces := read_columns(self.store, segment, start, stop, cells):
                ordered, last = ordered and last < int(pieces[0][-2][0]), int(pieces[-1][-2][-1])
                held += pieces
            # Many segments may hold the same cells of one slice. Memory is to follow their sum.
            if not ordered and sum(len(piece[0]) for piece in held) > limit:
                block = SparseBlock.of(*self._joined(held), self._stored_shape)
                held = [[*(block.coords + np.array(self._origin)[:, None]), block.values]]
                limit = max(limit, 2 * len(block.values))
        coords, values = self._joined(held)
        for row, mode in zip(coords, self._modes, strict=True):
            if mode.common:  # without a pool, this keeps the entries' order
                places = np.full(mode.size, mode.common.length)
                places[chunks.joined(self.store, mode.common)] = np.arange(mode.common.length)
                row[:] = places[row]
        if len(values) and (self._pooled or not ordered or not values.all()):
            return SparseBlock.of(coords, values, self.shape)
        return SparseBlock(coords, values, self.shape)

    @property
    def _stored_shape(self) -> list[int]:
        return [mode.size if mode.common else len(mode.span) for mode in self._modes]

    def _joined(self, pieces: list[Columns]) -> tuple[np.ndarray, np.ndarray]:
        """Coordinates from 0, and values. The pieces are used up, so that memory isn't needed twice."""
        edges = list(accumulate((len(piece[0]) for piece in pieces), initial=0))
        coords, values = np.empty((len(self.shape), edges[-1]), np.int64), np.empty(edges[-1])

        def move(k: int) -> None:
            (*columns, amounts), pieces[k] = pieces[k], []
            rows = slice(edges[k], edges[k + 1])
            for row, column, origin in zip(coords, columns, self._origin, strict=True):
                np.subtract(column, origin, out=row[rows], dtype=np.int64)
            values[rows] = amounts

        engine.map_threads(move, range(len(pieces)))
        return coords, values


def _summary(index: int, source: Segments) -> Summary:
    return source.read(index).summary()


def _apart(segments: Iterable[Segment]) -> bool:
    return all(before.last < after.first for before, after in pairwise(segments))


def _large_slices(segments: list[Segment]) -> dict[int, list[Cells]]:
    """For each tick with too many entries for one block, ranges of its cells that each make one."""
    chunks_of = defaultdict[int, list[tuple[list[int], int]]](list)
    for segment in segments:
        chunks_of[segment.first] += [(corner, segment.values.chunk) for corner in segment.corners[:-1]]
    large = {}
    for tick, starts in chunks_of.items():
        if (total := sum(size for _, size in starts)) > 2 * limits().block_entries:
            starts.sort()
            count = -(-total // limits().block_entries)
            places = np.searchsorted(
                np.cumsum([size for _, size in starts]), np.arange(1, count) * total / count
            )
            cuts = sorted({tuple(starts[at][0]) for at in places} - {tuple(starts[0][0])})
            if cuts:
                large[tick] = list(pairwise([[-math.inf], *map(list, cuts), [math.inf]]))
    return large


def _cuts(segments: list[Segment]) -> list[int]:
    """Starts of segments that part blocks of up to `block_entries`, if chunks are even over their time."""
    if sum(segment.values.length for segment in segments) <= limits().block_entries:
        return []
    origin = segments[0].first
    firsts, lasts = (np.concatenate([segment.ticks for segment in segments]) - origin).T
    rates = np.concatenate([[s.values.length / len(s.ticks)] * len(s.ticks) for s in segments])
    rates /= lasts + 1 - firsts
    turns, places = np.unique(np.concatenate([firsts, lasts + 1]), return_inverse=True)
    slopes = np.cumsum(np.bincount(places, np.concatenate([rates, -rates]))).clip(min=0)
    held = np.append(0, np.cumsum(slopes[:-1] * np.diff(turns)))
    starts = sorted({segment.first - origin for segment in segments})
    before = np.append(held[np.searchsorted(turns, starts)], held[-1])
    cuts, done = [], 0.0
    for start, so_far, with_it in zip(starts[1:], before[1:], before[2:], strict=False):
        if with_it - done > limits().block_entries:
            cuts.append(origin + start)
            done = so_far
    return cuts
