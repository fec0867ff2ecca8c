"""Each label's totals, over all time and in the bins of several partitions of it."""

import numpy as np

from tensorthaw.kernels.jit import kernel


@kernel
def add_histories(
    rows: np.ndarray, runs: np.ndarray, values: np.ndarray, bins: np.ndarray, totals: np.ndarray,
    histories: np.ndarray,
) -> None:  # fmt: skip
    """Add each value to the total of its row, and if that row has a history, to each of its run's `bins`."""
    for entry in range(len(values)):
        row, run, value = np.uint64(rows[entry]), np.uint64(runs[entry]), values[entry]
        totals[row] += value
        if rows[entry] < len(histories):
            for k in range(bins.shape[1]):
                histories[row, np.uint64(bins[run, k])] += value
