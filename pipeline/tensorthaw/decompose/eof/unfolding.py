"""A dense tensor as a matrix of one mode by all the others, multiplied in passes over its blocks.

One side is *held*: each task has a row for all of it. The other is *streamed*, in slabs that span the held
side, so that one read of a slab serves a product with the matrix and then with its transpose.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from tensorthaw import engine
from tensorthaw.configuration import limits
from tensorthaw.errors import DataError
from tensorthaw.grid import Box, Grid, trailing
from tensorthaw.preprocess.lazy.sources import dense_source, float_type
from tensorthaw.tensor import Tensor

T = TypeVar("T")
_Filling = tuple[np.ndarray, ...] | None
_Result = tuple[np.ndarray, list[tuple[Box, np.ndarray]]]

_SLABS_A_TASK, _LEAST_SLAB = 8, 256
_THREADS = 8  # the most that share a tensor in memory, each with a table over the held side
_INFINITE = "The tensor holds infinite or enormous values. Mark them as missing with NaN, or rescale it."


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The leading singular triplets of a matrix with a row a slice of one mode, and a column a cell.

    `squares` has the sum of squares of each row and of each column, and `seen` whether it has any data.
    `observed` is the share of the entries of such rows and columns that are not missing.
    """

    vectors: tuple[np.ndarray, np.ndarray]
    values: np.ndarray
    squares: tuple[np.ndarray, np.ndarray]
    seen: tuple[np.ndarray, np.ndarray]
    observed: float
    passes: int = 0
    converged: bool = True

    @property
    def total(self) -> float:
        return float(self.squares[0].sum())

    def transposed(self) -> Spectrum:
        return replace(self, vectors=self.vectors[::-1], squares=self.squares[::-1], seen=self.seen[::-1])


