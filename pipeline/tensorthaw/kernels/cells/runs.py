"""Sorting and summing entries that are already in order along their last mode, a slice at a time."""

from collections.abc import Sequence

import numpy as np

from tensorthaw.kernels.cells.entries import summed
from tensorthaw.kernels.jit import kernel

_INSERTION, _DIGIT = 48, 9  # longer runs are sorted by radix, so many bits at a time


def summed_by_slices(
    coords: np.ndarray, values: np.ndarray, shape: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """As `entries.summed`. It overwrites `coords`."""
    bits = np.array([int(size - 1).bit_length() for size in shape[:-1]], np.int64)
    if bits.sum() > 62:
        return summed(coords, values, shape)
    sums = np.array(values, np.float64)
    count = _sum_runs(coords, sums, bits)
    if count < len(sums):
        flat = coords.reshape(-1)
        for mode in range(1, len(coords)):
            flat[mode * count : (mode + 1) * count] = coords[mode, :count]
        coords = flat[: len(coords) * count].reshape(len(coords), count)
    return coords, sums[:count]


@kernel
def _sum_runs(coords: np.ndarray, values: np.ndarray, bits: np.ndarray) -> int:
    """Leave the sums at the front, and return their number."""
    last, keys = coords[-1], np.zeros(len(values), np.int64)
    for mode, width in enumerate(bits):
        for at, index in enumerate(coords[mode]):
            keys[at] = (keys[at] << width) | index
    start = done = 0
    while start < len(values):
        stop, slice_ = start + 1, last[start]
        while stop < len(values) and last[stop] == slice_:
            stop += 1
        if stop - start > _INSERTION:
            _radix_sort(keys[start:stop], values[start:stop], bits.sum())
        else:
            for at in range(start + 1, stop):
                key, value, place = keys[at], values[at], at
                while place > start and keys[place - 1] > key:
                    keys[place], values[place] = keys[place - 1], values[place - 1]
                    place -= 1
                keys[place], values[place] = key, value
        while start < stop:
            key, total = keys[start], 0.0
            while start < stop and keys[start] == key:
                total += values[start]
                start += 1
            keys[done], values[done], last[done] = key, total, slice_
            done += total != 0
    for mode in range(len(bits) - 1, -1, -1):
        column, width = coords[mode], bits[mode]
        for at in range(done):
            column[at] = keys[at] & ((1 << width) - 1)
            keys[at] >>= width
    return done


@kernel
def _radix_sort(keys: np.ndarray, values: np.ndarray, bits: int) -> None:
    given, others = (keys, values), (np.empty_like(keys), np.empty_like(values))
    places, mask = np.empty(1 << _DIGIT, np.int64), (1 << _DIGIT) - 1
    for shift in range(0, bits + -bits % (2 * _DIGIT), _DIGIT):  # an even number of moves
        places[:] = 0
        for key in given[0]:
            places[(key >> min(shift, 63)) & mask] += 1
        before = np.int64(0)
        for digit, count in enumerate(places):
            places[digit] = before
            before += count
        for at, key in enumerate(given[0]):
            own = (key >> min(shift, 63)) & mask
            others[0][places[own]], others[1][places[own]] = key, given[1][at]
            places[own] += 1
        given, others = others, given
