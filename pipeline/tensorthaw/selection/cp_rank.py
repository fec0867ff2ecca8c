"""The CP rank that predicts held-out cells best."""

from __future__ import annotations

import dataclasses
import itertools
import math
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.cp.fit import calibrate_loss, checked_rank
from tensorthaw.decompose.cp.initialization import add_component, drop_component, split_component
from tensorthaw.decompose.cp.observed import ModularCells
from tensorthaw.decompose.cp.problem import Nonnegative, Problem
from tensorthaw.decompose.cp.sample import Subproblem, confirm_rank
from tensorthaw.decompose.cp.view import run, run_together
from tensorthaw.decompose.losses import CountLoss, Loss
from tensorthaw.decompose.operands.operand import Factors
from tensorthaw.decompose.operands.passes import Passes, in_lockstep
from tensorthaw.preprocess.values import value_scale
from tensorthaw.selection.folds import Fold
from tensorthaw.selection.splits import median_and_error, standard_error_rule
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
    """How well one rank predicts held-out data.

    Attributes
    ----------
    rank : int
    score : float
        The share of a constant model's held-out loss that so many components remove.
    error : float
        The score's standard error.
    """

    rank: int
    score: float
    error: float


@dataclass(frozen=True)
class RankChoice(Viewable):
    """The result of `select_rank`.

    Attributes
    ----------
    rank : int or None
        The rank chosen, or None for "no structure".
    reason : str
        Why, in a sentence or two.
    scores : tuple of RankScore
        Those of each rank tried.

    Examples
    --------
    >>> tt.select_rank(np.random.default_rng(0).normal(size=(12, 12, 12))).reason[:12]
    'No structure'
    """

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
    nonnegative: Nonnegative = False,
    transform: str | None = None,
    value_unit: float | None = None,
    rates: bool = False,
    seed: int = 0,
) -> RankChoice:
    """The CP rank by cross-validation: the least that predicts held-out cells as well as any.

    Each of five folds hides a fifth of the cells, zeros included, and fits the rest at ranks 1, 2, ...

    Parameters
    ----------
    x : Tensor, array or path
    max_rank : int
        The largest rank to try.
    loss, nonnegative, transform, rates
        As in `cp`.
    value_unit : float, optional
        The value of one event, by default found from the data. Fits of counts get a prior of one a slice.
    seed : int
        For the folds and the starts.

    Returns
    -------
    RankChoice
        The rank, or None if no rank beats a constant, with the reason and the scores.

    Examples
    --------
    >>> generator = np.random.default_rng(0)
    >>> x = np.einsum("ir,jr,kr->ijk", *generator.normal(size=(3, 12, 2)))
    >>> tt.select_rank(x + generator.normal(0, 0.1, x.shape), 5).rank
    2
    """
    checked_rank("max_rank", max_rank)
    x = x.resident()
    problem = Problem.of(x, loss, nonnegative, transform, rates, value_unit)
    if sum(size > 1 for size in problem.x.shape) == 1:
        return RankChoice(1, "Rank 1: the data is a single series, which is its own component.", ())
    if isinstance(problem.loss, CountLoss):
        event = 1.0 if transform else value_unit or value_scale(x).unit
        prior = min(event / problem.divisor, problem.x.sum() / problem.x.nnz)
        problem = dataclasses.replace(problem, prior=prior)
    problem = calibrate_loss(problem, max_rank, seed)
    sample, cells = (
        Subproblem.of(problem, seed),
        ModularCells.of(problem.x.shape, np.ones(_FOLDS, bool), seed),
    )
    # The sample's fits must not have seen what their fold hides in all of the data.
    shared = sample.problem, sample.narrow(cells), max_rank, seed, sample.partial
    paths = engine.map(_fit_path, range(_FOLDS), *shared, label="Choosing the rank", keep=[_Path])
    # The spread of so few folds can be far too small, so two standard errors of chance set a floor. Each pair
    # of folds shares its chance agreements, which doubles the variance of their mean.
    least_gain = 2 * float(np.median([path.noise for path in paths])) * math.sqrt(2 / _FOLDS)
    choice = _choose([path.scores for path in paths], max_rank, problem.loss, least_gain)
    if not sample.partial:
        return choice
    return run(problem, _confirm(problem, cells, sample, paths, choice, max_rank, seed), cells)


