"""Grouping time-sorted entries by a 64-bit key, and their sums in sliding windows and in bins.

The kernels are plain loops over arrays that their callers make, which keeps their compilation short.
"""

import numpy as np

from tensorthaw.kernels.jit import kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ODD = np.uint64(0xD6E8FEB86659FD93)


def keys_of(coords: np.ndarray) -> np.ndarray:
    """A hash of each column of indices, which for one row is the index itself."""
    keys = np.array(coords[0], np.int64, order="C", copy=len(coords) > 1 or None).view(np.uint64)
    for row in coords[1:]:
        keys *= _ODD
        keys += row.astype(np.int64, copy=False).view(np.uint64)
    return keys


def number_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each key's number in the order of first appearance, where each first appears, and their hash table."""
    slots = np.full(2 << len(keys).bit_length(), -1, np.int32)
    numbers, firsts = np.empty(len(keys), np.int32), np.empty(len(keys), np.int64)
    count = _number(keys, slots, _shift(slots), np.empty_like(keys), numbers, firsts)
    return numbers, firsts[:count], slots


def find_keys(known: np.ndarray, slots: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The position of each key among the distinct `known` ones, whose hash table is `slots`, or -1."""
    _find(known, slots, _shift(slots), keys, found := np.empty(len(keys), np.int32))
    return found


def _shift(slots: np.ndarray) -> np.uint64:
    return np.uint64(65 - len(slots).bit_length())


@kernel
def _number(
    keys: np.ndarray,
    slots: np.ndarray,
    shift: np.uint64,
    known: np.ndarray,
    numbers: np.ndarray,
    firsts: np.ndarray,
) -> int:
    count, mask = 0, np.uint64(len(slots) - 1)
    for at in range(len(keys)):
        slot = (keys[at] * _GOLDEN) >> shift
        while slots[slot] >= 0 and known[slots[slot]] != keys[at]:
            slot = (slot + np.uint64(1)) & mask
        if slots[slot] < 0:
            slots[slot], firsts[count], known[count] = count, at, keys[at]
            count += 1
        numbers[at] = slots[slot]
    return count


@kernel
def _find(known: np.ndarray, slots: np.ndarray, shift: np.uint64, keys: np.ndarray, out: np.ndarray) -> None:
    mask = np.uint64(len(slots) - 1)
    for at in range(len(keys)):
        slot = (keys[at] * _GOLDEN) >> shift
        while slots[slot] >= 0 and known[slots[slot]] != keys[at]:
            slot = (slot + np.uint64(1)) & mask
        out[at] = slots[slot]


class Runs:
    """The entries of `count` groups, summed by group and time: each group is a run of *occasions*.

    `starts` has each group's first occasion, and `of_entry` each entry's. `sums` are the cumulative amounts.
    """

    def __init__(self, groups: np.ndarray, count: int, times: np.ndarray, amounts: np.ndarray) -> None:
        self.starts, self.of_entry = np.zeros(count + 2, np.int32), np.empty(len(groups), np.int32)
        self.times, self.sums = np.empty(len(groups), np.int64), np.zeros(len(groups) + 1)
        last = np.empty(count, np.int64)
        _sum_occasions(groups, times, amounts, last, self.starts, self.of_entry, self.times, self.sums)
        self.starts = self.starts[:-1]

    def peaks(self, reaches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each group's largest sums within each of `reaches` of an occasion, and that occasion's time.

        Both have the shape (2, reaches + 1, groups): occasions and then amounts; last is the whole group.
        """
        shape = 2, len(reaches) + 1, len(self.starts) - 1
        peaks, centres = np.empty(shape, np.float32), np.empty(shape, np.int64)
        peaks[0], peaks[1] = np.diff(self.starts), np.diff(self.sums[self.starts])
        centres[:] = self.times[self.starts[:-1]]
        _window_peaks(self.starts, self.times, self.sums, reaches, peaks, centres)
        return peaks, centres

    def ratios(self, reaches: np.ndarray, usual: np.ndarray) -> np.ndarray:
        """For each entry, the largest ratio of its group's amount around it to `usual`, and at least 1.

        `usual` has a row for each of `reaches` and then one for the whole group, and a column a group.
        """
        whole = np.maximum(np.diff(self.sums[self.starts]) / usual[-1], 1).astype(np.float32)
        ratios = np.repeat(whole, np.diff(self.starts))
        _window_ratios(self.starts, self.times, self.sums, reaches, usual, ratios)
        return ratios.take(self.of_entry)


@kernel
def _sum_occasions(
    groups: np.ndarray,
    times: np.ndarray,
    amounts: np.ndarray,
    last: np.ndarray,
    starts: np.ndarray,
    of_entry: np.ndarray,
    at: np.ndarray,
    sums: np.ndarray,
) -> None:
    """A counting sort. At first `of_entry` holds whether an entry starts an occasion."""
    for entry in range(len(groups)):
        group = groups[entry]
        of_entry[entry] = (starts[group + 2] == 0) | (last[group] != times[entry])
        starts[group + 2] += of_entry[entry]
        last[group] = times[entry]
    for group in range(len(last)):
        starts[group + 2] += starts[group + 1]
    for entry in range(len(groups)):
        starts[groups[entry] + 1] += of_entry[entry]
        of_entry[entry] = occasion = starts[groups[entry] + 1] - 1
        at[occasion] = times[entry]
        sums[occasion + 1] += amounts[entry]
    for occasion in range(starts[-1]):
        sums[occasion + 1] += sums[occasion]


@kernel
def _window_peaks(
    starts: np.ndarray,
    at: np.ndarray,
    sums: np.ndarray,
    reaches: np.ndarray,
    peaks: np.ndarray,
    centres: np.ndarray,
) -> None:
    for width in range(len(reaches)):
        for group in range(len(starts) - 1):
            first, stop = np.int64(starts[group]), np.int64(starts[group + 1])
            if at[stop - 1] - at[first] <= reaches[width]:
                continue
            low, high, most, largest = first, first, np.int64(0), 0.0
            for k in range(first, stop):
                while at[low] < at[k] - reaches[width]:
                    low += 1
                while high < stop and at[high] <= at[k] + reaches[width]:
                    high += 1
                if high - low > most:
                    most, centres[0, width, group] = high - low, at[k]
                if sums[high] - sums[low] > largest:
                    largest, centres[1, width, group] = sums[high] - sums[low], at[k]
            peaks[0, width, group], peaks[1, width, group] = most, largest


@kernel
def _window_ratios(
    starts: np.ndarray,
    at: np.ndarray,
    sums: np.ndarray,
    reaches: np.ndarray,
    usual: np.ndarray,
    ratios: np.ndarray,
) -> None:
    for width in range(len(reaches)):
        for group in range(len(starts) - 1):
            first, stop = np.int64(starts[group]), np.int64(starts[group + 1])
            low, high, scale = first, first, 1 / usual[width, group]
            for k in range(first, stop):
                while at[low] < at[k] - reaches[width]:
                    low += 1
                while high < stop and at[high] <= at[k] + reaches[width]:
                    high += 1
                ratios[k] = max(ratios[k], (sums[high] - sums[low]) * scale)


@kernel
def add_to_series(
    labels: np.ndarray,
    of_label: np.ndarray,
    times: np.ndarray,
    amounts: np.ndarray,
    edges: np.ndarray,
    last: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the entries between each two `edges` to a row of `sums`: each series' distinct times, and amount.

    `of_label` has a row of series for each of the entries' `labels`, and -1 for none. Its last row stands for
    all higher labels, and for the label -1. `last` has the time at which each series was last added to.
    """
    highest = np.uint64(len(of_label) - 1)
    for row in range(len(edges) - 1):
        for at in range(np.uint64(edges[row]), np.uint64(edges[row + 1])):
            label = min(np.uint64(labels[at]), highest)
            for kind in range(of_label.shape[1]):
                if of_label[label, kind] >= 0:
                    series = np.uint64(of_label[label, kind])
                    sums[row, 0, series] += times[at] != last[series]
                    sums[row, 1, series] += amounts[at]
                    last[series] = times[at]


def bucket_limits(keys: np.ndarray, limits: np.ndarray, least: float) -> np.ndarray:
    """Hash buckets, each with `least` and the `limits` of the `keys` that fall in it."""
    size = 2**12 << (len(keys) >> 11).bit_length()
    buckets = (keys * _GOLDEN) >> np.uint64(65 - size.bit_length())
    return (least + np.bincount(buckets.view(np.int64), limits, size)).astype(np.float32)


def raise_to_loads(
    keys: np.ndarray, amounts: np.ndarray, edges: np.ndarray, limits: np.ndarray, loads: np.ndarray
) -> None:
    """Raise an entry's load to the ratio of its bucket's amount to its limit, where that is over 1.

    The amounts are summed between each two `edges`.
    """
    _raise_to_loads(keys, amounts, edges, limits, limits.copy(), _shift(limits), loads)


@kernel
def _raise_to_loads(
    keys: np.ndarray,
    amounts: np.ndarray,
    edges: np.ndarray,
    limits: np.ndarray,
    left: np.ndarray,
    shift: np.uint64,
    loads: np.ndarray,
) -> None:
    for k in range(len(edges) - 1):
        first, stop, is_over = np.uint64(edges[k]), np.uint64(edges[k + 1]), False
        for at in range(first, stop):
            bucket = (keys[at] * _GOLDEN) >> shift
            left[bucket] -= np.float32(amounts[at])
            is_over |= left[bucket] < 0
        if is_over:
            for at in range(first, stop):
                bucket = (keys[at] * _GOLDEN) >> shift
                if left[bucket] < 0:
                    loads[at] = max(loads[at], 1 - left[bucket] / limits[bucket])
        if 8 * (stop - first) > len(limits):
            for at in range(np.uint64(len(limits))):
                left[at] = limits[at]
        else:
            for at in range(first, stop):
                bucket = (keys[at] * _GOLDEN) >> shift
                left[bucket] = limits[bucket]


@kernel
def add_columns(sums: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    """Add each column of `values` to that one of `sums` which `columns` names, unless that is -1."""
    for row in range(len(sums)):
        for at in range(len(columns)):
            if columns[at] >= 0:
                sums[row, columns[at]] += values[row, at]
