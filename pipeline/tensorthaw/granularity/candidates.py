"""The levels that a search compares: where they come from, and what is measured of each."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tensorthaw import engine
from tensorthaw.granularity import level_fits
from tensorthaw.granularity.changepoints import ChangePoints
from tensorthaw.granularity.drawing import Drawn
from tensorthaw.granularity.fixed import Width, fixed_candidates
from tensorthaw.granularity.greedy import utility_rounds
from tensorthaw.granularity.heldout import Grid, Judge
from tensorthaw.granularity.levels import Level
from tensorthaw.tensor import Tensor

_JOINT = 64  # combinations of fixed widths tried for several modes


@dataclass(frozen=True, eq=False)
class Candidate:
    """A level, and its held-out losses once they are known."""

    level: Level
    losses: np.ndarray | None = None

    @classmethod
    def of(
        cls, name: str, method: str, modes: Sequence[int], grid: Grid, utility: str | None = None
    ) -> Candidate:
        others = tuple(zip(modes[:-1], grid[:-1], strict=True))
        return cls(Level(name, method, grid[-1], modes[-1], 0, utility=utility, others=others))

    @property
    def grid(self) -> Grid:
        return tuple(self.level.partitions.values())


def fixed(x: Tensor, modes: Sequence[int], widths: Width | Sequence[Width] | None) -> list[Candidate]:
    """Each width; for several modes, every combination of a few widths of each."""
    ladders = [fixed_candidates(x, mode=mode, widths=widths) for mode in modes]
    if len(modes) > 1 and widths is None:
        each = max(2, round(_JOINT ** (1 / len(modes))))
        picks = (np.unique(np.linspace(0, len(ladder) - 1, each).round().astype(int)) for ladder in ladders)
        ladders = [[ladder[k] for k in pick] for ladder, pick in zip(ladders, picks, strict=True)]
    return [
        Candidate.of(" x ".join(name for name, _ in row), "fixed", modes, tuple(part for _, part in row))
        for row in itertools.product(*ladders)
    ]


def greedy(utility: str, drawn: Drawn, seed: int) -> list[Candidate]:
    """IceBreaker's windows under one utility, round by round."""
    rounds = enumerate(utility_rounds(drawn.tensor(), len(drawn.modes) - 1, utility, seed), 1)
    return [
        Candidate.of(f"{utility}, round {n}", "utility", drawn.searched, (it,), utility) for n, it in rounds
    ]


def changes(found: ChangePoints, modes: Sequence[int]) -> list[Candidate]:
    candidates = []
    for k, each in enumerate(found.levels):
        level = Candidate.of("one window", "changepoints", modes, each.grid).level
        if each.boundaries:
            name = "change points" + (k != found.chosen) * f", {level.windows}"
            level = replace(level, name=name, boundaries=each.boundaries)
        candidates.append(Candidate(level, each.losses))
    return candidates


def distinct(pool: Sequence[Candidate]) -> list[Candidate]:
    """From fine to coarse. A level that only repeats another's windows goes, unless it is a named width."""
    seen, kept = set(), []
    for candidate in pool:
        if candidate.grid not in seen or (candidate.level.method == "fixed" and candidate.level.cells > 1):
            kept.append(candidate)
        seen.add(candidate.grid)
    # Among as many windows the last is preferred, and change points have the most to say.
    return sorted(kept, key=lambda each: (-each.level.cells, each.level.method == "changepoints"))


def measured(
    pool: Sequence[Candidate], x: Tensor, judge: Judge | None, rank: int, seed: int, careful: bool
) -> list[Candidate]:
    """With whichever they lack of a model's fit and CORCONDIA and, if there is a judge, held-out losses."""
    levels = [each.level for each in pool]
    groups = [] if levels[0].rank else [[level] for level in levels] if careful else [levels]
    tasks: list[Callable[[Tensor, Judge | None], Any]] = [
        *(partial(_fitted, group, rank, seed, careful) for group in groups),
        *(partial(_losses, each) for each in pool),
    ]
    results = engine.map(operator.call, tasks, x, judge, label="Scoring levels")
    levels = [level for group in results[: len(groups)] for level in group] or levels
    return [
        Candidate(replace(level, heldout=None if losses is None else float(losses.sum())), losses)
        for level, losses in zip(levels, results[len(groups) :], strict=True)
    ]


def _fitted(
    levels: Sequence[Level], rank: int, seed: int, careful: bool, x: Tensor, _: object
) -> list[Level]:
    if careful:
        return [level_fits.careful(level, x, rank, seed) for level in levels]
    with engine.journalling(None):  # these fits are quicker to make again than to save
        return level_fits.quick(levels, x, rank, seed)


def _losses(candidate: Candidate, _: Tensor, judge: Judge | None) -> np.ndarray | None:
    level = candidate.level
    if judge is None or candidate.losses is not None:
        return candidate.losses
    losses = judge.losses([candidate.grid], even=level.method == "fixed")
    if not level.utility:
        return losses
    # These cuts were made with the held-out entries in view. Each pays as a fitted parameter does.
    used = losses != 0
    return losses + (len(level.partition) - 1) * judge.nat * used / max(used.sum(), 1)
