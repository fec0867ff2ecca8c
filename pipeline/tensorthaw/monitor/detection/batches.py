"""A pass over a log in batches of whole periods, wherever the engine runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, starmap
from typing import Any, TypeVar

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import SparseBlock
from tensorthaw.kernels.series.peaks import keys_of
from tensorthaw.monitor.detection.grid import Grid
from tensorthaw.source import Source

T = TypeVar("T")
_ENTRIES = 2**17  # in a batch, so that its work stays in the processor's cache
_CROWDED = 2**10  # entries a slice
_TASKS, _MOST_BLOCKS = 64, 4
_AT_ONCE = 8  # batches, whose results wait to be combined


@dataclass(frozen=True, eq=False)
class Batch:
    """All entries of some periods, sorted by time: `labels` (modes by entries), `times` and `amounts`."""

    grid: Grid
    labels: np.ndarray
    times: np.ndarray
    amounts: np.ndarray

    @cached_property
    def periods(self) -> np.ndarray:
        return np.repeat(*self.period_counts())

    def period_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The periods that have entries, and how many."""
        edges = self.edges(self.grid.period)
        return self.times[edges[:-1]] // self.grid.period, np.diff(edges)

    def edges(self, width: int) -> np.ndarray:
        """The first entry of each step of that width that has any, and the number of entries."""
        first, last = (self.times[[0, -1]] // width).tolist() if len(self.times) else (0, 0)
        if 8 * (last - first) > len(self.times):
            return np.flatnonzero(np.diff(self.times // width, prepend=first - 1, append=last + 1))
        return np.unique(np.searchsorted(self.times, np.arange(first, last + 2) * width))

    @cached_property
    def marginals(self) -> list[Batch]:
        """Each mode alone. Where a slice has many entries of each label, they are summed."""
        edges = (
            self.edges(1) if len(self.times) > _CROWDED * np.ptp(self.times[[0, -1]]) else np.zeros(0, int)
        )
        found = []
        for k, labels in enumerate(self.labels):
            if not len(edges) or (size := labels.max() + 1) * 2 * (len(edges) - 1) > len(labels):
                found.append(Batch(self.grid, self.labels[k : k + 1], self.times, self.amounts))
                continue
            sums = np.array([np.bincount(labels[a:b], self.amounts[a:b], size) for a, b in pairwise(edges)])
            slices, own = np.nonzero(sums)
            found.append(Batch(self.grid, own[None], self.times[edges[slices]], sums[slices, own]))
        return found

    def keys(self, modes: tuple[int, ...]) -> np.ndarray:
        """A hash of each entry's labels in those neighbouring modes."""
        return keys_of(self.labels[modes[0] : modes[-1] + 1])

    def by_period(self, keys: np.ndarray) -> np.ndarray:
        """The entries' `keys`, made to differ between periods."""
        if len(keys) and self.periods[0] == self.periods[-1]:
            return keys
        return keys + (self.periods << 40).view(np.uint64)

    def where(self, entries: np.ndarray | slice) -> Batch:
        """The entries at those positions."""
        labels = self.labels[:, entries] if isinstance(entries, slice) else self.labels.take(entries, axis=1)
        return Batch(self.grid, labels, self.times[entries], self.amounts[entries])


@dataclass(frozen=True, eq=False)
class Log:
    """A sparse `source` with time last, whose slice 0 is at `start`. Amounts are magnitudes in `unit`."""

    source: Source
    grid: Grid
    start: int
    unit: float

    @property
    def stop(self) -> int:
        return self.start + self.source.shape[-1]

    def ranges(self, blocks: int = 1) -> list[tuple[int, int]]:
        """The times of each task: the periods that start in so many blocks of the source."""
        period, spans = self.grid.period, self.source.spans
        inner = (
            [] if spans is None else (-(-(spans[blocks:-1:blocks] + self.start) // period) * period).tolist()
        )
        edges = sorted({self.start, self.stop, *(min(edge, self.stop) for edge in inner)})
        return list(pairwise(edges)) or [(self.start, self.stop)]

    def fold(
        self,
        function: Callable[..., T],
        combine: Callable[[list[T]], T],
        *shared: Any,
        ranges: list[tuple[int, int]] | None = None,
        label: str | None = None,
    ) -> T:
        """Combine `function(batch, *shared)` over the batches in order of time. A batch may be empty."""
        if len(self.source) == 1:
            return _on_range((self.start, self.stop), self, function, combine, shared)
        # A task also reads the block in which its last period ends, so a large log's tasks are longer.
        ranges = ranges or self.ranges(min(len(self.source) // _TASKS + 1, _MOST_BLOCKS))
        return engine.fold(
            _on_range, lambda *both: combine(list(both)), ranges, self, function, combine, shared, label=label
        )

    def batches(self, start: int, stop: int) -> Iterator[list[Batch]]:
        """The batches of that time, a few at once. There is at least one."""
        first, after, spans = start - self.start, stop - self.start, self.source.spans
        if spans is None or first >= after:
            yield from self._cut([self.source.whole().to_sparse().between(first, after)])
            return
        waiting: list[SparseBlock] = []
        for k in range(np.searchsorted(spans, first, "right") - 1, np.searchsorted(spans, after)):
            block, end = self.source.read(k).to_sparse().between(first, after), spans[k + 1]
            begun = self._floor(spans[k] - 1, 1) if waiting else first
            whole = after if end >= after else self._floor(end)
            if whole < begun and end < after:
                waiting.append(block)
                continue
            if waiting:
                yield from self._cut([*waiting, block.between(first, min(begun, after))])
            yield from self._cut([block.between(min(begun, whole), whole)])
            waiting = [block.between(whole, after)]

    def _floor(self, position: int, later: int = 0) -> int:
        """The first slice of the period that holds that one, or of a `later` period."""
        return int(((position + self.start) // self.grid.period + later) * self.grid.period - self.start)

    def _cut(self, parts: list[SparseBlock]) -> Iterator[list[Batch]]:
        """Neighbouring `parts`, which together are whole periods."""
        coords = np.concatenate([it.coords for it in parts], axis=1) if parts[1:] else parts[0].coords
        values = np.concatenate([it.values for it in parts]) if parts[1:] else parts[0].values
        starts = [self._floor(it) for it in coords[-1, _ENTRIES::_ENTRIES].tolist()]
        edges = sorted({0, *np.searchsorted(coords[-1], starts).tolist()})
        cuts = list(starmap(slice, pairwise([*edges, len(values)])))
        for first in range(0, len(cuts), _AT_ONCE):
            yield [self._batch(coords[:, own], values[own]) for own in cuts[first : first + _AT_ONCE]]

    def _batch(self, coords: np.ndarray, values: np.ndarray) -> Batch:
        """Fresh memory costs as much as the rest of a screen, so nothing is copied needlessly."""
        if self.unit != 1 or values.min(initial=0) < 0:
            values = np.abs(values) / self.unit
        times = coords[-1] + self.start if self.start else coords[-1]
        return Batch(
            self.grid,
            coords[:-1],
            np.require(times, np.int64, ["C", "W"]),
            np.require(values, float, ["C", "W"]),
        )


def _on_range(
    times: tuple[int, int],
    log: Log,
    function: Callable[..., T],
    combine: Callable[[list[T]], T],
    shared: tuple[Any, ...],
) -> T:
    results: list[T] = []
    for batches in log.batches(*times):
        results = [combine(results + engine.map_threads(lambda batch: function(batch, *shared), batches))]
    return results[0]
