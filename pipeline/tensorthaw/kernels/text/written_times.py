"""Reading written times that share one layout, as those of a server's log do."""

import numpy as np

from tensorthaw.kernels.jit import kernel

DAY_BYTES = 18
"""The longest text of a day. At seven bits a character, it fits in two words."""
_BITS = 15
_HOUR = 3600 * 10**9


@kernel
def read_layout(
    data: np.ndarray,
    offsets: np.ndarray,
    ranges: np.ndarray,
    weights: np.ndarray,
    day_length: int,
    day: np.ndarray,
    nanoseconds: np.ndarray,
) -> np.ndarray:
    """Number the texts' days, which are their first `day_length` bytes, and add up the digits after them.

    Each later byte must be within its row of `ranges`, and counts with its two `weights`: towards the time of
    day, and towards the offset from UTC. A text that doesn't fit has the day -1.
    Returns the first row of each day.
    """
    keys, codes = np.zeros((2**_BITS, 2), np.uint64), np.full(2**_BITS, -1, np.int32)
    firsts, count = np.empty(2 ** (_BITS - 1), np.int64), 0
    for row in range(len(day)):
        day[row], start = -1, np.uint64(offsets[row])
        if offsets[row + 1] - offsets[row] != day_length + len(ranges):
            continue
        low, high, wrong = np.uint64(0), np.uint64(0), False
        for k in range(day_length):
            byte = np.uint64(data[start + np.uint64(k)])
            low, high = low << np.uint64(7) | byte, high << np.uint64(7) | low >> np.uint64(57)
            wrong |= bool(byte > np.uint64(127))
        clock, offset = 0, 0
        for k in range(len(ranges)):
            code = np.int64(data[start + np.uint64(day_length + k)])
            digit = code - ranges[k, 0]
            wrong |= (digit < 0) | (code > ranges[k, 1])
            clock, offset = clock + digit * weights[k, 0], offset + digit * weights[k, 1]
        if wrong or clock >= 24 * _HOUR or abs(offset) >= 24 * _HOUR:
            continue
        mixed = (low ^ low >> np.uint64(29) ^ high << np.uint64(17)) * np.uint64(0x9E3779B97F4A7C15)
        slot = mixed >> np.uint64(64 - _BITS)
        while codes[slot] >= 0 and (keys[slot, 0] != low or keys[slot, 1] != high):
            slot = (slot + np.uint64(1)) & np.uint64(2**_BITS - 1)
        if codes[slot] < 0 and count < len(firsts):
            keys[slot, 0], keys[slot, 1], codes[slot], firsts[count] = low, high, count, row
            count += 1
        day[row], nanoseconds[row] = codes[slot], clock - offset
    return firsts[:count]
