"""One pass over a dense tensor: its sum of squares, and its products with several sets of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import DenseBlock
from tensorthaw.configuration import limits
from tensorthaw.dense_source import DenseSource
from tensorthaw.engine.work import MAX_TASKS
from tensorthaw.errors import DataError
from tensorthaw.grid import Grid, trailing
from tensorthaw.kernels.algebra import dense, simd
from tensorthaw.kernels.algebra.dense import mode_product
from tensorthaw.kernels.algebra.projection import product_and_squares
from tensorthaw.masks import Pieces
from tensorthaw.source import Source
from tensorthaw.tensor import Tensor

Bases = Sequence[np.ndarray | None]
"""A matrix for each mode, with a row for each slice. None leaves the mode as it is."""

LEAST_SQNORM, MOST_SQNORM = 1e-100, 1e100
_NARROW = 48  # columns up to which our kernel is ahead of BLAS
_CACHED = 2**16  # entries that stay in the cache between their conversion, their squares and their product
_IN_MEMORY_BLOCK = 2**20
_LEAST_WAVE = 8


class ExtremeValuesError(DataError):
    """The squares of the values would overflow or vanish."""

    def __init__(
        self, message: str = "The values are too large or too small to square. Change their unit."
    ) -> None:
        super().__init__(message)


class GapsError(DataError):
    """An entry is missing, which a product can't be taken of."""

    def __init__(self, message: str = "The tensor has missing entries.") -> None:
        super().__init__(message)


def check_sqnorm(total: float) -> float:
    if math.isnan(total):
        raise GapsError
    if not LEAST_SQNORM < total < MOST_SQNORM:
        raise ExtremeValuesError
    return total


def project(x: Tensor, bases: Bases, free: Sequence[int | None] = (None,)) -> tuple[float, list[np.ndarray]]:
    """The sum of squares and, for each of `free`, the product of `x` with the bases of all modes but that.

    Workers hold a block and its products. The results are put together here, a few tasks' worth at a time.
    """
    source = _Views(np.ascontiguousarray(x.load())) if x.small else x.source
    requests = [tuple(k for k, it in enumerate(bases) if it is not None and k != mode) for mode in free]
    widths = [size if it is None else it.shape[1] for it, size in zip(bases, x.shape, strict=True)]
    shapes = [[widths[k] if k in modes else n for k, n in enumerate(x.shape)] for modes in requests]
    engine.check_memory(8 * sum(map(math.prod, shapes)), f"Projecting {x} on the ranks that it needs")
    label = None if x.small else "Projecting"
    checkpoint = engine.Checkpoint(label, x.dims, x.shape, bases, free)
    if saved := checkpoint.load(None):
        return saved
    runs, wave = _runs(source, requests, shapes)
    total, results = 0.0, [np.zeros(shape) for shape in shapes]
    for first in range(0, len(runs), wave):
        tasks = engine.map(
            _project_run,
            runs[first : first + wave],
            source,
            bases,
            requests,
            label=label if wave >= len(runs) else None,
            where="here" if x.small else "anywhere",
        )
        for sqnorm, products in tasks:
            total += sqnorm
            for pieces, result in zip(products, results, strict=True):
                pieces.add_to(result)
        engine.report(label, min(first + wave, len(runs)), len(runs))
    checkpoint.save((check_sqnorm(total), results))
    return total, results


