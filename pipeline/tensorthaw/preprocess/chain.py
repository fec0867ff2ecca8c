"""A tensor's transforms together: adding one, undoing all, and repeating them on new data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from tensorthaw.axes import Axis
from tensorthaw.preprocess.lazy.selection import Select
from tensorthaw.preprocess.lazy.sources import Rearranged, dense_source
from tensorthaw.preprocess.transforms import Transform
from tensorthaw.source import Memory, Source
from tensorthaw.tensor import Tensor


class Preprocessed(Tensor):
    """`base` after a transform, or after `fit(base)`, which is called when the entries are first needed."""

    def __init__(
        self,
        base: Tensor,
        fit: Transform | Callable[[Tensor], Transform],
        axes: Sequence[Axis] | None = None,
        keeps_zeros: bool = False,
    ) -> None:
        self._base, self._fit, self._sparse = base, fit, keeps_zeros and base.sparse
        self.axes = tuple(axes or base.axes)
        self.metadata = base.metadata
        if in_memory(base):  # no read is saved by waiting, and errors are best raised at their call
            self.source  # noqa: B018

    @cached_property
    def _result(self) -> Tensor:
        return apply(self._base, self._fit(self._base) if callable(self._fit) else self._fit)

    @property
    def source(self) -> Source:  # type: ignore[override]
        return self._result.source

    @property
    def preprocessing(self) -> tuple[Transform, ...]:  # type: ignore[override]
        return self._result.preprocessing

    @property
    def sparse(self) -> bool:
        return self._sparse


def in_memory(x: Tensor) -> bool:
    """Whether the data of `x`, or that from which it is computed, is in memory."""
    return in_memory(x._base) if isinstance(x, Preprocessed) else isinstance(x.source, Memory)


def apply(x: Tensor, transform: Transform) -> Tensor:
    """`x` after `transform`, which is added to its `preprocessing`."""
    y = transform.apply(x)
    return Tensor(y.source, y.axes, y.metadata, (*x.preprocessing, transform))


def restore(y: Tensor, transforms: Sequence[Transform]) -> Tensor:
    """`y` with `transforms` undone as it is read. What a selection left out stays out."""
    for transform in reversed(transforms):
        y = transform.undo(y)
    dropped = {axis.name for it in transforms if isinstance(it, Select) for axis in it.dropped}
    kept = [k for k, name in enumerate(y.dims) if name not in dropped]
    source = Rearranged(dense_source(y), kept) if dropped else y.source
    return Tensor(source, [y.axes[k] for k in kept], y.metadata)


def restore_cells(
    values: np.ndarray, cells: Sequence[np.ndarray], axes: Sequence[Axis], transforms: Sequence[Transform]
) -> np.ndarray:
    """`values` with `transforms` undone. `cells` has their slices in each of `axes`."""
    named = {axis.name: (axis, slices) for axis, slices in zip(axes, cells, strict=True)}
    for transform in reversed(transforms):
        values, named = transform.undo_cells(values, named)
    return values


def reapply(new: Tensor, transforms: Sequence[Transform], mode: str) -> Tensor:
    """Data with new slices of `mode`, after the `transforms` of the fitted data.

    Statistics across `mode` are the fitted ones, and those of each of its slices are taken anew. A tensor
    that has been preprocessed is left as it is.
    """
    for transform in () if new.preprocessing else transforms:
        if (own := transform.for_new(new, mode)) is not None:
            new = apply(new, own)
    return new
