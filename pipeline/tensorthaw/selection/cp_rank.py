"""The CP rank that predicts held-out cells best."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.cp.fit import checked_rank
from tensorthaw.decompose.cp.initialization import grown, pruned, split, widened
from tensorthaw.decompose.cp.observed import Lattice
from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.cp.view import run, side_by_side
from tensorthaw.decompose.losses import Loss
from tensorthaw.decompose.operands.operand import Factors
from tensorthaw.decompose.operands.passes import Passes, together
from tensorthaw.preprocess.values import value_scale
from tensorthaw.selection.folds import Fold
from tensorthaw.tensor import Tensor
from tensorthaw.viewable import Viewable

_FOLDS = 5
_LEAST_FOLDS = 3  # for a median to outvote one poor fit
_PATIENCE = 3  # ranks in a row that predict no better, after which a fold stops
_NEGLIGIBLE = 1e-3  # of all that the best rank explains
_NOTABLE = 5e-3  # likewise: a gain that is never put down to chance, lest weak components be lost
_SIGNIFICANT = 3.0


@dataclass(frozen=True)
class RankScore:
    """The share of a constant model's held-out loss that `rank` components remove, and its standard error."""

    rank: int
    score: float
    error: float


@dataclass(frozen=True)
class RankChoice(Viewable):
    """The rank chosen, or None for "no structure", with the reason and the score of each rank tried."""

    rank: int | None
    reason: str
    scores: tuple[RankScore, ...]

    def __repr__(self) -> str:
        return f"RankChoice(rank {self.rank}. {self.reason})"


@dataclass(frozen=True)
class _Path:
    """One fold's scores at ranks 1, 2, ..., and the fits, if they are a sample's and so still needed.

    `noise` is how much of a gain in score may be chance.
    """

    scores: list[float]
    fits: list[Factors]
    noise: float = 0.0


def select_rank(
    x: Tensor,
    max_rank: int = 10,
    *,
    loss: str | Loss = "gaussian",
    nonnegative: bool | Sequence[bool] = False,
    transform: str | None = None,
    value_unit: float | None = None,
    rates: bool = False,
    seed: int = 0,
) -> RankChoice:
    """The least rank that predicts held-out cells as well as any up to `max_rank`.

    Each of five folds hides a fifth of the cells, zeros included, and fits the rest with the options of `cp`.
    Poisson fits get a prior of one event a row, whose value is `value_unit`, or else is found from the data.
    """
    checked_rank("max_rank", max_rank)
    x = x.resident()
    problem = Problem.of(x, loss, nonnegative, transform, rates, value_unit)
    if sum(size > 1 for size in problem.x.shape) == 1:
        return RankChoice(1, "Rank 1: the data is a single series, which is its own component.", ())
    prior = 0.0
    if problem.loss.nonnegative:
        event = 1.0 if transform else value_unit or value_scale(x).unit
        prior = min(event / problem.divisor, problem.x.sum() / problem.x.nnz)
    sample, slices = problem.sample(seed)
    colours = own = Lattice.of(problem.x.shape, np.ones(_FOLDS, bool), seed)
    if slices is not None:  # the sample's fits must not have seen what their fold hides in all of the data
        own = Lattice(tuple(map(np.take, colours.colours, slices)), colours.kept)
    shared = sample, own, prior, max_rank, seed, slices is not None
    paths = engine.map(_path, range(_FOLDS), *shared, label="Choosing the rank", keep=[_Path])
    # The spread of so few folds can be far too small, so two standard errors of chance set a floor. Each pair
    # of folds shares its chance agreements, which doubles the variance of their mean.
    least_gain = 2 * float(np.median([path.noise for path in paths])) * math.sqrt(2 / _FOLDS)
    choice = _chosen([path.scores for path in paths], max_rank, problem.loss, least_gain)
    if slices is None:
        return choice
    steps = _on_all(problem, colours, prior, paths, slices, choice.rank or 1, max_rank, seed)
    return run(problem, steps, colours)


def _path(
    hidden: int, problem: Problem, colours: Lattice, prior: float, max_rank: int, seed: int, keep: bool
) -> _Path:
    """Each fit is grown from the one before.

    A new Poisson component may fade where the model is right already, though an old one stands for two. So
    when the gains first end, each old one is split in turn. If a rank gains far more than the one before,
    that one may have been stuck in a local optimum, and is fitted again from above.
    """

    def steps() -> Passes[_Path]:
        path, generator = _Path([], []), engine.generator(seed, "rank", hidden)
        factors: Factors = []
        stalled = True
        fold = yield from Fold.of(problem, colours, hidden, prior)
        while (
            fold and (rank := len(path.scores)) < max_rank and rank - np.argmax([0, *path.scores]) < _PATIENCE
        ):
            fewer, enough = factors, (1 + _NEGLIGIBLE) * max([0, *path.scores])
            factors, score = yield from fold.scored(grown(fewer, fold.train, generator))
            if problem.loss.nonnegative and score <= enough and not stalled:
                splits = [split(fewer, component, generator) for component in range(rank)]
                factors, score = yield from fold.scored(factors, *splits)
            stalled = rank > 0 and score <= enough
            path.scores.append(score)
            path.fits.extend([factors] * keep)
            above = factors
            while rank > 1 and _leaps(*path.scores[rank - 2 : rank + 1]):
                rank -= 1
                above, score = yield from fold.scored(pruned(above))
                if score <= path.scores[rank]:
                    break
                path.scores[rank], path.fits[rank : rank + 1] = score, [above] * keep
        return _Path(path.scores, path.fits, fold.chance_gain(max(path.scores))) if fold else path

    return run(problem, steps(), colours)


