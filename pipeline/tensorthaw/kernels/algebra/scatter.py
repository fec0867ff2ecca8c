"""Sums over entries as they lie, for products too few to repay sorting them."""

import numpy as np
from numpy import ndarray

from tensorthaw.kernels.algebra.simd import UNIT, load, prefetch, splat, store
from tensorthaw.kernels.jit import kernel

_AHEAD, _LINE = 16, 8  # in entries, and in numbers


@kernel
def add_products(
    first: int, last: int, coords: ndarray, values: ndarray, mode: int, tables: tuple, out: ndarray,
    tag: tuple,
) -> None:  # fmt: skip
    """Add to each entry's row of `out` its value times its rows of the other modes' `tables`."""
    width, final = UNIT * len(tag), last - 1
    for entry in range(np.uint64(first), np.uint64(last)):
        soon = np.uint64(min(int(np.int64(entry)) + _AHEAD, final))
        for line in range(0, width, _LINE):
            prefetch(out, coords[np.uint64(mode), soon] * width + line)
            for k in range(len(tables)):
                prefetch(tables[k], coords[np.uint64(k + (k >= mode)), soon] * width + line)
        terms, row = splat(values[entry], tag), coords[np.uint64(mode), entry]
        for k in range(len(tables)):
            terms = terms * load(tables[k], coords[np.uint64(k + (k >= mode)), entry], tag)
        store(out, row, load(out, row, tag) + terms)
