"""The units that a gather needs, file by file, and the copying of their entries into the result."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tensorthaw.grid import edges, strides
from tensorthaw.kernels.jit import kernel
from tensorthaw.store.dense.layout import Layout


class GatherPlan:
    """The units that hold the sub-tensor on `indices`, numbered so that those of a file are neighbours.

    The files are every combination of one of `files[mode]` a mode, in row-major order, and `file` has each
    unit's number among them. A unit's `slot` is its number within its file, and rises with the unit's own.
    """

    def __init__(self, indices: Sequence[np.ndarray], layout: Layout) -> None:
        cuts = [edges(index, side) for index, side in zip(indices, layout.unit, strict=True)]
        units = [index[cut[:-1]] // side for index, cut, side in zip(indices, cuts, layout.unit, strict=True)]
        per_file = [file // unit for file, unit in zip(layout.file, layout.unit, strict=True)]
        files, slots = zip(*map(np.divmod, units, per_file), strict=True)
        self.files = [list(dict.fromkeys(file.tolist())) for file in files]
        ranks = [np.searchsorted(each, file) for each, file in zip(self.files, files, strict=True)]

        file = _outer_sum(ranks, strides([len(each) for each in self.files]))
        slot = _outer_sum(slots, layout.strides(per_file) if layout.raw else strides(per_file))
        self._numbers = np.argsort(file * math.prod(per_file) + slot, kind="stable")
        self.file, self.slot = file[self._numbers], slot[self._numbers]
        self.placed = np.zeros(len(self.file), bool)

        # The kernel takes all modes' lists as one, joined end to end.
        lengths = [len(index) for index in indices]
        self._counts = np.array([len(each) for each in units])
        self._cuts = np.concatenate(
            [cut + at for cut, at in zip(cuts, itertools.accumulate([0, *lengths]), strict=False)]
        )
        modes = zip(indices, layout.unit, layout.strides(layout.unit), strict=True)
        self._within = np.concatenate(
            [index % side * stride for index, side, stride in modes], dtype=np.int64
        )
        self._target = np.concatenate(
            [np.arange(n) * step for n, step in zip(lengths, strides(lengths), strict=True)]
        )

    def place(self, units: np.ndarray, entries: np.ndarray, result: np.ndarray) -> None:
        """Copy into `result` what it needs of `entries`, which are those `units`, one after another."""
        bits = f"u{result.itemsize}"  # a copy needs no more than the width, so fewer versions are compiled
        source = entries.view(bits).reshape(len(units), -1)
        source.flags.writeable = False
        numbers, self.placed[units] = self._numbers.take(units), True
        _place(
            source, numbers, self._counts, self._cuts, self._within, self._target, result.view(bits).ravel()
        )


def _outer_sum(parts: Sequence[np.ndarray], weights: Sequence[int] | np.ndarray) -> np.ndarray:
    """The weighted sum of every combination of one value a mode, in row-major order."""
    total = np.zeros(1, np.int64)
    for part, weight in zip(parts, weights, strict=True):
        total = np.add.outer(total, part * weight).ravel()
    return total


@kernel
def _place(
    source: np.ndarray,
    numbers: np.ndarray,
    counts: np.ndarray,
    cuts: np.ndarray,
    within: np.ndarray,
    target: np.ndarray,
    result: np.ndarray,
) -> None:
    last = len(counts) - 1
    first, stop, at = np.empty_like(counts), np.empty_like(counts), np.empty_like(counts)
    for unit in range(len(numbers)):
        number, base = numbers[unit], len(cuts)
        for mode in range(last, -1, -1):
            base -= counts[mode] + 1
            first[mode] = at[mode] = cuts[base + number % counts[mode]]
            stop[mode] = cuts[base + number % counts[mode] + 1]
            number //= counts[mode]
        start, length = first[last], stop[last] - first[last]
        contiguous = within[start + length - 1] - within[start] == length - 1
        # The last two modes have plain loops, and the others are counted through like an odometer's wheels.
        rows = range(first[last - 1], stop[last - 1]) if last else range(1)
        mode = 0
        while mode >= 0:
            plane, goal = 0, target[start]
            for mode in range(last - 1):
                plane += within[at[mode]]
                goal += target[at[mode]]
            for row in rows:
                read, write = (plane + within[row], goal + target[row]) if last else (plane, goal)
                # Unsigned positions spare the check for negative ones, which would prevent vectorising.
                if contiguous:
                    read += within[start]
                    for step in range(length):
                        result[np.uint64(write + step)] = source[unit, np.uint64(read + step)]
                else:
                    for step in range(length):
                        result[write + step] = source[unit, read + within[start + step]]
            mode = last - 2
            while mode >= 0:
                at[mode] += 1
                if at[mode] < stop[mode]:
                    break
                at[mode] = first[mode]
                mode -= 1
