"""Dense sources that show another one changed. A gather reads only the chunks that hold its entries."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorthaw import engine
from tensorthaw.configuration import limits
from tensorthaw.dense_source import DenseSource
from tensorthaw.grid import Box, edges, ranges, trailing
from tensorthaw.source import Memory
from tensorthaw.tensor import Tensor


def dense_source(x: Tensor) -> DenseSource:
    """The source of `x`, if that is a `DenseSource`, or else one that reads through it."""
    if isinstance(x.source, DenseSource):
        return x.source
    if not x.sparse and not isinstance(x.source, Memory):
        return _Gathered(x)
    if x.sparse:
        engine.check_memory(8 * x.size, f"This step fills the zeros of {x}, which")
    return _Array(x.block().to_dense())


def float_type(dtype: np.dtype) -> np.dtype:
    """Single precision stays so, and all else is computed in double."""
    return np.dtype(np.float32 if dtype == np.float32 else np.float64)


def outer_take(values: np.ndarray, indices: Sequence[np.ndarray]) -> np.ndarray:
    """`values[np.ix_(*indices)]` over the first modes, without a copy where each index is a range."""
    keys = [_as_slice(index) for index in indices]
    values = values[tuple(key or slice(None) for key in keys)]
    scattered = [k for k, key in enumerate(keys) if key is None]
    for k in sorted(scattered, key=lambda k: len(indices[k]) / values.shape[k]):
        key: Any = (*[slice(None)] * k, indices[k])
        values = values[key]
    return values


def _as_slice(index: np.ndarray) -> slice | None:
    run = len(index) and index[-1] - index[0] == len(index) - 1 and np.all(np.diff(index) == 1)
    return slice(index[0], index[-1] + 1) if run else None


def _read(source: DenseSource, indices: Sequence[np.ndarray]) -> np.ndarray:
    """`pick`, through `box` where it can be: a store reads a box faster."""
    box = tuple(filter(None, map(_as_slice, indices)))
    return source.box(box) if len(box) == len(indices) else source.pick(indices)


class _Array(DenseSource):
    def __init__(self, data: np.ndarray) -> None:
        super().__init__(data.shape, data.dtype, trailing(data.shape, limits().block_bytes // data.itemsize))
        self._data = data

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        return math.prod(map(len, indices)) * self.dtype.itemsize

    def pick(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        return outer_take(self._data, indices)


class _Gathered(DenseSource):
    """Over a source that only offers blocks, so that every read is a pass."""

    def __init__(self, x: Tensor) -> None:
        super().__init__(x.shape, np.dtype(float), trailing(x.shape, max(limits().task_bytes // 8, 1)))
        self._source = x.source

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        return self._source.cost(indices)

    def pick(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        return self._source.take(indices).astype(float, copy=False)


class Changed(DenseSource):
    """Another's entries as `function(values, indices)` gives them, in their own precision."""

    def __init__(self, base: DenseSource, function: Callable[..., np.ndarray]) -> None:
        super().__init__(base.shape, float_type(base.dtype), base.tiles)
        self._base, self._function, self.chunks, self.grid = base, function, base.chunks, base.grid

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        return self._base.cost(indices)

    def pick(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        return self._function(self._base.pick(indices).astype(self.dtype, copy=False), indices)

    def box(self, box: Box) -> np.ndarray:
        return self._function(self._base.box(box).astype(self.dtype, copy=False), ranges(box))


class Picked(DenseSource):
    """The sub-tensor on an index array a mode, in the arrays' order."""

    def __init__(self, base: DenseSource, picks: Sequence[np.ndarray]) -> None:
        def sides(boxes: Sequence[int]) -> tuple[int, ...]:
            pairs = zip(picks, boxes, strict=True)
            return tuple(int(np.diff(edges(np.sort(index), side)).max()) for index, side in pairs)

        super().__init__(list(map(len, picks)), base.dtype, sides(base.tiles))
        self._base, self._picks, self.chunks = base, picks, base.chunks and sides(base.chunks)

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        return self._base.cost([np.unique(own[at]) for own, at in zip(self._picks, indices, strict=True)])

    def pick(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        wanted = (own[at] for own, at in zip(self._picks, indices, strict=True))
        sets, places = zip(*(np.unique(index, return_inverse=True) for index in wanted), strict=True)
        return outer_take(_read(self._base, sets), places)


class Rearranged(DenseSource):
    """Mode k is the other's mode `modes[k]`, or for None a new one of one slice. The rest have one slice."""

    def __init__(self, base: DenseSource, modes: Sequence[int | None]) -> None:
        def sides(box: Sequence[int]) -> tuple[int, ...]:
            return tuple(1 if k is None else box[k] for k in modes)

        super().__init__(sides(base.shape), base.dtype, sides(base.tiles))
        self._base, self._modes, self.chunks = base, list(modes), base.chunks and sides(base.chunks)

    def _wanted(self, indices: Sequence[np.ndarray]) -> list[np.ndarray]:
        given = dict(zip(self._modes, indices, strict=True))
        return [given.get(k, np.zeros(1, np.int64)) for k in range(len(self._base.shape))]

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        return self._base.cost(self._wanted(indices))

    def pick(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        kept = [k for k in self._modes if k is not None]
        values = np.moveaxis(_read(self._base, self._wanted(indices)), kept, range(len(kept)))
        return values.reshape(list(map(len, indices)))


class Flattened(DenseSource):
    """Another with its last `count` modes as one."""

    def __init__(self, base: DenseSource, count: int) -> None:
        self._base, self._lead = base, len(base.shape) - count
        lead, self._sizes = self._lead, base.shape[-count:]
        row = math.prod(self._sizes[1:])
        # A tile spans whole rows of the other's tiles, unless that would outgrow a task.
        room = limits().task_bytes // (4 * base.dtype.itemsize * math.prod(base.tiles[:lead]))
        side = min(base.tiles[lead] * row, max(room, math.prod(base.tiles[lead:])))
        super().__init__((*base.shape[:lead], math.prod(self._sizes)), base.dtype, (*base.tiles[:lead], side))
        if base.chunks:
            self.chunks = (*base.chunks[:lead], min(base.chunks[lead] * row, side))

    def _pieces(self, cells: np.ndarray) -> list[tuple[np.ndarray, list[np.ndarray], np.ndarray]]:
        """Groups of cells by chunk or row: their places, a sub-tensor of them, and their places in that."""
        slices = np.array(np.unravel_index(cells, self._sizes))
        groups = [np.arange(len(cells))]
        if math.prod(len(np.unique(at)) for at in slices) > 2 * len(cells):
            chunks = self._base.chunks
            sides = np.array(chunks[self._lead :] if chunks else (*[1] * (len(slices) - 1), self._sizes[-1]))
            keys = np.ravel_multi_index(tuple(slices // sides[:, None]), self._sizes)
            order = np.argsort(keys, kind="stable")
            groups = np.split(order, edges(keys[order], 1)[1:-1])
        pieces: list[Any] = []
        for group in groups:
            sets, places = zip(*(np.unique(at, return_inverse=True) for at in slices[:, group]), strict=True)
            pieces.append((group, list(sets), np.ravel_multi_index(places, tuple(map(len, sets)))))
        return pieces

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        return sum(self._base.cost([*indices[:-1], *sets]) for _, sets, _ in self._pieces(indices[-1]))

    def pick(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        *others, cells = indices
        shape, row = list(map(len, indices)), math.prod(self._sizes[1:])
        if _as_slice(cells) and cells[0] % row == len(cells) % row == 0:
            rows = cells[::row] // row
            return _read(self._base, [*others, rows, *map(np.arange, self._sizes[1:])]).reshape(shape)
        values = np.empty(shape, self.dtype)
        for group, sets, places in self._pieces(cells):
            values[..., group] = _read(self._base, [*others, *sets]).reshape(*shape[:-1], -1)[..., places]
        return values


class Unflattened(DenseSource):
    """Another with its last mode as several, of the sizes `parts`."""

    def __init__(self, base: DenseSource, parts: Sequence[int]) -> None:
        tiles = (*base.tiles[:-1], *trailing(parts, base.tiles[-1]))
        super().__init__((*base.shape[:-1], *parts), base.dtype, tiles)
        self._base, self._lead = base, len(base.shape) - 1

    def _wanted(self, indices: Sequence[np.ndarray]) -> list[np.ndarray]:
        cells = np.ravel_multi_index(np.ix_(*indices[self._lead :]), self.shape[self._lead :])
        return [*indices[: self._lead], cells.ravel()]

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        return self._base.cost(self._wanted(indices))

    def pick(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        return _read(self._base, self._wanted(indices)).reshape(list(map(len, indices)))
