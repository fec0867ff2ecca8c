"""Damping bursts: repeated rows, a message to everybody, a scan of a network.

A Poisson model takes each event for independent evidence, and so spends its components on such bursts.
"""

from __future__ import annotations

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
    order, starts, totals = _totals(labels, periods, counts)
    cells, when = [mode[order[starts]] for mode in labels], periods[order[starts]]
    damped = _limited(cells, when, totals)
    weights = np.ones(len(damped))
    for mode in cells if len(cells) > 1 else ():
        by_label, firsts, sums = _totals([mode], when, damped)
        kept = _limited([mode[by_label[firsts]]], when[by_label[firsts]], sums) / sums
        np.minimum(weights, _spread(kept, by_label, firsts), out=weights)
    return counts * _spread(damped * weights / totals, order, starts)


def _totals(
    labels: Sequence[np.ndarray], periods: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The entries' order by labels and then period, where each combination starts in it, and its sum."""
    columns = [*labels, periods]
    order, starts = sort_order(columns, [column.max() + 1 for column in columns])
    return order, starts, np.add.reduceat(counts[order], starts)


def _spread(values: np.ndarray, order: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each entry, the value of its combination."""
    spread = np.empty(len(order))
    spread[order] = np.repeat(values, np.diff(starts, append=len(order)))
    return spread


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
