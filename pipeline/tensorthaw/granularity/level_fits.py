"""Each level's fit and CORCONDIA: those of a least-squares CP model of its rates."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.corcondia import consistency
from tensorthaw.decompose.cp.initialization import random_start
from tensorthaw.decompose.cp.multistart import fit_starts
from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.cp.view import run
from tensorthaw.granularity.levels import Diagnostics, Level
from tensorthaw.granularity.rounds import fit_and_consistency
from tensorthaw.partition import Partition
from tensorthaw.tensor import Tensor

_QUICK_SWEEPS, _QUICK_TOLERANCE = 25, 3e-4
_CAREFUL = {"restarts": 5, "max_iter": 200, "tol": 1e-6}
_CLEAR_CELLS = 256

_Start = tuple[list[np.ndarray], list[np.ndarray]] | None
"""A fit's factors, and the slice of the searched tensor at which each of their rows begins."""


def careful(level: Level, x: Tensor, rank: int, seed: int) -> Level:
    """For fits that decide, which must not be stuck in a poor optimum."""
    coarse = level.apply(x)
    if _trivial(coarse):
        return _with(level, rank)
    return _with(level, rank, *fit_and_consistency(coarse, rank=rank, rates=True, seed=seed, **_CAREFUL))


def quick(levels: Sequence[Level], x: Tensor, rank: int, seed: int) -> list[Level]:
    """For fits that only describe. Levels come from fine to coarse, and each fit starts from the last."""
    # The finest levels are mostly noise, and from a random start would lead all the others to a poor optimum.
    clear = min(levels, key=lambda level: abs(math.log(level.cells / _CLEAR_CELLS)))
    fitted, last = [], _fitted(clear, clear.apply(x), rank, seed, None)[1]
    for level, coarse in zip(levels, _coarsened(levels, x), strict=True):
        level, last = _fitted(level, coarse, rank, seed, last)
        fitted.append(level)
    return fitted


def _fitted(level: Level, coarse: Tensor, rank: int, seed: int, last: _Start) -> tuple[Level, _Start]:
    if _trivial(coarse):
        return _with(level, rank), last
    problem = Problem.of(coarse, rates=True)
    places = [
        level.partitions[k].edges[rows] if k in level.partitions else rows
        for k, rows in enumerate(problem.occupied)
    ]
    if last is None:
        start = random_start(problem, rank, engine.generator(seed, "restart", 0))
    else:
        start = [_carried(*mode) for mode in zip(*last, places, strict=True)]
    [fit] = run(problem, fit_starts(problem, [start], _QUICK_SWEEPS, _QUICK_TOLERANCE))
    # Too few windows can't tell the components apart, and later fits would not part them again.
    if all(problem.x.shape[k] >= rank for k in level.partitions):
        last = fit.factors, places
    return _with(level, rank, 1 - fit.loss, consistency(problem, fit.factors)), last


def _trivial(x: Tensor) -> bool:
    """A vector, or nothing at all, is its own model."""
    return x.ndim == 1 or not x.nnz


def _with(level: Level, rank: int, fit: float = 1.0, corcondia: float = 100.0) -> Level:
    return replace(level, rank=rank, diagnostics=Diagnostics(fit, corcondia))


def _carried(factor: np.ndarray, places: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each wanted slice, the row of the last of `places` that isn't beyond it, or else the first row."""
    return factor.take(np.searchsorted(places, wanted, side="right") - 1, axis=0, mode="clip")


def _coarsened(levels: Sequence[Level], x: Tensor) -> Iterator[Tensor]:
    """The tensor at each level: where it can be, summed from the last level of the same kind."""
    latest: dict[tuple[str, str | None], tuple[Level, Tensor]] = {}
    for level in levels:
        kind = level.method, level.utility
        finer, coarse = latest.pop(kind, (None, x))
        # A missing entry counts as its window's mean, so sums of such sums would differ.
        steps = _steps(finer, level) if finer and not x.summary.missing else None
        if steps is None:
            steps, coarse = level.partitions, x
        for mode, partition in steps.items():
            coarse = coarse.coarsen(partition, mode)
        latest[kind] = level, coarse
        yield coarse


def _steps(finer: Level, level: Level) -> dict[int, Partition] | None:
    """The level as partitions of the finer one's windows, or None if it cuts through any."""
    steps = {}
    for mode, partition in level.partitions.items():
        edges = finer.partitions[mode].edges
        places = np.searchsorted(edges, partition.edges)
        if not np.array_equal(edges[places], partition.edges):
            return None
        steps[mode] = Partition(places)
    return steps
