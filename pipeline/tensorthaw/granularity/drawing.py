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

MAX_EVENTS, MAX_MEASUREMENTS = 2**20, 2**20
CENSUS_SHARE = 0.5
"""A sample of no more than this share is followed by a census of all the entries."""
STAND_IN_BYTES = 2**24
_FEWEST_LABELS, _A_CELL = 16, 32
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
    if events and share < 1:
        share = min(share, CENSUS_SHARE)
    # A cell's mean uses up its first measurements, so it is better to follow fewer cells.
    slices = math.prod(x.shape[k] for k in searched)
    followed = _Labels.of(x, searched, 1 if events else share * slices / min(_A_CELL, slices), seed)
    shape = followed.shape if followed else x.shape
    within = min(1.0, share * (x.size / math.prod(shape)))
    # A sparse block doesn't know which zeros are its own, so their places are drawn here.
    zeros = x.sparse and not events
    cells = _cells(math.prod(shape), within, engine.generator(seed, "sample")) if zeros else None
    modelled = _Labels.of(x, searched, STAND_IN_BYTES / x.source.nbytes, seed)
    lottery = _Lottery(events, within, cells, followed, modelled, seed)
    entries, parts = zip(*x.fold(lottery.drawn, list.__add__), strict=True)
    coords, values = (np.concatenate(side, axis=-1) for side in zip(*entries, strict=True))
    if cells is not None:
        coords, values = np.stack(np.unravel_index(cells, shape)), np.bincount(coords, values, len(cells))
    elif events and len(entries) > 1 and x.source.spans is None:
        block = SparseBlock.of(coords, values, x.shape)
        coords, values = block.coords, block.values
    for k, labels in followed.kept.items() if followed else ():
        coords[k] = labels[coords[k]]
    if np.any(coords[time, 1:] < coords[time, :-1]):
        order = sort_order([coords[time]], [x.shape[time]])[0]
        coords, values = np.take(coords, order, axis=1), values[order]
    coords = coords.astype(np.min_scalar_type(max(x.shape)), copy=False)
    stand_in = Tensor.of(type(parts[0]).join(parts), modelled.axes) if modelled else x
    return Drawn(coords, values, events, share, tuple(searched), x.axes, summary), stand_in


def _uneven(axes: Sequence[Axis], searched: Sequence[int]) -> bool:
    own = (axes[k] for k in searched)
    return any(isinstance(axis, Windows) and np.ptp(axis.partition.lengths) for axis in own)


def _cells(size: int, share: float, generator: np.random.Generator) -> np.ndarray:
    """A random `share` of that many cells, by their numbers in C order."""
    if share == 1:
        return np.arange(size)
    return np.sort(generator.choice(size, generator.binomial(size, share), replace=False))


@dataclass(frozen=True, eq=False)
class _Lottery:
    """Draws a `share` of the entries on the `followed` labels, and takes all those on the `modelled` ones."""

    events: bool
    share: float
    cells: np.ndarray | None
    followed: _Labels | None
    modelled: _Labels | None
    seed: int

    def drawn(self, block: Block) -> list[tuple[tuple[np.ndarray, np.ndarray], Any]]:
        part = self.modelled.part(block) if self.modelled else None
        if self.modelled and isinstance(part, SparseBlock):
            part = part.thinned(self.modelled.wanted, engine.generator(self.seed, "stand-in"))
        return [(self._entries(self.followed.part(block) if self.followed else block), part)]

    def _entries(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Coordinates, or places among `cells`, and values."""
        if self.cells is not None:
            block = block.to_sparse()
            places = positions(np.ravel_multi_index(tuple(block.coords), block.shape), self.cells)
            return places[places >= 0], block.values[places >= 0]
        if self.events or not isinstance(block, DenseBlock):
            block = block.to_sparse().thinned(self.share, engine.generator(self.seed, "sample"))
            return block.coords.astype(np.min_scalar_type(max(block.shape))), block.values
        flat = _cells(block.data.size, self.share, engine.generator(self.seed, "sample", *block.origin))
        where = np.unravel_index(flat, block.data.shape)
        values = block.data[where].astype(np.float64)
        seen = ~np.isnan(values)
        return (np.stack(where) + np.array(block.origin)[:, None])[:, seen], values[seen]


@dataclass(frozen=True, eq=False)
class _Labels:
    """Random labels of each unsearched mode. Of their cells, only the share `wanted` was asked for."""

    kept: dict[int, np.ndarray]
    wanted: float
    axes: tuple[Axis, ...]

    @classmethod
    def of(cls, x: Tensor, searched: Sequence[int], share: float, seed: int) -> _Labels | None:
        """Enough for that share of the cells, or None if that is half of them or more."""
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

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    def part(self, block: Block) -> Block:
        if isinstance(block, DenseBlock):
            return block.select([self.kept.get(k, np.arange(size)) for k, size in enumerate(block.shape)])
        # Unlike `select`, this lists no long mode, and looks at ever fewer entries.
        turns = np.arange(len(block.values))
        for k, labels in self.kept.items():
            turns = turns[positions(block.coords[k, turns], labels) >= 0]
        coords = np.take(block.coords, turns, axis=1)
        for k, labels in self.kept.items():
            coords[k] = positions(coords[k], labels)
        return SparseBlock(coords, block.values[turns], self.shape)
