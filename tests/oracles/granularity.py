"""Slow, obvious versions of what the granularity search computes."""

import numpy as np


def count_score(expected, counts, mixture):
    """Of one window, given its rows of events by component and of the events that a steady rate expects."""
    parts, due, total = counts.sum(axis=0), expected.sum(axis=0), counts.sum()
    spread = sum(n * np.log((n / total) / (e / due.sum())) for n, e in zip(parts, due, strict=True) if n > 0)
    return (total + 1) * np.log((total + 1) / (due.sum() + 1)) + mixture * spread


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


def most_matches(guesses, truths, reaches):
    """The largest number of pairs of a guess and a true boundary in reach, by trying them all."""
    if not truths:
        return 0
    best = most_matches(guesses, truths[1:], reaches[1:])
    for guess in guesses:
        if abs(guess - truths[0]) <= reaches[0]:
            best = max(best, 1 + most_matches([g for g in guesses if g != guess], truths[1:], reaches[1:]))
    return best


def hidden_deviance(counts, blocks, edges, folds=5):
    """What a series loses on hidden blocks at the rate of the rest of their windows, less at its mean."""
    fold = (np.searchsorted(blocks, np.arange(len(counts)), "right") - 1) % folds
    window, total = np.searchsorted(edges, np.arange(len(counts)), "right") - 1, 0.0
    for k, count in enumerate(counts):
        rate, mean = counts[(window == window[k]) & (fold != fold[k])].mean(), counts.mean()
        total += 2 * (rate - mean - count * np.log(rate / mean))
    return total
