"""Sums of a dense array over windows of one mode."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from tensorthaw.kernels.jit import kernel

_THREAD_ENTRIES = 2**19


def needs_copy(values: np.ndarray) -> bool:
    return not values.flags.forc or values.dtype not in (np.float32, np.float64)


def window_sums(values: np.ndarray, edges: np.ndarray, mode: int, spread: Callable) -> np.ndarray:
    """A stack of the observed entries' sums in float64 and, only if any is NaN, the counts of those."""
    if values.flags.fnc:
        return np.moveaxis(window_sums(values.T, edges, values.ndim - 1 - mode, spread).T, -1, 0)
    values = np.ascontiguousarray(values, np.float64) if needs_copy(values) else values
    shape = (*values.shape[:mode], len(edges) - 1, *values.shape[mode + 1 :])
    rows = values.reshape(math.prod(shape[:mode]), values.shape[mode], -1)
    rows.flags.writeable = False  # or files that are mapped read-only would need a second compilation
    sums = np.zeros((2, len(rows) * shape[mode], rows.shape[2]))
    cuts = np.linspace(0, sums.shape[1], 2 + values.size // _THREAD_ENTRIES).astype(int).tolist()
    gaps = spread(lambda span: _add_windows(rows, edges, *span, *sums), list(itertools.pairwise(cuts)))
    return sums[: 1 + any(gaps)].reshape(-1, *shape)


@kernel
def _add_windows(
    rows: np.ndarray, edges: np.ndarray, first: int, last: int, sums: np.ndarray, missing: np.ndarray
) -> bool:
    """Rows `first` to `last` - 1 of the sums: plain ones, until a NaN shows that entries need a look."""
    gaps, width, flat = False, np.uint64(rows.shape[2]), rows.reshape(-1)
    i, window = divmod(first, len(edges) - 1)
    for out in range(np.uint64(first), np.uint64(last)):
        start = np.uint64(i * rows.shape[1] + edges[window])
        stop = start + np.uint64(edges[window + 1] - edges[window])
        if not gaps:
            if width == 1:
                sums[out, 0] = _sum(flat, start, stop)
            else:
                for j in range(start, stop):
                    for k in range(width):
                        sums[out, k] += flat[j * width + k]
            for k in range(width):
                gaps |= sums[out, k] != sums[out, k]
        if gaps:
            sums[out] = 0
            for j in range(start, stop):
                for k in range(width):
                    value = flat[j * width + k]
                    sums[out, k] += value if value == value else 0.0
                    missing[out, k] += value != value
        i, window = (i, window + 1) if window + 2 < len(edges) else (i + 1, 0)
    return gaps


@kernel
def _sum(values: np.ndarray, at: int, stop: int) -> float:
    """In four running sums, so that no addition waits for the one before. Unsigned indices can't wrap."""
    a = b = c = d = 0.0
    while at + np.uint64(4) <= stop:
        a += values[at]
        b += values[at + np.uint64(1)]
        c += values[at + np.uint64(2)]
        d += values[at + np.uint64(3)]
        at += np.uint64(4)  # type: ignore[assignment]
    for k in range(at, stop):
        a += values[k]
    return (a + b) + (c + d)
