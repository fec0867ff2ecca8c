"""Sorting and summing the entries of a sparse tensor."""

from collections.abc import Sequence

import numpy as np


def sort_order(columns: Sequence[np.ndarray], sizes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The stable order of entries by `columns`, first column first, and where in it each new key starts.

    Column k holds integers from 0 to `sizes[k]` - 1. Wide keys are sorted by their leading bits first.
    """
    count = len(columns[0])
    bits = count.bit_length()
    # With the position in its low bits, a plain vectorised sort does the work of a stable argsort.
    key, rest = _leading(columns, [int(size) for size in sizes], 2 ** (63 - bits))
    key <<= bits
    key |= np.arange(count)
    key.sort()
    order = key & ((1 << bits) - 1)
    key >>= bits
    new = np.ones(count, bool)
    np.not_equal(key[1:], key[:-1], out=new[1:])
    if rest and not new.all():
        tied = np.flatnonzero(~new | np.append(~new[1:], False))
        ties, rows = np.cumsum(new[tied]) - 1, order[tied]
        inner, starts = sort_order(
            [ties, *(column[rows] % np.int64(size) for column, size in rest)],
            [ties[-1] + 1, *(size for _, size in rest)],
        )
        order[tied], new[tied[starts]] = rows[inner], True
    return order, np.flatnonzero(new)


def _leading(
    columns: Sequence[np.ndarray], sizes: list[int], room: int
) -> tuple[np.ndarray, list[tuple[np.ndarray, int]]]:
    """As much of the columns as fits in one number below `room`. The rest is some columns modulo a size."""
    key = np.zeros(len(columns[0]), np.int64)
    for k, (column, size) in enumerate(zip(columns, sizes, strict=True)):
        if size > room:
            shift = (size - 1).bit_length() - (room.bit_length() - 1)
            key <<= room.bit_length() - 1
            key += column.astype(np.int64, copy=False) >> shift
            return key, [(column, 2**shift), *zip(columns[k + 1 :], sizes[k + 1 :], strict=True)]
        if k:
            key *= size
        key += column
        room //= max(size, 1)
    return key, []


def summed(coords: np.ndarray, values: np.ndarray, shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Entries sorted by the last mode and then by the others, with repeats added up and zeros dropped."""
    modes = [-1, *range(len(shape) - 1)]
    order, starts = sort_order([coords[mode] for mode in modes], [shape[mode] for mode in modes])
    values = values[order]
    if len(starts) < len(order):
        values, order = np.add.reduceat(values, starts), order[starts]
    if not values.all():
        values, order = values[values != 0], order[values != 0]
    return np.take(coords, order, axis=1), values


def distinct(indices: np.ndarray, size: int) -> np.ndarray:
    """The sorted set of `indices`, which lie below `size`."""
    if size > 8 * len(indices):
        ordered = np.sort(indices)
        return ordered[np.diff(ordered, prepend=-1) != 0]
    seen = np.zeros(size, bool)
    step = max(size, 2**16)
    for start in range(0, len(indices), step):
        seen[indices[start : start + step].astype(np.intp, copy=False)] = True
        if seen.all():
            break
    return np.flatnonzero(seen)


def positions(indices: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Where each of `indices` stands in the sorted set `among`, or -1 if it isn't there."""
    size = max(int(among.max(initial=0)), int(indices.max(initial=0))) + 1
    if size > 8 * len(indices) and len(among):
        at = np.minimum(np.searchsorted(among, indices), len(among) - 1)
        return np.where(among[at] == indices, at, -1)
    table = np.full(size if len(among) else 1, -1)
    table[among] = np.arange(len(among))
    return table.take(indices, mode="clip")
