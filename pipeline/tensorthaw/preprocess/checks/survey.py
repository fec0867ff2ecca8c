"""One pass over a large dense tensor for all that the data checks and the search for windows ask of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tensorthaw.blocks import DenseBlock, Summary
from tensorthaw.dense_source import DenseSource
from tensorthaw.partition import Partition
from tensorthaw.preprocess.lazy.sources import Picked, dense_source
from tensorthaw.preprocess.totals import block_totals, slice_totals
from tensorthaw.preprocess.values import SAMPLE, note_magnitudes, sample_magnitudes
from tensorthaw.tensor import Tensor

_CELLS, _ENTRIES = (2**8, 2**11), 2**23
_FEWEST_OBSERVED = 0.1  # of a sample, which may have missed the few cells that have data
_FEWEST_LABELS = 16

_samples: WeakKeyDictionary[Tensor, Tensor] = WeakKeyDictionary()


class _Survey(NamedTuple):
    summary: Summary
    magnitudes: list[np.ndarray]
    totals: np.ndarray
    sample: list[DenseBlock]


def survey(x: Tensor) -> None:
    """Keep the summary, the unit of the values, the sums of time's slices and the `series_sample`."""
    if x.small or not isinstance(x.source, DenseSource) or x.time_mode is None or x in slice_totals:
        return
    slices = _sample_slices(x)
    slices = slices if slices and _picked(x, slices).small else None
    each = Partition.fixed(x.shape[x.time_mode], 1)
    found = x.fold(_survey_block, _add, SAMPLE / x.size, x.time_mode, each, slices, label="Checking the data")
    x.source.statistics, slice_totals[x] = found.summary, {x.time_mode: found.totals}
    if x.nnz > x.size / 16:  # or the sample is too small
        note_magnitudes(x, found.magnitudes)
    if slices:
        _samples[x] = Tensor.of(DenseBlock.join(found.sample))


def _survey_block(
    block: DenseBlock, share: float, time: int, each: Partition, slices: Sequence[np.ndarray] | None
) -> _Survey:
    totals, sample = block_totals(block, time, each), [block.select(slices)] if slices else []
    return _Survey(block.summary(), sample_magnitudes(block, share), totals, sample)


def _add(left: _Survey, right: _Survey) -> _Survey:
    return _Survey._make(ours + theirs for ours, theirs in zip(left, right, strict=True))  # type: ignore[operator]


def series_sample(x: Tensor) -> tuple[Tensor, list[np.ndarray]] | None:
    """The whole series of evenly spaced cells, if there are many cells, and their slices in each mode."""
    if not (slices := _sample_slices(x)):
        return None
    if x not in _samples:
        _samples[x] = _picked(x, slices).resident()
    sample = _samples[x]
    return (sample, slices) if sample.nnz >= _FEWEST_OBSERVED * sample.size else None


def _picked(x: Tensor, slices: Sequence[np.ndarray]) -> Tensor:
    return Tensor(Picked(dense_source(x), slices))


def _sample_slices(x: Tensor) -> list[np.ndarray] | None:
    if x.sparse or (time := x.time_mode) is None:
        return None
    cells = int(np.clip(_ENTRIES // x.shape[time], *_CELLS))
    if x.size <= 2 * cells * x.shape[time]:
        return None
    counts = {time: x.shape[time]} | slice_counts(x.shape, [time], cells)
    return [(2 * np.arange(counts[k]) + 1) * size // (2 * counts[k]) for k, size in enumerate(x.shape)]


def slice_counts(shape: Sequence[int], whole: Sequence[int], cells: int) -> dict[int, int]:
    """For each mode but those kept `whole`, from the shortest, the slices that make about so many cells."""
    modes = sorted(set(range(len(shape))) - set(whole), key=shape.__getitem__)
    share, counts = cells / math.prod(shape[k] for k in modes), {}
    for done, mode in enumerate(modes):
        size = shape[mode]
        counts[mode] = min(size, max(_FEWEST_LABELS, round(size * share ** (1 / (len(modes) - done)))))
        share *= size / counts[mode]
    return counts
