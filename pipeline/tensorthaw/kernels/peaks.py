"""Grouping time-sorted entries by a 64-bit key, and their sums in sliding windows."""

import numpy as np

from tensorthaw.kernels.jit import kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ODD = np.uint64(0xD6E8FEB86659FD93)


def keys_of(coords: np.ndarray) -> np.ndarray:
    """A hash of each column of indices. Two columns of a billion collide with a chance of under 3%."""
    keys = coords[0].astype(np.int64, copy=len(coords) > 1).view(np.uint64)
    for row in coords[1:]:
        keys *= _ODD
        keys += row.astype(np.int64, copy=False).view(np.uint64)
    return keys


def number_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each key's number in the order of first appearance, where each first appears, and their hash table."""
    slots = np.full(2 << len(keys).bit_length(), -1, np.int32)
    return *_number(keys, slots, _shift(slots)), slots


def find_keys(known: np.ndarray, slots: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The position of each key among the distinct `known` ones, whose hash table is `slots`, or -1."""
    return _find(known, slots, _shift(slots), keys)


def _shift(slots: np.ndarray) -> np.uint64:
    return np.uint64(65 - len(slots).bit_length())


@kernel
def _number(keys: np.ndarray, slots: np.ndarray, shift: np.uint64) -> tuple[np.ndarray, np.ndarray]:
    numbers, firsts, count = np.empty(len(keys), np.int32), np.empty(len(keys), np.int64), 0
    distinct, mask = np.empty_like(keys), np.uint64(len(slots) - 1)
    for at, key in enumerate(keys):
        slot = (key * _GOLDEN) >> shift
        while slots[slot] >= 0 and distinct[slots[slot]] != key:
            slot = (slot + np.uint64(1)) & mask
        if slots[slot] < 0:
            slots[slot], firsts[count], distinct[count] = count, at, key
            count += 1
        numbers[at] = slots[slot]
    return numbers, firsts[:count]


@kernel
def _find(known: np.ndarray, slots: np.ndarray, shift: np.uint64, keys: np.ndarray) -> np.ndarray:
    rows, mask = np.empty(len(keys), np.int32), np.uint64(len(slots) - 1)
    for at, key in enumerate(keys):
        slot = (key * _GOLDEN) >> shift
        while slots[slot] >= 0 and known[slots[slot]] != key:
            slot = (slot + np.uint64(1)) & mask
        rows[at] = slots[slot]
    return rows


@kernel
def _by_group(groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable counting sort: the entries' order, and where each group starts in it."""
    starts, order = np.zeros(count + 2, np.int32), np.empty(len(groups), np.int32)
    for group in groups:
        starts[group + 2] += 1
    for group in range(count):
        starts[group + 2] += starts[group + 1]
    for at, group in enumerate(groups):
        order[starts[group + 1]] = at
        starts[group + 1] += 1
    return order, starts[:-1]


@kernel
def window_peaks(
    groups: np.ndarray, count: int, times: np.ndarray, amounts: np.ndarray, reaches: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The largest sums of each group within each of `reaches` of one of its entries, and those entries.

    Both have the shape (2, reaches + 1, groups): distinct times and then amounts; last is the whole group.
    """
    order, starts = _by_group(groups, count)
    peaks = np.zeros((2, len(reaches) + 1, count), np.float32)
    centres = np.empty(peaks.shape, np.int32)
    at, first, sums = np.empty_like(times), np.empty_like(order), np.zeros(len(times) + 1)
    for group in range(count):
        size = 0
        for entry in order[starts[group] : starts[group + 1]]:
            if not size or times[entry] != at[size - 1]:
                at[size], first[size], sums[size + 1] = times[entry], entry, sums[size]
                size += 1
            sums[size] += amounts[entry]
        for width in range(len(reaches) + 1):
            peaks[0, width, group], peaks[1, width, group] = size, sums[size]
            centres[0, width, group] = centres[1, width, group] = first[0]
            if width == len(reaches) or at[size - 1] - at[0] <= reaches[width]:
                continue
            low, high, most, largest = 0, 0, 0, 0.0
            for k in range(size):
                while at[low] < at[k] - reaches[width]:
                    low += 1
                while high < size and at[high] <= at[k] + reaches[width]:
                    high += 1
                if high - low > most:
                    most, centres[0, width, group] = high - low, first[k]
                if sums[high] - sums[low] > largest:
                    largest, centres[1, width, group] = sums[high] - sums[low], first[k]
            peaks[0, width, group], peaks[1, width, group] = most, largest
    return peaks, centres


@kernel
def local_ratios(
    groups: np.ndarray, times: np.ndarray, amounts: np.ndarray, reaches: np.ndarray, usual: np.ndarray
) -> np.ndarray:
    """For each entry, the largest ratio of its group's amount around it to `usual`, and at least 1.

    `usual` has a row for each of `reaches` and then one for the whole group, and a column a group.
    """
    order, starts = _by_group(groups, usual.shape[1])
    ratios, sorted_ratios = np.empty(len(times), np.float32), np.empty(len(times), np.float32)
    at, sums = np.empty_like(times), np.zeros(len(times) + 1)
    for group in range(usual.shape[1]):
        entries = order[starts[group] : starts[group + 1]]
        size = len(entries)
        for k, entry in enumerate(entries):
            at[k], sums[k + 1] = times[entry], sums[k] + amounts[entry]
        sorted_ratios[:size] = max(sums[size] / usual[-1, group], 1)
        for width, reach in enumerate(reaches):
            low, high, scale = 0, 0, 1 / usual[width, group]
            for k in range(size):
                while at[low] < at[k] - reach:
                    low += 1
                while high < size and at[high] <= at[k] + reach:
                    high += 1
                sorted_ratios[k] = max(sorted_ratios[k], (sums[high] - sums[low]) * scale)
        for k, entry in enumerate(entries):
            ratios[entry] = sorted_ratios[k]
    return ratios


@kernel
def add_to_series(
    series: np.ndarray, bins: np.ndarray, times: np.ndarray, amounts: np.ndarray, sums: np.ndarray
) -> None:
    """Add entries to `sums` (bins, series, 2): their distinct times and their amounts.

    Each row of `series` names one for each entry, or has -1.
    """
    last = np.full(sums.shape[1], np.iinfo(np.int64).min)
    for at, time in enumerate(times):
        own = sums[bins[at]]
        for row in range(len(series)):
            if series[row, at] >= 0:
                column = np.uint32(series[row, at])
                own[column, 0] += time != last[column]
                own[column, 1] += amounts[at]
                last[column] = time


def bucket_sums(keys: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """For each entry, the amount of all whose keys share its hash bucket: at least its own key's."""
    buckets = np.zeros(1 << len(keys).bit_length(), np.float32)
    return _bucket_sums(keys, amounts, buckets, _shift(buckets))


@kernel
def _bucket_sums(keys: np.ndarray, amounts: np.ndarray, buckets: np.ndarray, shift: np.uint64) -> np.ndarray:
    sums = np.empty(len(keys), np.float32)
    for at, key in enumerate(keys):
        buckets[(key * _GOLDEN) >> shift] += amounts[at]
    for at, key in enumerate(keys):
        sums[at] = buckets[(key * _GOLDEN) >> shift]
    return sums


@kernel
def add_columns(sums: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    """Add each column of `values` to that one of `sums` which `columns` names, unless that is -1."""
    for row in range(len(sums)):
        for at, column in enumerate(columns):
            if column >= 0:
                sums[row, column] += values[row, at]
