"""The sums of the totals in sliding windows, and the runs of windows that deviate."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np


class Cumulative:
    """Of an array by day, bin, measure and series. Bins are counted on through the days."""

    def __init__(self, values: np.ndarray) -> None:
        self.bins = values.shape[0] * values.shape[1]
        self._sums = np.zeros((self.bins + 1, *values.shape[2:]))
        np.cumsum(values.reshape(self._sums[1:].shape), axis=0, dtype=float, out=self._sums[1:])

    def before(self, stops: np.ndarray, width: np.ndarray | int, *columns: np.ndarray | int) -> np.ndarray:
        """The sums of the `width` bins before each stop: of all series, or of those measures and series."""
        starts, stops = (it.clip(0, self.bins) for it in (stops - width, stops))
        return np.asarray(self._sums[stops, *columns] - self._sums[starts, *columns])


@dataclass(frozen=True, eq=False)
class Windows:
    """From the bins `starts` to before `stops`, of those `measures` and `series`.

    Their sums are `ratios` times the expected. `evidence` goes by the past alone, and `in_hindsight` is what
    is left of it if the level is allowed to have changed for good.
    """

    starts: np.ndarray
    stops: np.ndarray
    measures: np.ndarray
    series: np.ndarray
    ratios: np.ndarray
    evidence: np.ndarray
    in_hindsight: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Windows]) -> Windows:
        return cls(*(np.concatenate([getattr(it, field.name) for it in parts]) for field in fields(cls)))

    def where(self, flags: np.ndarray) -> Windows:
        return Windows(*(getattr(self, field.name)[flags] for field in fields(self)))

    def runs(self, evidence: np.ndarray, most: int) -> Iterator[tuple[int, slice]]:
        """The strongest stretches of overlapping windows of one series: each one's best window, and bins."""
        if not len(evidence):
            return
        shifts = self.series * (self.stops.max() + 1)
        order = np.argsort(self.starts + shifts, kind="stable")
        reached = np.maximum.accumulate((self.stops + shifts)[order])
        edges = np.flatnonzero(
            np.concatenate([[True], (self.starts + shifts)[order][1:] > reached[:-1], [True]])
        )
        for k in np.argsort(-np.maximum.reduceat(evidence[order], edges[:-1]), kind="stable")[:most]:
            own = order[edges[k] : edges[k + 1]]
            yield own[evidence[own].argmax()], slice(self.starts[own[0]], self.stops[own].max())
