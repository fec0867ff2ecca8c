"""The entropy that two columns of counts lose when they are added."""

import numpy as np
from numpy import ndarray

from tensorthaw.kernels.jit import kernel

_NEGLIGIBLE = 1e-4  # of a row's largest count


@kernel
def pooling_gains(counts: ndarray) -> ndarray:
    """Above the diagonal: the sum over rows of h(a + b) - h(a) - h(b), where h(n) = n ln n.

    A term vanishes with either count, so a row costs only the square of the number of columns that it is in.
    """
    rank = counts.shape[1]
    gains, present, own = np.zeros((rank, rank)), np.empty(rank, np.int64), np.empty(rank)
    for row in counts:
        used, least = 0, _NEGLIGIBLE * row.max()
        for column in range(rank):
            if row[column] > least:
                present[used], own[used] = column, row[column] * np.log(row[column])
                used += 1
        for first in range(used):
            for second in range(first + 1, used):
                both = row[present[first]] + row[present[second]]
                gains[present[first], present[second]] += both * np.log(both) - own[first] - own[second]
    return gains
