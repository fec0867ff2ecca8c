"""A sparse source with the slices of some modes moved, or merged."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorthaw.blocks import SparseBlock
from tensorthaw.kernels.cells.bitsets import places_in
from tensorthaw.kernels.cells.runs import summed_by_slices
from tensorthaw.source import Mapped, Source


class Move(NamedTuple):
    """A slice goes to its place among those `kept`, or to one after them; then to that one of `targets`."""

    kept: np.ndarray | None = None
    targets: np.ndarray | None = None


class Relabelled(Mapped):
    """Moves of a source that is itself relabelled are made together with its own, to sort its blocks once."""

    def __init__(self, base: Source, moves: Mapping[int, Move], shape: tuple[int, ...]) -> None:
        self.moves = dict(moves)
        only_pooled = isinstance(base, Relabelled) and all(it.targets is None for it in base.moves.values())
        if isinstance(base, Relabelled) and only_pooled and all(it.kept is None for it in moves.values()):
            first = base.moves
            self.moves = first | {k: Move(first.get(k, it).kept, it.targets) for k, it in moves.items()}
            base = base.base
        super().__init__(base, partial(_moved, self.moves, shape), shape)
        if len(shape) - 1 in self.moves:
            self.spans = None


def _moved(moves: Mapping[int, Move], shape: tuple[int, ...], block: SparseBlock) -> SparseBlock:
    coords = np.empty(block.coords.shape, np.int64)
    for mode, index in enumerate(block.coords):
        kept, targets = moves.get(mode, Move())
        index = index if kept is None else places_in(kept, index, block.shape[mode], len(kept))
        coords[mode] = index if targets is None else targets[index]
    if len(shape) - 1 in moves:
        return SparseBlock.of(coords, block.values, shape)
    return SparseBlock(*summed_by_slices(coords, block.values, shape), shape)
