"""Products of dense arrays with factors."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy import ndarray, uint64

from tensorthaw.kernels.algebra import simd
from tensorthaw.kernels.algebra.simd import UNIT, load, multiply_add, prefetch, splat, store
from tensorthaw.kernels.jit import kernel


def khatri_rao(factors: Sequence[ndarray], width: int) -> ndarray:
    """The elementwise products of every combination of one row a factor, the last varying fastest."""
    return functools.reduce(_paired, factors) if factors else _ones(width)


@kernel
def _paired(left: ndarray, right: ndarray) -> ndarray:
    out = simd.table(len(left) * len(right), left.shape[1])
    for i in range(len(left)):
        for j in range(len(right)):
            for r in range(left.shape[1]):
                out[uint64(i * len(right) + j), r] = left[i, r] * right[j, r]
    return out


@functools.cache
def _ones(width: int) -> ndarray:
    return np.ones((1, width))


@functools.cache
def panel(width: int) -> tuple[int, ...]:
    """The tag of the columns that these kernels take at a time. Four rows of 12 fill AVX2's registers."""
    return simd.tag(12 if width % 12 == 0 else 8 if width % 8 == 0 else 4)


@kernel
def strided_product(data: ndarray, across: int, along: int, table: ndarray, out: ndarray, tag: tuple) -> None:
    """out[i] = the sum over n of `data[i * across + n * along] * table[n]`, in float64 whatever the data.

    BLAS first copies both matrices into a layout of its own, which for a narrow table takes longer than
    the product. This reads the data once, where it lies, for four rows of `out` at a time.
    """
    panels, last = table.shape[1] // (UNIT * len(tag)), len(out) - 1
    if along == 1:
        depth, lead, pace = 512 if panels > 1 else 2048, 8 * min(across, 1024), 4
    else:
        # Lines that lie a multiple of 4 KiB apart compete for the eight places of one set of the cache.
        depth = 8 if along % 512 == 0 else 32 if along >= 1024 else 64
        lead, pace = 32 if along >= 1024 else depth * along, along
    for first in range(0, len(table), depth):
        for i in range(0, len(out), 4):
            j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
            for p in range(panels):
                a = b = c = d = splat(0.0, tag)
                if first:
                    a, b = load(out, i * panels + p, tag), load(out, j * panels + p, tag)
                    c, d = load(out, k * panels + p, tag), load(out, m * panels + p, tag)
                ahead = i * across + first * along + lead
                for n in range(uint64(first), uint64(min(first + depth, len(table)))):
                    prefetch(data, ahead)
                    ahead += pace
                    row, at = load(table, n * uint64(panels) + uint64(p), tag), n * uint64(along)
                    a = multiply_add(row, splat(np.float64(data[at + uint64(i * across)]), tag), a)
                    b = multiply_add(row, splat(np.float64(data[at + uint64(j * across)]), tag), b)
                    c = multiply_add(row, splat(np.float64(data[at + uint64(k * across)]), tag), c)
                    d = multiply_add(row, splat(np.float64(data[at + uint64(m * across)]), tag), d)
                store(out, i * panels + p, a)
                store(out, j * panels + p, b)
                store(out, k * panels + p, c)
                store(out, m * panels + p, d)


@kernel
def contract(partial: ndarray, before: ndarray, after: ndarray, out: ndarray, tag: tuple) -> None:
    """out[i] = the sum over a and b of before[a] * partial[a, i, b] * after[b], elementwise."""
    panels, zero = out.shape[1] // (UNIT * len(tag)), splat(0.0, tag)
    for a in range(len(before)):
        for i in range(len(out)):
            first = (a * len(out) + i) * len(after)
            for p in range(panels):
                inner = zero
                for b in range(len(after)):
                    terms = load(partial, (first + b) * panels + p, tag)
                    inner = multiply_add(terms, load(after, b * panels + p, tag), inner)
                total = load(out, i * panels + p, tag) if a else zero
                store(out, i * panels + p, multiply_add(inner, load(before, a * panels + p, tag), total))


def mode_product(data: ndarray, matrix: ndarray, mode: int) -> ndarray:
    """`data` with `mode` contracted against the rows of `matrix`, with no transposed copy of `data`."""
    before, after = data.shape[:mode], data.shape[mode + 1 :]
    if math.prod(after) == 1:
        product = data.reshape(-1, data.shape[mode]) @ matrix
    else:
        product = matrix.T @ data.reshape(math.prod(before), data.shape[mode], -1)
    return product.reshape(*before, matrix.shape[1], *after)
