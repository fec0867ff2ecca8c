"""A sparse block's entries, arranged for products with factors.

Every product is a sum along rows (`kernels.algebra.sparse`).
`Flat` keeps a copy of the entries sorted by each mode.
Where many entries lie on each fibre of the longest mode, `Fibred` treats the block as a matrix of fibres by
that mode: all other modes then share one pass over the entries, and work on the far fewer fibres.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks.memo import Memo
from tensorthaw.errors import BudgetError
from tensorthaw.kernels.algebra import scatter, simd, sparse
from tensorthaw.kernels.cells import entries

Factors = Sequence[np.ndarray]
Ratios = tuple[list[np.ndarray], float]
Route = Literal["sorted", "float32", "unsorted"]
"""How to take a sparse product: in a layout; so, and to float32's accuracy; or without making a layout."""

# Fibres pay while they are long, and while a table with a row for each stays in the cache.
_ENTRIES_A_FIBRE, _MAX_FIBRES = 5, 2**16
# A tile's share of a table should fit the first-level cache, but a row's run in a tile must not be too short.
_TILE_ROWS, _ENTRIES_A_RUN = 64, 24
# With this many entries the tables are out of that cache's reach, and fewer, longer runs do better.
_MANY, _ENTRIES_A_LONG_RUN = 2**20, 96
_LEAST_NARROW, _ENTRIES_A_NARROW_ROW = 2**18, 4  # from which float32 repays its copies and its compilation
_WORK_A_THREAD = 3 * 2**20  # multiplications that are worth waking a thread for
# Each piece of unsorted entries makes a whole result. Pieces follow the sizes alone, never the threads.
_LEAST_PIECE, _PIECE_ENTRIES_A_ROW, _MAX_PIECES = 2**20, 128, 32


