"""The sizes of samples, and what they cost. A plan imports this, so it needs neither data nor NumPy."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence

from tensorthaw.configuration import limits

LEAST_SLABS = 5
# The default sample's indices a mode, and its most entries. In slabs, more indices cost no more bytes.
_STRATIFIED, _IN_SLABS = (80, 2**22), (128, 2**21)
_BYTES_PER_ENTRY = 64  # of a sample, with its unfoldings and residuals
_MATRIX_COPIES = 12


def sample_shape(shape: Sequence[int], samples: int | None, in_slabs: bool = False) -> tuple[int, ...]:
    """The indices that a Tucker estimate draws from each mode, unless its ranks call for more."""
    if samples is None:
        most, entries = _IN_SLABS if in_slabs else _STRATIFIED
        counts = range(1, most + 1)
        samples = bisect.bisect_right(counts, entries, key=lambda n: math.prod(sample_shape(shape, n)))
    return tuple(min(size, samples) for size in shape)


def tucker_sample_cost(
    shape: Sequence[int],
    chunks: Sequence[int] | None,
    samples: int | None,
    gathered: Callable[[Sequence[int]], int],
    overhead: float,
) -> tuple[int, int]:
    """The bytes that one sample of a dense tensor reads, and those that it holds.

    `chunks` are given if it may keep to slabs of them. `gathered` prices a gather of so many indices a mode,
    and `overhead` is the factor that a store's indexes add to its chunks.
    """
    counts = sample_shape(shape, samples)
    read = gathered(counts)
    if chunks:
        slabs = max(LEAST_SLABS, round(limits().sample_chunks ** (1 / len(shape))))
        needed = [max(slabs, -(-count // side) + 1) for count, side in zip(counts, chunks, strict=False)]
        if read > (in_slabs := max(gathered(needed), int(overhead * limits().sample_bytes))):
            read, counts = in_slabs, sample_shape(shape, samples, in_slabs=True)
    return read, _BYTES_PER_ENTRY * math.prod(counts)


def matrix_memory(rows: int, columns: int) -> int:
    """The bytes that a quadratic's or a divergence's estimate holds, for a sampled matrix of that shape."""
    return _MATRIX_COPIES * 8 * rows * columns
