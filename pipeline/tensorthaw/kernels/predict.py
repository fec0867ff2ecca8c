"""Passes over a list of entries for a CP model whose factors are stacked in one table (see `lanes`).

`rows[e]` holds entry e's row in each factor. Other windows are just other rows, so nothing is summed or
sorted to try them; and a kernel is compiled once for each width, whatever the tensor's order.
"""

import numpy as np
from numpy import ndarray

from tensorthaw.kernels.jit import kernel
from tensorthaw.kernels.lanes import dot, load, multiply_add, splat, store

MAX_RANK = 16


def width(rank: int) -> int:
    return 8 if rank <= 8 else MAX_RANK


@kernel
def look_up(codes: ndarray, source: int, places: ndarray, first: int, rows: ndarray, column: int) -> None:
    """rows[:, column] = first + places[codes[:, source]]"""
    for entry in range(len(rows)):
        rows[entry, np.uint64(column)] = first + places[codes[entry, np.uint64(source)]]


@kernel
def expected_counts(
    values: ndarray,
    rows: ndarray,
    table: ndarray,
    weights: ndarray,
    into: ndarray,
    counts: ndarray,
    tag: tuple,
) -> None:
    """Share each value among the components as the model does, and add the shares to its rows `into`."""
    zero, one = splat(0.0, tag), splat(1.0, tag)
    for entry in range(len(values)):
        parts = load(weights, 0, tag)
        for k in range(rows.shape[1]):
            parts = multiply_add(parts, load(table, rows[entry, k], tag), zero)
        ratio = splat(values[entry] / (dot(parts, one) + 1e-300), tag)
        for k in range(into.shape[1]):
            row = into[entry, k]
            store(counts, row, multiply_add(parts, ratio, load(counts, row, tag)))


@kernel
def densities(
    counts: ndarray, starts: ndarray, lengths: ndarray, idle: ndarray, priors: ndarray,
    table: ndarray, weights: ndarray, tag: tuple,
) -> None:  # fmt: skip
    """From expected counts, each component's total, and its density in each row of each factor.

    Factor k owns rows `starts[k]` to `starts[k + 1]` - 1, and expects `idle[k]` events outside them. A row's
    total is drawn toward the mean rate by `priors[k, 0]` events, and its mixture toward the mean one by
    `priors[k, 1]`.
    """
    zero, one = splat(0.0, tag), splat(1.0, tag)
    totals = zero
    for row in range(starts[0], starts[1]):
        totals = totals + load(counts, row, tag)
    events = dot(totals, one)
    for k in range(len(idle)):
        level, mixture = priors[k, 0], priors[k, 1]
        mean = multiply_add(totals, splat(mixture / events, tag), zero)
        mass = multiply_add(totals, splat(idle[k] / events, tag), zero)
        for row in range(starts[k], starts[k + 1]):
            own = load(counts, row, tag)
            seen = dot(own, one)
            rate = (seen + level) / ((lengths[row] + level / events) * (seen + mixture))
            own = multiply_add(own + mean, splat(rate, tag), zero)
            store(table, row, own)
            mass = multiply_add(own, splat(lengths[row], tag), mass)
        store(weights, 0, mass)
        for r in range(weights.shape[1]):
            weights[0, r] = 1 / (weights[0, r] + 1e-300)
        for row in range(starts[k], starts[k + 1]):
            store(table, row, multiply_add(load(table, row, tag), load(weights, 0, tag), zero))
    store(weights, 0, totals)


@kernel
def predictions(rows: ndarray, table: ndarray, weights: ndarray, out: ndarray, tag: tuple) -> None:
    """The model's value at each entry."""
    zero, one = splat(0.0, tag), splat(1.0, tag)
    for entry in range(len(out)):
        parts = load(weights, 0, tag)
        for k in range(rows.shape[1]):
            parts = multiply_add(parts, load(table, rows[entry, k], tag), zero)
        out[entry] = dot(parts, one)


@kernel
def normal_equations(
    values: ndarray,
    rows: ndarray,
    table: ndarray,
    into: ndarray,
    grams: ndarray,
    targets: ndarray,
    tag: tuple,
) -> None:
    """Add up, for each row of one factor, the least squares of its entries on the product of the others.

    `into` has one column, and `grams` is rows by rank by width.
    """
    zero, rank, scratch = splat(0.0, tag), grams.shape[1], np.empty((1, grams.shape[2]))
    for entry in range(len(values)):
        parts = splat(1.0, tag)
        for k in range(rows.shape[1]):
            parts = multiply_add(parts, load(table, rows[entry, k], tag), zero)
        row = np.int64(into[entry, 0])
        store(targets, row, multiply_add(parts, splat(values[entry], tag), load(targets, row, tag)))
        store(scratch, 0, parts)
        for r in range(rank):
            at = row * rank + r
            store(grams, at, multiply_add(parts, splat(scratch[0, r], tag), load(grams, at, tag)))
