"""Drawing entries by their importance."""

import numpy as np
from numpy import ndarray

from tensorthaw.kernels.jit import kernel


@kernel
def draw_entries(
    coords: ndarray, values: ndarray, weights: tuple, least: float, jitter: ndarray, taken: ndarray,
    scaled: ndarray,
) -> int:  # fmt: skip
    """Fill `taken` with the positions drawn and `scaled` with their values over their chances; count them.

    An entry's chance is `least` plus its magnitude times its slices' `weights`. Chances are laid end to end,
    and each unit of that line has one mark, placed by `jitter`.
    """
    count, unit, line, mark = 0, 0, 0.0, jitter[0]
    for entry in range(len(values)):
        chance = abs(values[entry])
        for k in range(len(weights)):
            chance *= weights[k][np.uint64(coords[k, entry])]
        chance += least
        share = 1.0
        if chance < 1:
            line += chance
            if line <= mark:
                continue
            share = 0.0
            while line > mark:
                share, unit = share + 1 / chance, unit + 1
                mark = unit + jitter[unit % len(jitter)]
        taken[count], scaled[count] = entry, values[entry] * share
        count += 1
    return count
