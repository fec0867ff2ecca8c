"""Dictionary encoding of texts, by a hash table that is probed in batches.

With a million different texts, each probe of a table misses the cache, and so does each comparison with a
text seen before. Here a batch fetches what all its texts need before it uses any, so the misses overlap.
"""

from __future__ import annotations

import secrets

import numpy as np

from tensorthaw.kernels.algebra.simd import prefetch
from tensorthaw.kernels.jit import kernel

PADDING = 8
"""The bytes that must follow the last text, since texts are read a word at a time."""
_BATCH = 64
_FIRST_SLOTS = 2**21
_CROWDED, _COLLISION = -1, -2


def factorize(data: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Number the texts `data[offsets[k] : offsets[k + 1]]` in the order in which they first occur.

    Returns each text's number, and the data and the offsets of the different texts.
    """
    codes, kept, ends = np.empty(len(offsets) - 1, np.int32), np.empty_like(data), np.zeros_like(offsets)
    slots = min(_FIRST_SLOTS, 2 ** (2 * len(codes) + _BATCH).bit_length())
    while True:
        # The result doesn't depend on the seed, and a secret one keeps crafted texts from colliding.
        seed, table = np.uint64(secrets.randbits(64)), np.zeros(slots, np.uint64)
        count = _number(_words(data), offsets, seed, table, codes, _words(kept), kept, ends)
        if count >= 0:
            return codes, kept[: ends[count]], ends[: count + 1]
        slots *= 4 if count == _CROWDED else 1


def _words(data: np.ndarray) -> np.ndarray:
    """The eight bytes from each byte on."""
    return np.ndarray(len(data) - PADDING + 1, "<u8", data, strides=(1,))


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
    kept_words: np.ndarray,
    kept: np.ndarray,
    ends: np.ndarray,
) -> int:
    """Fill `codes`, `kept` and `ends`, and return how many texts differ, or why that failed.

    A slot holds the high half of a hash, which is never 0, and a number.
    """
    mask, low, hashes = np.uint64(len(table) - 1), np.uint64(2**32 - 1), np.empty(_BATCH, np.uint64)
    count = 0
    for first in range(0, len(codes), _BATCH):
        rows = range(first, min(first + _BATCH, len(codes)))
        if 3 * (count + _BATCH) > 2 * len(table) and len(table) <= 2 * len(codes):
            return _CROWDED
        for row in rows:
            start, stop = offsets[row], offsets[row + 1]
            state = seed * np.uint64(2 * (stop - start) + 1)
            for at in range(start, stop, 8):
                state ^= _word(words, at, stop)
                state = (state ^ (state >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
                state = (state ^ (state >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
            hashes[row - first] = state = (state ^ (state >> np.uint64(32))) | np.uint64(1 << 63)
            prefetch(table, np.int64(state & mask))
        for row in rows:
            state = hashes[row - first]
            slot = state & mask
            while table[slot] ^ state > low and table[slot] != 0:
                slot = (slot + np.uint64(1)) & mask
            if table[slot] == 0:
                table[slot] = state & ~low | np.uint64(count)
                shift = ends[count] - offsets[row]
                for at in range(offsets[row], offsets[row + 1], 8):
                    kept_words[np.uint64(at + shift)] = words[np.uint64(at)]
                count += 1
                ends[count] = offsets[row + 1] + shift
            codes[row] = table[slot] & low
            prefetch(ends, np.int64(codes[row]))
        for row in rows:
            prefetch(kept, ends[np.uint32(codes[row])])
        for row in rows:
            code, start, stop = np.uint32(codes[row]), offsets[row], offsets[row + 1]
            shift = ends[code] - start
            if ends[code + 1] != stop + shift:
                return _COLLISION
            for at in range(start, stop, 8):
                if _word(words, at, stop) != _word(kept_words, at + shift, stop + shift):
                    return _COLLISION
    return count
