"""What one pass over a sparse tensor tells of its dates and its diagonal, in a constant size."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorthaw.blocks import SparseBlock
from tensorthaw.kernels.cells.diagonal import sketch_diagonal
from tensorthaw.tensor import Tensor

_STRETCHES = 4096
_BUCKET_BITS = 14

Link = tuple[int, int, np.ndarray]
"""Two modes, and for each slice of the second the slice of the first that has its label, or -1."""


@dataclass(frozen=True)
class Dates:
    """For equal stretches of time: the first and last occupied slice, and what they hold."""

    first: np.ndarray
    last: np.ndarray
    slices: np.ndarray
    cells: np.ndarray
    total: np.ndarray

    @classmethod
    def of(cls, block: SparseBlock, mode: int) -> Dates:
        times, values, size = block.coords[mode], block.values, block.shape[mode]
        if mode != len(block.shape) - 1:
            order = np.argsort(times, kind="stable")
            times, values = times[order], values[order]
        starts = np.flatnonzero(np.append(len(times) > 0, times[1:] != times[:-1]))
        occupied = times[starts]
        first, last = np.full(_STRETCHES, size), np.full(_STRETCHES, -1)
        stretch = occupied // -(-size // _STRETCHES)
        np.minimum.at(first, stretch, occupied)
        np.maximum.at(last, stretch, occupied)
        amounts = None, np.diff(starts, append=len(times)), np.add.reduceat(values, starts)
        return cls(first, last, *(np.bincount(stretch, amount, _STRETCHES) for amount in amounts))

    def __add__(self, other: Dates) -> Dates:
        ends = np.minimum(self.first, other.first), np.maximum(self.last, other.last)
        return Dates(*ends, self.slices + other.slices, self.cells + other.cells, self.total + other.total)


@dataclass(frozen=True)
class Diagonal:
    """Row 0 of `sums` and of `sketches` is of the cells on the diagonal, and row 1 of the others.

    `sums` has their number, total and squared norm. A sketch adds each pair of labels into a bucket with a
    sign of its own, so its squared norm estimates that of the pairs' totals, however many pairs there are.
    """

    sums: np.ndarray
    sketches: np.ndarray

    @classmethod
    def of(cls, block: SparseBlock, first: int, second: int, places: np.ndarray) -> Diagonal:
        rows, columns = block.coords[first], block.coords[second]
        return cls(*sketch_diagonal(rows, columns, block.values, places, _BUCKET_BITS))

    def __add__(self, other: Diagonal) -> Diagonal:
        return Diagonal(self.sums + other.sums, self.sketches + other.sketches)

    @property
    def share(self) -> float:
        """The diagonal's share of the squared norm: of the slices or of their sum, whichever is larger."""
        norms = self.sums[:, 2], np.square(self.sketches).sum(axis=1)
        return max(float(on / (on + off or 1)) for on, off in norms)


Diagnostics = tuple[Dates | None, Diagonal | None]


def diagnose(x: Tensor, time_mode: int | None, link: Link | None) -> Diagnostics:
    return x.fold(_of_block, _add, time_mode, link, label="Checking the data")


def _of_block(block: SparseBlock, time_mode: int | None, link: Link | None) -> Diagnostics:
    return None if time_mode is None else Dates.of(block, time_mode), link and Diagonal.of(block, *link)


def _add(left: Diagnostics, right: Diagnostics) -> Diagnostics:
    return left[0] and right[0] and left[0] + right[0], left[1] and right[1] and left[1] + right[1]