class Unfolding:
    """`sizes` are the lengths of the held side, which is the modes `held`, and of the streamed one."""

    def __init__(self, x: Tensor, mode: int) -> None:
        self._source = source = dense_source(x)
        self.passes, others = 0, [k for k in range(x.ndim) if k != mode]
        sides = source.grid.sides

        def too_large(held: Sequence[int]) -> bool:
            slab = math.prod(x.shape[k] if k in held else sides[k] for k in range(x.ndim))
            return not x.small and slab * source.dtype.itemsize > limits().task_bytes // 2

        self.held = min([mode], others, key=lambda it: (too_large(it), math.prod(x.shape[k] for k in it)))
        self._streamed = others if self.held == [mode] else [mode]
        self._shapes = [tuple(x.shape[k] for k in modes) for modes in (self.held, self._streamed)]
        self.sizes = list(map(math.prod, self._shapes))
        self.whole_slabs = not too_large(self.held)
        self._sides = [x.shape[k] if self.whole_slabs and k in self.held else sides[k] for k in range(x.ndim)]
        self._kept: list[_Piece] = []
        if x.small:  # then it is in memory, and any slabs will do
            cut = trailing(self._shapes[1], max(limits().block_bytes // (8 * self.sizes[0]), _LEAST_SLAB))
            for k, side in zip(self._streamed, cut, strict=True):
                self._sides[k] = side
            slabs = range(len(self._grid(self._streamed)))
            self._kept = engine.map_threads(lambda slab: next(self.pieces(slab)), slabs)

    def _grid(self, modes: Sequence[int]) -> Grid:
        return Grid(tuple(self._source.shape[k] for k in modes), tuple(self._sides[k] for k in modes))

    def _boxes(self, slab: int) -> Iterator[tuple[Box, Box]]:
        """The pieces of a slab, each as its box on the held side and on the streamed."""
        pieces = self._grid(self.held)
        return ((pieces.box(k), self._grid(self._streamed).box(slab)) for k in range(len(pieces)))

    def _read(self, boxes: tuple[Box, Box]) -> _Piece:
        modes, sides = [*self.held, *self._streamed], [*boxes[0], *boxes[1]]
        values = self._source.box(tuple(sides[k] for k in np.argsort(modes))).transpose(modes)
        return _Piece(boxes, values.reshape(math.prod(values.shape[: len(self.held)]), -1))

    def pieces(self, slab: int) -> Iterator[_Piece]:
        return iter([self._kept[slab]]) if self._kept else map(self._read, self._boxes(slab))

    def _fold(self, function: Callable[..., T], combine: Callable[[T, T], T], *shared: Any) -> T:
        self.passes += 1
        slabs = range(len(self._grid(self._streamed)))
        if self._kept:
            step = -(-len(slabs) // _THREADS)
            parts = [slabs[at : at + step] for at in slabs[::step]]
            return reduce(combine, engine.map_threads(lambda part: function(part, self, *shared), parts))
        step = min(_SLABS_A_TASK, -(-len(slabs) // (2 * _SLABS_A_TASK)))
        tasks = [slabs[at : at + step] for at in slabs[::step]]
        return engine.fold(function, combine, tasks, self, *shared, label="Finding the patterns")

    def gram(self) -> np.ndarray:
        return self._fold(_gram_of_slabs, np.add)

    def multiply(
        self, basis: np.ndarray, filling: _Filling = None
    ) -> tuple[Spectrum, np.ndarray, np.ndarray]:
        """A spectrum of the sums alone, X `basis`, and X.T X `basis`, for X the streamed side by the held.

        With a `filling`, missing entries are the products of its rows for the two sides, and otherwise 0.
        """
        shaped = filling and tuple(
            it.reshape(*own, -1) for it, own in zip(filling, self._shapes, strict=True)
        )
        held, parts = self._fold(_multiply_slabs, _add_results, basis.reshape(*self._shapes[0], -1), shaped)
        streamed = np.empty((*self._shapes[1], held.shape[-1]))
        for box, part in parts:
            streamed[box] = part.reshape(streamed[box].shape)
        held, streamed = (it.reshape(-1, it.shape[-1]) for it in (held, streamed))
        if not np.isfinite(held[:, -2].sum()):
            raise DataError(_INFINITE)
        seen = held[:, -1] > 0, streamed[:, -1] > 0
        observed = held[:, -1].sum() / max(seen[0].sum() * seen[1].sum(), 1)
        sums = Spectrum((basis, basis), np.zeros(0), (held[:, -2], streamed[:, -2]), seen, float(observed))
        return sums, streamed[:, :-2], held[:, :-2]


class _Piece:
    """A matrix of the held side by the streamed, with zeros where it is `missing`."""

    def __init__(self, boxes: tuple[Box, Box], values: np.ndarray) -> None:
        self.boxes, self.missing = boxes, values != values
        self.values = np.where(self.missing, 0, values).astype(float_type(values.dtype), copy=False)
        if not 1e-10 < max(self.values.max(), -self.values.min()) < 1e10:  # their squares need the range
            self.values = self.values.astype(np.float64)

    def filled(self, filling: _Filling) -> np.ndarray:
        if filling is None:
            return self.values
        held, streamed = (self.rows(it, side) for side, it in enumerate(filling))
        return np.where(self.missing, held @ streamed.T, self.values)

    def rows(self, table: np.ndarray, side: int) -> np.ndarray:
        return table[self.boxes[side]].reshape(-1, table.shape[-1]).astype(self.values.dtype, copy=False)

    def with_sums(self, product: np.ndarray, values: np.ndarray, side: int) -> np.ndarray:
        """`product` with two more columns: each row's sum of squares, and its number of observed entries."""
        squares = np.einsum("ij,ij->" + "ij"[side], values, values)
        seen = values.shape[1 - side] - np.add.reduce(self.missing, 1 - side, np.int32)
        return np.column_stack([product, squares, seen])


def _gram_of_slabs(slabs: range, unfolding: Unfolding) -> np.ndarray:
    gram = np.zeros((unfolding.sizes[0],) * 2)
    for slab in slabs:
        for piece in unfolding.pieces(slab):
            gram += piece.values @ piece.values.T
    if not np.isfinite(gram).all():
        raise DataError(_INFINITE)
    return gram


def _multiply_slabs(slabs: range, unfolding: Unfolding, basis: np.ndarray, filling: _Filling) -> _Result:
    """A slab that a task can't hold is read twice."""
    held, parts = np.zeros((*basis.shape[:-1], basis.shape[-1] + 2)), []
    for slab in slabs:
        streamed: Any = 0
        for piece in unfolding.pieces(slab):
            values = piece.filled(filling)
            streamed = streamed + piece.with_sums(values.T @ piece.rows(basis, 0), values, 1)
        for again in [piece] if unfolding.whole_slabs else unfolding.pieces(slab):
            values = values if again is piece else again.filled(filling)
            own = held[again.boxes[0]]
            product = values @ streamed[:, :-2].astype(values.dtype)
            own += again.with_sums(product, values, 0).reshape(own.shape)
        parts.append((piece.boxes[1], streamed))
    return held, parts


def _add_results(left: _Result, right: _Result) -> _Result:
    return left[0] + right[0], left[1] + right[1]
