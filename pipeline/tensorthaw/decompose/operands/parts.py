"""Sums over a tensor's blocks, each of which meets only its own rows of the factors."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import Block, DenseBlock
from tensorthaw.configuration import limits
from tensorthaw.decompose.cost import kept_bytes
from tensorthaw.decompose.operands.passes import Pass
from tensorthaw.source import Source

Box = tuple[slice, ...]
Views = Callable[[Hashable], Any]
Prepare = Callable[[Block, Box], Views]


@dataclass(frozen=True)
class _Part:
    box: Box
    empty: bool
    views: Views


@dataclass(frozen=True)
class RowRange:
    """Rows from `first` on of an array that is zero elsewhere. Sums along time travel in such pieces."""

    first: int
    values: np.ndarray

    def __add__(self, other: RowRange) -> RowRange:
        first = min(self.first, other.first)
        end = max(self.first + len(self.values), other.first + len(other.values))
        return RowRange(first, self.among(first, end) + other.among(first, end))

    def among(self, first: int, end: int) -> np.ndarray:
        if len(self.values) == end - first:
            return self.values
        rows = np.zeros((end - first, *self.values.shape[1:]))
        rows[self.first - first :][: len(self.values)] = self.values
        return rows


class Parts:
    """A tensor's blocks for many passes: held on their workers if they fit, or else read anew each time.

    `prepare(the block alone, its box)` gives what is held: a function from a pass's `view` to its operand.
    """

    def __init__(self, source: Source, prepare: Prepare, keep_from: int = 2) -> None:
        self._source, self._prepare = source, prepare
        self._passes, self._keep_from = 0, keep_from
        self._kept: Sequence[_Part] | None = None

    def sums(self, passes: list[Pass]) -> list[list[Any]]:
        """The results of all those passes, from one fold."""
        shape = self._source.shape
        sums = iter(self._folded(passes))
        return [
            [next(sums) if k is None else next(sums).among(0, shape[k]) for k in it.modes] for it in passes
        ]

    def _folded(self, passes: list[Pass]) -> list[Any]:
        source, indices = self._source, range(len(self._source))
        if len(source) == 1:
            self._kept = self._kept or [_part(0, source, self._prepare)]
            return _on_part(self._kept[0], passes)
        self._passes += 1
        kept = kept_bytes(source.nbytes, source.sparse)
        if self._passes == self._keep_from and kept <= min(engine.memory() // 2, limits().kept_bytes):
            self._kept = engine.keep(_part, indices, source, self._prepare)
        if self._kept is None:
            return engine.fold(_on_read, _added, indices, source, self._prepare, passes)
        return engine.fold(_on_part, _added, self._kept, passes)


def _part(index: int, source: Source, prepare: Prepare) -> _Part:
    block = source.read(index)
    empty = not block.nbytes
    if empty and isinstance(block, DenseBlock):  # all its slices were left out, and products need one cell
        block = DenseBlock(np.zeros((1,) * block.data.ndim), (0,) * block.data.ndim, block.shape)
    return _Part(block.box, empty, prepare(block.alone(), block.box))


def _on_read(index: int, source: Source, prepare: Prepare, passes: list[Pass]) -> list[Any]:
    return _on_part(_part(index, source, prepare), passes)


def _on_part(part: _Part, passes: list[Pass]) -> list[Any]:
    box, sums = part.box, []
    for name, alike in itertools.groupby(passes, operator.attrgetter("view")):
        view = part.views(name)
        for it in alike:
            own = [factor[side] for factor, side in zip(it.factors, box, strict=False)]
            for result, k in zip(it.work(view, own, box[-1]), it.modes, strict=True):
                # An empty block's box is arbitrary, and may lie on another block's slices.
                sums.append(
                    result if k is None else RowRange(box[k].start, 0 * result if part.empty else result)
                )
    return sums


def _added(left: list[Any], right: list[Any]) -> list[Any]:
    return list(map(operator.add, left, right))
