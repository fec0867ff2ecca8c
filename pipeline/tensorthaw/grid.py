"""Boxes of chunks, found from their number, so that no plan lists the chunks of a store."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

Box = tuple[slice, ...]


@dataclass(frozen=True)
class Grid:
    """`shape` cut into boxes of `sides`, numbered in row-major order. The last of a mode may be shorter."""

    shape: tuple[int, ...]
    sides: tuple[int, ...]

    @cached_property
    def counts(self) -> tuple[int, ...]:
        return tuple(-(-size // side) for size, side in zip(self.shape, self.sides, strict=True))

    def __len__(self) -> int:
        return math.prod(self.counts)

    def position(self, number: int) -> tuple[int, ...]:
        position = []
        for count in reversed(self.counts):
            number, at = divmod(number, count)
            position.append(at)
        return tuple(reversed(position))

    def box(self, number: int) -> Box:
        modes = zip(self.position(number), self.sides, self.shape, strict=True)
        return tuple(slice(at * side, min((at + 1) * side, size)) for at, side, size in modes)


def grown(sides: Sequence[int], shape: Sequence[int], entries: float) -> tuple[int, ...]:
    """`sides`, the shortest doubled again and again while the box holds at most `entries` of `shape`."""
    box = list(sides)
    while True:
        short = [k for k in reversed(range(len(box))) if box[k] < shape[k]]
        if not short:
            return tuple(box)
        k, before = min(short, key=box.__getitem__), tuple(box)
        box[k] = min(2 * box[k], -(-shape[k] // sides[k]) * sides[k])
        if math.prod(map(min, box, shape)) > entries:
            return before


def trailing(shape: Sequence[int], entries: int) -> tuple[int, ...]:
    """The largest box of at most `entries` that is contiguous in a row-major array of `shape`."""
    sides = []
    for size in reversed(shape):
        sides.append(max(1, min(size, entries)))
        entries //= size
    return tuple(reversed(sides))


def strides(shape: Sequence[int]) -> list[int]:
    """Of a row-major array, in entries."""
    return [math.prod(shape[k + 1 :]) for k in range(len(shape))]


def edges(index: np.ndarray, side: int) -> np.ndarray:
    """Where in a sorted index each box of `side` that it touches starts, and where the last one ends."""
    boxes = index // side
    return np.concatenate([[0], np.flatnonzero(boxes[1:] != boxes[:-1]) + 1, [len(index)]])


def touched(indices: Sequence[np.ndarray], sides: Sequence[int]) -> int:
    """How many boxes of `sides` hold an entry of the sub-tensor on `indices`."""
    return math.prod(len(edges(index, side)) - 1 for index, side in zip(indices, sides, strict=True))


def ranges(box: Box) -> list[np.ndarray]:
    return [np.arange(side.start, side.stop) for side in box]
