"""Slow, obvious versions of what the granularity search computes."""

import numpy as np

from tensorthaw.granularity.drawing import draw
from tensorthaw.granularity.sample import sample_of


def count_score(expected, counts, mixture):
    """Of one window, given its rows."""
    parts, total = counts.sum(axis=0), counts.sum()
    spread = sum(part * np.log(part / total) for part in parts if part > 0)
    return (total + 1) * np.log((total + 1) / (expected.sum() + 1)) + mixture * spread


def squared_error(signal, edges):
    return sum(np.sum((rows - rows.mean(axis=0)) ** 2) for rows in np.split(signal, edges[1:-1]))


def best_edges(signal, penalty):
    """The windows with the least half squared error plus `penalty` each, by trying every last boundary."""
    best = [(0.0, [0])]
    for end in range(1, len(signal) + 1):
        options = (
            (best[first][0] + squared_error(signal[first:end], [0, 0]) / 2 + penalty, [*best[first][1], end])
            for first in range(end)
        )
        best.append(min(options))
    return best[-1][1]


def em_step(rows, values, factors, weights, lengths, priors):
    """One EM step of Poisson CP, entry by entry. `rows[k]` is each entry's row of factor k."""
    counts = [np.zeros_like(factor) for factor in factors]
    for entry, value in enumerate(values):
        parts = weights * np.prod(
            [factor[own[entry]] for factor, own in zip(factors, rows, strict=True)], axis=0
        )
        for count, own in zip(counts, rows, strict=True):
            count[own[entry]] += value * parts / parts.sum()
    totals, fitted = counts[0].sum(axis=0), []
    for count, length, (level, mixture) in zip(counts, lengths, priors, strict=True):
        seen = count.sum(axis=1, keepdims=True)
        rate = (seen + level) / (length[:, None] + level / totals.sum())
        density = rate * (count + mixture * totals / totals.sum()) / (seen + mixture)
        fitted.append(density / (length @ density))
    return fitted, totals


def ridge_rows(rows, others, values, count, ridge):
    """For each row, the ridge regression of its entries' values on their rows of `others`."""
    rank = others.shape[1]
    systems = (
        (
            np.vstack([others[rows == row], np.sqrt(ridge) * np.eye(rank)]),
            np.append(values[rows == row], [0] * rank),
        )
        for row in range(count)
    )
    return np.array([np.linalg.lstsq(*system)[0] for system in systems])


def most_matches(guesses, truths, reaches):
    """The largest number of pairs of a guess and a true boundary in reach, by trying them all."""
    if not truths:
        return 0
    best = most_matches(guesses, truths[1:], reaches[1:])
    for guess in guesses:
        if abs(guess - truths[0]) <= reaches[0]:
            best = max(best, 1 + most_matches([g for g in guesses if g != guess], truths[1:], reaches[1:]))
    return best


def sampled(x, mode=2):
    return sample_of(draw(x, [mode], 0)[0], 0)


def projections(array, factors, weights, edges, events):
    """Windows by five sets of cells by components, for an array of three modes of which time is the last."""
    table = np.zeros((len(edges) - 1, 5, factors[0].shape[1] + (not events)))
    for (i, j, k), value in np.ndenumerate(array):
        parts = factors[0][i] * factors[1][j]
        parts = parts * weights / (parts @ weights) if events else np.append(parts, 1)
        table[np.searchsorted(edges, k, "right") - 1, (i + j) % 5] += value * parts
    return table
