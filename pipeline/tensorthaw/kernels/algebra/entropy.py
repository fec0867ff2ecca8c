"""The entropy that two columns of counts lose when they are added."""

import math

import numpy as np
from numpy import ndarray

from tensorthaw.kernels.jit import kernel

_NEGLIGIBLE = 1e-4  # of a row's largest count


def pooling_gains(counts: ndarray) -> ndarray:
    """Above the diagonal: the sum over rows of h(a + b) - h(a) - h(b), where h(n) = n ln n.

    A term vanishes with either count, so a row costs only the square of the number of columns that it is in.
    """
    rank = counts.shape[1]
    gains = np.zeros((rank, rank))
    _add_gains(counts, _NEGLIGIBLE * counts.max(axis=1), np.empty(rank, np.int64), np.empty(rank), gains)
    return gains


@kernel
def _add_gains(counts: ndarray, least: ndarray, present: ndarray, own: ndarray, gains: ndarray) -> None:
    for row in range(len(counts)):
        used = 0
        for column in range(len(own)):
            count = counts[row, column]
            if count > least[row]:
                present[used], own[used] = column, count * math.log(count)
                used += 1
        for first in range(used):
            for second in range(first + 1, used):
                both = counts[row, present[first]] + counts[row, present[second]]
                gains[present[first], present[second]] += both * math.log(both) - own[first] - own[second]
