"""The penalty on a boundary that predicts best: each fold segments its own entries at every penalty."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorthaw import engine
from tensorthaw.granularity.columns import Model, grid, windows
from tensorthaw.granularity.heldout import Fold, Grid, Judge, beats, coarsest_good
from tensorthaw.granularity.sample import Entries, Sample
from tensorthaw.granularity.segmentation import USUAL_RUNG, ladder
from tensorthaw.partition import Partition

_ATOMS, _ENTRIES_AN_ATOM = 2**14, 64
_LONG_GAP = 4  # times the usual one
_TOLERANCE = 0.5  # standard errors


@dataclass(frozen=True, eq=False)
class Ladder:
    """Partitions of one mode by rising penalty. Every rung past the last has its single window."""

    rungs: Sequence[Partition]

    @classmethod
    def of(cls, judge: Judge, entries: Entries, model: Model, source: int, atoms: Partition) -> Ladder:
        signal = judge.predictor.signal(entries, model, windows(judge.sample, source, atoms))
        return cls([Partition(atoms.edges[edges]) for edges in ladder(signal)])

    def __getitem__(self, rung: int) -> Partition:
        return self.rungs[min(max(rung, 0), len(self.rungs) - 1)]


@dataclass(frozen=True, eq=False)
class Tuned:
    """One mode's finest windows, its rung (None if it shows no change), and each fold's ladder."""

    atoms: Partition
    rung: int | None
    ladders: Sequence[Ladder]


def tuned(judge: Judge) -> tuple[list[Tuned], Model]:
    """Each searched mode's penalty, and one fold's model at the windows that it found.

    A mode is tuned with the others at their latest windows, so it sees changes that no marginal shows.
    """
    sources, folds = range(judge.sample.searched), range(len(judge.folds))
    atoms, grids = [_atoms(judge.sample, source) for source in sources], [judge.pilot for _ in folds]
    modes: dict[int, Tuned] = {}
    # A second round has components from purer windows than the pilot's, which matters where data is scarce.
    rounds = 1 if len(sources) == len(folds) == 1 else 2
    for again, source in itertools.product(range(rounds), sources):
        if again and all(mode.rung is None for mode in modes.values()):
            break
        tried = engine.map(_tried, folds, judge, grids, source, atoms[source], label="Finding change points")
        ladders, losses = zip(*tried, strict=True)
        rung = _best_rung(losses)
        modes[source] = Tuned(atoms[source], rung, ladders)
        if rung is not None:
            grids = [_with(own, source, steps[rung]) for own, steps in zip(grids, ladders, strict=True)]
            models = engine.map(_relearnt, folds, judge, grids)
            relearnt = (replace(fold, model=model) for fold, model in zip(judge.folds, models, strict=True))
            judge = replace(judge, folds=tuple(relearnt))
    return list(modes.values()), judge.folds[0].model


def _atoms(sample: Sample, source: int) -> Partition:
    """Each occupied slice and each gap; or if those are very many, runs of them, and the long gaps."""
    occupied, size = sample.occupied[source], len(sample.axes[source])
    most = max(_ATOMS, len(sample.entries) // _ENTRIES_AN_ATOM)
    gaps = np.diff(occupied, prepend=-1, append=size) - 1
    if len(occupied) + np.count_nonzero(gaps) <= most:
        edges = [occupied, occupied + 1]
    else:
        long = np.flatnonzero(gaps > max(np.sort(gaps)[-(most // 4)], _LONG_GAP * np.median(gaps)))
        ends = np.append(occupied, size)[long]
        edges = [occupied[:: -(-len(occupied) // most)], ends, ends - gaps[long]]
    return Partition(np.unique(np.concatenate([[0, size], *edges])))


def _with(partitions: Grid, source: int, partition: Partition) -> Grid:
    return (*partitions[:source], partition, *partitions[source + 1 :])


def _tried(
    number: int, judge: Judge, grids: Sequence[Grid], source: int, atoms: Partition
) -> tuple[Ladder, list[np.ndarray]]:
    """One fold's ladder along `source`, and its losses at each rung."""
    fold: Fold = judge.folds[number]
    steps = Ladder.of(judge, fold.train, fold.model, source, atoms)

    @functools.cache
    def tested(partition: Partition) -> np.ndarray:
        columns = grid(judge.sample, _with(grids[number], source, partition))
        return judge.tested(fold, judge.refit(fold, columns))

    # Trials go each way from a usual penalty. Rungs beyond one that is clearly worse stand by its losses.
    last = len(steps.rungs) - 1
    best = middle = min(USUAL_RUNG, last)
    losses = {last: tested(steps[last])}
    for way, far in ((range(middle, last), 1), (range(middle, -1, -1), 2)):
        hopeless = None
        for rung in way:
            losses[rung] = tested(steps[rung]) if hopeless is None else hopeless
            best = min(best, rung, key=lambda k: losses[k].sum())
            fewer, more = sorted([len(steps[rung]), len(steps[best])])
            if more > far * fewer and beats(losses[best], losses[rung]):
                hopeless = losses[rung]
    return steps, [losses[rung] for rung in range(last + 1)]


def _best_rung(folds: Sequence[Sequence[np.ndarray]]) -> int | None:
    """Halfway from the best rung to the last that is as good, or None if no boundary at all is as good."""
    rungs = range(max(map(len, folds)))
    totals = [np.sum([losses[min(rung, len(losses) - 1)] for losses in folds], axis=0) for rung in rungs]
    # Below the usual penalty noise makes boundaries, and one of so many rungs may win by luck.
    floor = min(USUAL_RUNG, rungs[-1])
    first = 0 if beats(min(totals, key=np.sum), min(totals[floor:], key=np.sum)) else floor
    last = first + coarsest_good(totals[first:], _TOLERANCE)
    if last == rungs[-1]:
        return None
    return (min(rungs[first:], key=lambda rung: totals[rung].sum()) + last + 1) // 2


def _relearnt(number: int, judge: Judge, grids: Sequence[Grid]) -> Model:
    fold = judge.folds[number]
    return judge.predictor.fit(fold.train, grid(judge.sample, grids[number]), fold.model, 2 * judge.sweeps)
