"""A mode's name, labels and role. Regular axes compute their labels, so a long one costs nothing."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from tensorthaw.axes import calendars
from tensorthaw.errors import ConfigError, one_of
from tensorthaw.partition import Partition
from tensorthaw.resolution import Resolution, wall_clock

Role = Literal["time", "cycle", "ordered", "labels"]

OTHER = "(other)"
"""The label of the slice that pools rare labels."""

_TIME_NAMES = ("time", "times", "timestamp", "t", "date", "year", "month", "week", "day", "hour")


def time_mode(axes: Sequence[Axis]) -> int | None:
    """The position of the axis whose role is time, or None.

    Of several, one with dates is preferred, then one called "time", then one marked as time, then the last.
    """
    timed = [k for k, axis in enumerate(axes) if axis.role == "time"]
    return max(
        timed,
        key=lambda k: (axes[k].has_dates, axes[k].name.casefold() == "time", axes[k].is_time, k),
        default=None,
    )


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
    def role(self) -> Role:
        """What the slices are: "time", the phases of a "cycle", "ordered" positions, or unordered "labels".

        Time is an ordered axis that has dates, or is marked or named as time. Sorted numbers don't suffice:
        they may stand for patients. Nor does a single undated slice, which a log without time has.
        """
        if not self.ordered:
            return "labels"
        marked = self.is_time or self.name.casefold() in _TIME_NAMES
        return "time" if self.has_dates or (marked and len(self) > 1) else "ordered"

    @property
    def ordered(self) -> bool:
        """Whether neighbouring slices belong together, so that windows make sense."""
        return True

    @property
    def has_dates(self) -> bool:
        """Whether the labels are dates, of any calendar."""
        return self[:1].dtype.kind == "M"

    @property
    def is_time(self) -> bool:
        """Whether the mode is known to be time: by its dates or durations, or because its file says so."""
        return self[:1].dtype.kind in "Mm"

    def instants(self, indices: np.ndarray) -> np.ndarray:
        """If it `has_dates`: those slices as datetime64 to compute with, none of them missing."""
        return self.take(indices)

    def lengths(self, indices: np.ndarray) -> np.ndarray:
        """How many of the original slices each of those slices spans."""
        return np.ones(len(indices), np.int64)

    @property
    def pool(self) -> int | None:
        """The slice that sums the rare labels, if there is one."""
        return None

    def loaded(self) -> Axis:
        """The same axis, with no need of the store that it came from."""
        return self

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

    @cached_property
    def pool(self) -> int | None:
        found = np.flatnonzero(self.values.dtype.kind in "OU" and self.values == OTHER)
        return int(found[0]) if len(found) else None


@dataclass(frozen=True, eq=False)
class Times(Labels):
    """Times in a calendar of the CF conventions, as `calendars.to_labels` gives them. Some may be missing.

    In the calendar "none" they are plain numbers.
    """

    calendar: str = calendars.GREGORIAN

    @property
    def has_dates(self) -> bool:
        return self.calendar != "none"

    @property
    def is_time(self) -> bool:
        return True

    @property
    def ordered(self) -> bool:
        times = self._instants if self.has_dates else self.values[self.known]
        steps = np.sign(np.diff(times).astype(float))
        return len(times) == 1 or len(set(steps.tolist()) - {0}) == 1

    @cached_property
    def known(self) -> np.ndarray:
        """The slices whose time is not missing."""
        return np.flatnonzero(calendars.is_date(self.values) if self.has_dates else ~np.isnan(self.values))

    def instants(self, indices: np.ndarray) -> np.ndarray:
        """A date that NumPy lacks stays in its month, and a missing one lies between its neighbours."""
        return self._instants[indices]

    @cached_property
    def _instants(self) -> np.ndarray:
        instants = calendars.to_instants(self.values, self.calendar)
        if len(self.known) in (0, len(self)):
            return instants
        guessed = np.interp(np.arange(len(self)), self.known, instants[self.known].view(np.int64))
        return np.where(np.isnat(instants), guessed.astype(np.int64).view(instants.dtype), instants)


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
class Cycle(Steps):
    """The phases of a calendar `period`, each a `phase` long, such as the 168 hours of the week.

    They follow the wall clock of `timezone`, and weeks start on Monday. Labels count up from `first`.

    Examples
    --------
    >>> hours = Cycle("hour_of_week", 168, period=Resolution(1, "w"), phase=Resolution(1, "h"))
    >>> hours.phases(np.array(["2024-01-02T09:30"], "M8[us]"))
    array([33])
    """

    period: Resolution = field(kw_only=True)
    phase: Resolution = field(kw_only=True)
    timezone: str | None = field(default=None, kw_only=True)

    @property
    def role(self) -> Role:
        return "cycle"

    def phases(self, instants: np.ndarray) -> np.ndarray:
        """The slice in which each of those instants (datetime64, in UTC) falls."""
        clock = wall_clock(instants, self.timezone)
        return self.phase.ticks(clock) - self.phase.ticks(self.period.starts(self.period.ticks(clock)))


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
    def role(self) -> Role:
        return self.base.role

    @property
    def ordered(self) -> bool:
        return self.base.ordered

    @property
    def has_dates(self) -> bool:
        return self.base.has_dates

    @property
    def is_time(self) -> bool:
        return self.base.is_time

    def instants(self, indices: np.ndarray) -> np.ndarray:
        return self.base.instants(self.partition.edges[indices])

    def lengths(self, indices: np.ndarray) -> np.ndarray:
        return self.partition.lengths[indices]

    def coarsen(self, partition: Partition) -> Windows:
        return Windows(self.name, self.base, self.partition.then(partition))


@dataclass(frozen=True, eq=False)
class Stacked(Axis):
    """Every combination of the slices of `parts`, in row-major order. A label lists theirs: "10.0, 200.0"."""

    parts: tuple[Axis, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.parts))

    def __len__(self) -> int:
        return math.prod(self.shape)

    def take(self, indices: np.ndarray) -> np.ndarray:
        slices = np.unravel_index(indices, self.shape)
        texts = (part.take(at).astype(str).tolist() for part, at in zip(self.parts, slices, strict=True))
        return np.array(list(map(", ".join, zip(*texts, strict=True))), object)

    @property
    def ordered(self) -> bool:
        return False

    def index(self) -> Any:
        """The labels as a pandas MultiIndex."""
        import pandas as pd

        return pd.MultiIndex.from_product([it[:] for it in self.parts], names=[it.name for it in self.parts])


def mode_position(mode: int | str, dims: Sequence[str]) -> int:
    """The position of a mode, given by its name or by a position that may be negative."""
    if isinstance(mode, str):
        return dims.index(one_of("mode", mode, dims))
    if not isinstance(mode, int | np.integer) or not -len(dims) <= mode < len(dims):
        raise ConfigError(f"There is no mode {mode!r} among the {len(dims)}: {', '.join(dims)}.")
    return int(mode) % len(dims)
