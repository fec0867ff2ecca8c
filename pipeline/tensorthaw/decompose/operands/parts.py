"""Sums over a tensor's blocks, each of which meets only its own rows of the factors."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import Block, DenseBlock, SparseBlock
from tensorthaw.configuration import limits
from tensorthaw.decompose.cost import kept_bytes
from tensorthaw.decompose.operands.passes import Pass
from tensorthaw.engine.cluster import current_client
from tensorthaw.kernels.cells.bitsets import renumbered
from tensorthaw.source import Source

Box = tuple[slice | np.ndarray, ...]
"""A block's slices of each mode: a range, or a sorted list. Those of the last mode are a range."""
Views = Callable[[Hashable], Any]
Prepare = Callable[[Block, Box], Views]

_MOST_TOUCHED = 0.5  # of a mode's slices. Beyond it, one copy of its factor for each worker is less to send.

_boxes: WeakKeyDictionary[Source, dict[tuple[int, ...], list[Box] | None]] = WeakKeyDictionary()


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
    Unless the work visits `every_cell`, a sparse block's box has only those slices of a long mode that it
    touches. Its task then gets only their rows, and returns only their sums.
    """

    def __init__(
        self, source: Source, prepare: Prepare, keep_from: int = 2, every_cell: bool = False
    ) -> None:
        self._source, self._prepare = source, prepare
        self._passes, self._keep_from = 0, keep_from
        self._kept: Sequence[_Part] | None = None
        few = every_cell or not source.sparse or len(source) == 1
        least, most = limits().model_labels, limits().max_labels
        self._long = tuple(k for k, size in enumerate(source.shape[:-1]) if not few and least < size <= most)

    def sums(self, passes: list[Pass]) -> list[list[Any]]:
        """The results of all those passes, from one read of each block."""
        source, modes = self._source, [k for it in passes for k in it.modes]
        boxes = self._touched()
        making = source, self._prepare, self._long if boxes else ()
        self._keep(making)
        if boxes:
            sums = self._handed_out(passes, modes, boxes, making)
        else:
            if len(source) == 1 and self._kept:
                folded = _on_part(self._kept[0], passes)
            elif self._kept:
                folded = engine.fold(_on_part, _added, self._kept, passes)
            else:
                folded = engine.fold(_on_read, _added, range(len(source)), making, passes)
            sums = [
                it if k is None else it.among(0, source.shape[k]) for it, k in zip(folded, modes, strict=True)
            ]
        ordered = iter(sums)
        return [[next(ordered) for _ in it.modes] for it in passes]

    def _keep(self, making: tuple[Any, ...]) -> None:
        source = self._source
        self._passes += 1
        if len(source) == 1:
            self._kept = self._kept or [_part(0, *making)]
        elif self._passes == self._keep_from:
            room = min(engine.memory() // 2, limits().kept_bytes)
            if kept_bytes(source.nbytes, source.sparse) <= room:
                self._kept = engine.keep(_part, range(len(source)), *making)

    def _touched(self) -> list[Box] | None:
        """Each block's box, if the blocks touch few of the long modes' slices. It takes a pass, once."""
        if not (long := self._long):
            return None
        source, known = self._source, _boxes.setdefault(self._source, {})
        if long not in known:
            boxes = engine.collect(_box_of, range(len(source)), source, long)
            touched = sum(_length(box[k]) for box in boxes for k in long)
            few = touched <= _MOST_TOUCHED * len(boxes) * sum(source.shape[k] for k in long)
            known[long] = boxes if few else None
        return known[long]

    def _handed_out(
        self, passes: list[Pass], modes: list[int | None], boxes: list[Box], making: tuple[Any, ...]
    ) -> list[Any]:
        """Blocks go in waves, so that their rows are not all held at once. Sums are added in their order."""
        widths = [(k, factor[:1].nbytes) for it in passes for k, factor in enumerate(it.factors)]
        largest = max(sum(_length(box[k]) * width for k, width in widths) for box in boxes)
        threads = sum(client.nthreads().values()) if (client := current_client()) else engine.thread_count()
        count, bare = (
            max(limits().task_bytes // (largest + 1), threads),
            [replace(it, factors=()) for it in passes],
        )
        held: Any = self._kept or list(range(len(boxes)))
        totals: list[Any] = [None] * len(modes)
        for first in range(0, len(boxes), count):
            wave = range(first, min(first + count, len(boxes)))
            # A list of the kept parts' own type sends each task to its part.
            items = [type(held)([held[k], _rows_of(passes, boxes[k])]) for k in wave]
            for index, sums in zip(wave, engine.map(_on_rows, items, making, bare), strict=True):
                for j, (own, k) in enumerate(zip(sums, modes, strict=True)):
                    if k is None:
                        totals[j] = totals[j] + own if index else own
                        continue
                    if not index:
                        totals[j] = np.zeros((self._source.shape[k], *own.shape[1:]))
                    totals[j][boxes[index][k]] += own
        return totals


def _length(side: slice | np.ndarray) -> int:
    return side.stop - side.start if isinstance(side, slice) else len(side)


def _box_of(index: int, source: Source, long: Sequence[int]) -> Box:
    return _alone(source.read(index), long)[1]


def _alone(block: Block, long: Sequence[int]) -> tuple[Block, Box]:
    """The block as a whole tensor of its box, which is narrowed to what it touches of the `long` modes."""
    alone, box = block.alone(), list[Any](block.box)
    if not long or not isinstance(alone, SparseBlock):
        return alone, tuple(box)
    for k in long:  # `alone` has coordinates of its own
        slices, places = renumbered(alone.coords[k], alone.shape[k])
        if len(slices) <= _MOST_TOUCHED * alone.shape[k]:
            box[k], alone.coords[k] = slices.astype(np.uint32) if len(slices) else slice(0, 1), places
    return SparseBlock(alone.coords, alone.values, tuple(map(_length, box))), tuple(box)


def _part(index: int, source: Source, prepare: Prepare, long: Sequence[int]) -> _Part:
    block = source.read(index)
    empty = not block.nbytes
    if empty and isinstance(block, DenseBlock):  # all its slices were left out, and products need one cell
        block = DenseBlock(np.zeros((1,) * block.data.ndim), (0,) * block.data.ndim, block.shape)
    alone, box = _alone(block, long)
    return _Part(box, empty, prepare(alone, box))


def _rows_of(passes: list[Pass], box: Box) -> list[list[np.ndarray]]:
    return [
        [
            it[side] if isinstance(side, slice) else it.take(side, 0)
            for it, side in zip(each.factors, box, strict=False)
        ]
        for each in passes
    ]


def _results(part: _Part, passes: list[Pass], rows: list[list[np.ndarray]]) -> list[Any]:
    sums = []
    for name, alike in itertools.groupby(zip(passes, rows, strict=True), lambda pair: pair[0].view):
        view = part.views(name)
        for it, own in alike:
            for result, k in zip(it.work(view, own, cast(slice, part.box[-1])), it.modes, strict=True):
                # An empty block's box is arbitrary, and may lie on another block's slices.
                sums.append(0 * result if part.empty and k is not None else result)
    return sums


def _on_rows(item: Sequence[Any], making: tuple[Any, ...], passes: list[Pass]) -> list[Any]:
    part, rows = item
    return _results(part if isinstance(part, _Part) else _part(part, *making), passes, rows)


def _on_read(index: int, making: tuple[Any, ...], passes: list[Pass]) -> list[Any]:
    return _on_part(_part(index, *making), passes)


def _on_part(part: _Part, passes: list[Pass]) -> list[Any]:
    sums, modes = _results(part, passes, _rows_of(passes, part.box)), (k for it in passes for k in it.modes)
    return [
        it if k is None else RowRange(cast(slice, part.box[k]).start, it)
        for it, k in zip(sums, modes, strict=True)
    ]


def _added(left: list[Any], right: list[Any]) -> list[Any]:
    return list(map(operator.add, left, right))
