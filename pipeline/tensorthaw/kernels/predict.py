"""Passes over a list of entries for a CP model whose factors are stacked in one table (see `lanes`).

`rows[e]` holds entry e's row in each factor. Other windows are just other rows, so nothing is summed or
sorted to try them.
"""

import numpy as np
from numpy import ndarray

from tensorthaw.kernels.jit import kernel
from tensorthaw.kernels.simd import dot, load, multiply_add, splat, store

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
    values: ndarray, starts: ndarray, rows: ndarray, table: ndarray, weights: ndarray,
    codes: ndarray, firsts: tuple, labels: ndarray,
    into: ndarray, counts: ndarray, label_counts: ndarray, tag: tuple,
) -> None:  # fmt: skip
    """Share each value among the components as the model does, and add up the shares.

    Run r, of entries `starts[r]` to `starts[r + 1]` - 1, has `rows[r]` of `table` in common, and its shares
    go to rows `into[r]` of `counts`. The last columns of `codes` are each entry's own labels. The k-th has
    rows `firsts[k]` to `firsts[k + 1]` - 1 of `labels`, and of `label_counts` unless that is empty.
    """
    zero, one = splat(0.0, tag), splat(1.0, tag)
    skipped = codes.shape[1] - (len(firsts) - 1)
    for run in range(len(into)):
        common, total = load(weights, 0, tag), zero
        for k in range(rows.shape[1]):
            common = common * load(table, rows[run, k], tag)
        for entry in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            parts = one
            for k in range(len(firsts) - 1):
                parts = parts * load(labels, firsts[k] + codes[entry, np.uint64(skipped + k)], tag)
            ratio = splat(values[entry] / (dot(parts, common) + 1e-300), tag)
            total = multiply_add(parts, ratio, total)
            if len(label_counts):
                parts = parts * common
                for k in range(len(firsts) - 1):
                    row = firsts[k] + codes[entry, np.uint64(skipped + k)]
                    store(label_counts, row, multiply_add(parts, ratio, load(label_counts, row, tag)))
        for k in range(into.shape[1]):
            store(counts, into[run, k], multiply_add(total, common, load(counts, into[run, k], tag)))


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
        mean = totals * splat(mixture / events, tag)
        mass = totals * splat(idle[k] / events, tag)
        for row in range(starts[k], starts[k + 1]):
            own = load(counts, row, tag)
            seen = dot(own, one)
            rate = (seen + level) / ((lengths[row] + level / events) * (seen + mixture))
            own = (own + mean) * splat(rate, tag)
            store(table, row, own)
            mass = multiply_add(own, splat(lengths[row], tag), mass)
        store(weights, 0, mass)
        for r in range(weights.shape[1]):
            weights[0, r] = 1 / (weights[0, r] + 1e-300)
        for row in range(starts[k], starts[k + 1]):
            store(table, row, load(table, row, tag) * load(weights, 0, tag))
    store(weights, 0, totals)


@kernel
def predictions(rows: ndarray, table: ndarray, weights: ndarray, out: ndarray, tag: tuple) -> None:
    """The model's value at each entry."""
    one = splat(1.0, tag)
    for entry in range(len(out)):
        parts = load(weights, 0, tag)
        for k in range(rows.shape[1]):
            parts = parts * load(table, rows[entry, k], tag)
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
    rank, scratch = grams.shape[1], np.empty((1, grams.shape[2]))
    for entry in range(len(values)):
        parts = splat(1.0, tag)
        for k in range(rows.shape[1]):
            parts = parts * load(table, rows[entry, k], tag)
        row = np.int64(into[entry, 0])
        store(targets, row, multiply_add(parts, splat(values[entry], tag), load(targets, row, tag)))
        store(scratch, 0, parts)
        for r in range(rank):
            at = row * rank + r
            store(grams, at, multiply_add(parts, splat(scratch[0, r], tag), load(grams, at, tag)))
