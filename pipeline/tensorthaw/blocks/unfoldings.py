"""A dense block's products with factors, as products of its unfoldings, which need no copy of it."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks.layouts import Factors
from tensorthaw.blocks.memo import Memo
from tensorthaw.kernels import dense, lanes

_PIECE, _MAX_PIECES = 2**19, 8  # entries in a piece. Pieces follow the shape alone, never the threads.
_CONVERTED = 2**18  # entries of another type that are turned into float64 at a time, within the cache
_NARROW = 24  # columns up to which our kernel is ahead of BLAS
_WORTH_COMPILING = 2**18  # entries. Below it, Tucker's few products don't repay the kernel's first call.


def mttkrp(data: np.ndarray, factors: Factors, mode: int, memo: Memo) -> np.ndarray:
    """The data is a matrix of its left modes by its right ones; one product with it serves a whole side."""
    split, width = _split(data.shape), factors[0].shape[1]
    left = mode < split
    near, far = (slice(0, split), slice(split, data.ndim))[:: 1 if left else -1]

    def side() -> np.ndarray:
        matrix = data.reshape(math.prod(data.shape[:split]), -1)
        return _times(matrix if left else matrix.T, dense.khatri_rao(factors[far], width))

    partial = memo.get(left, factors[far], side)
    if near.stop - near.start == 1:
        return partial
    before = dense.khatri_rao(factors[near.start : mode], width)
    after = dense.khatri_rao(factors[mode + 1 : near.stop], width)
    out = lanes.table(data.shape[mode], width)
    dense.contract(partial, before, after, out, dense.panel(width))
    return out


@functools.lru_cache(64)
def _split(shape: tuple[int, ...]) -> int:
    return min(range(1, len(shape)), key=lambda k: math.prod(shape[:k]) + math.prod(shape[k:]))


def ttm(data: np.ndarray, matrices: Factors, keep: int | None, memo: Memo) -> np.ndarray:
    """The first product is the dear one: the last mode's serves all others, and the first's the last."""
    last = data.ndim - 1
    if data.flags.f_contiguous and not data.flags.c_contiguous:
        return ttm(data.T, matrices[::-1], None if keep is None else last - keep, memo).T
    first = 0 if keep == last else last
    result = memo.get(("ttm", first), [matrices[first]], lambda: multiplied(data, matrices[first], first))
    rest = set(range(data.ndim)) - {first, keep}
    for mode in sorted(rest, key=lambda k: matrices[k].shape[1] / len(matrices[k])):
        result = dense.mode_product(result, matrices[mode], mode)
    return result


def multiplied(data: np.ndarray, matrix: np.ndarray, mode: int) -> np.ndarray:
    """`dense.mode_product`, which along the first or last mode runs in pieces that threads can share."""
    if 0 < mode < data.ndim - 1 or data.size < _WORTH_COMPILING:
        return dense.mode_product(data, matrix, mode)
    data, rank = np.ascontiguousarray(data), matrix.shape[1]
    flat = data.reshape(-1, data.shape[-1]) if mode else data.reshape(len(data), -1).T
    out = _times(flat, lanes.padded(matrix) if rank <= _NARROW else matrix)[:, :rank]
    return np.ascontiguousarray(out if mode else out.T).reshape(
        *data.shape[:mode], rank, *data.shape[mode + 1 :]
    )


def _times(matrix: np.ndarray, table: np.ndarray) -> np.ndarray:
    """`matrix @ table`, in pieces along the matrix's longer side. A narrow table must be a `lanes` one."""
    (rows, depth), width = matrix.shape, table.shape[1]
    if width <= _NARROW and matrix.dtype in (np.float64, np.float32) and matrix.flags.forc:
        multiply, count = _streamed, min(matrix.size // _PIECE, _MAX_PIECES)
    elif matrix.dtype == np.float64:
        multiply, count = _by_blas, min(matrix.size // _PIECE, _MAX_PIECES)
    else:
        multiply, count = _by_blas, matrix.size // _CONVERTED
    out, whole = lanes.table(rows, width), slice(0, None)
    if count <= 1:
        return multiply(matrix, whole, whole, table, out)
    edges = [k * max(rows, depth) // count for k in range(count + 1)]
    pieces = [slice(*pair) for pair in itertools.pairwise(edges) if pair[0] < pair[1]]
    if rows >= depth:
        engine.spread(lambda at: multiply(matrix, at, whole, table, out[at]), pieces)
        return out
    parts = engine.spread(lambda at: multiply(matrix, whole, at, table[at], lanes.table(rows, width)), pieces)
    return np.sum(parts, axis=0, out=out)


def _streamed(
    matrix: np.ndarray, rows: slice, columns: slice, table: np.ndarray, out: np.ndarray
) -> np.ndarray:
    across, along = (matrix.shape[1], 1) if matrix.flags.c_contiguous else (1, len(matrix))
    data = matrix.ravel("K")[rows.start * across + columns.start * along :]
    data.flags.writeable = False  # one signature for all data
    dense.strided_product(data, across, along, table, out, dense.panel(table.shape[1]))
    return out


def _by_blas(
    matrix: np.ndarray, rows: slice, columns: slice, table: np.ndarray, out: np.ndarray
) -> np.ndarray:
    return np.matmul(matrix[rows, columns].astype(np.float64, copy=False), table, out=out)
