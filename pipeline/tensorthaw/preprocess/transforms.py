"""Changes to a tensor before a fit: small objects that are applied lazily, undone, and saved with a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, TypeAlias

import numpy as np

from tensorthaw.errors import one_of

if TYPE_CHECKING:
    from tensorthaw.axes import Axis
    from tensorthaw.tensor import Tensor

Cells: TypeAlias = "dict[str, tuple[Axis, np.ndarray]]"
"""By name, each mode's axis and every cell's slice in it."""

_LARGEST_EXPONENT = 700  # of a float


class Transform(ABC):
    """A frozen dataclass of JSON values, arrays and axes. `preprocess.records` lists those to save."""

    name: ClassVar[str]

    @abstractmethod
    def apply(self, x: Tensor) -> Tensor:
        """The changed tensor. Its blocks change as they are read."""

    def invert(self, values: np.ndarray) -> np.ndarray:
        """Values on the changed tensor's scale, on the original's. What was left out stays out."""
        return values

    def undo(self, y: Tensor) -> Tensor:
        """`invert` for a whole tensor, as it is read."""
        return y if type(self).invert is Transform.invert else y.apply(lambda values, _: self.invert(values))

    def undo_cells(self, values: np.ndarray, cells: Cells) -> tuple[np.ndarray, Cells]:
        """`invert` for the values at some cells, and those cells on the original's modes."""
        return self.invert(values), cells

    def for_new(self, x: Tensor, mode: str) -> Transform | None:
        """What stands for it on `x`, whose slices of `mode` are new. None leaves `x` as it is."""
        return self


class ValueTransform(Transform):
    """A function of each value alone, which takes zero to zero and NaN to NaN."""

    @abstractmethod
    def forward(self, values: np.ndarray) -> np.ndarray: ...

    def apply(self, x: Tensor) -> Tensor:
        return x.apply(lambda values, _: self.forward(values))


@dataclass(frozen=True)
class Log1p(ValueTransform):
    """log(1 + |value| / `unit`), with the value's sign."""

    name = "log1p"
    unit: float = 1.0

    def forward(self, values: np.ndarray) -> np.ndarray:
        return np.copysign(np.log1p(np.abs(values) / self.unit), values)

    def invert(self, values: np.ndarray) -> np.ndarray:
        return np.copysign(np.expm1(np.minimum(np.abs(values), _LARGEST_EXPONENT)), values) * self.unit


@dataclass(frozen=True)
class Binary(ValueTransform):
    """1 for every non-zero. The sizes are lost, so nothing is undone."""

    name = "binary"

    def forward(self, values: np.ndarray) -> np.ndarray:
        return np.abs(np.sign(values))


def value_transform(name: str | None, unit: float | None = None) -> ValueTransform | None:
    """What the options `transform` and `value_unit` of `cp` stand for."""
    if name is None:
        return None
    return Log1p(unit or 1.0) if one_of("transform", name, ("log1p", "binary")) == "log1p" else Binary()
