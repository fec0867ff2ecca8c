"""The search's first pass: as much of a tensor as one task can work on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorthaw import engine
from tensorthaw.axes import Axis, Steps, Windows
from tensorthaw.blocks import Block, DenseBlock, SparseBlock, Summary
from tensorthaw.kernels.entries import positions, sort_order
from tensorthaw.tensor import Tensor

MAX_EVENTS, MAX_MEASUREMENTS = 2**21, 2**20
STAND_IN_BYTES = 2**25
_FEWEST_LABELS = 16
_FULL, _FULL_OF_COUNTS = 0.5, 0.25  # the share of non-zero cells from which zeros are readings like any other


@dataclass(frozen=True, eq=False)
class Drawn:
    """A random `share` of a tensor's entries, in order along the last of the `searched` modes.

    They are its non-zeros if those are `events`, and otherwise measurements, zeros too. `coords` has the
    narrowest type that will do, since it travels between processes.
    """

    coords: np.ndarray
    values: np.ndarray
    events: bool
    share: float
    searched: tuple[int, ...]
    axes: tuple[Axis, ...]
    summary: Summary

    @property
    def uneven(self) -> bool:
        return _uneven(self.axes, self.searched)

    def tensor(self) -> Tensor:
        shape = tuple(map(len, self.axes))
        in_order = self.events and self.searched[-1] == len(shape) - 1
        make = SparseBlock if in_order else SparseBlock.of
        return Tensor.of(make(self.coords.astype(np.int64), self.values, shape), self.axes)


def draw(x: Tensor, searched: Sequence[int], seed: int) -> tuple[Drawn, Tensor]:
    """The entries to learn from, and a stand-in for the levels' models: `x`, or its part on some labels.

    Fewer labels, unlike fewer events, leave each window as full as it was, so fits stay about what they are.
    """
    summary, time = x.summary, searched[-1]
    observed = x.size - summary.missing
    # In windows of unequal length only plain counts compare, and no square roots.
    full = (math.inf if _uneven(x.axes, searched) else _FULL_OF_COUNTS) if summary.counts else _FULL
    events = not summary.missing and summary.nnz < full * observed
    share = min(1.0, MAX_EVENTS / summary.nnz if events else MAX_MEASUREMENTS / observed)
    # A sparse block doesn't know which zeros are its own, so their places are drawn here.
    cells = _cells(x.size, share, engine.generator(seed, "sample")) if x.sparse and not events else None
    labels = _Labels.of(x, searched, seed)
    entries, parts = zip(*x.fold(_drawn, list.__add__, events, share, cells, labels, seed), strict=True)
    coords, values = (np.concatenate(side, axis=-1) for side in zip(*entries, strict=True))
    if cells is not None:
        values = np.bincount(coords, values, len(cells))
        coords = np.stack(np.unravel_index(cells, x.shape))
    elif events and len(entries) > 1 and x.source.spans is None:
        block = SparseBlock.of(coords, values, x.shape)
        coords, values = block.coords, block.values
    if np.any(coords[time, 1:] < coords[time, :-1]):
        order = sort_order([coords[time]], [x.shape[time]])[0]
        coords, values = np.take(coords, order, axis=1), values[order]
    coords = coords.astype(np.min_scalar_type(max(x.shape)), copy=False)
    stand_in = Tensor.of(type(parts[0]).join(parts), labels.axes) if labels else x
    return Drawn(coords, values, events, share, tuple(searched), x.axes, summary), stand_in


def _uneven(axes: Sequence[Axis], searched: Sequence[int]) -> bool:
    own = (axes[k] for k in searched)
    return any(isinstance(axis, Windows) and np.ptp(axis.partition.lengths) for axis in own)


def _cells(size: int, share: float, generator: np.random.Generator) -> np.ndarray:
    """A random `share` of that many cells, by their numbers in C order."""
    if share == 1:
        return np.arange(size)
    return np.sort(generator.choice(size, generator.binomial(size, share), replace=False))


def _drawn(
    block: Block, events: bool, share: float, cells: np.ndarray | None, labels: _Labels | None, seed: int
) -> list[tuple[tuple[np.ndarray, np.ndarray], Any]]:
    """The places and values of a block's share of the entries, and its part of the stand-in."""
    if events:
        thinned = block.to_sparse().thinned(share, engine.generator(seed, "sample"))
        places, values = thinned.coords.astype(np.min_scalar_type(max(block.shape))), thinned.values
    elif isinstance(block, DenseBlock):
        flat = _cells(block.data.size, share, engine.generator(seed, "sample", *block.origin))
        where = np.unravel_index(flat, block.data.shape)
        values = block.data[where].astype(np.float64)
        seen = ~np.isnan(values)
        places, values = (np.stack(where) + np.array(block.origin)[:, None])[:, seen], values[seen]
    else:
        places = positions(np.ravel_multi_index(tuple(block.coords), block.shape), np.asarray(cells))
        places, values = places[places >= 0], block.values[places >= 0]
    return [((places, values), labels and labels.part(block, seed))]


@dataclass(frozen=True, eq=False)
class _Labels:
    """The slices of each mode that a stand-in keeps, and the `share` of a sparse one's entries there."""

    kept: dict[int, np.ndarray]
    share: float
    axes: tuple[Axis, ...]

    @classmethod
    def of(cls, x: Tensor, searched: Sequence[int], seed: int) -> _Labels | None:
        share = STAND_IN_BYTES / x.source.nbytes
        if share * 2 >= 1:
            return None
        others, kept = sorted(set(range(x.ndim)) - set(searched), key=x.shape.__getitem__), {}
        for done, k in enumerate(others):
            size = x.shape[k]
            count = max(min(size, _FEWEST_LABELS), round(size * share ** (1 / (len(others) - done))))
            kept[k] = np.sort(engine.generator(seed, "labels", size).choice(size, count, replace=False))
            share *= size / count
        axes = (Steps(axis.name, len(kept[k])) if k in kept else axis for k, axis in enumerate(x.axes))
        return cls(kept, share, tuple(axes))

    def part(self, block: Block, seed: int) -> Block:
        if isinstance(block, DenseBlock):
            return block.select([self.kept.get(k, np.arange(size)) for k, size in enumerate(block.shape)])
        turns = np.arange(len(block.values))
        for k, labels in self.kept.items():
            turns = turns[positions(block.coords[k, turns], labels) >= 0]
        coords = np.take(block.coords, turns, axis=1)
        for k, labels in self.kept.items():
            coords[k] = positions(coords[k], labels)
        part = SparseBlock(coords, block.values[turns], tuple(map(len, self.axes)))
        return part.thinned(self.share, engine.generator(seed, "stand-in"))
