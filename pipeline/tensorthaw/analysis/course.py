"""The components over time: a level in each window, and a profile over each cycle."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorthaw.analysis.clock import Clock
from tensorthaw.axes import Cycle, Windows
from tensorthaw.granularity.levels import Level

_NOTABLE = 0.25  # of the largest change at a boundary
_BACKFITS = 20


@dataclass(frozen=True, eq=False)
class TimeCourse:
    """Each component's value in any slice of time. Arrays have a column a component.

    `activity` has a row for each of the `windows`. The `profiles`, with a row for each phase of their
    cycles, multiply it and have a mean of 1. A model that was fitted slice by slice also has `residuals`,
    with a row a slice; its profiles then have a mean of 0, and both are added to the activity.
    `regimes` has a number a window, and `strengths` the log-likelihood at stake at each boundary, or NaN.
    """

    windows: Windows
    activity: np.ndarray
    regimes: np.ndarray
    strengths: np.ndarray
    cycles: tuple[str, ...] = ()
    phases: tuple[Cycle, ...] = ()
    profiles: tuple[np.ndarray, ...] = ()
    residuals: np.ndarray | None = None

    @classmethod
    def of(cls, windows: Windows, level: Level, activity: np.ndarray) -> TimeCourse:
        """A course without cycles, over the windows that `level` makes."""
        strengths = {it.at: it.strength for it in level.boundaries if it.mode == level.mode}
        known = [strengths.get(edge, np.nan) for edge in level.partition.edges[1:-1].tolist()]
        return cls(windows, activity, np.array(level.regimes or range(len(windows))), np.array(known))

    @classmethod
    def decomposed(
        cls, windows: Windows, level: Level, phases: Sequence[Cycle], values: np.ndarray
    ) -> TimeCourse:
        """`values`, a row a slice, as the windows' levels plus cycles plus residuals, by backfitting.

        A row of NaN is missing.
        """
        slices = np.flatnonzero(~np.isnan(values).any(axis=1))
        instants = Clock(windows.base).instants(slices) if phases else slices
        keys = [windows.partition.window_of(slices), *(cycle.phases(instants) for cycle in phases)]
        terms = [np.zeros((len(axis), values.shape[1])) for axis in (windows, *phases)]
        mean = values[slices].mean(axis=0)
        rest, residuals = values[slices] - mean, np.zeros_like(values)
        for _ in range(_BACKFITS if phases else 1):
            for key, term in zip(keys, terms, strict=True):
                sums = np.stack([np.bincount(key, column, len(term)) for column in rest.T], axis=1)
                means = sums / np.bincount(key, minlength=len(term)).clip(1)[:, None]
                term += means
                rest -= means[key]
        course, residuals[slices] = cls.of(windows, level, mean + terms[0]), rest
        cycles = level.cycles if phases else ()
        return replace(
            course, cycles=cycles, phases=tuple(phases), profiles=tuple(terms[1:]), residuals=residuals
        )

    @property
    def clock(self) -> Clock:
        return Clock(self.windows.base)

    def reordered(self, order: Sequence[int]) -> TimeCourse:
        return replace(
            self,
            activity=self.activity[:, order],
            profiles=tuple(profile[:, order] for profile in self.profiles),
            residuals=None if self.residuals is None else self.residuals[:, order],
        )

    def at(self, slices: np.ndarray) -> np.ndarray:
        """The values in those slices. Beyond the data, the nearest window goes on with the cycles."""
        partition = self.windows.partition
        inside = np.clip(slices, 0, partition.size - 1)
        values = self.activity[partition.window_of(inside)]
        instants = self.clock.instants(slices) if self.phases else slices
        for cycle, profile in zip(self.phases, self.profiles, strict=True):
            rows = profile[cycle.phases(instants)]
            values = values * rows if self.residuals is None else values + rows
        if self.residuals is not None:
            values = values + self.residuals[inside] * (inside == slices)[:, None]
        return values

    def sums(self, edges: np.ndarray) -> np.ndarray:
        """The sums between each two `edges`, which are sorted positions in slices and need not be whole."""
        first, stop = int(np.floor(edges[0])), int(np.ceil(edges[-1]))
        cuts = [edges, self.windows.partition.edges]
        cuts += [self.clock.phase_starts(first, stop)] if self.phases else []
        cuts += [] if self.residuals is None else [np.arange(len(self.residuals))]
        pieces = np.unique(np.clip(np.concatenate(cuts), edges[0], edges[-1]))
        amounts = self.at(np.floor(pieces[:-1]).astype(np.int64)) * np.diff(pieces)[:, None]
        return np.add.reduceat(amounts, np.searchsorted(pieces, edges[:-1]).clip(max=len(amounts) - 1))

    def anomalies(self) -> np.ndarray:
        """A row for each slice of the data, without the cycles and with a mean of 0."""
        values = np.repeat(self.activity, self.windows.partition.lengths, axis=0)
        values = values if self.residuals is None else values + self.residuals
        return values - values.mean(axis=0)

    @property
    def unit(self) -> tuple[float, str]:
        """The number of slices in which rates read best, and its name."""
        timed = self.windows.has_dates or self.cycles
        if timed and (seconds := self.clock.slice_seconds) <= 86_400:
            days = self.windows.partition.size * seconds / 86_400
            return (86_400 / seconds, "a day") if days > 3 or seconds > 3600 else (3600 / seconds, "an hour")
        return 1.0, "a slice"

    def changed(self, boundary: int) -> list[int]:
        """The components that change notably between that window and the next, the most changed first."""
        sizes = np.abs(self.activity[boundary + 1] - self.activity[boundary])
        return [k for k in np.argsort(-sizes, kind="stable").tolist() if sizes[k] > _NOTABLE * sizes.max()]
