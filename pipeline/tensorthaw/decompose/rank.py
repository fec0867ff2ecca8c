"""The CP rank that predicts held-out cells best."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.cp import checked_rank
from tensorthaw.decompose.folds import Fold
from tensorthaw.decompose.observed import Lattice
from tensorthaw.decompose.operand import Factors
from tensorthaw.decompose.passes import Steps, together
from tensorthaw.decompose.problem import Problem
from tensorthaw.decompose.starts import grown, widened
from tensorthaw.decompose.view import run, side_by_side
from tensorthaw.tensor import Tensor
from tensorthaw.viewable import Viewable

Scores = dict[int, float]
"""One fold's, by rank."""

_FOLDS = 5
_PATIENCE = 3  # ranks in a row that predict no better, after which a fold stops
_NEGLIGIBLE = 1e-3  # of all that the best rank explains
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


def select_rank(
    x: Tensor,
    max_rank: int = 10,
    *,
    loss: str = "gaussian",
    nonnegative: bool = False,
    transform: str | None = None,
    rates: bool = False,
    seed: int = 0,
) -> RankChoice:
    """The least rank that predicts held-out cells as well as any up to `max_rank`.

    Each of five folds hides a fifth of the cells, zeros included, and fits the rest with the options of `cp`.
    """
    checked_rank("max_rank", max_rank)
    problem = Problem.of(x, loss, nonnegative, transform, rates)
    sample, slices = problem.sample(seed)
    colours = own = Lattice.of(problem.x.shape, np.ones(_FOLDS, bool), seed)
    if slices is not None:  # the sample's fits must not have seen what their fold hides in all of the data
        own = Lattice(tuple(map(np.take, colours.colours, slices)), colours.kept)
    shared = (sample, own, max_rank, seed, slices is not None)
    paths = engine.map(_path, range(_FOLDS), *shared, label="Choosing the rank")
    choice = _chosen([scores for scores, _ in paths], max_rank, loss)
    if slices is None:
        return choice
    around = choice.rank or 1
    starts = [fits[:around] for _, fits in paths]
    return run(problem, _on_all(problem, colours, starts, slices, around, max_rank, seed), colours)


def _path(
    hidden: int, problem: Problem, colours: Lattice, max_rank: int, seed: int, keep: bool
) -> tuple[Scores, list[Factors]]:
    """One fold's scores at ranks 1, 2, ..., each fit grown from the one before, and if `keep`, the fits."""

    def steps() -> Steps[tuple[Scores, list[Factors]]]:
        scores: Scores = {}
        fits: list[Factors] = []
        if fold := (yield from Fold.of(problem, colours, hidden)):
            generator, best = engine.generator(seed, "rank", hidden), 0
            factors: Factors = []
            for rank in range(1, max_rank + 1):
                factors, scores[rank] = yield from fold.scored(grown(factors, fold.train, generator))
                fits += [factors] * keep
                best = rank if scores[rank] > scores.get(best, 0.0) else best
                if rank - best >= _PATIENCE:
                    break
        return scores, fits

    return run(problem, steps(), colours)


def _on_all(
    problem: Problem,
    colours: Lattice,
    sampled: list[list[Factors]],
    slices: list[np.ndarray],
    around: int,
    max_rank: int,
    seed: int,
) -> Steps[RankChoice]:
    """Score a rank and its neighbours on all of the data, until the one chosen has had both of them scored.

    Ranks up to the sample's choice start from its fits, and the others are grown from the rank below.
    """
    made = yield from together((Fold.of(problem, colours, k) for k in range(_FOLDS)), _FOLDS)
    folds = {k: fold for k, fold in enumerate(made) if fold}
    scores: dict[int, Scores] = {k: {} for k in folds}
    largest: dict[tuple[int, int], Factors] = {}

    def start(k: int, rank: int) -> Factors:
        if rank == 0 or (k, rank) in largest:
            return largest.get((k, rank), [])
        if rank <= len(sampled[k]):
            return widened(sampled[k][rank - 1], slices, problem.x.shape)
        return grown(start(k, rank - 1), folds[k].train, engine.generator(seed, "rank", k, rank))

    def score(k: int, rank: int) -> Steps[None]:
        factors, scores[k][rank] = yield from folds[k].scored(start(k, rank))
        if rank == max(tried):
            largest[k, rank] = factors
            largest.pop((k, rank - 1), None)

    tried: set[int] = set()
    choice = _chosen([], max_rank, problem.loss)
    while folds and (ranks := sorted({around - 1, around, around + 1} - {0, max_rank + 1} - tried)):
        tried.update(ranks)
        train = next(iter(folds.values())).train
        yield from side_by_side(train, max(ranks), (score(k, rank) for k in folds for rank in ranks))
        choice = _chosen(list(scores.values()), max_rank, problem.loss)
        around = choice.rank or around
    return choice


def _chosen(folds: list[Scores], max_rank: int, loss: str) -> RankChoice:
    folds = [scores for scores in folds if scores]
    if len(folds) < 3:
        return RankChoice(
            None, "No structure: there is too little data, or too little variation, to judge.", ()
        )
    ranks = range(min(folds[0]), sorted(map(max, folds))[len(folds) // 2] + 1)
    # A fold that stopped early stands by its last score. Medians keep one poor fit from deciding.
    table = np.array([[scores[min(rank, max(scores))] for rank in ranks] for scores in folds])
    score, error = _middle(table)
    scores = tuple(map(RankScore, ranks, score.tolist(), error.tolist()))
    measure = "deviance" if loss == "poisson" else "squared error"
    best = int(np.argmax(score))
    if score[best] <= max(_SIGNIFICANT * error[best], 1e-6):
        reason = (
            f"No structure: no rank up to {ranks[-1]} predicts held-out cells clearly better than a constant."
        )
        return RankChoice(None, reason, scores)
    gap, gap_error = _middle(table[:, [best]] - table)
    k = int(np.argmax(gap <= np.maximum(gap_error, _NEGLIGIBLE * score[best])))
    reason = f"Rank {ranks[k]} removes {score[k]:.1%} of a constant model's held-out {measure}"
    if k:
        reason += f", against {score[k - 1]:.1%} at rank {ranks[k - 1]}"
    if ranks[k] == max_rank:
        reason += ". It is the largest rank allowed: raise max_rank to look for more components."
    else:
        reason += f", and no rank up to {ranks[-1]} is clearly better."
    return RankChoice(ranks[k], reason, scores)


def _middle(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and that median's standard error from the median absolute deviation."""
    middle = np.median(table, axis=0)
    return middle, 1.253 * 1.483 * np.median(np.abs(table - middle), axis=0) / math.sqrt(len(table))
