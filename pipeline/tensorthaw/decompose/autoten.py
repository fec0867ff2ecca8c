"""AutoTen (Papalexakis): the largest rank at which CORCONDIA is still high."""

from __future__ import annotations

import dataclasses
from collections import Counter
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.cp import checked_rank
from tensorthaw.decompose.operand import Factors
from tensorthaw.decompose.passes import Steps
from tensorthaw.decompose.problem import Problem
from tensorthaw.decompose.quality import consistency
from tensorthaw.decompose.solver import best_of, race
from tensorthaw.decompose.starts import grown, random_start, widened
from tensorthaw.decompose.view import View, run, side_by_side
from tensorthaw.errors import whole_number
from tensorthaw.tensor import Tensor

Trial = tuple[str, int]
"""A loss and a rank."""

_LOW = 20.0
_LARGE_ITERATIONS = 100  # a fit with components to spare never converges


@dataclass(frozen=True)
class AutoTen:
    """The rank chosen, its loss and CORCONDIA, and every (loss, rank)'s CORCONDIA in the first repeat."""

    rank: int
    loss: str
    corcondia: float
    scores: dict[tuple[str, int], float]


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
    """Fit ranks 2 to `max_rank`, split their CORCONDIA into high and low, and take the largest high rank.

    Counts are fitted under both losses, and the pick with the higher CORCONDIA wins. The answer is the
    commonest of `repeats`, the smaller on a tie, and is 1 if every score is low.
    """
    ranks = range(2, checked_rank("max_rank", max_rank) + 1)
    whole_number("restarts", restarts)
    x = x.resident()
    problem = Problem.of(x)
    sample, slices = problem.sample(seed)
    losses = ("gaussian", "poisson") if x.summary.counts else ("gaussian",)
    trials = [(loss, rank) for loss in losses for rank in ranks]
    tasks = [(k, trial) for k in range(whole_number("repeats", repeats)) for trial in trials]
    shared = (sample, restarts, max_iter, tol, seed, slices is not None)
    found = dict(zip(tasks, engine.map(_tried, tasks, *shared, label="AutoTen"), strict=True))
    picks = [_pick({trial: found[k, trial][0] for trial in trials}) for k in range(repeats)]
    votes = Counter(pick.rank for pick in picks)
    winner = max(picks, key=lambda pick: (votes[pick.rank], -pick.rank, pick.corcondia))
    if slices is None:
        return dataclasses.replace(winner, scores=picks[0].scores)
    fits = {trial: found[picks.index(winner), trial][1] for trial in trials}
    return run(problem, _on_all(problem, winner, fits, slices, min(max_iter, _LARGE_ITERATIONS), tol, seed))


def _under(loss: str, problem: Problem) -> Problem:
    return dataclasses.replace(problem, loss=loss, nonnegative=loss == "poisson")


def _tried(
    task: tuple[int, Trial], problem: Problem, restarts: int, max_iter: int, tol: float, seed: int, keep: bool
) -> tuple[float, Factors]:
    """The CORCONDIA of the best of a few starts, and if `keep`, its factors."""
    repeat, (loss, rank) = task
    problem, generator = _under(loss, problem), engine.generator(seed, "autoten", repeat, loss, rank)
    starts = [random_start(problem, rank, generator) for _ in range(restarts)]
    factors = best_of(run(problem, race(problem, starts, max_iter, tol))).factors
    return consistency(problem, factors, "first"), factors if keep else []


def _on_all(
    problem: Problem,
    pick: AutoTen,
    sampled: dict[Trial, Factors],
    slices: list[np.ndarray],
    max_iter: int,
    tol: float,
    seed: int,
) -> Steps[AutoTen]:
    """Fit the rank picked and the next to all of the data, until both have been, in place of the sample's."""
    scores = dict(pick.scores)
    fitted: dict[Trial, Factors] = {}

    def known(loss: str, rank: int) -> Factors:
        return fitted.get((loss, rank)) or widened(sampled[loss, rank], slices, problem.x.shape)

    def start(loss: str, rank: int) -> Factors:
        if rank == pick.rank or rank == 2:
            return known(loss, rank)
        # The sample's spare component has settled on its noise, and would be slow to leave it.
        return grown(
            known(loss, rank - 1), _under(loss, problem), engine.generator(seed, "autoten", loss, rank)
        )

    def score(trial: Trial, factors: Factors) -> Steps[None]:
        own = _under(trial[0], problem)
        fitted[trial] = (yield from race(own, [factors], max_iter, tol))[0].factors
        scores[trial] = yield from _consistency(own, fitted[trial])

    while trials := [it for it in scores if it[1] - pick.rank in (0, 1) and it not in fitted]:
        yield from side_by_side(problem, pick.rank + 1, [score(it, start(*it)) for it in trials])
        pick = _pick(dict(scores))
    return pick


def _consistency(problem: Problem, factors: Factors) -> Steps[float]:
    """CORCONDIA by a shared pass: all that it needs of the data lies in the spans of the factors."""
    if problem.gappy is not None:  # the gaps are filled from the model, so no other fit reads the same data
        return consistency(problem, factors, "first")
    bases, inside = zip(*map(np.linalg.qr, factors), strict=True)
    matrices = list(map(np.ascontiguousarray, bases))
    [core] = yield from View(problem).summed(lambda part, own, _: [part.ttm(own)], matrices, [None])
    return consistency(dataclasses.replace(problem, x=Tensor.of(np.ascontiguousarray(core))), inside, "first")


def _pick(scores: dict[Trial, float]) -> AutoTen:
    """Each loss's largest rank of high CORCONDIA, and of those the one whose CORCONDIA is higher."""
    picks = []
    for loss in dict.fromkeys(loss for loss, _ in scores):
        trials = [trial for trial in scores if trial[0] == loss]
        for k in np.flatnonzero(_high(np.array([scores[trial] for trial in trials])))[-1:]:
            picks.append(AutoTen(trials[k][1], loss, scores[trials[k]], scores))
    return max(picks, key=lambda pick: pick.corcondia, default=AutoTen(1, "gaussian", 100.0, scores))


def _high(scores: np.ndarray) -> np.ndarray:
    """Which scores lie in the upper of two clusters. In one dimension, 2-means is the best cut in order."""
    scores = np.where(scores >= _LOW, scores, 0.0)
    ordered = np.sort(scores)
    if len(scores) == 0 or ordered[-1] - ordered[0] < _LOW:
        return scores > 0  # 2-means would split 100 from 99.9
    spread = [k * ordered[:k].var() + (len(ordered) - k) * ordered[k:].var() for k in range(1, len(ordered))]
    return scores >= ordered[1 + np.argmin(spread)]
