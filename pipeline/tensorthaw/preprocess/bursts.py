"""Damping bursts: repeated rows, a message to everybody, a scan of a network.

A Poisson model takes each event for independent evidence, and so spends its components on such bursts.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorthaw import engine
from tensorthaw.kernels.cells.entries import sort_order

_NEIGHBOURS = (1, 2, 3, 7, 14)  # periods before and after: of days, they include the same day of the week
_HEADROOM = 4.0
_FEWEST_PERIODS = 8
_PART = 2**16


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

    def of_cells(entries: np.ndarray) -> _Cells:
        groups, cells, when, totals = _totals(
            [it[entries] for it in labels], periods[entries], counts[entries]
        )
        return _Cells(entries, groups, cells, when, totals, _limited(cells, when, totals))

    def kept_of_labels(mode: int) -> np.ndarray:
        by_label, label, period, sums = _totals(
            [np.concatenate([it.labels[mode] for it in parts])], when, damped
        )
        return (_limited(label, period, sums) / sums)[by_label]

    def scale(k: int) -> None:
        part, own = parts[k], slice(*ends[k : k + 2])
        weights = np.min([it[own] for it in kept], axis=0, initial=1.0) if kept else 1.0
        scaled[part.entries] = counts[part.entries] * (part.damped * weights / part.totals)[part.groups]

    parts = engine.map_threads(of_cells, _by_ranges(labels[0]))
    when, damped = np.concatenate([it.periods for it in parts]), np.concatenate([it.damped for it in parts])
    kept = engine.map_threads(kept_of_labels, range(len(labels) if len(labels) > 1 else 0))
    scaled, ends = np.empty(len(counts)), np.cumsum([0, *(len(it.totals) for it in parts)])
    engine.map_threads(scale, range(len(parts)))
    return scaled


class _Cells(NamedTuple):
    """The `totals` of some `entries` by their cells' `labels` and `periods`, as `_totals` gives them."""

    entries: np.ndarray
    groups: np.ndarray
    labels: list[np.ndarray]
    periods: np.ndarray
    totals: np.ndarray
    damped: np.ndarray


def _by_ranges(labels: np.ndarray) -> list[np.ndarray]:
    """The entries of each of some ranges of labels, in order. A range's arrays should fit the cache."""
    sizes = np.bincount(labels)
    ranges = ((np.cumsum(sizes) - sizes) // max(_PART, len(labels) // 255 + 1)).astype(np.uint8)
    ends = np.cumsum(np.bincount(ranges, sizes)).astype(np.int64)
    return [part for part in np.split(np.argsort(ranges[labels], kind="stable"), ends) if len(part)]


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
    series = np.zeros(len(totals), np.int64)
    np.cumsum(np.any([mode[1:] != mode[:-1] for mode in labels], axis=0), out=series[1:])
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
