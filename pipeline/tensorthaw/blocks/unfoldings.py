"""A dense block's products with factors, as products of its unfoldings, which need no copy of it."""

from __future__ import annotations

import functools
import math

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks.layouts import Factors
from tensorthaw.blocks.memo import Memo
from tensorthaw.kernels.algebra import dense, simd

_PIECE, _MAX_PIECES = 2**19, 8  # entries in a piece. Pieces follow the shape alone, never the threads.
_FLOATS = {np.dtype(np.float64), np.dtype(np.float32)}
_NARROW = 24  # columns up to which our kernel is ahead of BLAS
_WORTH_COMPILING = 2**18  # entries. Below it, Tucker's few products don't repay the kernel's first call.


def mttkrp(data: np.ndarray, factors: Factors, mode: int, memo: Memo) -> np.ndarray:
    """The data is a matrix of its left modes by its right ones; one product with it serves a whole side."""
    near, far, rows = _sides(data.shape, mode)
    width = factors[0].shape[1]

    def side() -> np.ndarray:
        matrix = data.reshape(rows, -1) if near.start == 0 else data.reshape(-1, rows).T
        rank = width if width <= _NARROW else simd.rank(factors[far.start])
        return times(matrix, dense.khatri_rao(factors[far], width), rank)

    partial = memo.get(near.start, factors[far], side)
    if near.stop - near.start == 1:
        return partial
    before = dense.khatri_rao(factors[near.start : mode], width)
    after = dense.khatri_rao(factors[mode + 1 : near.stop], width)
    out = simd.table(data.shape[mode], width)
    dense.contract(partial, before, after, out, dense.panel(width))
    return out


@functools.lru_cache(256)
def _sides(shape: tuple[int, ...], mode: int) -> tuple[slice, slice, int]:
    """The modes on `mode`'s side of the squarest matrix, those on the other, and the cells of its own."""
    # Of two equal splits the later wins: shorter rows stream better.
    split = min(range(len(shape) - 1, 0, -1), key=lambda k: math.prod(shape[:k]) + math.prod(shape[k:]))
    near, far = (slice(0, split), slice(split, len(shape)))[:: 1 if mode < split else -1]
    return near, far, math.prod(shape[near])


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
    out = times(flat, simd.padded(matrix), rank)[:, :rank]
    shape = (*data.shape[:mode], rank, *data.shape[mode + 1 :])
    return np.ascontiguousarray(out if mode else out.T).reshape(shape)


def times(matrix: np.ndarray, table: np.ndarray, rank: int) -> np.ndarray:
    """`matrix @ table`, for a table that is zero past column `rank`, in pieces that threads share."""
    (rows, depth), width = matrix.shape, table.shape[1]
    streams = width <= _NARROW and matrix.dtype in _FLOATS and matrix.flags.forc

    def piece(down: slice, across: slice, out: np.ndarray) -> np.ndarray:
        if streams:
            steps = (depth, 1) if matrix.flags.c_contiguous else (1, rows)
            data = matrix.ravel("K")[down.start * steps[0] + across.start * steps[1] :]
            data.flags.writeable = False  # one signature for all data
            dense.strided_product(data, *steps, table[across], out, dense.panel(width))
        else:
            data = matrix[down, across].astype(np.float64, copy=False)
            np.matmul(data, table[across, :rank], out=out[:, :rank])
            out[:, rank:] = 0
        return out

    out, whole = simd.table(rows, width), slice(0, None)
    count = matrix.size // _PIECE
    if streams or matrix.dtype == np.float64:  # other types are converted a small piece at a time
        count = min(count, _MAX_PIECES)
    if count <= 1:
        return piece(whole, whole, out)
    # Pieces of the depth each make a whole result, and together those must stay small beside the data.
    if rows >= depth or 8 * count * width > depth:
        engine.map_threads(lambda at: piece(at, whole, out[at]), pieces(rows, count))
        return out
    parts = engine.map_threads(lambda at: piece(whole, at, simd.table(rows, width)), pieces(depth, count))
    return np.sum(parts, axis=0, out=out)


def pieces(length: int, count: int) -> list[slice]:
    """About that many equal ranges."""
    step = -(-length // count)
    return [slice(first, first + step) for first in range(0, length, step)]
