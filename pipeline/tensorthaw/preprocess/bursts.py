"""Damping bursts: repeated rows, a message to everybody, a scan of a network.

A Poisson model takes each event for independent evidence, and so spends its components on such bursts.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorthaw.kernels.entries import sort_order

_NEIGHBOURS = (1, 2, 3, 7, 14)  # periods before and after: of days, they include the same day of the week
_HEADROOM = 4.0
_FEWEST_PERIODS = 8


def damp_bursts(labels: Sequence[np.ndarray], periods: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The counts of events, scaled down where they far exceed what is usual around that time.

    A cell's total in a period stays as it is up to a few times its second largest total in the periods
    nearby, plus one. The excess counts by its logarithm. The same limit then applies to each label's total,
    which catches a burst that is spread over many cells. Poisson counts of a steady rate, however high, are
    left nearly unchanged, and so is a change that lasts three periods.

    Parameters
    ----------
    labels
        For each mode other than time, the entries' indices.
    periods
        The period of each entry, such as its day, numbered from 0.
    counts
        The entries' values, in events.
    """
    if not len(labels) or not len(counts) or np.ptp(periods) + 1 < _FEWEST_PERIODS:
        return counts
    groups, cells, when, totals = _totals(labels, periods, counts)
    damped = _limited(cells, when, totals)
    weights = np.ones(len(damped))
    for mode in cells if len(cells) > 1 else ():
        by_label, label, period, sums = _totals([mode], when, damped)
        kept = _limited(label, period, sums) / sums
        np.minimum(weights, kept[by_label], out=weights)
    return counts * (damped * weights / totals)[groups]


def _totals(
    labels: Sequence[np.ndarray], periods: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray], np.ndarray, np.ndarray]:
    """Each entry's combination of labels and period; and the combinations' labels, periods and sums.

    They are numbered in the order of their labels and then their period.
    """
    columns = [*labels, periods]
    sizes = [int(column.max()) + 1 for column in columns]
    if math.prod(sizes) <= len(counts):  # a table is quicker than a sort
        keys = np.ravel_multi_index(columns, sizes)
        used = np.bincount(keys) > 0
        groups, columns = (np.cumsum(used) - 1)[keys], list(np.unravel_index(np.flatnonzero(used), sizes))
    else:
        order, starts = sort_order(columns, sizes)
        groups, firsts = np.empty(len(order), np.int64), order[starts]
        groups[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(order)))
        columns = [column[firsts] for column in columns]
    return groups, columns[:-1], columns[-1], np.bincount(groups, counts)


def _limited(labels: Sequence[np.ndarray], periods: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Totals that are sorted by labels and then period, each limited by those of its labels nearby."""
    series = np.cumsum(np.any([np.diff(mode, prepend=-1) for mode in labels], axis=0))
    keys = series * (periods.max() + 1 + max(_NEIGHBOURS)) + periods
    large, limited = np.flatnonzero(totals > 1), totals.copy()
    largest, second = np.zeros((2, len(large)))
    for offset in (sign * distance for distance in _NEIGHBOURS for sign in (-1, 1)):
        wanted = keys[large] + offset
        at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        neighbours = totals[at] * (keys[at] == wanted)
        second, largest = np.maximum(second, np.minimum(largest, neighbours)), np.maximum(largest, neighbours)
        unsettled = totals[large] > _HEADROOM * second + 1
        large, largest, second = large[unsettled], largest[unsettled], second[unsettled]
    limit = _HEADROOM * second + 1
    limited[large] = limit + np.log1p(totals[large] - limit)
    return limited
