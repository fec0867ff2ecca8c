"""Several modes as one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tensorthaw.axes import Axis, Stacked, mode_position
from tensorthaw.blocks import SparseBlock
from tensorthaw.errors import BudgetError, ConfigError
from tensorthaw.formatting import describe
from tensorthaw.preprocess.lazy.sources import Flattened, Rearranged, Unflattened, dense_source
from tensorthaw.preprocess.transforms import Cells, Transform
from tensorthaw.source import Mapped
from tensorthaw.tensor import Tensor


@dataclass(frozen=True)
class Stack(Transform):
    """Makes the modes `parts` one, called `mode`, which comes last. `dims` were all the modes before."""

    name = "stack"
    mode: str
    parts: tuple[str, ...]
    dims: tuple[str, ...]

    def new_axes(self, axes: Sequence[Axis]) -> list[Axis]:
        others = [axis for axis in axes if axis.name not in self.parts]
        if len(self.parts) < 2:
            raise ConfigError(f'"{self.mode}" must stack two modes or more, not {list(self.parts)}.')
        if self.mode in (axis.name for axis in axes):
            raise ConfigError(f'There is a mode "{self.mode}" already. Give the stacked mode another name.')
        dims = [axis.name for axis in axes]
        stacked = Stacked(self.mode, tuple(axes[mode_position(name, dims)] for name in self.parts))
        if np.prod(stacked.shape, dtype=float) >= 2**63:
            raise BudgetError(f"A mode can't have {describe(stacked.shape)} slices. Stack fewer modes.")
        return [*others, stacked]

    def apply(self, x: Tensor) -> Tensor:
        axes = self.new_axes(x.axes)
        order = [*(x.mode(axis.name) for axis in axes[:-1]), *map(x.mode, self.parts)]
        if not x.sparse:
            return x.derived(Flattened(Rearranged(dense_source(x), order), len(self.parts)), axes)
        shape = tuple(map(len, axes))
        source = Mapped(x.source, partial(_stack_entries, order, shape), shape)
        source.spans = None
        return x.derived(source, axes)

    def undo(self, y: Tensor) -> Tensor:
        if self.mode not in y.dims:
            return y
        stacked = y.axes[at := y.mode(self.mode)]
        assert isinstance(stacked, Stacked)
        others = [k for k in range(y.ndim) if k != at]
        source = Unflattened(Rearranged(dense_source(y), [*others, at]), stacked.shape)
        axes = [*(y.axes[k] for k in others), *stacked.parts]
        before = {name: k for k, name in enumerate(self.dims)}
        order = sorted(range(len(axes)), key=lambda k: before.get(axes[k].name, len(before)))
        return y.derived(Rearranged(source, order), [axes[k] for k in order])

    def undo_cells(self, values: np.ndarray, cells: Cells) -> tuple[np.ndarray, Cells]:
        stacked, slices = cells[self.mode]
        assert isinstance(stacked, Stacked)
        parts = zip(stacked.parts, np.unravel_index(slices, stacked.shape), strict=True)
        return values, cells | {axis.name: (axis, at) for axis, at in parts}


def _stack_entries(order: list[int], shape: tuple[int, ...], block: SparseBlock) -> SparseBlock:
    kept, parts = order[: len(shape) - 1], order[len(shape) - 1 :]
    cells = np.ravel_multi_index(tuple(block.coords[parts]), [block.shape[k] for k in parts])
    return SparseBlock.of([*block.coords[kept], cells], block.values, shape)
