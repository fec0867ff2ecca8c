"""A narrow product of dense data together with its sum of squares."""

import numpy as np
from numpy import ndarray, uint64

from tensorthaw.kernels.algebra.dense import strided_product
from tensorthaw.kernels.jit import kernel

_CACHED = 2**14  # entries that are still in the cache after their product
_LANES = 256


@kernel
def product_and_squares(data: ndarray, table: ndarray, out: ndarray, tag: tuple) -> float:
    """out = `data`, as a row-major matrix, times `table`, and the sum of its squares, all in float64."""
    depth, sums = len(table), np.zeros(_LANES)
    step = max(_CACHED // depth // 4, 1) * 4
    for first in range(0, len(out), step):
        piece = data[first * depth : (first + step) * depth]
        strided_product(piece, depth, 1, table, out[first : first + step], tag)
        for start in range(0, len(piece), _LANES):
            # Separate sums, since the compiler may not reorder a single one to vectorise it.
            for k in range(uint64(min(_LANES, len(piece) - start))):
                sums[k] += np.float64(piece[uint64(start) + k]) ** 2
    return sums.sum()
