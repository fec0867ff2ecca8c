"""Statistics of a dense tensor across some of its modes, in one pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tensorthaw import engine
from tensorthaw.dense_source import DenseSource
from tensorthaw.grid import Box

Accumulate = Callable[[np.ndarray, np.ndarray, Box], None]
Merge = Callable[[np.ndarray, np.ndarray], np.ndarray]
_Tables = dict[tuple[int, ...], np.ndarray]

_BLOCKS_A_TASK = 16


def accumulate(
    source: DenseSource, kept: Sequence[int], rows: int, add: Accumulate, merge: Merge = np.add, *, label: str
) -> np.ndarray:
    """A table of `rows` over the modes `kept`, to which `add(table, values, box)` adds each block.

    The table that `add` gets covers the block's box. A task takes several blocks with one such box, since a
    table may be larger than a block.
    """
    shape = (rows, *(source.shape[k] for k in kept))
    engine.check_memory(3 * 8 * math.prod(shape), label)
    numbers = np.moveaxis(np.arange(len(source)).reshape(source.grid.counts), kept, range(len(kept)))
    groups = numbers.reshape(math.prod(numbers.shape[: len(kept)]), -1)
    step = min(_BLOCKS_A_TASK, -(-len(source) // _BLOCKS_A_TASK))
    tasks = [group[at : at + step].tolist() for group in groups for at in range(0, len(group), step)]
    shared = source, kept, rows, add
    if len(tasks) == 1:
        with engine.serial_blas:
            return _accumulate_blocks(tasks[0], *shared).popitem()[1]
    tables = engine.fold(_accumulate_blocks, partial(_merge_tables, merge), tasks, *shared, label=label)
    whole = np.empty(shape)
    for origin, table in tables.items():
        whole[:, *(slice(at, at + side) for at, side in zip(origin, table.shape[1:], strict=True))] = table
    return whole


def _accumulate_blocks(
    numbers: list[int], source: DenseSource, kept: Sequence[int], rows: int, add: Accumulate
) -> _Tables:
    boxes = list(map(source.grid.box, numbers))
    sides = [boxes[0][k] for k in kept]
    table = np.zeros((rows, *(side.stop - side.start for side in sides)))
    for box in boxes:
        add(table, source.box(box), box)
    return {tuple(side.start for side in sides): table}


def _merge_tables(merge: Merge, left: _Tables, right: _Tables) -> _Tables:
    return left | {key: merge(left[key], it) if key in left else it for key, it in right.items()}


def means(source: DenseSource, kept: Sequence[int]) -> np.ndarray:
    """Over the modes `kept`, in their order in the tensor: the mean of what is observed, or NaN."""
    counts, totals = accumulate(source, kept, 2, partial(_add_totals, kept), label="Taking means")
    return np.asarray(totals / np.where(counts > 0, counts, np.nan))


def _across(values: np.ndarray, kept: Sequence[int]) -> tuple[int, ...]:
    return tuple(k for k in range(values.ndim) if k not in kept)


def _add_totals(kept: Sequence[int], table: np.ndarray, values: np.ndarray, _: Box) -> None:
    across, seen = _across(values, kept), values == values
    table[0] += seen.sum(across)
    table[1] += np.where(seen, values, 0).sum(across, np.float64)


def moments(source: DenseSource, kept: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Likewise the mean and the standard deviation."""
    add = partial(_add_moments, kept)
    counts, mean, squares = accumulate(source, kept, 3, add, _merge_moments, label="Taking deviations")
    return mean, np.sqrt(squares / np.where(counts > 0, counts, np.nan))


def _add_moments(kept: Sequence[int], table: np.ndarray, values: np.ndarray, box: Box) -> None:
    own, across = np.zeros_like(table), _across(values, kept)
    _add_totals(kept, own, values, box)
    own[1] /= own[0].clip(1)
    own[2] = np.nansum(np.square(values - np.expand_dims(own[1], across), dtype=np.float64), across)
    table[...] = _merge_moments(table, own)


def _merge_moments(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Counts, means and squared deviations of two parts as those of both (Chan, Golub and LeVeque)."""
    counts, gap = left[0] + right[0], right[1] - left[1]
    share = right[0] / counts.clip(1)
    return np.stack([counts, left[1] + gap * share, left[2] + right[2] + gap**2 * left[0] * share])
