"""The search for windows under `costs.score`: merge what gains too little, and move what is left."""

import numpy as np
from numpy import ndarray

from tensorthaw.kernels.jit import kernel
from tensorthaw.kernels.series.costs import score

_PLACES = 12  # tried for a boundary in one scan; a longer range is scanned again around its best place


@kernel
def gain(sums: ndarray, first: int, at: int, end: int, mixture: float) -> float:
    """What a boundary `at` adds to the window from `first` to `end`."""
    return score(sums, first, at, mixture) + score(sums, at, end, mixture) - score(sums, first, end, mixture)


@kernel
def _best_place(sums: ndarray, first: int, at: int, end: int, mixture: float) -> tuple[int, float]:
    """Where the boundary `at` had best lie, and what it gains there."""
    best = score(sums, first, at, mixture) + score(sums, at, end, mixture)
    low, high = first + 1, end
    while True:
        stride = (high - low + _PLACES - 1) // _PLACES
        for place in range(low, high, stride):
            if place == at:
                continue
            value = score(sums, first, place, mixture) + score(sums, place, end, mixture)
            if value > best + 1e-9:
                best, at = value, place
        if stride == 1:
            return at, best - score(sums, first, end, mixture)
        low, high = max(first + 1, at - 2 * stride), min(end, at + 2 * stride)


@kernel
def thin(
    sums: ndarray, mixture: float, penalty: float, edges: ndarray, gains: ndarray, stale: ndarray
) -> int:
    """Drop and move boundaries, in place, until each gains at least `penalty`. Returns how many edges stay.

    `gains[k]` is what `edges[k]` adds between its neighbours, unless `stale[k]`. Both carry over to the next
    call, so a rising series of penalties only works where something has changed.
    """
    count, dropped = len(edges), True
    while dropped:
        for k in range(1, count - 1):
            if stale[k]:
                place, gains[k] = _best_place(sums, edges[k - 1], edges[k], edges[k + 1], mixture)
                if place != edges[k]:
                    edges[k], stale[k - 1], stale[k + 1] = place, True, True
                    if k > 1:
                        gains[k - 1] = gain(sums, edges[k - 2], edges[k - 1], place, mixture)
                stale[k] = False
        kept, dropped, beside, waited = 1, False, False, False
        for k in range(1, count - 1):
            # Of two weak neighbours the weaker goes, since the other may be strong without it. Waiting only
            # once in a row keeps a steady slope of gains from losing one boundary a sweep.
            weak = gains[k] < penalty and not beside
            waited = weak and not waited and k < count - 2 and gains[k + 1] < gains[k]
            if weak and not waited:
                stale[kept - 1] = dropped = beside = True
            else:
                edges[kept], gains[kept], stale[kept] = edges[k], gains[k], stale[k] or beside
                kept, beside = kept + 1, False
        edges[kept], count = edges[count - 1], kept + 1
    return count


def cluster(windows: ndarray, order: ndarray, mixture: float, penalty: float, apart: bool) -> ndarray:
    """A group for each row of `windows`, which are sums over neighbouring windows, taken in that `order`.

    Each joins the group that it costs least to join, which if they are kept `apart` is no neighbour's. If
    that costs `penalty` or more, it starts a new one.
    """
    groups, pair = np.full(len(windows) + 1, -1), np.zeros((3, windows.shape[1]))
    _cluster(windows, order, mixture, penalty, apart, np.zeros(windows.shape), pair, groups)
    return groups[:-1]


@kernel
def _cluster(
    windows: ndarray, order: ndarray, mixture: float, penalty: float, apart: bool, sums: ndarray,
    pair: ndarray, groups: ndarray,
) -> None:  # fmt: skip
    count = 0
    for k in order:
        groups[k], least = count, penalty
        for group in range(count):
            for column in range(windows.shape[1]):
                pair[1, column] = sums[group, column]
                pair[2, column] = sums[group, column] + windows[k, column]
            cost = gain(pair, np.intp(0), np.intp(1), np.intp(2), mixture)
            if cost < least and not (apart and (group == groups[k - 1] or group == groups[k + 1])):
                groups[k], least = group, cost
        for column in range(windows.shape[1]):
            sums[groups[k], column] += windows[k, column]
        count += groups[k] == count
