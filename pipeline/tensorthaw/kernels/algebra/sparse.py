"""Sums over the entries of each row, where an entry names one row in each of a few tables.

Entries come in tiles, each of which needs only so much of the largest table as stays in the cache. In tile t,
row i owns entries `starts[t, i]` to `starts[t, i + 1]` - 1. One thread sums a whole row, so a result does not
depend on how the rows `first` to `last` - 1 are shared out.
"""

import numpy as np
from numpy import ndarray

from tensorthaw.kernels.algebra.simd import (
    UNIT,
    dot,
    load,
    log,
    multiply_add,
    prefetch,
    prefetch_product,
    product,
    splat,
    store,
    widened,
)  # fmt: skip
from tensorthaw.kernels.jit import kernel

Tables = tuple[ndarray, ...]
_ONE_VECTOR = (0,)  # as a `simd` tag
_PANEL = (0, 0)
PANEL = UNIT * len(_PANEL)
_RUN = 256
AHEAD = 12
"""The entries by which rows are fetched ahead. `indices` must have as many more than there are values."""
_BATCH = 16  # entries whose rates are found before any is used, so that their divisions overlap


@kernel
def group(rows: ndarray, size: int) -> tuple[ndarray, ndarray]:
    """A stable counting sort: where each row's entries start, and the entries in that order."""
    starts = np.zeros(size + 2, np.int64)
    for row in rows:
        starts[row + 2] += 1
    for row in range(size):
        starts[row + 2] += starts[row + 1]
    order = np.empty(len(rows), np.int64)
    for entry in range(len(rows)):
        order[starts[rows[entry] + 1]] = entry
        starts[rows[entry] + 1] += 1
    return starts[:-1], order


def tiled(
    coords: ndarray, values: ndarray, mode: int, size: int, cut: int, step: int, tiles: int,
    indices: ndarray, moved: ndarray,
) -> ndarray:  # fmt: skip
    """Sort entries, stably, into tiles of `step` slices of mode `cut`, and within them into rows of `mode`.

    Fills `indices` with the other modes' and `moved` with the values, and returns where each run starts.
    """
    starts, runs = np.zeros(tiles * size + 2, np.int64), np.empty(len(values), np.uint32)
    _tile(coords, values, mode, size, cut, step, runs, starts, indices, moved)
    return starts


@kernel
def _tile(
    coords: ndarray, values: ndarray, mode: int, size: int, cut: int, step: int, runs: ndarray,
    starts: ndarray, indices: ndarray, moved: ndarray,
) -> None:  # fmt: skip
    for entry in range(len(values)):
        runs[entry] = np.uint32(coords[cut, entry]) // np.uint32(step) * size + coords[mode, entry]
        starts[runs[entry] + 2] += 1
    for run in range(len(starts) - 2):
        starts[run + 2] += starts[run + 1]
    for entry in range(len(values)):
        soon = starts[runs[min(entry + 16, len(values) - 1)] + 1]
        prefetch(moved, soon)
        prefetch(indices, soon * indices.shape[1])
        run = runs[entry] + 1
        place = starts[run]
        starts[run] += 1
        moved[place] = values[entry]
        for k in range(indices.shape[1]):
            indices[place, k] = coords[k + (k >= mode), entry]


@kernel
def row_products(
    first: int, last: int, starts: ndarray, indices: ndarray, values: ndarray, tables: Tables,
    out: ndarray, tag: tuple,
) -> None:  # fmt: skip
    """out[i] = the sum over row i's entries of value times the elementwise product of the tables' rows."""
    for tile in range(len(starts)):
        for row in range(first, last):
            total = load(out, row, tag) if tile else splat(0.0, tag)
            for entry in range(np.uint64(starts[tile, row]), np.uint64(starts[tile, row + 1])):
                total = multiply_add(product(tables, indices, entry, tag), splat(values[entry], tag), total)
            store(out, row, total)


@kernel
def narrow_row_products(
    first: int, last: int, starts: ndarray, indices: ndarray, values: ndarray, tables: Tables,
    scales: ndarray, out: ndarray, tag: tuple,
) -> None:  # fmt: skip
    """`row_products` of float32 values and tables, times `scales`. Only short runs are summed in float32."""
    scale = load(scales, 0, tag)
    for tile in range(len(starts)):
        for row in range(first, last):
            total = load(out, row, tag) if tile else splat(0.0, tag)
            start, stop = starts[tile, row], starts[tile, row + 1]
            while start < stop:
                part, end = splat(np.float32(0), tag), min(start + _RUN, stop)
                for entry in range(np.uint64(start), np.uint64(end)):
                    prefetch_product(tables, indices, entry + np.uint64(AHEAD), tag)
                    part = multiply_add(product(tables, indices, entry, tag), splat(values[entry], tag), part)
                total, start = multiply_add(widened(part), scale, total), end
            store(out, row, total)


