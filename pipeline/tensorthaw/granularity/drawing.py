"""The search's first pass: as much of a tensor as one task can work on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorthaw import engine
from tensorthaw.axes import Axis, Steps, Windows
from tensorthaw.blocks import Block, DenseBlock, SparseBlock
from tensorthaw.granularity.canonical import canonical_labels
from tensorthaw.kernels.entries import distinct, positions, sort_order
from tensorthaw.preprocess.values import ValueScale, value_scale
from tensorthaw.tensor import Tensor

MAX_EVENTS, MAX_MEASUREMENTS = 2**20, 2**20
STAND_IN_BYTES = 2**24
_FEWEST_LABELS, _A_CELL = 16, 32
# The shares of non-zero cells from which zeros are readings like any other. Groups of equal size fill round
# shares exactly, where one entry would decide.
_FULL, _FULL_OF_COUNTS = 0.55, 0.29


@dataclass(frozen=True, eq=False)
class Drawn:
    """A random `share` of a tensor's entries, in a form that its layout and its unit have no effect on.

    They are its non-zeros if those are `events`, and otherwise measurements, zeros too, in the unit of
    `scale`. `coords`, `axes` and `occupied` are of the tensor's `modes`: the `searched` ones, then the others
    in a canonical order. A coordinate of those is a place in `occupied`. Entries are in order along the last
    mode searched, and `coords` has the narrowest type that will do, since it travels between processes.
    """

    coords: np.ndarray
    values: np.ndarray
    events: bool
    share: float
    searched: tuple[int, ...]
    modes: tuple[int, ...]
    axes: tuple[Axis, ...]
    occupied: tuple[np.ndarray, ...]
    scale: ValueScale
    signed: bool

    @property
    def uneven(self) -> bool:
        return _uneven(self.axes, range(len(self.searched)))

    def tensor(self) -> Tensor:
        """For one searched mode: the entries as a tensor, of which that mode is the last."""
        labels = (Steps(axis.name, len(own)) for axis, own in zip(self.axes, self.occupied, strict=True))
        axes = [*list(labels)[1:], self.axes[0]]
        block = SparseBlock(np.roll(self.coords, -1, 0).astype(np.int64), self.values, tuple(map(len, axes)))
        return Tensor.of(block if self.events else block.where(self.values != 0), axes)


def is_events(x: Tensor, scale: ValueScale, uneven: bool = False) -> bool:
    """Whether the non-zeros of `x` are few enough to be taken one by one, as events."""
    # In windows of unequal length only plain counts compare, and no square roots.
    full = (math.inf if uneven else _FULL_OF_COUNTS) if scale.kind == "counts" else _FULL
    return not x.summary.missing and x.nnz < full * x.size


def draw(x: Tensor, searched: Sequence[int], seed: int) -> tuple[Drawn, Tensor]:
    """The entries to learn from, and a stand-in for the levels' models: `x`, or its part on some labels.

    Fewer labels, unlike fewer events, leave each window as full as it was, so fits stay about what they are.
    """
    summary, scale = x.summary, value_scale(x)
    events = is_events(x, scale, _uneven(x.axes, searched))
    share = min(1.0, MAX_EVENTS / summary.nnz if events else MAX_MEASUREMENTS / (x.size - summary.missing))
    # A cell's mean uses up its first measurements, so it is better to follow fewer cells.
    slices = math.prod(x.shape[k] for k in searched)
    followed = _Labels.of(x, searched, 1 if events else share * slices / min(_A_CELL, slices), seed)
    shape = followed.shape if followed else x.shape
    within = min(1.0, share * (x.size / math.prod(shape)))
    # A sparse block doesn't know which zeros are its own, so their places are drawn here.
    zeros, origin = x.sparse and not events, (0,) * x.ndim
    cells = _cells(math.prod(shape), within, engine.generator(seed, "sample", *origin)) if zeros else None
    modelled = _Labels.of(x, searched, STAND_IN_BYTES / x.source.nbytes, seed)
    lottery = _Lottery(events, within, cells, followed, modelled, seed)
    entries, parts = zip(*x.fold(lottery.drawn, list.__add__), strict=True)
    coords, values = (np.concatenate(side, axis=-1) for side in zip(*entries, strict=True))
    if cells is not None:
        coords, values = np.stack(np.unravel_index(cells, shape)), np.bincount(coords, values, len(cells))
    coords, values = coords.astype(np.int64, copy=False), scale.in_units(values)
    for k, labels in followed.kept.items() if followed else ():
        coords[k] = labels[coords[k]]

    numbered = canonical_labels(coords, values, x.shape, searched)
    modes = (*searched, *numbered)
    columns = [*(coords[k] for k in searched), *(codes for _, codes in numbered.values())]
    occupied = (*(distinct(coords[k], x.shape[k]) for k in searched), *(own for own, _ in numbered.values()))
    keys = [len(searched) - 1, *range(len(searched) - 1), *range(len(searched), x.ndim)]
    order = sort_order([columns[k] for k in keys], [columns[k].max() + 1 for k in keys])[0]
    coords = np.stack(columns, dtype=np.min_scalar_type(max(x.shape)), casting="unsafe").take(order, axis=1)
    axes, signed = tuple(x.axes[k] for k in modes), summary.minimum < 0 < summary.maximum
    drawn = Drawn(coords, values[order], events, share, tuple(searched), modes, axes, occupied, scale, signed)
    stand_in = Tensor.of(type(parts[0]).join(parts), modelled.axes) if modelled else x
    return drawn, scale.apply(stand_in).resident()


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
