"""The lasting changes in a course, and the words for a change."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_STOPPED = 50.0  # the ratio beyond which the lesser rate counts as none


@dataclass(frozen=True)
class Change:
    """The row `at` which it comes, and the mean of each column before it and after it."""

    at: int
    before: np.ndarray
    after: np.ndarray


def lasting_changes(levels: np.ndarray, lengths: np.ndarray, count: int, positive: bool) -> list[Change]:
    """Up to `count` changes in the rows of `levels`, by binary segmentation, with the segments' means.

    A row lasts for its length. The cost is the Poisson deviance for `positive` rates, and else squared error.
    """
    ends, sums = np.append(0, np.cumsum(lengths)), _running_sums(levels, lengths)

    def mean(first: np.ndarray | int, after: np.ndarray | int) -> np.ndarray:
        return (sums[after] - sums[first]) / np.expand_dims(ends[after] - ends[first], -1)

    def score(first: np.ndarray | int, after: np.ndarray | int) -> np.ndarray:
        means = mean(first, after)
        terms = means * (np.log(means.clip(1e-300)) if positive else means)
        return terms.sum(axis=-1) * (ends[after] - ends[first])

    cuts = [0, len(levels)]
    for _ in range(min(count, len(levels) - 1)):
        gains = np.full(len(levels), -np.inf)
        for first, after in itertools.pairwise(cuts):
            inner = np.arange(first + 1, after)
            gains[inner] = score(first, inner) + score(inner, after) - score(first, after)
        cuts = sorted([*cuts, int(gains.argmax())])
    return [Change(at, mean(a, at), mean(at, b)) for a, at, b in zip(cuts, cuts[1:], cuts[2:], strict=False)]


def with_nearby_means(changes: Sequence[Change], levels: np.ndarray, lengths: np.ndarray) -> list[Change]:
    """The same changes, each between two stretches of one length: half of the way to the nearer other change.

    That is the step that a chart shows. Means over whole segments would count years of growth as part of it.
    """
    ends, sums = np.append(0, np.cumsum(lengths)), _running_sums(levels, lengths)
    cuts = ends[[0, *(it.at for it in changes), -1]]
    reaches = np.minimum(np.diff(cuts)[:-1], np.diff(cuts)[1:]) / 2
    places = cuts[1:-1, None] + reaches[:, None] * [-1, 0, 1]
    totals = np.diff(np.stack([np.interp(places, ends, column) for column in sums.T], axis=-1), axis=1)
    return [Change(it.at, *means) for it, means in zip(changes, totals / reaches[:, None, None], strict=True)]


def _running_sums(levels: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.vstack([np.zeros(levels.shape[1]), np.cumsum(levels * lengths[:, None], axis=0)])


def change_in_words(before: float, after: float, positive: bool = True) -> str:
    """Such as "fell by 40%". Levels that may be negative have no ratio."""
    if not positive:
        return "rose" if after > before else "fell"
    if after > _STOPPED * before:
        return "rose from next to nothing"
    if before > _STOPPED * after:
        return "all but stopped"
    if after >= 2 * before:
        return f"rose {after / before:.2g}-fold"
    return f"{'rose' if after > before else 'fell'} by {abs(after / before - 1):.0%}"