def _leaps(first: float, second: float, third: float) -> bool:
    """Whether the third of three ranks' scores gains notably, and over twice what the second does."""
    return third - second > max(2 * (second - first), _NOTABLE * abs(third))


def _on_all(
    problem: Problem,
    colours: Lattice,
    prior: float,
    sampled: list[_Path],
    slices: list[np.ndarray],
    chosen: int,
    max_rank: int,
    seed: int,
) -> Passes[RankChoice]:
    """Score the rank chosen and the next on all of the data, until the choice is among those so scored.

    Ranks up to the sample's choice start from its fits, and have its scores till then. Higher ones are grown.
    """
    made = yield from together((Fold.of(problem, colours, k, prior) for k in range(_FOLDS)), _FOLDS)
    sampled = list(itertools.compress(sampled, made))
    if len(folds := [fold for fold in made if fold]) < _LEAST_FOLDS:
        return _chosen([], max_rank, problem.loss)
    scores = [_lengthened(path.scores or [0.0], chosen) for path in sampled]
    starts = [path.fits[:chosen] for path in sampled]
    fitted: dict[tuple[int, int], Factors] = {}

    def start(k: int, rank: int) -> Factors:
        if rank == 0 or (k, rank) in fitted:
            return fitted.get((k, rank), [])
        if rank <= len(starts[k]):
            return widened(starts[k][rank - 1], slices, problem.x.shape)
        generator = engine.generator(seed, "rank", k, rank)
        return grown(start(k, rank - 1), folds[k].train, generator, everywhere=True)

    done = {max_rank + 1}
    while ranks := sorted({chosen, chosen + 1} - done):
        trials = list(itertools.product(range(len(folds)), ranks))
        steps = (folds[k].scored(start(k, rank)) for k, rank in trials)
        results = yield from side_by_side(folds[0].train, ranks[-1], steps)
        fitted = {trial: factors for trial, (factors, _) in zip(trials, results, strict=True)}
        for (k, rank), (_, score) in zip(trials, results, strict=True):
            scores[k][rank - 1 : rank] = [score]
        done.update(ranks)
        choice = _chosen(scores, max_rank, problem.loss)
        chosen = choice.rank or chosen
    return choice


def _lengthened(scores: list[float], count: int) -> list[float]:
    """A fold that stopped early stands by its last score."""
    return (scores + scores[-1:] * count)[:count]


def _chosen(folds: list[list[float]], max_rank: int, loss: Loss, least_gain: float = 0.0) -> RankChoice:
    folds = [scores for scores in folds if scores]
    if len(folds) < _LEAST_FOLDS:
        return RankChoice(
            None, "No structure: there is too little data, or too little variation, to judge.", ()
        )
    tried = sorted(map(len, folds))[len(folds) // 2]
    table = np.array([_lengthened(scores, tried) for scores in folds])
    score, error = _middle(table)
    scores = tuple(RankScore(k + 1, float(score[k]), float(error[k])) for k in range(tried))
    best = int(np.argmax(score))
    if score[best] <= max(_SIGNIFICANT * error[best], 1e-6):
        reason = (
            f"No structure: no rank up to {tried} predicts held-out cells clearly better than a constant."
        )
        return RankChoice(None, reason, scores)
    gap, gap_error = _middle(table[:, [best]] - table)
    negligible = np.clip(least_gain, _NEGLIGIBLE * score[best], _NOTABLE * score[best])
    chosen = int(np.argmax(gap <= np.maximum(gap_error, negligible)))
    reason = f"Rank {chosen + 1} removes {score[chosen]:.1%} of a constant model's held-out {loss.measure}"
    if chosen:
        reason += f", against {score[chosen - 1]:.1%} at rank {chosen}"
    if chosen + 1 == max_rank:
        reason += ". It is the largest rank allowed: raise max_rank to look for more components."
    else:
        reason += f", and no rank up to {tried} is clearly better."
    return RankChoice(chosen + 1, reason, scores)


def _middle(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and that median's standard error from the median absolute deviation."""
    middle = np.median(table, axis=0)
    return middle, 1.253 * 1.483 * np.median(np.abs(table - middle), axis=0) / math.sqrt(len(table))
