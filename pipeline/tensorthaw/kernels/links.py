"""Linking events into bursts.

A walk goes through `order`, in which cell c's entries are `starts[c]` to `starts[c + 1]` - 1, in time.
Entry e lies in the `turn[e]`-th occupied slice, at whose end `clock` slices and `seen` entries have passed.
"""

import numpy as np
from numpy import ndarray

from tensorthaw.kernels.jit import kernel

_CHANCE = 0.1  # two events are linked if fewer than this many of their kind were due between them
_CLOCK_CHANCE = 0.02  # the same by the mean rate, which takes no account of busy and quiet times
_RUN = 6.0  # a cell that is always busy is one endless burst, and is cut after about this many events


@kernel
def neighbours(
    order: ndarray, starts: ndarray, turn: ndarray, clock: ndarray, seen: ndarray
) -> tuple[int, float]:
    """How often a cell is occupied in two slices running, and how often chance would have it."""
    repeats, by_chance = 0, 0.0
    for cell in range(len(starts) - 1):
        share = (starts[cell + 1] - starts[cell]) / len(order)
        for k in range(starts[cell], starts[cell + 1]):
            now = turn[order[k]]
            then = turn[order[k + 1]] if k + 1 < starts[cell + 1] else -1
            if then != now and now + 1 < len(clock) and clock[now + 1] == clock[now] + 1:
                repeats += then == now + 1
                by_chance += min(share * (seen[now + 1] - seen[now]), 1.0)
    return repeats, by_chance


@kernel
def chains(
    order: ndarray, starts: ndarray, turn: ndarray, clock: ndarray, seen: ndarray, weights: ndarray,
    reach: int, phases: ndarray,
) -> tuple[ndarray, ndarray, ndarray, ndarray]:  # fmt: skip
    """Link each cell's entries that are within `reach` slices, or closer than chance would have them.

    Gives each entry its chain's first entry; each first entry its chain's number of occupied slices, and
    the number that was due over that time; and each entry the weight that is usual in a slice of its cell.
    """
    head, usual = np.empty(len(order), np.int64), np.empty(len(order))
    lengths, due = np.zeros(len(order)), np.zeros(len(order))
    for cell in range(len(starts) - 1):
        size, total = starts[cell + 1] - starts[cell], 0.0
        for k in range(starts[cell], starts[cell + 1]):
            total += weights[order[k]]
        share, rate = size / len(order), min(size / clock[-1], 1.0)
        first = last = run = -1
        for k in range(starts[cell], starts[cell + 1]):
            entry = order[k]
            now = turn[entry]
            gap, within = clock[now] - clock[last], int(rate * clock[now] / _RUN + phases[cell])
            close = gap <= reach or share * (seen[now] - seen[last]) < _CHANCE or rate * gap < _CLOCK_CHANCE
            if within != run or not close:
                first, gap = entry, 1
            lengths[first] += now != last
            due[first] += rate * gap
            # Only in a cell that is seldom empty is a large value many separate events.
            head[entry], usual[entry], last, run = first, total / size * rate**2, now, within
    return head, lengths, due, usual


@kernel
def join_openings(
    heads: ndarray, turn: ndarray, crowd: ndarray, label: ndarray, shares: ndarray, leader: ndarray
) -> None:
    """Give `heads` of one slice and one label the leader of their first, if chance would seldom pair them."""
    first, count = np.empty(len(shares), np.int64), np.zeros(len(shares))
    start = 0
    while start < len(heads):
        end, now = start, turn[heads[start]]
        while end < len(heads) and turn[heads[end]] == now:
            own = label[heads[end]]
            if count[own] == 0:
                first[own] = heads[end]
            count[own] += 1
            end += 1
        for k in range(start, end):
            own = label[heads[k]]
            if shares[own] * (crowd[now] - count[own] + 1) < _CHANCE:
                leader[heads[k]] = leader[first[own]]
        for k in range(start, end):
            count[label[heads[k]]] = 0
        start = end
