"""Scores on held-out folds: their standard errors, and the one-standard-error rule that chooses by them."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

Average = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def mean_and_error(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean, and that mean's standard error, which is 0 for a single row."""
    return table.mean(axis=0), table.std(axis=0) / math.sqrt(max(len(table) - 1, 1))


def median_and_error(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and that median's standard error from the median absolute deviation."""
    median = np.median(table, axis=0)
    return median, 1.253 * 1.483 * np.median(np.abs(table - median), axis=0) / math.sqrt(len(table))


def standard_error_rule(
    scores: np.ndarray, errors: float = 1.0, negligible: float = 0.0, average: Average = mean_and_error
) -> int:
    """The first candidate within so many standard `errors` of the best, or within a `negligible` gap.

    `scores` is folds by candidates, simplest first, and higher is better. The errors are those of the paired
    differences, since a fold that is hard for one candidate is hard for all.
    """
    best = int(np.argmax(average(scores)[0]))
    gap, error = average(scores[:, [best]] - scores)
    return int(np.argmax(gap <= np.maximum(errors * error, negligible)))
