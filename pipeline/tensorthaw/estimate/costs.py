"""The sizes of samples, and what they cost. A plan imports this, so it needs neither data nor NumPy."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

from tensorthaw.configuration import limits
from tensorthaw.decompose.cost import tucker_cost
from tensorthaw.sizes import INDEXES, Cost, Size

LEAST_SLABS = 5
INDICES_PER_RANK = 3
"""Indices that a mode needs for each of its components, and slabs for each that varies only between slabs."""
MAX_GRID = 10**6
"""The most combinations of ranks that a table lists in full."""
_LEAST_INDICES, _DEFAULT_PER_RANK = 6, 4
# The default sample's indices a mode, and its most entries. In slabs, more indices cost no more bytes.
_STRATIFIED, _IN_SLABS = (80, 2**22), (128, 2**21)
_AMPLE_ENTRIES, _MOST_ENTRIES = 2**24, 2**25  # of a default sub-tensor, with 4 and with 3 indices a rank
_BYTES_PER_ENTRY = 64  # of a sample, with its unfoldings and residuals
_BYTES_PER_MODEL = 160  # of a grid of ranks, with its table
_MATRIX_COPIES = 12
_FIBRE_LENGTH, _FIBRE_ENTRIES = 512, 2**21
_FIBRE_SHARE, _FIBRE_BYTES = 0.049, (1, 16)  # of a tensor that its fibres read, within so many `sample_bytes`
_LEAST_PENCILS, _FEW_PENCILS, _ENOUGH_SLABS = 4, 32, 64
_THICK = 8  # slices of a chunk, from which a few chunks in a row show how rank grows with length
_FEW_SLABS, _LONG_RUN = 6, 0.25  # a run is read of fewer slabs than that, or of that share of a mode
_OVERHEAD = 1.005  # of a chunk, for its checksum and its place in an index
_PAGE_BYTES = 4096


class Shape(NamedTuple):
    """A sample in `parts`. Each has, for each mode, so many indices from so many slabs of that side."""

    counts: tuple[int, ...]
    slabs: tuple[int, ...]
    sides: tuple[int, ...]
    parts: int = 1
    run: bool = False
    """Whether the slabs along the fibres are neighbours, and cover just a part of that mode."""

    def nbytes(self, itemsize: float) -> int:
        return int(itemsize * self.parts * math.prod(self.slabs) * math.prod(self.sides))


def sample_shape(shape: Sequence[int], samples: int | None, in_slabs: bool = False) -> tuple[int, ...]:
    """The indices that a Tucker estimate draws from each mode, unless its ranks call for more."""
    if samples is None:
        return largest_box(shape, *(_IN_SLABS if in_slabs else _STRATIFIED))
    return tuple(min(size, samples) for size in shape)


def largest_box(shape: Sequence[int], side: int, entries: float) -> tuple[int, ...]:
    """The largest box within `shape`, with sides up to one length, that has at most that many entries."""
    side = bisect.bisect_right(range(1, side + 1), entries, key=lambda n: math.prod(sample_shape(shape, n)))
    return sample_shape(shape, max(side, 1))


def least_shape(shape: Sequence[int], ranks: Sequence[int], each: int = INDICES_PER_RANK) -> tuple[int, ...]:
    """The sub-tensor with `each` indices a component."""
    return tuple(min(size, max(_LEAST_INDICES, each * rank)) for size, rank in zip(shape, ranks, strict=True))


def shape_for_ranks(shape: Sequence[int], ranks: Sequence[int]) -> tuple[int, ...] | None:
    """The default sub-tensor for those ranks. None if it would be too large, so that fibres must do."""
    for each, most in (_DEFAULT_PER_RANK, _AMPLE_ENTRIES), (INDICES_PER_RANK, _MOST_ENTRIES):
        counts = tuple(map(max, sample_shape(shape, None), least_shape(shape, ranks, each)))
        if math.prod(counts) <= most:
            return counts
    return None


def fibre_bytes(nbytes: int, max_bytes: int | None) -> int:
    """What the fibres of all modes may read together."""
    least, most = (count * limits().sample_bytes for count in _FIBRE_BYTES)
    return min(int(min(max(_FIBRE_SHARE * nbytes, least), most)), most if max_bytes is None else max_bytes)


def fibre_shapes(size: Size, ranks: Sequence[int], max_bytes: int | None) -> list[Shape]:
    """Each mode's sample. What one mode leaves of its share of the bytes goes to the next.

    A mode with too many slabs to read gets more. If its slabs lie apart, it keeps half for closer ones.
    """
    budget, modes = fibre_bytes(size.nbytes, max_bytes), range(len(ranks))
    equal = [_fibre_shape(size, k, ranks[k], budget // len(ranks)) for k in modes]
    partial = [it.slabs[k] * it.sides[k] < (size.shape or ())[k] for k, it in enumerate(equal)]
    gains = [equal[k].slabs[k] < _fibre_shape(size, k, ranks[k], budget).slabs[k] for k in modes]
    weights, shapes = [(4 if equal[k].run else 7) if gains[k] else 1 for k in modes], {}
    for k in sorted(modes, key=lambda k: (partial[k], -equal[k].slabs[k])):
        share = budget * weights[k] // sum(weights[j] for j in modes if j not in shapes)
        shapes[k] = _fibre_shape(size, k, ranks[k], share)
        if kept := shapes[k].slabs[k] * shapes[k].sides[k] < (size.shape or ())[k] and not shapes[k].run:
            shapes[k] = _fibre_shape(size, k, ranks[k], share // 2)
        budget -= (1 + kept) * shapes[k].nbytes(size.itemsize)
    return [shapes[k] for k in modes]


def _fibre_shape(size: Size, mode: int, rank: int, budget: int) -> Shape:
    """Long fibres along `mode`, from as many places in the other modes as `budget` bytes can read."""
    shape = size.shape or ()
    sides = size.chunks or (*[1] * (len(shape) - 1), min(shape[-1], int(_PAGE_BYTES // size.itemsize)))
    available = [-(-length // side) for length, side in zip(shape, sides, strict=True)]
    chunks = max(1, int(budget / (_OVERHEAD * size.itemsize * math.prod(sides))))
    length = -(-shape[mode] // -(-shape[mode] // max(_FIBRE_LENGTH, 2 * _DEFAULT_PER_RANK * rank)))
    pencils = min(_LEAST_PENCILS, math.prod(available) // available[mode])
    along = min(length, available[mode], chunks, max(chunks // pencils, _ENOUGH_SLABS))
    # Slabs that lie apart show the slow components, if there are enough. A run shows the fast ones.
    worth_a_run = along < _FEW_SLABS or _LONG_RUN * available[mode] <= along < _ENOUGH_SLABS
    if run := worth_a_run and along < available[mode] and sides[mode] >= _THICK:
        along //= 1 + (pencils > 1 and along >= 2 * _LEAST_PENCILS)
    length = min(length, along * sides[mode])
    fibres = max(_FIBRE_ENTRIES // length, _DEFAULT_PER_RANK * length)

    # A grid of few pencils would lie at few places in each mode, so those are each placed by itself.
    pencils = min(chunks // along, math.prod(available) // available[mode])
    parts = pencils if pencils <= _FEW_PENCILS else 1
    fibres, chunks = max(fibres // parts, 1), chunks // parts

    def across(extents: Sequence[int]) -> list[int]:
        return list(largest_box([*extents[:mode], 1, *extents[mode + 1 :]], fibres, fibres))

    most, slabs = list(map(min, available, across(shape))), [1] * len(shape)
    while parts == 1 and (
        roomy := [
            k
            for k, n in enumerate(slabs)
            if n < most[k] and along * math.prod(slabs) // n * (n + 1) <= chunks
        ]
    ):
        slabs[min(roomy, key=lambda k: (slabs[k], -available[k]))] += 1
    counts = across([min(n, count * side) for n, count, side in zip(shape, slabs, sides, strict=True)])
    counts[mode], slabs[mode] = length, along
    return Shape(tuple(counts), tuple(slabs), tuple(sides), parts, run)


def fibre_cost(size: Size, ranks: Sequence[int], max_bytes: int | None) -> Cost:
    """Of the estimates that rest on each mode's fibres."""
    shapes = fibre_shapes(size, ranks, max_bytes)
    entries = max(it.parts * math.prod(it.counts) + max(it.counts) ** 2 for it in shapes)
    read = max(fibre_bytes(size.nbytes, max_bytes), sum(it.nbytes(size.itemsize) for it in shapes))
    return size.a_gather(min(int(INDEXES * read), max_bytes or 2 * read), _BYTES_PER_ENTRY * entries)


