"""What the data shows along the searched modes: its cycles and change points, and any windows' score."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorthaw.granularity.levels import Boundary, Cycle
from tensorthaw.granularity.regimes.activity import Activity
from tensorthaw.granularity.regimes.changepoints import ChangePoints, Limits
from tensorthaw.granularity.regimes.events import Events
from tensorthaw.granularity.regimes.pilot import Observations, Pilot, Windows
from tensorthaw.granularity.regimes.placement import place_boundaries
from tensorthaw.granularity.regimes.scoring import hidden_losses
from tensorthaw.granularity.regimes.seasonality import CycleTest, Steady, try_cycles
from tensorthaw.granularity.regimes.segmentation import STEPS_AN_OCTAVE

_RATIOS = (3, 1 / 2, 1 / 8)  # of the other levels' numbers of windows to the chosen one's
_FEWEST_BLOCKS = 3
_NOTABLE = 0.25  # of the largest change at a boundary
_TITLES = {"day": "day x hour of day", "week": "week x day of week", "year": "year x month of year"}


@dataclass(frozen=True, eq=False)
class Analysis:
    """The `pilot` components of the `data`, the cycles that were tried, and each mode's change points.

    A level's held-out loss is `base` plus the sum of its `losses`, which are the tables' over `size`.
    """

    data: Observations
    pilot: Pilot
    tests: Sequence[CycleTest]
    found: Sequence[ChangePoints]
    base: float
    size: float

    @classmethod
    def of(cls, data: Observations, cycles: Sequence[str] | None, limits: Sequence[Limits]) -> Analysis:
        """With those `cycles`, or if None with the ones that the data shows."""

        def detect(tables: list[Activity], steady: Steady) -> tuple[list[CycleTest], list[ChangePoints]]:
            tests = try_cycles(tables[-1], data.lines[-1], data.periods, steady)
            shown = tuple(test.period for test in tests if test.found)
            used = shown if cycles is None else tuple(cycles)
            if "week" in used and "day" in shown and "day" not in used:  # a week's rhythm includes its hours
                used = ("day", *used)
            lines = (replace(line, cycles=used) for line in data.lines)
            modes = zip(tables, lines, limits, strict=True)
            return tests, [ChangePoints.of(table, line, own, steady) for table, line, own in modes]

        # A first round gives windows, in which the components come out purer and the cycles more clearly.
        pilot = data.fit_pilot()
        tables = data.project(pilot, sample=True) if isinstance(data, Events) else data.project(pilot)
        found = detect(tables, {})[1]
        if isinstance(data, Events):
            windows = tuple(replace(each, limits=Limits()).windows() for each in found)
            pilot = data.refit(pilot, windows) if max(map(len, windows)) > 1 else pilot
            tables = data.project(pilot)
        steady = found[-1].steady_bins(data.periods)
        return cls(data, pilot, *detect(tables, steady), *data.loss_scale(pilot, tables[-1]))

    @property
    def cycles(self) -> tuple[str, ...]:
        return self.found[-1].line.cycles

    @property
    def has_changes(self) -> bool:
        return any(each.signal.count(each.step) > 1 for each in self.found)

    @property
    def negligible(self) -> float:
        """A gap between two losses that is worth less than a nat."""
        return 2 * float(self.found[-1].noise.dispersion.mean()) / self.size

    def shifts(self) -> list[int]:
        """The chosen penalty, as 0, and a few others that give clearly different numbers of windows."""
        reach = range(-4 * STEPS_AN_OCTAVE, 12 * STEPS_AN_OCTAVE)
        counts = {shift: math.prod(it.signal.count(it.step + shift) for it in self.found) for shift in reach}
        shifts = [0]
        for ratio in _RATIOS if counts[0] > 1 else ():
            miss, shift = min((abs(math.log(n / (ratio * counts[0]))), shift) for shift, n in counts.items())
            shifts += [shift] * (miss < abs(math.log(ratio)) / 2 and counts[shift] > 1)
        return shifts

    def windows(self, shift: int) -> Windows:
        """The change points at that many steps above the chosen penalty; at that one, placed to the slice."""
        windows = tuple(each.refined_windows(shift) for each in self.found)
        if shift:
            return windows
        placed = place_boundaries(self.data, self.pilot, self.found, windows)
        return tuple(each.prune(own) for each, own in zip(self.found, placed, strict=True))

    def can_validate(self, windows: Windows) -> bool:
        """Whether the windows hold a few blocks each."""
        return all(
            _FEWEST_BLOCKS * len(own) <= max(len(each.blocks), _FEWEST_BLOCKS)
            for each, own in zip(self.found, windows, strict=True)
        )

    def losses(self, windows: Windows, shift: int | None = None) -> np.ndarray:
        """The loss on each hidden block. Several modes each give their own, and count for their share.

        Windows that were chosen with the hidden blocks in view would flatter themselves. So change points
        give their `shift`, and each fold finds its own at that penalty.
        """
        losses = [
            hidden_losses(each, own if shift is None or len(own) == 1 else each.fold_windows(shift))
            for each, own in zip(self.found, windows, strict=True)
        ]
        return np.concatenate(losses) / (self.size * len(losses))

    def boundaries(self, windows: Windows) -> tuple[Boundary, ...]:
        if all(len(own) == 1 for own in windows):
            return ()
        boundaries = []
        levels = self.data.levels(self.pilot, self.found, windows)
        for each, own, level in zip(self.found, windows, levels, strict=True):
            places = zip(
                own.edges[1:-1].tolist(), each.strengths(own).tolist(), np.diff(level, axis=0), strict=True
            )
            for at, strength, changes in places:
                order = np.argsort(-np.abs(changes), kind="stable")
                order = order[np.abs(changes[order]) >= _NOTABLE * np.abs(changes[order[0]])]
                boundaries.append(
                    Boundary(
                        each.line.mode, at, strength, tuple(order.tolist()), tuple(changes[order].tolist())
                    )
                )
        return tuple(boundaries)

    def tried_cycles(self, heldout: float) -> tuple[Cycle, ...]:
        """The cycles, best first, beside a level with that held-out loss."""
        cycles = []
        for period, gain, error, _ in self.tests:
            used, gain = period in self.cycles, gain / self.size
            loss = heldout if used else heldout - gain
            cycles.append(Cycle(_TITLES[period], period, 1, loss, gain, error / self.size, used))
        return tuple(sorted(cycles, key=lambda cycle: (not cycle.better, -cycle.gain)))