def unsorted_mttkrp(coords: np.ndarray, values: np.ndarray, factors: Factors, mode: int) -> np.ndarray:
    """Half as quick as in a layout, which takes as long to make as several products."""
    coords, values = (np.require(array, None, ["C", "W"]) for array in (coords, values))
    (size, width), tables = factors[mode].shape, tuple(_without(factors, mode))
    most = min(max(len(values) // max(_LEAST_PIECE, _PIECE_ENTRIES_A_ROW * size), 1), _MAX_PIECES)
    count = 2 ** (most.bit_length() - 1)

    def piece(k: int) -> np.ndarray:
        (out := simd.table(size, width)).fill(0.0)
        ends = k * len(values) // count, (k + 1) * len(values) // count
        scatter.add_products(*ends, coords, values, mode, tables, out, simd.tag(width))
        return out

    return functools.reduce(operator.iadd, engine.map_threads(piece, range(count)))


class SortedEntries:
    """Entries grouped by their rows of one mode, each with an index into a table for each other mode."""

    def __init__(self, coords: np.ndarray, values: np.ndarray, shape: Sequence[int], mode: int) -> None:
        self.size = size = shape[mode]
        cut = max(_without(range(len(shape)), mode), key=shape.__getitem__)
        run = _ENTRIES_A_RUN if len(values) < _MANY else _ENTRIES_A_LONG_RUN
        tiles = max(1, min(shape[cut] // _TILE_ROWS, len(values) // (size * run)))
        self.indices = np.empty((len(values) + sparse.AHEAD, len(shape) - 1), np.uint32)
        self.indices[len(values) :], self.values = 0, np.empty(len(values))
        step = -(-shape[cut] // tiles)
        starts = sparse.tiled(coords, values, mode, size, cut, step, tiles, self.indices, self.values)
        self.starts = starts[np.arange(tiles)[:, None] * size + np.arange(size + 1)]
        self._before = (self.starts - self.starts[:, :1]).sum(axis=0)

    def _run(
        self, kernel: Callable[..., None], width: int, values: np.ndarray, tables: Factors, *rest: Any
    ) -> None:
        arguments = (self.starts, self.indices, values, tuple(tables), *rest)
        count = self.indices.size * width // _WORK_A_THREAD
        if count <= 1 or (count := min(count, engine.thread_count())) == 1:
            kernel(0, self.size, *arguments)
            return
        shares = np.searchsorted(self._before, np.arange(1, count) * len(self.values) // count)
        edges = [0, *shares.tolist(), self.size]
        engine.map_threads(lambda k: kernel(edges[k], edges[k + 1], *arguments), range(count))

    def products(self, tables: Factors) -> np.ndarray:
        width = tables[0].shape[1]
        out = simd.table(self.size, width)
        self._run(sparse.row_products, width, self.values, tables, out, simd.tag(width))
        return out

    def narrow_products(self, narrowed: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """`products` to about 7 digits, from the tables as `simd.narrowed` gives them."""
        tables, scales = zip(*narrowed, strict=True)
        (values, largest), width = self._narrowed, tables[0].shape[1]
        out, scale = simd.table(self.size, width), math.prod(scales) * largest
        self._run(sparse.narrow_row_products, width, values, tables, scale, out, simd.tag(width))
        return out

    @functools.cached_property
    def _narrowed(self) -> tuple[np.ndarray, float]:
        largest = max(self.values.max(initial=1e-300), -self.values.min(initial=0))
        return np.divide(self.values, largest, out=np.empty(len(self.values), np.float32)), largest

    def ratios(self, own: np.ndarray, tables: Factors, logs: bool) -> tuple[np.ndarray, float]:
        width = own.shape[1]
        out, ratios = simd.table(self.size, width), np.empty(len(self.values))
        self._run(sparse.row_ratios, 2 * width, self.values, tables, own, ratios, out, simd.tag(width))
        if not logs:
            return out, 0.0
        sparse.take_logs(ratios)
        return out, float(ratios @ self.values)

    def krons(self, tables: Factors) -> np.ndarray:
        out = np.zeros((self.size, math.prod(table.shape[1] for table in tables)))
        self._run(sparse.row_krons, out.shape[1], self.values, tables, out)
        return out


def _without(items: Any, position: int) -> list[Any]:
    return [*items[:position], *items[position + 1 :]]


class Flat:
    def __init__(self, coords: np.ndarray, values: np.ndarray, shape: Sequence[int]) -> None:
        # Contiguous and writable, or the kernel that sorts them would be compiled again.
        self._coords, self._values = (np.require(array, None, ["C", "W"]) for array in (coords, values))
        self._shape = shape
        self._rows: dict[int, SortedEntries] = {}

    def rows(self, mode: int) -> SortedEntries:
        if mode not in self._rows:
            self._rows[mode] = SortedEntries(self._coords, self._values, self._shape, mode)
        return self._rows[mode]

    def mttkrp(self, factors: Factors, mode: int, memo: Memo, rough: bool = False) -> np.ndarray:
        if not rough or len(self._values) < max(_LEAST_NARROW, _ENTRIES_A_NARROW_ROW * sum(self._shape)):
            return self.rows(mode).products(_without(factors, mode))
        if not self._rows and engine.thread_count() > 1:  # a sweep needs every mode's, and a thread sorts one
            engine.map_threads(self.rows, range(len(self._shape)))
        return self.rows(mode).narrow_products(
            [
                memo.get(("narrow", k), (factor,), functools.partial(simd.narrowed, factor))
                for k, factor in enumerate(factors)
                if k != mode
            ]
        )

    def ratio_mttkrps(self, factors: Factors, modes: Sequence[int], memo: Memo, logs: bool) -> Ratios:
        found = [self.rows(k).ratios(factors[k], _without(factors, k), logs and k == modes[0]) for k in modes]
        return [sums for sums, _ in found], found[0][1]

    def ttm(self, matrices: Factors, mode: int, memo: Memo) -> np.ndarray:
        return self.rows(mode).krons(_without(matrices, mode))


class Fibred:
    def __init__(
        self, coords: np.ndarray, values: np.ndarray, shape: Sequence[int], leaf: int, fibre_of: np.ndarray
    ) -> None:
        count = int(fibre_of.max()) + 1
        self._leaf = leaf
        self._matrix = Flat(np.stack([fibre_of, coords[leaf]]), values, (count, shape[leaf]))
        # The tensor in which the leaf mode's index names a fibre, whose sums then stand in for that factor.
        heads = np.empty((len(shape), count), np.int64)
        heads[:, fibre_of] = coords
        heads[leaf] = np.arange(count)
        self._fibres = Flat(heads, np.ones(count), (*shape[:leaf], count, *shape[leaf + 1 :]))

    def _with(self, factors: Factors, sums: np.ndarray) -> Factors:
        return [*factors[: self._leaf], sums, *factors[self._leaf + 1 :]]

    def _products(self, factors: Factors, memo: Memo) -> np.ndarray:
        """For each fibre, the product of its rows in the other modes."""
        others = _without(factors, self._leaf)
        return memo.get("products", others, lambda: self._fibres.rows(self._leaf).products(others))

    def mttkrp(self, factors: Factors, mode: int, memo: Memo, rough: bool = False) -> np.ndarray:
        leaf = [factors[self._leaf]]
        if mode == self._leaf:
            return self._matrix.rows(1).products([self._products(factors, memo)])
        sums = memo.get("sums", leaf, lambda: self._matrix.rows(0).products(leaf))
        return self._fibres.mttkrp(self._with(factors, sums), mode, memo)

    def ratio_mttkrps(self, factors: Factors, modes: Sequence[int], memo: Memo, logs: bool) -> Ratios:
        pair = self._products(factors, memo), factors[self._leaf]
        sides = sorted({int(mode == self._leaf) for mode in modes})
        sums, total = self._matrix.ratio_mttkrps(pair, sides, memo, logs)
        by_fibre = self._with(factors, sums[0])
        return [sums[-1] if k == self._leaf else self._fibres.mttkrp(by_fibre, k, memo) for k in modes], total

    def ttm(self, matrices: Factors, mode: int, memo: Memo) -> np.ndarray:
        leaf = [matrices[self._leaf]]
        if mode == self._leaf:
            return self._matrix.rows(1).krons([self._fibres.ttm(matrices, mode, memo)])
        sums = memo.get("krons", leaf, lambda: self._matrix.rows(0).krons(leaf))
        return self._fibres.ttm(self._with(matrices, sums), mode, memo)


def arranged(coords: np.ndarray, values: np.ndarray, shape: Sequence[int]) -> Flat | Fibred:
    """The layout in which these entries' products are quickest."""
    if max(*shape, len(values)) >= 2**32:
        raise BudgetError("A block can be multiplied only with under 2^32 entries and slices a mode.")
    leaf = max(reversed(range(len(shape))), key=shape.__getitem__)
    sizes = _without(shape, leaf)
    if len(shape) > 2 and len(values) and math.prod(sizes) < 2**63:
        # Some of the entries show, at a fraction of the cost, that the fibres of a large block are too many.
        for step in sorted({max(len(values) // (4 * _MAX_FIBRES), 1), 1}, reverse=True):
            keys = np.ravel_multi_index(_without(coords[:, ::step], leaf), sizes)
            fibres = entries.distinct(keys, math.prod(sizes))
            if len(fibres) > min(len(values) // _ENTRIES_A_FIBRE, _MAX_FIBRES):
                return Flat(coords, values, shape)
        return Fibred(coords, values, shape, leaf, entries.positions(keys, fibres))
    return Flat(coords, values, shape)
