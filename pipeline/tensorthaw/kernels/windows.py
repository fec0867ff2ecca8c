"""Sums of a dense array over windows of one mode."""

import math

import numpy as np

from tensorthaw.kernels.jit import kernel


def window_sums(values: np.ndarray, edges: np.ndarray, mode: int) -> np.ndarray:
    """A stack of the observed entries' sums in float64 and, only if any is NaN, the counts of those."""
    if values.flags.fnc:
        return np.moveaxis(window_sums(values.T, edges, values.ndim - 1 - mode).T, -1, 0)
    values = np.ascontiguousarray(values, np.float32 if values.dtype == np.float32 else np.float64)
    shape = (*values.shape[:mode], len(edges) - 1, *values.shape[mode + 1 :])
    rows = values.reshape(math.prod(shape[:mode]), values.shape[mode], -1)
    rows.flags.writeable = False  # or files that are mapped read-only would need a second compilation
    sums = np.zeros((2, len(rows), shape[mode], rows.shape[2]))
    gaps = _add_windows(rows, edges, sums[0], sums[1])
    return sums[: 1 + gaps].reshape(-1, *shape)


@kernel
def _add_windows(rows: np.ndarray, edges: np.ndarray, sums: np.ndarray, missing: np.ndarray) -> bool:
    """Plain sums first. Only a window whose sum shows a NaN is gone through again."""
    gaps, width = False, rows.shape[2]
    for i in range(len(rows)):
        line = rows[i].reshape(-1)
        for window in range(len(edges) - 1):
            start, stop = edges[window], edges[window + 1]
            if width == 1:
                total = sums[i, window, 0] = _sum(line[start:stop])
            else:
                out = sums[i, window]
                for j in range(start, stop):
                    row = rows[i, j]
                    for k in range(width):
                        out[k] += row[k]
                total = _sum(out)
            if total == total:
                continue
            gaps, out, absent = True, sums[i, window], missing[i, window]
            out[:] = 0
            for j in range(start, stop):
                row = rows[i, j]
                for k in range(width):
                    out[k] += row[k] if row[k] == row[k] else 0.0
                    absent[k] += row[k] != row[k]
    return gaps


@kernel
def _sum(values: np.ndarray) -> float:
    """In four running sums, so that no addition waits for the one before."""
    a = b = c = d = 0.0
    for k in range(len(values) // 4):
        a += values[4 * k]
        b += values[4 * k + 1]
        c += values[4 * k + 2]
        d += values[4 * k + 3]
    for k in range(len(values) // 4 * 4, len(values)):
        a += values[k]
    return (a + b) + (c + d)
