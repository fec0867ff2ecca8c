"""A mode's name and labels. Regular axes compute their labels, so a long one costs nothing."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorthaw.partition import Partition
from tensorthaw.resolution import Resolution


def label_places(known: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Where each of `labels` first stands among those `known`, or -1."""
    import pandas as pd

    places = pd.Series(np.arange(len(known)), known)
    return places[~places.index.duplicated()].reindex(labels, fill_value=-1).to_numpy(copy=True)


@dataclass(frozen=True, eq=False)
class Axis(ABC):
    """Reads like a one-dimensional array of labels."""

    name: str

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, indices: np.ndarray) -> np.ndarray:
        """The labels of those slices."""

    @property
    def ordered(self) -> bool:
        """Whether neighbouring slices belong together, so that windows make sense."""
        return True

    def lengths(self, indices: np.ndarray) -> np.ndarray:
        """How many of the original slices each of those slices spans."""
        return np.ones(len(indices), np.int64)

    def coarsen(self, partition: Partition) -> Windows:
        return Windows(self.name, self, partition)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self.take(np.arange(*key.indices(len(self))))
        indices = np.asarray(key)
        if np.any(indices >= len(self)) or np.any(indices < -len(self)):
            raise IndexError(f'"{self.name}" has {len(self):,} slices, so it has no slice {key}.')
        return self.take(np.ravel(indices % len(self))).reshape(indices.shape)[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


@dataclass(frozen=True, eq=False)
class Labels(Axis):
    """One given label a slice. Text is unordered; numbers and dates are ordered if they are sorted."""

    values: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self.values[indices]

    @property
    def ordered(self) -> bool:
        before, after = self.values[:-1], self.values[1:]
        return self.values.dtype.kind in "iufMm" and bool(np.all(before < after) or np.all(before > after))


@dataclass(frozen=True, eq=False)
class Steps(Axis):
    """Evenly spaced numbers: slice i starts at (first + i) * step. The default is 0, 1, 2, ..."""

    size: int
    first: int = 0
    step: float = 1

    def __len__(self) -> int:
        return self.size

    def take(self, indices: np.ndarray) -> np.ndarray:
        return (self.first + np.asarray(indices)) * self.step


@dataclass(frozen=True, eq=False)
class Calendar(Axis):
    """Consecutive ticks of time from the tick `first`. A label is the slice's start, in UTC."""

    size: int
    first: int
    resolution: Resolution
    timezone: str | None = None

    def __len__(self) -> int:
        return self.size

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self.resolution.starts(self.first + np.asarray(indices), self.timezone)


@dataclass(frozen=True, eq=False)
class Windows(Axis):
    """Windows of the slices of `base`, each labelled as its first slice is."""

    base: Axis
    partition: Partition

    def __len__(self) -> int:
        return len(self.partition)

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self.base.take(self.partition.edges[indices])

    @property
    def ordered(self) -> bool:
        return self.base.ordered

    def lengths(self, indices: np.ndarray) -> np.ndarray:
        return self.partition.lengths[indices]

    def coarsen(self, partition: Partition) -> Windows:
        return Windows(self.name, self.base, self.partition.then(partition))
