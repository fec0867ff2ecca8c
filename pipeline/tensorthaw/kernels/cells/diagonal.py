"""Sums of a sparse tensor's entries on the diagonal of two modes, and off it."""

import numpy as np

from tensorthaw.kernels.jit import kernel

_MIXER = np.uint64(0x9E3779B97F4A7C15)


@kernel
def sketch_diagonal(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, places: np.ndarray, bits: int
) -> tuple[np.ndarray, np.ndarray]:
    """The entries' number, total and squared norm, and a count sketch of their pairs in 2 ** `bits` buckets.

    Row 0 of each is of the entries whose row is `places[column]`, and row 1 of the others.
    """
    sums, sketches = np.zeros((2, 3)), np.zeros((2, 1 << bits))
    for k in range(len(values)):
        value, off = values[k], int(rows[k] != places[columns[k]])
        mixed = np.uint64(rows[k] * len(places) + columns[k] + 1) * _MIXER
        mixed = ((mixed ^ (mixed >> np.uint64(31))) * _MIXER) >> np.uint64(63 - bits)
        sketches[off, mixed >> np.uint64(1)] += value * (1.0 - 2.0 * (mixed & np.uint64(1)))
        sums[off, 0] += 1
        sums[off, 1] += value
        sums[off, 2] += value * value
    return sums, sketches