class _Views(DenseSource):
    """An array in memory, in contiguous blocks that threads can share."""

    def __init__(self, data: np.ndarray) -> None:
        super().__init__(data.shape, data.dtype, trailing(data.shape, _IN_MEMORY_BLOCK))
        self._data, self.grid = data, Grid(self.shape, self.tiles)

    def pick(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        return self._data[np.ix_(*indices)]

    def box(self, box: tuple[slice, ...]) -> np.ndarray:
        return self._data[box]


def _runs(
    source: Source, requests: Sequence[tuple[int, ...]], shapes: Sequence[Sequence[int]]
) -> tuple[list[np.ndarray], int]:
    """The blocks of each task, and how many tasks' results to wait for at a time."""
    order, length = np.arange(len(source)), -(-len(source) // MAX_TASKS)
    largest = 8 * sum(map(math.prod, shapes))
    if isinstance(source, DenseSource):
        grid, kept = source.grid, [k for k in range(len(source.shape)) if k not in requests[0]]
        # Blocks that add to the same part of the first result follow one another.
        order = order.reshape(grid.counts).transpose(*kept, *requests[0]).ravel()
        piece = 8 * sum(
            math.prod(n if k in modes else min(n, grid.sides[k]) for k, n in enumerate(shape))
            for modes, shape in zip(requests, shapes, strict=True)
        )
        alike = math.prod(grid.counts[k] for k in requests[0]) if len(requests) == 1 else 1
        length = min(length, alike * max(1, 2 * limits().block_bytes // piece))
        largest = min(largest, piece * (1 + -(-length // alike)))
    runs = [order[first : first + length] for first in range(0, len(order), length)]
    return runs, max(_LEAST_WAVE, limits().task_bytes // largest)


def _project_run(
    indices: np.ndarray, source: Source, bases: Bases, requests: Sequence[tuple[int, ...]]
) -> tuple[float, list[Pieces]]:
    total, sums = 0.0, [Pieces() for _ in requests]
    for index in indices.tolist():
        block = source.read(index)
        assert isinstance(block, DenseBlock)
        if not block.data.size:
            continue
        sqnorm, products = _project_block(block, bases, requests)
        total += sqnorm
        for k, (modes, product) in enumerate(zip(requests, products, strict=True)):
            sums[k] += Pieces({tuple(at * (j not in modes) for j, at in enumerate(block.origin)): product})
    return total, sums


def _project_block(
    block: DenseBlock, bases: Bases, requests: Sequence[tuple[int, ...]]
) -> tuple[float, list[np.ndarray]]:
    """Every request takes its modes in the cheapest order, and shares what others have begun with."""
    rows = {k: it[side] for k, (it, side) in enumerate(zip(bases, block.box, strict=True)) if it is not None}
    # The last mode lies along memory, which halves the cost of its product.
    order = sorted(
        rows, key=lambda k: (1 / len(rows[k]) - 1 / rows[k].shape[1]) * (1 + (k == len(bases) - 1))
    )
    paths = [tuple(k for k in order if k in modes) for modes in requests]
    data, sqnorm, done = np.ascontiguousarray(block.data), None, dict[tuple[int, ...], np.ndarray]()
    for path in paths:
        for steps in (path[: n + 1] for n in range(len(path))):
            if steps in done:
                continue
            if len(steps) > 1:
                done[steps] = mode_product(done[steps[:-1]], rows[steps[-1]], steps[-1])
            else:
                own, done[steps] = _first_product(data, rows[steps[0]], steps[0], sqnorm is None)
                sqnorm = own if sqnorm is None else sqnorm
    if () in paths:
        done[()] = data.astype(np.float64, copy=False)
        sqnorm = _sqnorm(done[()])
    return sqnorm or 0.0, [done[path] for path in paths]


def _first_product(
    data: np.ndarray, matrix: np.ndarray, mode: int, squares: bool
) -> tuple[float, np.ndarray]:
    """`mode_product` in double precision and, with `squares`, the sum of squares, from one read of memory."""
    size, width = matrix.shape
    if mode == data.ndim - 1 and width <= _NARROW and data.dtype.kind == "f" and data.size >= _CACHED:
        table, flat = simd.padded(matrix), data.ravel()
        flat.flags.writeable = False  # one signature for all data
        rows = simd.table(data.size // size, table.shape[1])
        total = _checked(product_and_squares(flat, table, rows, dense.panel(table.shape[1])))
        return total, rows.reshape(*data.shape[:-1], -1)[..., :width]
    cube = data.reshape(math.prod(data.shape[:mode]), size, -1)
    before, _, after = cube.shape
    out, total = np.empty((before, width, after)), 0.0
    fibres = max(_CACHED // size, 8 * width)
    down, across = max(fibres // after, 1), min(after, max(fibres, 512))
    for i in range(0, before, down):
        for j in range(0, after, across):
            piece = np.ascontiguousarray(cube[i : i + down, :, j : j + across], np.float64)
            total += _sqnorm(piece) if squares else 0.0
            if after == 1:
                np.matmul(piece[:, :, 0], matrix, out=out[i : i + down, :, 0])
            else:
                np.matmul(matrix.T, piece, out=out[i : i + down, :, j : j + across])
    return total, out.reshape(*data.shape[:mode], width, *data.shape[mode + 1 :])


def _sqnorm(values: np.ndarray) -> float:
    return _checked(float(np.vdot(values, values)))


def _checked(total: float) -> float:
    """Of a part of the data: this fails at once for what would spoil the pass."""
    return total if total < MOST_SQNORM else check_sqnorm(total)
