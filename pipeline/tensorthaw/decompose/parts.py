"""Sums over a tensor's blocks, each of which meets only its own rows of the factors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import Block
from tensorthaw.source import Source

Part = tuple[tuple[slice, ...], Block]
Work = Callable[[Block, Sequence[np.ndarray], slice], list[np.ndarray]]

# With its layouts a block takes about three times its own size, and a fit may hold two tensors.
_ROOM = 8


@dataclass(frozen=True)
class _Rows:
    """Rows from `first` on of an array that is zero elsewhere. The time factor travels in such pieces."""

    first: int
    values: np.ndarray

    def __add__(self, other: _Rows) -> _Rows:
        if self.values.ndim == 0:
            return _Rows(0, np.asarray(self.values + other.values))
        first = min(self.first, other.first)
        end = max(self.first + len(self.values), other.first + len(other.values))
        return _Rows(first, self.among(first, end) + other.among(first, end))

    def among(self, first: int, end: int) -> np.ndarray:
        if len(self.values) == end - first:
            return self.values
        rows = np.zeros((end - first, *self.values.shape[1:]))
        rows[self.first - first :][: len(self.values)] = self.values
        return rows


class Parts:
    """A tensor's blocks for many passes: held on their workers if they fit, or else read anew each time."""

    def __init__(self, source: Source) -> None:
        self._source, self._passes = source, 0
        self._kept: Sequence[Part] | None = None
        self.whole_slices = source.spans is not None

    def summed(
        self, work: Work, factors: Sequence[np.ndarray], modes: Sequence[int | None]
    ) -> list[np.ndarray]:
        """The sums of `work(block, its factors, its slices of time)`, whose results have rows of `modes`."""
        source, indices = self._source, range(len(self._source))
        self._passes += 1
        if self._passes == 2 and _ROOM * source.nbytes <= engine.memory():
            self._kept = engine.keep(_part, indices, source)
        if self._kept is None:
            sums = engine.fold(_on_read, _added, indices, source, work, factors, modes)
        else:
            sums = engine.fold(_on_part, _added, self._kept, work, factors, modes)
        return [
            rows.values if mode is None else rows.among(0, source.shape[mode])
            for rows, mode in zip(sums, modes, strict=True)
        ]


def _part(index: int, source: Source) -> Part:
    block = source.read(index)
    return block.box, block.alone()


def _on_read(index: int, source: Source, *rest: Any) -> list[_Rows]:
    return _on_part(_part(index, source), *rest)


def _on_part(
    part: Part, work: Work, factors: Sequence[np.ndarray], modes: Sequence[int | None]
) -> list[_Rows]:
    box, block = part
    results = work(block, [factor[side] for factor, side in zip(factors, box, strict=True)], box[-1])
    # An empty block's box is arbitrary, and may lie on another block's slices.
    results = results if block.nbytes else list(map(np.zeros_like, results))
    return [_Rows(0 if k is None else box[k].start, result) for result, k in zip(results, modes, strict=True)]


def _added(left: list[_Rows], right: list[_Rows]) -> list[_Rows]:
    return list(map(operator.add, left, right))
