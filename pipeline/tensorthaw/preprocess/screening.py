"""A tensor without what would spoil its models. The data stays as it is: blocks change as they are read."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import partial

import numpy as np

from tensorthaw.axes import Calendar, Labels, Steps, label_places
from tensorthaw.blocks import SparseBlock
from tensorthaw.errors import DataError
from tensorthaw.preprocess.pooling import in_pools, pools_of
from tensorthaw.preprocess.relabelling import Move, Relabelled
from tensorthaw.preprocess.transforms import Transform
from tensorthaw.source import Cropped
from tensorthaw.tensor import Tensor


@dataclass(frozen=True)
class Screen(Transform):
    """What to change. Each part may be None, and all are small enough to be saved with a result.

    `span` has the first slice of time to keep and the one after the last. The two modes `aligned` get one
    list of labels. Cells whose labels agree in the two modes `diagonal` go. No magnitude exceeds `ceiling`,
    and no value is below `floor`.
    """

    name = "screen"
    span: tuple[int, int] | None = None
    aligned: tuple[int, int] | None = None
    diagonal: tuple[int, int] | None = None
    ceiling: float | None = None
    floor: float | None = None

    def apply(self, x: Tensor) -> Tensor:
        if self.diagonal or self.aligned:
            x = as_sparse(x)
        if self.span:
            x = _crop_time(x, *self.span)
        if self.diagonal:
            x = x.map(partial(_off_diagonal, *self.diagonal, self_links(x, *self.diagonal)))
        if self.aligned:
            x = _align(x, *self.aligned)
        if self.ceiling:
            x = x.apply(partial(_clip, self.ceiling, pools_of(x.axes)))
        if (floor := self.floor) is not None:
            x = x.apply(lambda values, _: np.maximum(values, floor))
        return x


def as_sparse(x: Tensor) -> Tensor:
    """The non-zeros of a tensor with no missing entry."""
    if x.sparse:
        return x
    nonzeros = x.map(lambda block: block.to_sparse())
    nonzeros.source.sparse, nonzeros.source.nbytes = True, 8 * (x.ndim + 1) * x.nnz
    return nonzeros


def matching_slices(x: Tensor, first: int, second: int) -> np.ndarray:
    """For each label of the mode `second`, its slice in the mode `first`, or -1."""
    return label_places(x.axes[first][:], x.axes[second][:])


def self_links(x: Tensor, first: int, second: int) -> np.ndarray:
    """`matching_slices`, but for the pools: two rare labels are seldom the same."""
    slices = matching_slices(x, first, second)
    if (pool := x.axes[second].pool) is not None:
        slices[pool] = -1
    return slices


def _off_diagonal(first: int, second: int, slices: np.ndarray, block: SparseBlock) -> SparseBlock:
    return block.where(block.coords[first] != slices[block.coords[second]])


def _clip(ceiling: float, pools: dict[int, int], values: np.ndarray, indices: object) -> np.ndarray:
    clipped = np.clip(values, -ceiling, ceiling)
    return np.where(in_pools(pools, indices), values, clipped) if pools else clipped


def _align(x: Tensor, first: int, second: int) -> Tensor:
    slices = matching_slices(x, first, second)
    new = slices < 0
    labels = np.concatenate([x.axes[first][:], x.axes[second][:][new]])
    slices[new] = np.arange(x.shape[first], len(labels))
    axes = [Labels(axis.name, labels) if k in (first, second) else axis for k, axis in enumerate(x.axes)]
    source = Relabelled(x.source, {second: Move(targets=slices)}, tuple(map(len, axes)))
    aligned = Tensor(source, axes, x.metadata, x.preprocessing)
    aligned.summary = x.summary
    return aligned


def _crop_time(x: Tensor, start: int, stop: int) -> Tensor:
    mode = x.time_mode
    if mode is None or not isinstance(time := x.axes[mode], Calendar | Steps):
        raise DataError(f"{x} has no dates, so it can't be cut to a span of them.")
    time = dataclasses.replace(time, first=time.first + start, size=stop - start)
    axes = [time if k == mode else axis for k, axis in enumerate(x.axes)]
    if mode == x.ndim - 1:
        return Tensor(Cropped(x.source, start, stop), axes)
    return x.map(partial(_crop_block, mode, start, tuple(map(len, axes))), axes)


def _crop_block(mode: int, start: int, shape: tuple[int, ...], block: SparseBlock) -> SparseBlock:
    kept = block.where((block.coords[mode] >= start) & (block.coords[mode] < start + shape[mode]))
    kept.coords[mode] -= start
    return SparseBlock(kept.coords, kept.values, shape)
