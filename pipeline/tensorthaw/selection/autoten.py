"""AutoTen (Papalexakis): the largest rank at which CORCONDIA is still high."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.corcondia import consistency
from tensorthaw.decompose.cp.fit import check_stopping, checked_rank
from tensorthaw.decompose.cp.initialization import random_start
from tensorthaw.decompose.cp.multistart import best_of, multi_start
from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.cp.sample import Subproblem, confirm_rank
from tensorthaw.decompose.cp.view import View, run, run_together
from tensorthaw.decompose.losses import as_loss
from tensorthaw.decompose.operands.operand import Factors
from tensorthaw.decompose.operands.passes import Passes
from tensorthaw.errors import MAX_REPEATS, whole_number
from tensorthaw.preprocess.values import value_scale
from tensorthaw.tensor import Tensor

Trial = tuple[str, int]
"""A loss and a rank."""

_LOW = 20.0
_NOISE = 2.0  # the deviance a row that a component can gain from noise alone (Akaike's allowance)
_UNEVEN = 2.0  # times as much can be fitted of noise whose variance differs from cell to cell
_EXACT = 1e-6  # of the squared norm: what fits of data with no noise differ by
_WORTHWHILE = 0.05  # a missing group's share of the loss. To chase less would fit noise, consistently.
_LARGE_ITERATIONS = 100  # a fit with components to spare never converges


@dataclass(frozen=True)
class AutoTen:
    """The result of `autoten`.

    Attributes
    ----------
    rank : int
        The rank chosen.
    loss : str
        The loss under which it was.
    corcondia : float
        Its CORCONDIA.
    scores : dict
        The CORCONDIA of each (loss, rank) in the first repeat.

    Examples
    --------
    >>> x = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).normal(size=(3, 8, 2)))
    >>> list(tt.autoten(x, 3).scores)
    [('gaussian', 2), ('gaussian', 3)]
    """

    rank: int
    loss: str
    corcondia: float
    scores: dict[tuple[str, int], float]


@dataclass(frozen=True)
class _Outcome:
    corcondia: float
    loss: float
    factors: Factors


def autoten(
    x: Tensor,
    max_rank: int,
    *,
    seed: int = 0,
    repeats: int = 3,
    restarts: int = 2,
    max_iter: int = 1000,
    tol: float = 1e-7,
) -> AutoTen:
    """The CP rank by AutoTen: the largest at which CORCONDIA is still high.

    It fits ranks 2 to `max_rank`, and splits their CORCONDIA into high and low. Counts and amounts are fitted
    under both losses, and the pick with the higher CORCONDIA wins. Ranks whose last component only fits noise
    are left out.

    Parameters
    ----------
    x : Tensor, array or path
    max_rank : int
        The largest rank to try.
    seed : int
    repeats : int
        The answer is the commonest of so many runs, and the smaller on a tie.
    restarts, max_iter, tol
        Those of each fit, as in `cp`.

    Returns
    -------
    AutoTen
        Its rank is 1 if every score is low.

    References
    ----------
    Papalexakis (2016). Automatic unsupervised tensor mining with quality assessment. SIAM International
    Conference on Data Mining.

    Examples
    --------
    >>> x = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).normal(size=(3, 8, 2)))
    >>> tt.autoten(x, 3).rank
    2
    """
    ranks = range(2, checked_rank("max_rank", max_rank) + 1)
    whole_number("restarts", restarts, most=MAX_REPEATS)
    majority = whole_number("repeats", repeats, most=MAX_REPEATS) // 2 + 1
    check_stopping(max_iter, tol)
    x = x.resident()
    scale = value_scale(x)
    problem = Problem.of(scale.apply(x) if scale.poisson else x)
    sample = Subproblem.of(problem, seed)
    losses = ("gaussian", "poisson") if scale.poisson else ("gaussian",)
    trials = [(loss, rank) for loss in losses for rank in ranks]
    shared = (
        sample.problem.compress(max_rank, seed) if tol > 0 else sample.problem,
        restarts,
        max_iter,
        tol,
        seed,
    )
    found: list[dict[Trial, _Outcome]] = []
    picks: list[AutoTen] = []
    for batch in (range(majority), range(majority, repeats)):
        if len({it.rank for it in picks}) == 1:
            break
        tasks = [(k, trial) for k in batch for trial in trials]
        outcomes = iter(
            engine.map(_fit_trial, tasks, *shared, sample.partial, label="AutoTen", keep=[_Outcome])
        )
        found += [{trial: next(outcomes) for trial in trials} for _ in batch]
        picks = [
            pick({trial: it[trial].corcondia for trial in it}, _noise_ranks(sample.problem, it))
            for it in found
        ]
    votes = Counter(it.rank for it in picks)
    winner = max(picks, key=lambda it: (votes[it.rank], -it.rank, it.corcondia))
    if not sample.partial:
        return dataclasses.replace(winner, scores=picks[0].scores)
    sampled = found[picks.index(winner)]
    limits = restarts, min(max_iter, _LARGE_ITERATIONS), tol
    return run(problem, _confirm(problem, sample, winner, sampled, *limits, seed))


def pick(scores: dict[Trial, float], barred: Collection[int] = ()) -> AutoTen:
    """Each loss's largest rank of high CORCONDIA that isn't `barred`, and of those the more consistent."""
    picks = []
    for loss in dict.fromkeys(loss for loss, _ in scores):
        ranks = [rank for its, rank in scores if its == loss]
        high = itertools.compress(ranks, _is_high(np.array([scores[loss, rank] for rank in ranks])))
        if allowed := [rank for rank in high if rank not in barred]:
            picks.append(AutoTen(allowed[-1], loss, scores[loss, allowed[-1]], scores))
    return max(picks, key=lambda it: it.corcondia, default=AutoTen(1, "gaussian", 100.0, scores))


def _noise_ranks(problem: Problem, outcomes: dict[Trial, _Outcome]) -> set[int]:
    """The ranks that fit no better than a lower rank and noise would.

    A component that takes up noise can be as trilinear as a real one, so CORCONDIA can't tell.
    """
    x = problem.x
    losses = {rank: 2 * x.sum() * it.loss for (loss, rank), it in outcomes.items() if loss == "poisson"}
    if losses:
        # Whole numbers that vary less than counts do have less noise to fit.
        noise = _NOISE * sum(x.shape) * min(1.0, min(losses.values()) / x.nnz)
    else:
        losses = {rank: it.loss**2 for (_, rank), it in outcomes.items()}
        # No rank-one tensor explains more of white noise than its variance times the square of this sum.
        white = min(losses.values(), default=0.0) / x.size * sum(map(math.sqrt, x.shape)) ** 2
        noise = max(_UNEVEN * white, _EXACT)
    return {rank for rank in losses if any(losses[k] - losses[rank] <= noise for k in losses if k < rank)}


def _with_loss(loss: str, problem: Problem) -> Problem:
    if loss == "gaussian":
        return problem
    return dataclasses.replace(
        problem, loss=as_loss(loss), nonnegative=(True,) * problem.x.ndim, compression=None
    )


def _fit_trial(
    task: tuple[int, Trial], problem: Problem, restarts: int, max_iter: int, tol: float, seed: int, keep: bool
) -> _Outcome:
    """The CORCONDIA of the best of a few starts, and if `keep`, its factors."""
    repeat, (loss, rank) = task
    problem, generator = _with_loss(loss, problem), engine.generator(seed, "autoten", repeat, loss, rank)
    starts = [random_start(problem, rank, generator) for _ in range(restarts)]
    fit = best_of(run(problem, multi_start(problem, starts, max_iter, tol, generator, _WORTHWHILE)))
    return _Outcome(consistency(problem, fit.factors, "first"), fit.loss, fit.factors if keep else [])


def _confirm(
    problem: Problem,
    sample: Subproblem,
    found: AutoTen,
    sampled: dict[Trial, _Outcome],
    restarts: int,
    max_iter: int,
    tol: float,
    seed: int,
) -> Passes[AutoTen]:
    """The sample's pick, checked on all of the data, whose fits take the place of the sample's."""
    fitted: dict[Trial, _Outcome] = {}
    noisy = _noise_ranks(sample.problem, sampled)

    def fit_trial(loss: str, rank: int) -> Passes[_Outcome]:
        own, generator = _with_loss(loss, problem), engine.generator(seed, "autoten", loss, rank)
        if rank <= max(found.rank, 2):
            starts = [sample.widen(sampled[loss, rank].factors)]
        else:
            # Random starts, as on a small tensor. CORCONDIA stays high if a spare component is added to a
            # finished fit, and the sample's spare one has settled on the sample's noise.
            starts = [random_start(own, rank, generator) for _ in range(restarts)]
        fit = best_of((yield from multi_start(own, starts, max_iter, tol, generator, _WORTHWHILE)))
        return _Outcome((yield from _consistency(own, fit.factors)), fit.loss, fit.factors)

    def refit(ranks: list[int]) -> Passes[AutoTen]:
        trials = [trial for trial in sampled if trial[1] in ranks]
        steps = itertools.starmap(fit_trial, trials)
        fitted.update(zip(trials, (yield from run_together(problem, ranks[-1], steps)), strict=True))
        compared = {rank for loss, rank in fitted if (loss, rank - 1) in fitted}
        scores = {trial: it.corcondia for trial, it in (sampled | fitted).items()}
        return pick(scores, noisy - compared | _noise_ranks(problem, fitted))

    return (yield from confirm_rank(found, {rank for _, rank in sampled}, refit))


def _consistency(problem: Problem, factors: Factors) -> Passes[float]:
    """CORCONDIA by a shared pass: all that it needs of the data lies in the spans of the factors."""
    if (
        problem.incomplete is not None
    ):  # the gaps are filled from the model, so no other fit reads the same data
        return consistency(problem, factors, "first")
    bases, inside = zip(*map(np.linalg.qr, factors), strict=True)
    matrices = list(map(np.ascontiguousarray, bases))
    [core] = yield from View(problem).summed(lambda part, own, _: [part.ttm(own)], matrices, [None])
    return consistency(dataclasses.replace(problem, x=Tensor.of(np.ascontiguousarray(core))), inside, "first")


def _is_high(scores: np.ndarray) -> np.ndarray:
    """Which scores lie in the upper of two clusters. In one dimension, 2-means is the best cut in order."""
    scores = np.where(scores >= _LOW, scores, 0.0)
    ordered = np.sort(scores)
    if len(scores) == 0 or ordered[-1] - ordered[0] < _LOW:
        return scores > 0  # 2-means would split 100 from 99.9
    spread = [k * ordered[:k].var() + (len(ordered) - k) * ordered[k:].var() for k in range(1, len(ordered))]
    return scores >= ordered[1 + np.argmin(spread)]