def tucker_sample_cost(
    size: Size,
    ranks: Sequence[int],
    samples: int | None,
    max_bytes: int | None,
    replicates: int = 1,
    plain: bool = False,
) -> Cost:
    """Of `estimate_residual` at those ranks. A sparse tensor is fitted whole."""
    if size.sparse or not size.shape:
        return tucker_cost(size)
    ranks = list(map(min, ranks, size.shape))
    counts = shape_for_ranks(size.shape, ranks) if samples is None else sample_shape(size.shape, samples)
    if counts is None:
        return fibre_cost(size, ranks, max_bytes)
    read = size.gathered(counts)
    if size.chunks and not plain:
        slabs = max(LEAST_SLABS, round(limits().sample_chunks ** (1 / len(counts))))
        needed = [max(slabs, -(-count // side) + 1) for count, side in zip(counts, size.chunks, strict=False)]
        if read > (in_slabs := max(size.gathered(needed), int(INDEXES * limits().sample_bytes))):
            read, counts = in_slabs, tuple(map(max, counts, sample_shape(size.shape, samples, in_slabs=True)))
    read *= replicates
    held = (_BYTES_PER_ENTRY + 8 * (replicates - 1)) * math.prod(counts)
    return size.a_gather(min(read, max_bytes or read), held)


def rank_search_cost(size: Size, ranks: Sequence[int], samples: int | None, max_bytes: int | None) -> Cost:
    """Of `search_ranks` up to those ranks."""
    cost = tucker_sample_cost(size, ranks, samples, max_bytes)
    models = math.prod(map(min, ranks, size.shape or ranks))
    if not size.sparse:
        models = min(models, max(MAX_GRID, cost.peak_memory // _BYTES_PER_ENTRY // 8))
    return Cost(cost.bytes_read, cost.peak_memory + _BYTES_PER_MODEL * models, cost.tasks)


def quadratic_cost(size: Size, samples: int) -> Cost:
    """Of `estimate_quadratic_min`, for a matrix of that size."""
    return size.a_gather(size.gathered((samples, samples)), _MATRIX_COPIES * 8 * samples**2)


def divergence_cost(size: Size, samples: int, points: int) -> Cost:
    """Of `pearson_divergence` or `mutual_information`, for two sets of points of that size."""
    read = size.gathered((points, *(size.shape or ())[1:]))
    return size.a_gather(2 * read, _MATRIX_COPIES * 8 * samples * points)
