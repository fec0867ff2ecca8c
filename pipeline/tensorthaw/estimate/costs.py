"""The sizes of samples, and what they cost. A plan imports this, so it needs neither data nor NumPy."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence

from tensorthaw.configuration import limits
from tensorthaw.decompose.cost import tucker_cost
from tensorthaw.sizes import INDEXES, Cost, Size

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
    size: Size, samples: int | None, max_bytes: int | None, replicates: int = 1, plain: bool = False
) -> Cost:
    """Of `estimate_residual` or `search_ranks`. A sparse tensor is fitted whole."""
    if size.sparse or not size.shape:
        return tucker_cost(size)
    counts = sample_shape(size.shape, samples)
    read = size.gathered(counts)
    if size.chunks and not plain:
        slabs = max(LEAST_SLABS, round(limits().sample_chunks ** (1 / len(counts))))
        needed = [max(slabs, -(-count // side) + 1) for count, side in zip(counts, size.chunks, strict=False)]
        if read > (in_slabs := max(size.gathered(needed), int(INDEXES * limits().sample_bytes))):
            read, counts = in_slabs, sample_shape(size.shape, samples, in_slabs=True)
    read *= replicates
    return size.a_gather(min(read, max_bytes or read), _BYTES_PER_ENTRY * math.prod(counts))


def quadratic_cost(size: Size, samples: int) -> Cost:
    """Of `estimate_quadratic_min`, for a matrix of that size."""
    return size.a_gather(size.gathered((samples, samples)), _MATRIX_COPIES * 8 * samples**2)


def divergence_cost(size: Size, samples: int, points: int) -> Cost:
    """Of `pearson_divergence` or `mutual_information`, for two sets of points of that size."""
    read = size.gathered((points, *(size.shape or ())[1:]))
    return size.a_gather(2 * read, _MATRIX_COPIES * 8 * samples * points)