def _fit_path(
    hidden: int, problem: Problem, cells: ModularCells, max_rank: int, seed: int, keep: bool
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
        fold = yield from Fold.of(problem, cells, hidden)
        while (
            fold and (rank := len(path.scores)) < max_rank and rank - np.argmax([0, *path.scores]) < _PATIENCE
        ):
            fewer, enough = factors, (1 + _NEGLIGIBLE) * max([0, *path.scores])
            factors, score = yield from fold.fit_and_score(add_component(fewer, fold.train, generator))
            if problem.loss.nonnegative and score <= enough and not stalled:
                splits = [split_component(fewer, component, generator) for component in range(rank)]
                factors, score = yield from fold.fit_and_score(factors, *splits)
            stalled = rank > 0 and score <= enough
            path.scores.append(score)
            path.fits.extend([factors] * keep)
            above = factors
            while rank > 1 and _is_leap(*path.scores[rank - 2 : rank + 1]):
                rank -= 1
                above, score = yield from fold.fit_and_score(drop_component(above))
                if score <= path.scores[rank]:
                    break
                path.scores[rank], path.fits[rank : rank + 1] = score, [above] * keep
        return _Path(path.scores, path.fits, fold.chance_gain(max(path.scores))) if fold else path

    return run(problem, steps(), cells)


def _is_leap(first: float, second: float, third: float) -> bool:
    """Whether the third of three ranks' scores gains notably, and over twice what the second does."""
    return third - second > max(2 * (second - first), _NOTABLE * abs(third))


def _confirm(
    problem: Problem,
    cells: ModularCells,
    sample: Subproblem,
    sampled: list[_Path],
    choice: RankChoice,
    max_rank: int,
    seed: int,
) -> Passes[RankChoice]:
    """The sample's choice, checked on all of the data.

    Ranks up to it start from the sample's fits, and have its scores till then. Higher ones are grown.
    """
    chosen = choice.rank or 1
    made = yield from in_lockstep((Fold.of(problem, cells, k) for k in range(_FOLDS)), _FOLDS)
    sampled = list(itertools.compress(sampled, made))
    if len(folds := [fold for fold in made if fold]) < _LEAST_FOLDS:
        return _choose([], max_rank, problem.loss)
    scores = [_pad_scores(path.scores or [0.0], chosen) for path in sampled]
    starts = [path.fits[:chosen] for path in sampled]
    fitted: dict[tuple[int, int], Factors] = {}

    def start(k: int, rank: int) -> Factors:
        if rank == 0 or (k, rank) in fitted:
            return fitted.get((k, rank), [])
        if rank <= len(starts[k]):
            return sample.widen(starts[k][rank - 1])
        generator = engine.generator(seed, "rank", k, rank)
        return add_component(start(k, rank - 1), folds[k].train, generator, everywhere=True)

    def refit(ranks: list[int]) -> Passes[RankChoice]:
        nonlocal fitted
        trials = list(itertools.product(range(len(folds)), ranks))
        steps = (folds[k].fit_and_score(start(k, rank)) for k, rank in trials)
        results = yield from run_together(folds[0].train, ranks[-1], steps)
        fitted = {trial: factors for trial, (factors, _) in zip(trials, results, strict=True)}
        for (k, rank), (_, score) in zip(trials, results, strict=True):
            scores[k][rank - 1 : rank] = [score]
        return _choose(scores, max_rank, problem.loss)

    return (yield from confirm_rank(choice, range(1, max_rank + 1), refit))


def _pad_scores(scores: list[float], count: int) -> list[float]:
    """A fold that stopped early stands by its last score."""
    return (scores + scores[-1:] * count)[:count]


def _choose(folds: list[list[float]], max_rank: int, loss: Loss, least_gain: float = 0.0) -> RankChoice:
    folds = [scores for scores in folds if scores]
    if len(folds) < _LEAST_FOLDS:
        return RankChoice(
            None, "No structure: there is too little data, or too little variation, to judge.", ()
        )
    tried = sorted(map(len, folds))[len(folds) // 2]
    table = np.array([_pad_scores(scores, tried) for scores in folds])
    score, error = median_and_error(table)
    scores = tuple(RankScore(k + 1, float(score[k]), float(error[k])) for k in range(tried))
    best = int(np.argmax(score))
    if score[best] <= max(_SIGNIFICANT * error[best], 1e-6):
        reason = (
            f"No structure: no rank up to {tried} predicts held-out cells clearly better than a constant."
        )
        return RankChoice(None, reason, scores)
    negligible = np.clip(least_gain, _NEGLIGIBLE * score[best], _NOTABLE * score[best])
    chosen = standard_error_rule(table, negligible=float(negligible), average=median_and_error)
    reason = f"Rank {chosen + 1} removes {score[chosen]:.1%} of a constant model's held-out {loss.measure}"
    if chosen:
        reason += f", against {score[chosen - 1]:.1%} at rank {chosen}"
    if chosen + 1 == max_rank:
        reason += ". It is the largest rank allowed: raise max_rank to look for more components."
    else:
        reason += f", and no rank up to {tried} is clearly better."
    return RankChoice(chosen + 1, reason, scores)
