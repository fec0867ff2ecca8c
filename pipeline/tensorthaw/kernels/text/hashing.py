"""Dictionary encoding of texts, by a hash table that is probed in batches.

With a million different texts, each probe of a table misses the cache. Here the slots of a batch are fetched
before any is needed, and texts are compared only afterwards, so that those misses overlap too.
"""

from __future__ import annotations

import secrets

import numpy as np

from tensorthaw.kernels.jit import kernel
from tensorthaw.kernels.simd import prefetch

PADDING = 8
"""The bytes that must follow the last text, since texts are read a word at a time."""
_BATCH = 64
_FIRST_SLOTS = 2**21


def factorize(data: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the texts `data[offsets[k] : offsets[k + 1]]` in the order in which they first occur.

    Returns each text's number, and for each number its first text.
    """
    words = np.ndarray(len(data) - PADDING + 1, "<u8", data, strides=(1,))
    codes, firsts = np.empty((2, len(offsets) - 1), np.int32)
    slots = min(_FIRST_SLOTS, 2 ** (2 * len(codes) + _BATCH).bit_length())
    while True:
        # The result doesn't depend on the seed, and a secret one keeps crafted texts from colliding.
        seed = np.uint64(secrets.randbits(64))
        count = _number(words, offsets, seed, np.zeros(slots, np.uint64), codes, firsts)
        if count < 0:
            slots *= 4
        elif _are_equal(words, offsets, codes, firsts):  # or two texts had one hash
            return codes, firsts[:count]


@kernel
def _word(words: np.ndarray, at: int, stop: int) -> np.uint64:
    """The bytes from `at` on, up to eight of them and not beyond `stop`."""
    return words[np.uint64(at)] << np.uint64(8 * max(at + 8 - stop, 0))


@kernel
def _number(
    words: np.ndarray,
    offsets: np.ndarray,
    seed: np.uint64,
    table: np.ndarray,
    codes: np.ndarray,
    firsts: np.ndarray,
) -> int:
    """Number texts by their hashes, and return how many differ, or -1 if they crowd the table.

    A slot holds the high half of a hash, which is never 0, and a number.
    """
    mask, low, hashes = np.uint64(len(table) - 1), np.uint64(2**32 - 1), np.empty(_BATCH, np.uint64)
    count = 0
    for done in range(0, len(codes), _BATCH):
        size = min(_BATCH, len(codes) - done)
        if 3 * (count + size) > 2 * len(table):
            return -1
        for k in range(size):
            start, stop = offsets[done + k], offsets[done + k + 1]
            state = seed * np.uint64(2 * (stop - start) + 1)
            for at in range(start, stop, 8):
                state ^= _word(words, at, stop)
                state = (state ^ (state >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
                state = (state ^ (state >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
            hashes[k] = state = (state ^ (state >> np.uint64(32))) | np.uint64(1 << 63)
            prefetch(table, np.int64(state & mask))
        for k in range(size):
            slot = hashes[k] & mask
            while table[slot] ^ hashes[k] > low and table[slot] != 0:
                slot = (slot + np.uint64(1)) & mask
            if table[slot] == 0:
                table[slot], firsts[count] = hashes[k] & ~low | np.uint64(count), done + k
                count += 1
            codes[done + k] = table[slot] & low
    return count


@kernel
def _are_equal(words: np.ndarray, offsets: np.ndarray, codes: np.ndarray, firsts: np.ndarray) -> bool:
    """Whether each text is the first one of its number."""
    differences, others = np.uint64(0), np.empty(_BATCH, np.int64)
    for done in range(0, len(codes), _BATCH):
        size = min(_BATCH, len(codes) - done)
        for k in range(size):
            first, row = np.uint32(firsts[np.uint32(codes[done + k])]), done + k
            others[k] = offsets[first]
            differences |= np.uint64(offsets[first + 1] - others[k] - offsets[row + 1] + offsets[row])
        if differences:
            return False
        for k in range(size):
            start, stop = offsets[done + k], offsets[done + k + 1]
            shift = others[k] - start
            for at in range(start, stop, 8):
                differences |= _word(words, at, stop) ^ _word(words, at + shift, stop + shift)
    return differences == 0
