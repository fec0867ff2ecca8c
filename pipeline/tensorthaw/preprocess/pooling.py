"""A tensor with the rare labels of its long modes summed in one slice each.

Summing a CP model over some slices sums their rows, and leaves all else as it is. So the rank, the windows
and the heavy labels' rows can be found on the pooled tensor, and the rare labels folded in afterwards.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import partial, reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tensorthaw.axes import OTHER, Axis, Labels, Steps
from tensorthaw.blocks import SparseBlock
from tensorthaw.configuration import limits
from tensorthaw.kernels.cells.bitsets import renumbered
from tensorthaw.preprocess.relabelling import Move, Relabelled
from tensorthaw.tensor import Tensor

Heavy = Mapping[int, np.ndarray]
"""For some modes, the sorted slices that stay out of the pool."""
_Tally = tuple[np.ndarray, np.ndarray]

_SPARE = 2  # a tally keeps this many times the slices that are wanted, since its later blocks reorder them

_made: WeakKeyDictionary[Tensor, dict[tuple[int, ...], tuple[Tensor | None, Heavy]]] = WeakKeyDictionary()


def long_modes(x: Tensor) -> list[int]:
    """The modes of a sparse tensor with too many slices for one process to have a row for each."""
    least, most = limits().model_labels, limits().max_labels
    return [k for k, size in enumerate(x.shape) if x.sparse and least < size <= most]


def pool_rare(x: Tensor, spare: Collection[int] = ()) -> tuple[Tensor, Heavy]:
    """`x` with at most `model_labels` labels in each mode but time and those to `spare`, and which stay.

    If a mode is longer, it takes a pass, once for each tensor.
    """
    unordered = (k for k in long_modes(x) if not x.axes[k].ordered or type(x.axes[k]) is Steps)
    if not (modes := tuple(k for k in unordered if k not in spare and k != x.time_mode)):
        return x, {}
    known, count = _made.setdefault(x, {}), limits().model_labels
    if (count, *modes) not in known:
        heavy = heavy_slices(x, modes, count)
        known[count, *modes] = pooled(x, heavy) if heavy else None, heavy
    result, heavy = known[count, *modes]
    return result or x, heavy


def heavy_slices(x: Tensor, modes: Collection[int], count: int) -> Heavy:
    """For those of `modes` in which over `count` slices hold data, the heaviest `count` - 1.

    The blocks' tallies are cut short as they are merged, so slices near the cut may change places.
    """
    most = _SPARE * count
    tallies = x.fold(_tally_block, partial(_add_tallies, most), modes, most, label="Counting the labels")
    heavy = {}
    for mode, (slices, counts) in zip(modes, tallies, strict=True):
        if len(slices) > count:
            heavy[mode] = _largest(slices, counts * (slices != x.axes[mode].pool), count - 1)[0]
    return heavy


def heaviest(totals: np.ndarray, most: int) -> np.ndarray:
    """Flags for the `most` largest. Ties are taken evenly, as labels that sort together are often alike."""
    if len(totals) <= most:
        return np.ones(len(totals), bool)
    least = np.partition(totals, -most)[-most]
    kept, tied = totals > least, np.flatnonzero(totals == least)
    wanted = most - np.count_nonzero(kept)
    kept[tied[np.arange(wanted) * len(tied) // wanted]] = True
    return kept


def pooled(x: Tensor, heavy: Heavy) -> Tensor:
    """`x` on the `heavy` slices, which a slice labelled "(other)" with the sum of the rest follows.

    Blocks that cut through a slice of the last mode may each have a part of one cell of a pool.
    """
    axes = [_pooled_axis(axis, heavy[k]) if k in heavy else axis for k, axis in enumerate(x.axes)]
    moves = {mode: Move(kept=slices) for mode, slices in heavy.items()}
    return Tensor(Relabelled(x.source, moves, tuple(map(len, axes))), axes, x.metadata, x.preprocessing)


def pools_of(axes: Sequence[Axis], long: bool = False) -> dict[int, int]:
    """By mode, the slice that pools its rare labels. With `long`, only those that are to be folded in."""
    least = limits().model_labels if long else 0
    return {k: pool for k, axis in enumerate(axes) if len(axis) >= least and (pool := axis.pool) is not None}


def without(x: Tensor, pools: Mapping[int, int]) -> Tensor:
    """`x` with nothing in those pools, whose large sums would outweigh all other cells."""
    return x.apply(lambda values, at: np.where(in_pools(pools, at), 0.0, values)) if pools else x


def in_pools(pools: Mapping[int, int], indices: Any) -> Any:
    """Which of the cells with those indices, an array a mode, lie in any of the `pools`."""
    return reduce(np.logical_or, (indices[k] == pool for k, pool in pools.items()), False)


def _pooled_axis(axis: Axis, slices: np.ndarray) -> Labels:
    labels = axis.take(slices)
    texts = labels if labels.dtype == object else labels.astype(str).astype(object)
    return Labels(axis.name, np.append(texts, np.array([OTHER], object)))


def _tally_block(block: SparseBlock, modes: Collection[int], most: int) -> list[_Tally]:
    numbered = (renumbered(block.coords[k], block.shape[k]) for k in modes)
    weights = np.abs(block.values)
    return [_largest(slices, np.bincount(places, weights), most) for slices, places in numbered]


def _add_tallies(most: int, left: list[_Tally], right: list[_Tally]) -> list[_Tally]:
    sums = []
    for pair in zip(left, right, strict=True):
        indices, counts = map(np.concatenate, zip(*pair, strict=True))
        slices, places = renumbered(indices, int(indices.max(initial=0)) + 1)
        sums.append(_largest(slices, np.bincount(places, counts), most))
    return sums


def _largest(slices: np.ndarray, counts: np.ndarray, most: int) -> _Tally:
    kept = heaviest(counts, most)
    return slices[kept], counts[kept]
