"""A rate limit on each cell of an event log, so that a burst of repeats counts as about one event."""

import math

import numpy as np
from numpy import ndarray

from tensorthaw.kernels.jit import kernel

LONGEST_REACH = 2**12
_SLOTS = 8 * LONGEST_REACH  # of the cache of recent cells
_ORDINARY = 4.0  # times a cell's usual rate
_TAIL = 0.3  # the weight of the logarithm of a quiet cell's excess


def limit_rates(
    cells: ndarray, values: ndarray, firsts: ndarray, times: ndarray, usual: ndarray, reach: float
) -> ndarray:
    """The weights of entries that come slice by slice, where `cells` are hashes of their other modes.

    Slice k has the entries from `firsts[k]` on, and lasts from `times[0, k]` to `times[1, k]`. A cell may
    have one event in each `reach`, or a few times its usual rate if that is more, and the excess counts by
    its logarithm. `usual[cell % len(usual)]` is the cell's sum over a time of 1, and that length is a power
    of two.
    """
    weights = values.copy()
    keys, seen = np.zeros(_SLOTS, np.int64), np.full(_SLOTS, -np.inf)
    _limit_rates(cells, values, firsts, times, usual, reach, keys, seen, weights)
    return weights


@kernel
def _limit_rates(
    cells: ndarray, values: ndarray, firsts: ndarray, times: ndarray, usual: ndarray, reach: float,
    keys: ndarray, seen: ndarray, weights: ndarray,
) -> None:  # fmt: skip
    for k in range(len(firsts) - 1):
        start, end = times[0, k], times[1, k]
        for entry in range(firsts[k], firsts[k + 1]):
            cell, value = cells[entry], values[entry]
            gap = max(end - start, 1e-15)
            if gap < reach:  # only then do the cell's earlier events matter
                slot = (cell >> 32) & (_SLOTS - 1)
                gap = max(min(end - seen[slot], reach), gap) if keys[slot] == cell else reach
                keys[slot], seen[slot] = cell, end
            if gap < reach or value > 1:
                due = _ORDINARY * max(usual[cell & (len(usual) - 1)] - value, 0.0) * gap
                allowed = max(due, min(gap / reach, 1.0))
                if value > allowed:
                    unit = max(due, _TAIL * allowed)
                    weights[entry] = allowed + unit * math.log1p((value - allowed) / unit)


@kernel
def mix_in(cells: ndarray, indices: ndarray) -> None:
    """Add one mode's `indices` to the hashes of the entries' `cells`, which are unsigned."""
    for entry in range(len(cells)):
        mixed = (cells[entry] + np.uint64(indices[entry])) * np.uint64(0x9E3779B97F4A7C15)
        cells[entry] = mixed ^ (mixed >> np.uint64(29))
