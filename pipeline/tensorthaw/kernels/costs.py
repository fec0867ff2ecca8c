"""What a window is worth: its log-likelihood, up to terms that no choice of windows changes.

`sums[k]` adds up the signal's first k rows. Column 0 is exposure, and the others are components.
"""

import math

from numpy import ndarray, uint64

from tensorthaw.kernels.jit import kernel

SQUARES = -1.0
"""As `mixture`, asks for the score of measurements."""


@kernel
def score(sums: ndarray, first: int, end: int, mixture: float) -> float:
    """Of rows `first` to `end` - 1: for counts, the rate's score plus `mixture` times the mixture's."""
    low, high = uint64(first), uint64(end)  # unsigned, or each look-up would test for a negative index
    exposure = sums[high, 0] - sums[low, 0]
    total = spread = 0.0
    if mixture == SQUARES:
        for r in range(uint64(1), uint64(sums.shape[1])):
            total += (sums[high, r] - sums[low, r]) ** 2
        return total / (2 * exposure) if exposure > 0 else 0.0
    for r in range(uint64(1), uint64(sums.shape[1])):
        count = sums[high, r] - sums[low, r]
        if count > 0:
            total += count
            spread += count * math.log(count)
    # One event of prior keeps a lone event in a very short slice from passing for a very high rate.
    rate = (total + 1) * math.log((total + 1) / (exposure + 1))
    return rate + mixture * (spread - total * math.log(total)) if total > 0 else rate
