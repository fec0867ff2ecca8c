"""Pilot components: a quick CP model of data in a few dozen windows, on which all of it is projected."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw.granularity.levels import Component
from tensorthaw.granularity.regimes.activity import Activity
from tensorthaw.granularity.regimes.changepoints import ChangePoints
from tensorthaw.granularity.timeline import Timeline
from tensorthaw.partition import Partition
from tensorthaw.tensor import Tensor

Windows = tuple[Partition, ...]
"""Windows of slices for each searched mode."""

WINDOWS = 48
"""Of the pilot, shared among the searched modes."""
_PHASES = 8
_HIDDEN = 4  # one block in this many, while the rank is chosen
_LABELS = 3


@dataclass(frozen=True, eq=False)
class Pilot:
    """A factor for each mode of `labels`, and for each searched mode a factor over its `windows`."""

    labels: list[np.ndarray]
    temporal: list[np.ndarray]
    windows: Windows

    @property
    def rank(self) -> int:
        return int(self.temporal[0].shape[1])


class Observations(ABC):
    """A tensor as the search sees it: events or measurements.

    `labels` has the slices of each mode that isn't searched, in the order of the pilot's rows. The pilot is
    learnt from that `share` of the `count` entries. Losses are in the unit that `measure` names.
    """

    measure: str
    labels: dict[int, np.ndarray]
    count: int
    share = 1.0

    def __init__(self, x: Tensor, lines: Sequence[Timeline], periods: Sequence[str], seed: int) -> None:
        self.x, self.lines, self.periods, self.seed = x, lines, periods, seed

    @abstractmethod
    def fit_pilot(self) -> Pilot:
        """The components, at the rank that predicts hidden blocks best."""

    @abstractmethod
    def project(self, pilot: Pilot) -> list[Activity]:
        """For each searched mode, the components' activity in each bin, from one pass over all the data."""

    @abstractmethod
    def loss_scale(self, pilot: Pilot, activity: Activity) -> tuple[float, float]:
        """The loss of one window with no cycle, in `measure`; and what the table's losses are divided by."""

    @abstractmethod
    def levels(self, pilot: Pilot, found: Sequence[ChangePoints], windows: Windows) -> list[np.ndarray]:
        """For each searched mode, each component's level a slice in each window, in the data's own unit."""

    def components(self, pilot: Pilot) -> tuple[Component, ...]:
        def heaviest(mode: int, loadings: np.ndarray) -> tuple[str, ...]:
            rows = np.argsort(-np.abs(loadings[: len(self.labels[mode])]), kind="stable")[:_LABELS]
            return tuple(map(str, self.x.axes[mode].take(self.labels[mode][rows])))

        factors = sorted(zip(self.labels, pilot.labels, strict=False), key=lambda pair: pair[0])
        return tuple(
            Component({self.x.dims[mode]: heaviest(mode, factor[:, r]) for mode, factor in factors})
            for r in range(pilot.rank)
        )

    def phase_rows(self, first: int) -> tuple[list[np.ndarray], int]:
        """For each cycle that is tried, a row from `first` on for each bin's phase; and the next free row.

        Stacked under the windows, they let components show that differ in their rhythm alone.
        """
        rows = []
        for period in self.periods:
            [phases] = self.lines[-1].phases_of([period])
            count = min(phases.count, _PHASES)
            rows.append(first + phases.of_bin * count // phases.count)
            first += count
        return rows, first

    @property
    def hidden_bins(self) -> np.ndarray:
        blocks = self.lines[-1].blocks
        return np.repeat(np.arange(len(blocks)) % _HIDDEN == 1, blocks.lengths)


def usable_ranks(ranks: Sequence[int], shape: Sequence[int]) -> list[int]:
    """No tensor needs more components than its shorter modes have cells."""
    most = math.prod(sorted(shape)[:-1])
    return list(dict.fromkeys(min(rank, most) for rank in ranks))


def add_tables(left: list[np.ndarray], right: list[np.ndarray]) -> list[np.ndarray]:
    return list(map(np.add, left, right))
