"""Labels that stay in their store until they are asked for."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from tensorthaw.axes import Axis, Labels


class StoredLabels(Labels):
    """`size` texts, none of which is a pool. `read` gives those at some indices, and `values` loads all."""

    size: int
    read: Callable[[np.ndarray], np.ndarray]

    def __init__(self, name: str, size: int, read: Callable[[np.ndarray], np.ndarray]) -> None:
        vars(self).update(name=name, size=size, read=read)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self.size, self.read)

    def __repr__(self) -> str:
        return f"StoredLabels({self.name!r}, {self.size:,} labels)"

    def __len__(self) -> int:
        return self.size

    @cached_property
    def values(self) -> np.ndarray:
        return self.read(np.arange(self.size))

    def take(self, indices: np.ndarray) -> np.ndarray:
        if "values" in vars(self) or np.size(indices) >= self.size:
            return self.values[indices]
        return self.read(np.ravel(indices).astype(np.int64) % self.size).reshape(np.shape(indices))[()]

    @property
    def ordered(self) -> bool:
        return False

    @property
    def has_dates(self) -> bool:
        return False

    @property
    def is_time(self) -> bool:
        return False

    @property
    def pool(self) -> int | None:
        return None

    def loaded(self) -> Axis:
        return Labels(self.name, self.values)
