"""Levels of windows between the points at which the data changes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.granularity.boundaries import components, described, placed
from tensorthaw.granularity.columns import Model, grid
from tensorthaw.granularity.heldout import Grid, Judge
from tensorthaw.granularity.levels import Boundary, Component
from tensorthaw.granularity.penalty import Ladder, tuned
from tensorthaw.partition import Partition

_RATIOS = (3, 1 / 2, 1 / 8)  # of the other levels' numbers of windows to the chosen one's


@dataclass(frozen=True, eq=False)
class Found:
    """One level. Its `losses` are those of the windows that the `folds` found alone, at the same penalty."""

    grid: Grid
    boundaries: tuple[Boundary, ...]
    folds: Sequence[Grid]
    losses: np.ndarray


@dataclass(frozen=True, eq=False)
class ChangePoints:
    """Levels from fine to coarse, of which the last has no boundary, and the position of the one chosen."""

    levels: tuple[Found, ...]
    chosen: int
    model: Model
    components: tuple[Component, ...]

    @property
    def best(self) -> Found:
        return self.levels[self.chosen]


def changepoints(judge: Judge) -> ChangePoints:
    """All entries, segmented at the penalty that predicts best, and at a few on either side of it."""
    sample = judge.sample
    whole = tuple(Partition([0, len(axis)]) for axis in sample.axes[: sample.searched])
    modes, model = tuned(judge)
    with engine.serial_blas:
        unchanged = Found(whole, (), [whole], judge.losses([whole]))
        if all(mode.rung is None for mode in modes):
            return ChangePoints((unchanged,), 0, model, ())
        model = judge.predictor.fit(sample.entries, model.columns, model, judge.sweeps)
        final = [Ladder.of(judge, sample.entries, model, k, mode.atoms) for k, mode in enumerate(modes)]
    folds = list(zip(*(mode.ladders for mode in modes), strict=True))

    def at(shift: int, ladders: Sequence[Ladder]) -> Grid:
        each = zip(modes, ladders, whole, strict=True)
        return tuple(none if mode.rung is None else steps[mode.rung + shift] for mode, steps, none in each)

    height = max(len(steps.rungs) for steps in final)
    shifts = _shifts(lambda shift: math.prod(map(len, at(shift, final))), height)
    tasks = [(at(shift, final), [at(shift, own) for own in folds], shift == 0) for shift in shifts]
    levels = engine.map(_found, tasks, judge, model, label="Placing the boundaries")
    chosen = shifts.index(0) if 0 in shifts else len(levels)
    return ChangePoints((*levels, unchanged), chosen, model, components(sample, model))


def _shifts(windows: Callable[[int], int], height: int) -> list[int]:
    """How far each level lies from the chosen rung: a few, with clearly different numbers of windows."""
    counts = {shift: windows(shift) for shift in range(-height, height)}
    shifts = {counts[0]: 0}
    for ratio in _RATIOS:
        miss, shift = min((abs(math.log(n / (ratio * counts[0]))), shift) for shift, n in counts.items())
        if miss < abs(math.log(ratio)) / 2:
            shifts.setdefault(counts[shift], shift)
    return sorted(shift for count, shift in shifts.items() if count > 1)


def _found(task: tuple[Grid, list[Grid], bool], judge: Judge, model: Model) -> Found:
    partitions, folds, chosen = task
    model = judge.predictor.refit(judge.sample.entries, grid(judge.sample, partitions), model, judge.sweeps)
    if chosen:
        partitions, model = placed(judge, partitions, model)
    return Found(partitions, described(judge, partitions, model), folds, judge.losses(folds))
