"""A pass over a log in batches of whole periods, wherever the engine runs it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from tensorthaw import engine
from tensorthaw.kernels.peaks import keys_of
from tensorthaw.monitor.detection.grid import Grid
from tensorthaw.source import Source

T = TypeVar("T")
_ENTRIES = 2**17  # in a batch, so that its work stays in the processor's cache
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
        return self.steps(self.grid.period)

    def steps(self, width: int) -> np.ndarray:
        """Each time divided by `width`."""
        first, last = (self.times[[0, -1]] // width).tolist() if len(self.times) else (0, 0)
        if 8 * (last - first) > len(self.times):
            return self.times // width
        steps = np.arange(first, last + 2)
        return np.repeat(steps[:-1], np.diff(np.searchsorted(self.times, steps * width)))

    def keys(self, modes: tuple[int, ...]) -> np.ndarray:
        """A hash of each entry's labels in those neighbouring modes."""
        return keys_of(self.labels[modes[0] : modes[-1] + 1])

    def by_period(self, keys: np.ndarray) -> np.ndarray:
        """The entries' `keys`, made to differ between periods."""
        if len(keys) and self.periods[0] == self.periods[-1]:
            return keys
        return keys + (self.periods << 40).view(np.uint64)

    def where(self, entries: np.ndarray | slice) -> Batch:
        return Batch(self.grid, self.labels[:, entries], self.times[entries], self.amounts[entries])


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

    def ranges(self) -> list[tuple[int, int]]:
        """The times of each task: the periods that start in one block of the source."""
        period, spans = self.grid.period, self.source.spans
        inner = [] if spans is None else (-(-(spans[1:-1] + self.start) // period) * period).tolist()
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
        ranges = self.ranges() if ranges is None else ranges
        if len(self.source) == 1:
            return _on_range(ranges, self, function, combine, shared)
        items = [[each] for each in ranges]
        return engine.fold(
            _on_range, lambda *both: combine(list(both)), items, self, function, combine, shared, label=label
        )

    def read(self, start: int, stop: int) -> Batch:
        first, after, spans = start - self.start, stop - self.start, self.source.spans
        blocks = range(len(self.source))
        if spans is not None and first < after:
            blocks = blocks[np.searchsorted(spans, first, "right") - 1 : np.searchsorted(spans, after)]
        parts = (self.source.read(k).to_sparse().between(first, after) for k in blocks)
        block = reduce(lambda left, right: left.plus(right), parts)
        amounts = np.abs(block.values) / self.unit
        return Batch(self.grid, block.coords[:-1], block.coords[-1] + self.start, amounts)


def _on_range(
    ranges: list[tuple[int, int]],
    log: Log,
    function: Callable[..., T],
    combine: Callable[[list[T]], T],
    shared: tuple[Any, ...],
) -> T:
    results: list[T] = []
    period = log.grid.period
    for times in ranges:
        whole = log.read(*times)
        cuts = np.searchsorted(whole.times, whole.times[_ENTRIES::_ENTRIES] // period * period)
        edges = [0, *np.unique(cuts[cuts > 0]).tolist(), len(whole.times)]
        batches = [whole.where(slice(*pair)) for pair in pairwise(edges)]
        for first in range(0, len(batches), _AT_ONCE):
            done = engine.map_threads(
                lambda batch: function(batch, *shared), batches[first : first + _AT_ONCE]
            )
            results = [combine(results + done)]
    return results[0]
