"""How a predictor reads a sample: each of its modes is a column, which groups one source's slices in rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw.granularity import heaps
from tensorthaw.granularity.sample import Entries, Sample
from tensorthaw.kernels import predict, simd
from tensorthaw.partition import Partition


@dataclass(frozen=True, eq=False)
class Column:
    """`rows[c]` is the row of the source's c-th occupied slice, and `lengths` each row's share of the mode.

    Empty windows need no row: `idle` then has their shares, and how many there are of each.
    """

    source: int
    rows: np.ndarray
    lengths: np.ndarray
    idle: tuple[np.ndarray, np.ndarray] | None = None

    def __len__(self) -> int:
        return len(self.lengths)


@dataclass(frozen=True, eq=False)
class Model:
    """A CP model: `weights` (one row), and a factor for each column. Places past `rank` hold zeros."""

    columns: tuple[Column, ...]
    factors: tuple[np.ndarray, ...]
    weights: np.ndarray
    rank: int

    def picked(self, places: Sequence[int]) -> Model:
        """With only those columns, in that order: the same components, averaged over the others."""
        columns, factors = tuple(self.columns[k] for k in places), tuple(self.factors[k] for k in places)
        return Model(columns, factors, self.weights, self.rank)

    def without(self, source: int) -> Model:
        return self.picked([k for k, column in enumerate(self.columns) if column.source != source])

    @property
    def tag(self) -> tuple[int, ...]:
        return simd.tag(self.weights.shape[1])

    def table(self) -> np.ndarray:
        """The factors stacked, as the kernels take them."""
        table = simd.table(sum(map(len, self.factors)), self.weights.shape[1])
        return np.concatenate(self.factors, out=table) if self.factors else table

    def at(self, entries: Entries) -> np.ndarray:
        """The model's values."""
        values = np.empty(len(entries))
        predict.predictions(
            rows_of(entries.codes, self.columns), self.table(), self.weights, values, self.tag
        )
        return values

    def products(self, codes: np.ndarray) -> np.ndarray:
        """Each component's value at those entries, without its weight. For few entries only."""
        rows = (f[c.rows[codes[:, c.source]]] for c, f in zip(self.columns, self.factors, strict=True))
        return math.prod(rows, start=np.ones((len(codes), self.weights.shape[1])))[:, : self.rank]

    def shares(self, codes: np.ndarray) -> np.ndarray:
        """Each component's part of the model's value at those entries."""
        parts = self.products(codes) * self.weights[:, : self.rank]
        return parts / parts.sum(axis=1, keepdims=True)

    @classmethod
    def drawn(cls, columns: Sequence[Column], rank: int, draw: Callable[..., np.ndarray]) -> Model:
        """A random start."""
        factors = tuple(np.zeros((len(column), predict.width(rank))) for column in columns)
        for factor in factors:
            factor[:, :rank] = draw((len(factor), rank))
        return cls(tuple(columns), factors, np.ones((1, predict.width(rank))), rank)


def rows_of(codes: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """Each entry's row in each column, when their factors are stacked."""
    rows, first = np.empty((len(codes), len(columns)), np.uint32), 0
    for k, column in enumerate(columns):
        predict.look_up(codes, column.source, column.rows, first, rows, k)
        first += len(column)
    return rows


def windows(sample: Sample, source: int, partition: Partition, even: bool = False) -> Column:
    """A row for each window. If they are `even`, a long empty one stands for a run of ordinary ones.

    Such a run shows where the held-out entries are not, so it must not be scored as one window.
    """
    occupied = sample.occupied[source]
    lengths = heaps.lengths(sample, source, partition.edges)
    counts = np.diff(np.searchsorted(occupied, partition.edges))
    if counts.all() or (not even and len(partition) <= 2 * len(occupied) + 1):
        return Column(source, np.repeat(np.arange(len(partition)), counts), lengths)
    busy, idle = lengths[counts > 0], lengths[counts == 0]
    spans = np.diff(sample.offsets(source, partition.edges))
    runs = (
        np.maximum(np.round(spans[counts == 0] / spans[counts > 0].max()), 1) if even else np.ones(len(idle))
    )
    return Column(source, np.repeat(np.arange(len(busy)), counts[counts > 0]), busy, (idle / runs, runs))


def labels(sample: Sample) -> tuple[Column, ...]:
    """A column for each source that isn't searched, with a row for each of its labels."""
    sizes = list(map(len, sample.occupied))
    return tuple(
        Column(source, np.arange(sizes[source]), np.full(sizes[source], 1 / sizes[source]))
        for source in range(sample.searched, len(sizes))
    )


def grid(sample: Sample, partitions: Sequence[Partition], even: bool = False) -> tuple[Column, ...]:
    """The columns of a level, given the partition of each searched mode."""
    return (*(windows(sample, source, each, even) for source, each in enumerate(partitions)), *labels(sample))