@kernel
def row_ratios(
    first: int, last: int, starts: ndarray, indices: ndarray, values: ndarray, tables: Tables,
    own: ndarray, ratios: ndarray, out: ndarray, tag: tuple,
) -> None:  # fmt: skip
    """As `row_products`, of each value over the model's: the product's inner product with `own[i]`."""
    for tile in range(len(starts)):
        for row in range(first, last):
            mine, total = load(own, row, tag), load(out, row, tag) if tile else splat(0.0, tag)
            for entry in range(np.uint64(starts[tile, row]), np.uint64(starts[tile, row + 1])):
                others = product(tables, indices, entry, tag)
                ratios[entry] = ratio = values[entry] / (dot(mine, others) + 1e-200)
                total = multiply_add(others, splat(ratio, tag), total)
            store(out, row, total)


def row_krons(
    first: int, last: int, starts: ndarray, indices: ndarray, values: ndarray, tables: Tables, out: ndarray
) -> None:
    """As `row_products`, but adds to `out` the Kronecker products of rows, which may differ in width."""
    scratch = np.empty(out.shape[1] // tables[-1].shape[1])
    _row_krons(first, last, starts, indices, values, tables, scratch, out)


@kernel
def _row_krons(
    first: int, last: int, starts: ndarray, indices: ndarray, values: ndarray, tables: Tables,
    scratch: ndarray, out: ndarray,
) -> None:  # fmt: skip
    final = len(tables) - 1
    closing = tables[final]
    span = closing.shape[1]
    for tile in range(len(starts)):
        for row in range(first, last):
            for entry in range(starts[tile, row], starts[tile, row + 1]):
                scratch[0], filled = values[entry], 1
                for k in range(final):
                    matrix, at = tables[k], indices[entry, k]
                    for a in range(filled - 1, -1, -1):
                        scale = scratch[a]
                        for b in range(matrix.shape[1]):
                            scratch[np.uint64(a * matrix.shape[1] + b)] = scale * matrix[at, b]
                    filled *= matrix.shape[1]
                at = indices[entry, final]
                for a in range(filled):
                    scale = scratch[a]
                    for b in range(span):
                        out[row, np.uint64(a * span + b)] += scale * closing[at, b]


@kernel
def cell_rates(coords: ndarray, stacked: ndarray, offsets: tuple, rates: ndarray) -> None:
    """The model's value at each cell. Mode k's factor is `stacked` from row `offsets[k]` on.

    Rows are taken a `PANEL` of columns at a time, so that one compilation serves every rank.
    """
    panels, ones = stacked.shape[1] // PANEL, splat(1.0, _PANEL)
    for entry in range(len(rates)):
        total = splat(0.0, _PANEL)
        for p in range(panels):
            terms = ones
            for k in range(len(offsets)):
                terms = terms * load(stacked, (offsets[k] + coords[k, entry]) * panels + p, _PANEL)
            total = total + terms
        rates[entry] = dot(total, ones)


def share_counts(
    coords: ndarray, values: ndarray, part: slice, stacked: ndarray, offsets: tuple, first_mode: int,
    rates: ndarray, counts: ndarray,
) -> None:  # fmt: skip
    """As `cell_rates` for a `part`, and adds each component's share of each value to its rows of `counts`."""
    shares = np.empty((_BATCH, stacked.shape[1]))
    _share_counts(coords, values, part.start, part.stop, stacked, offsets, first_mode, shares, rates, counts)


@kernel
def _share_counts(
    coords: ndarray, values: ndarray, start: int, stop: int, stacked: ndarray, offsets: tuple,
    first_mode: int, shares: ndarray, rates: ndarray, counts: ndarray,
) -> None:  # fmt: skip
    panels, ones = stacked.shape[1] // PANEL, splat(1.0, _PANEL)
    for first in range(start, stop, _BATCH):
        count = min(_BATCH, stop - first)
        for i in range(count):
            entry, total = np.uint64(first + i), splat(0.0, _PANEL)
            for p in range(panels):
                terms = ones
                for k in range(len(offsets)):
                    terms = terms * load(stacked, (offsets[k] + coords[k, entry]) * panels + p, _PANEL)
                store(shares, i * panels + p, terms)
                total = total + terms
            rates[entry] = dot(total, ones) + 1e-200
        for i in range(count):
            entry = np.uint64(first + i)
            ratio = splat(values[entry] / rates[entry], _PANEL)
            for p in range(panels):
                terms = load(shares, i * panels + p, _PANEL) * ratio
                for k in range(len(offsets)):
                    if k >= first_mode:
                        at = (offsets[k] + coords[k, entry]) * panels + p
                        store(counts, at, load(counts, at, _PANEL) + terms)


@kernel
def take_logs(values: ndarray) -> None:
    """Replace positive numbers by their logarithms, a vector at a time."""
    vectors = len(values) // UNIT
    for k in range(vectors):
        store(values, k, log(load(values, k, _ONE_VECTOR)))
    for k in range(vectors * UNIT, len(values)):
        values[k] = np.log(values[k])
