"""Sets of slices as bitmaps with ranks. At two bits a slice, one of millions stays in the cache."""

import numpy as np

from tensorthaw.kernels.jit import kernel


def renumbered(indices: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted set of `indices`, which lie below `size`, and where each stands in it."""
    indices = np.require(indices, np.int64, ["C", "W"])
    words, before = _bitmap(indices, size)
    places = _ranks(indices, words, before, -1)
    members = np.empty(before[-1], np.int64)
    members[places] = indices
    return members, places


def places_in(members: np.ndarray, indices: np.ndarray, size: int, absent: int) -> np.ndarray:
    """Where each of `indices` stands in the sorted set `members`, or `absent`. All lie below `size`."""
    members, indices = (np.require(it, np.int64, ["C", "W"]) for it in (members, indices))
    return _ranks(indices, *_bitmap(members, size), absent)


def _bitmap(indices: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The set's words, and how many members lie before each and in all."""
    words = np.zeros(size // 64 + 1, np.uint64)
    _mark(indices, words)
    return words, np.append(0, np.cumsum(np.bitwise_count(words), dtype=np.int64))


@kernel
def _mark(indices: np.ndarray, words: np.ndarray) -> None:
    for index in indices:
        words[index >> 6] |= np.uint64(1) << np.uint64(index & 63)


@kernel
def _ranks(indices: np.ndarray, words: np.ndarray, before: np.ndarray, absent: int) -> np.ndarray:
    places = np.empty(len(indices), np.int64)
    for k, index in enumerate(indices):
        word, bit = words[index >> 6], np.uint64(1) << np.uint64(index & 63)
        lower, count = word & (bit - np.uint64(1)), 0
        while lower:  # LLVM makes one instruction of this
            lower &= lower - np.uint64(1)
            count += 1
        places[k] = before[index >> 6] + count if word & bit else absent
    return places
