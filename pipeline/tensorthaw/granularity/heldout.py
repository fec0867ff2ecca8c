"""Scoring windows by how well a model at those windows predicts entries that it hasn't seen."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorthaw import engine
from tensorthaw.granularity.canonical import uniform_hash
from tensorthaw.granularity.columns import Column, Model, grid
from tensorthaw.granularity.counts import Counts
from tensorthaw.granularity.measurements import Measurements
from tensorthaw.granularity.sample import FOLDS, GROUPS, Entries, Sample
from tensorthaw.partition import Partition

Predictor = Counts | Measurements
Grid = tuple[Partition, ...]

_ENOUGH = 500_000  # folds are scored until they have held out a fifth of this many entries
_LEARNING = 100_000  # entries from which components are first learnt, unless there are very many labels
_RANKS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16)
_PILOTS = (8, 32, 128, 1024, 4096)  # windows
_TRIAL_RANK = 6
_PATIENCE = 2
CLEAR = 2.0  # standard errors by which windows must beat having none


@dataclass(frozen=True, eq=False)
class Fold:
    """Four fifths of the entries, the other fifth, and components that were learnt from the first alone."""

    train: Entries
    test: Entries
    model: Model


@dataclass(frozen=True, eq=False)
class Judge:
    """Gives any windows a loss for each held-out group. Their sum is the level's held-out loss."""

    sample: Sample
    predictor: Predictor
    pilot: Grid
    folds: tuple[Fold, ...]

    @classmethod
    def of(cls, sample: Sample, seed: int) -> Judge:
        """Find the rank, and the windows of equal count at which components show best, and fit each fold."""
        predictor = predictor_of(sample)
        count = min(FOLDS, -(-_ENOUGH // len(sample.entries)))
        pilot, model = _components(sample, predictor, seed)
        models = engine.map(
            _learnt, range(count), sample, predictor, model, seed, label="Learning components"
        )
        return cls.with_models(sample, predictor, pilot, models)

    @classmethod
    def with_models(cls, sample: Sample, predictor: Predictor, pilot: Grid, models: Sequence[Model]) -> Judge:
        folds = (Fold(*split(sample.entries, k), model) for k, model in enumerate(models))
        return cls(sample, predictor, pilot, tuple(folds))

    def __reduce__(self) -> tuple[Any, ...]:
        """The entries travel once, and not again in each fold."""
        return self.with_models, (self.sample, self.predictor, self.pilot, [it.model for it in self.folds])

    @property
    def rank(self) -> int:
        return self.folds[0].model.rank

    @functools.cached_property
    def size(self) -> float:
        """What the held-out losses are divided by."""
        return sum(self.predictor.size(fold.test) for fold in self.folds)

    @property
    def sweeps(self) -> int:
        """For a fit from a model at other windows. Plenty of entries make that a good start."""
        sweeps = self.predictor.warm_sweeps
        return sweeps if len(self.folds) > 1 else (sweeps + 1) // 2

    def refit(self, fold: Fold, columns: Sequence[Column]) -> Model:
        return self.predictor.refit(fold.train, columns, fold.model, self.sweeps)

    def tested(self, fold: Fold, model: Model) -> np.ndarray:
        """One fold's part of the losses."""
        return _tested(self.predictor, fold.test, model) / self.size

    def losses(self, grids: Sequence[Grid], even: bool = False) -> np.ndarray:
        """The losses at one grid for all folds, or at each fold's own."""
        columns = {each: grid(self.sample, each, even) for each in set(grids)}
        pairs = zip(self.folds, list(grids) * len(self.folds), strict=False)
        return np.sum([self.tested(fold, self.refit(fold, columns[each])) for fold, each in pairs], axis=0)

    @functools.cached_property
    def nat(self) -> float:
        """The held-out loss that one nat of the whole sample's log-likelihood is worth."""
        fold = self.folds[0]
        return 2 * self.predictor.noise(fold.test, fold.model) / self.predictor.size(self.sample.entries)


def predictor_of(sample: Sample) -> Predictor:
    if not sample.events:
        return Measurements(1.0, sample.searched)
    lengths = [len(axis) for axis in sample.axes[: sample.searched]]
    sizes = [*lengths, *map(len, sample.occupied[sample.searched :])]
    busy = tuple(map(sample.busy, range(sample.searched)))
    return Counts(math.prod(map(float, sizes)), sample.dispersion, busy)


def split(entries: Entries, fold: int) -> tuple[Entries, Entries]:
    hidden = entries.groups % FOLDS == fold
    return entries.where(~hidden), entries.where(hidden)


def gap(losses: np.ndarray, other: np.ndarray) -> tuple[float, float]:
    """How much more the first loses than the other, and the standard error of that."""
    differences = (losses - other)[(losses != 0) | (other != 0)]
    if len(differences) < 2:
        return float(differences.sum()), math.inf if len(differences) else 0.0
    return float(differences.sum()), float(differences.std(ddof=1) * math.sqrt(len(differences)))


def beats(losses: np.ndarray, other: np.ndarray) -> bool:
    """Whether the first is clearly the better."""
    more, error = gap(other, losses)
    return more > CLEAR * error + 1e-9 * abs(float(other.sum()))


def coarsest_good(losses: Sequence[np.ndarray], tolerance: float = 1.0, *, whole: bool = True) -> int:
    """Of losses from fine to coarse, the last within `tolerance` standard errors of the best.

    If the very last is of the `whole` mode as one window, it stays unless the best clearly beats it.
    """
    best = min(losses, key=np.sum)
    if whole and not beats(best, losses[-1]):
        return len(losses) - 1
    slack = 1e-7 * (losses[-1].sum() - best.sum())
    gaps = (gap(each, best) for each in (losses[:-1] if whole else losses))
    return max(k for k, (more, error) in enumerate(gaps) if more <= tolerance * error + slack)


def equal_counts(sample: Sample, source: int, count: int) -> Partition:
    """Up to `count` windows that hold about as many entries each."""
    occupied, size = sample.occupied[source], len(sample.axes[source])
    running = np.cumsum(np.bincount(sample.entries.codes[:, source], minlength=len(occupied)))
    lasts = np.searchsorted(running, np.arange(1, count) * (running[-1] / count))
    return Partition(np.unique(np.concatenate([[0], occupied[lasts] + 1, [size]])))


def _tested(predictor: Predictor, test: Entries, model: Model, scale: float = 1 / (FOLDS - 1)) -> np.ndarray:
    return np.bincount(test.groups, predictor.losses(test, model, scale), GROUPS)


def _thinned(entries: Entries, sample: Sample, seed: int) -> Entries:
    """Enough of the entries to learn components from."""
    enough = max(_LEARNING, 32 * sum(map(len, sample.occupied[sample.searched :])))
    if len(entries) <= enough:
        return entries
    return entries.where(uniform_hash(entries.codes.T, seed, "learning") < enough / len(entries))


def _cold(
    predictor: Predictor, entries: Entries, columns: Sequence[Column], rank: int, seed: int, fold: int
) -> Model:
    start = predictor.start(columns, rank, engine.generator(seed, "components", fold, rank))
    sweeps = predictor.cold_sweeps // (
        2 if len(entries) > _LEARNING // 5 else 1
    )  # weak patterns emerge slowly
    return predictor.fit(entries, columns, start, sweeps)


def _components(sample: Sample, predictor: Predictor, seed: int) -> tuple[Grid, Model]:
    """The pilot windows, and the first fold's model at them, of the rank that predicts best."""
    train, test = (_thinned(part, sample, seed) for part in split(sample.entries, 0))
    sizes = sorted(map(len, sample.occupied))
    # No tensor needs more components than its shorter modes have cells, and a row needs an entry for each.
    most = min(math.prod(sizes[:-1]), len(train) // (1 if sample.events else sizes[-1]))
    ranks = [rank for rank in _RANKS if rank <= max(most, 1)]

    @functools.cache
    def tried(pilot: Grid, rank: int) -> tuple[np.ndarray, Model]:
        model = _cold(predictor, train, grid(sample, pilot), rank, seed, 0)
        return _tested(predictor, test, model), model

    def promise(pilot: Grid) -> float:
        # What components add. The totals' own rhythm would favour windows that say nothing of them.
        plain = tried(pilot, 1)[0].sum() if sample.events else 0.0
        return plain - tried(pilot, min(_TRIAL_RANK, ranks[-1]))[0].sum()

    counts = [count for count in _PILOTS if count == _PILOTS[0] or 16 * count <= len(train)]
    pilots = (tuple(equal_counts(sample, k, count) for k in range(sample.searched)) for count in counts)
    with engine.serial_blas:
        pilot = max(dict.fromkeys(pilots), key=promise)
        trials: list[tuple[np.ndarray, Model]] = []
        for rank in ranks:
            trials.append(tried(pilot, rank))
            best = min(range(len(trials)), key=lambda k: trials[k][0].sum())
            if rank >= _TRIAL_RANK and len(trials) - 1 - best >= _PATIENCE:
                break
    return pilot, trials[best][1]


def _learnt(fold: int, sample: Sample, predictor: Predictor, first: Model, seed: int) -> Model:
    """A fold's components. Any but the first starts afresh, since `first` has seen what it holds out."""
    train = split(sample.entries, fold)[0]
    if fold:
        first = _cold(predictor, _thinned(train, sample, seed), first.columns, first.rank, seed, fold)
    return predictor.fit(train, first.columns, first, 2 * predictor.warm_sweeps)
