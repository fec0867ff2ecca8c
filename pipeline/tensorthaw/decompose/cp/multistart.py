"""CP fits from several starts, which race: one that can't win, or has joined another, is dropped."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.cp.fitters import Fitter, Prior, fitter_for
from tensorthaw.decompose.cp.initialization import replacements
from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.cp.view import side_by_side
from tensorthaw.decompose.matching import best_matches
from tensorthaw.decompose.operands.operand import Factors
from tensorthaw.decompose.operands.passes import Passes

_PLAIN_SWEEPS = 3  # the first moves from a random start say nothing about where the next ones go
_CALM = 2
_TRIAL_SWEEPS = 30
_LAPS = 6, 50  # the least and most sweeps between two comparisons, or checkpoints, on a tensor of one task
_FADING = 0.7  # of a fit's pace a sweep, so that the slow sweeps after a loss of momentum don't condemn it
_SAME = 0.99  # the congruence from which two components are one


@dataclass(frozen=True)
class Fit:
    """Unnormalised factors as a fitter's tables, those of the sweep `before`, and how far they have come."""

    tables: list[np.ndarray]
    before: list[np.ndarray]
    rank: int
    progress: float = math.inf
    n_iter: int = 0
    pace: float = 0.0
    """The largest recent gain of a sweep."""
    streak: int = 0
    """Sweeps since the momentum was last dropped."""
    calm: int = 0
    """Sweeps running that gained less than the tolerance."""

    @property
    def factors(self) -> list[np.ndarray]:
        return [table[:, : self.rank] for table in self.tables]

    @property
    def converged(self) -> bool:
        return self.calm == _CALM


def race(
    problem: Problem,
    starts: Sequence[Factors],
    max_iter: int,
    tol: float,
    prior: Prior = 0.0,
    fixed_modes: Collection[int] = (),
) -> Passes[list[Fit]]:
    """Where each start leads, once two sweeps running gain less than `tol`.

    A start that comes to have a better one's components gets that one's result.
    """
    rank, label = starts[0][0].shape[1], None if problem.x.small else "Fitting all of the data"
    fitters = [fitter_for(problem, rank, prior, fixed_modes) for _ in starts]
    checkpoint = engine.Checkpoint(
        "CP", problem.identity, starts, max_iter, tol, prior, list(fixed_modes), types=[Fit]
    )
    if (saved := checkpoint.load(None)) is None:
        fits = yield from side_by_side(problem, rank, map(begin, fitters, starts))
        saved = 0, fits, list(range(len(fits))), list(range(len(fits)))
    done, fits, going, twins = saved
    # Components of either sign can cancel, and crawl through a swamp to the best fit of all.
    patient = not all(problem.nonnegative) and not problem.large
    while True:
        if tol > 0 and len(fits) > 1:
            going, twins = _contenders(fits, going, twins, math.inf if patient else max_iter - done)
        going = [k for k in going if not fits[k].converged]
        if not going or done == max_iter:
            return [fits[k] for k in twins]
        lap = min(max(_LAPS[0], done // 3), _LAPS[1]) if len(set(twins)) > 1 else _LAPS[1]
        done = min(max_iter, done + (lap if problem.in_one_block and not problem.large else 1))
        laps = (advance(fitters[k], fits[k], done, tol) for k in going)
        moved = dict(zip(going, (yield from side_by_side(problem, rank, laps)), strict=True))
        fits = [moved.get(k, fit) for k, fit in enumerate(fits)]
        checkpoint.save((done, fits, going, twins))
        engine.report(label, done, max_iter)


def multi_start(
    problem: Problem,
    starts: Sequence[Factors],
    max_iter: int,
    tol: float,
    generator: np.random.Generator,
    worthwhile: float = 1e-3,
) -> Passes[list[Fit]]:
    """The fits of `race`, of which the best is led out of a local optimum if the starts disagree.

    In the usual one, a group has two components and another has none. So the least useful component is
    replaced for as long as that saves a `worthwhile` share of the loss.
    """
    fits = yield from race(problem, starts, max_iter, tol)
    first = best = best_of(fits)
    if tol == 0 or best.rank == 1 or all(fit is best for fit in fits):
        return fits
    for _ in range(best.rank):
        replaced = replacements(best.factors, problem, generator)
        trial = best_of((yield from race(problem, replaced, min(max_iter, _TRIAL_SWEEPS), tol)))
        if not best.progress - trial.progress > max(tol, worthwhile * abs(best.progress)):
            break
        [best] = [trial] if trial.converged else (yield from race(problem, [trial.factors], max_iter, tol))
    return [best if fit is first else fit for fit in fits]


def polished(problem: Problem, fits: list[Fit], max_iter: int, tol: float) -> Passes[list[Fit]]:
    """Fits of an approximation, of which the best goes on with the problem itself, and any that are near it.

    Near means behind by less than the best then gains.
    """
    rough = sorted({id(fit): fit for fit in fits}.values(), key=lambda fit: fit.progress)
    done: dict[int, Fit] = {}
    for fit in rough:
        if done and fit.progress - rough[0].progress >= abs(rough[0].progress - done[id(rough[0])].progress):
            break
        [done[id(fit)]] = yield from race(problem, [fit.factors], max_iter, tol)
    return [done.get(id(fit), fit) for fit in fits]


def best_of(fits: Sequence[Fit]) -> Fit:
    return min(fits, key=lambda fit: fit.progress)


def begin(fitter: Fitter, start: Factors) -> Passes[Fit]:
    tables = yield from fitter.start(start)
    return Fit(tables, tables, fitter.rank)


def advance(fitter: Fitter, fit: Fit, until: int, tol: float) -> Passes[Fit]:
    """Sweeps with Nesterov's momentum, which is dropped, with its sweep, whenever it does harm.

    Momentum serves to reach the tolerance sooner. With none to reach, the sweeps are plain.
    """
    tables, before, progress = fit.tables, fit.before, fit.progress
    done, pace, streak, calm = fit.n_iter, fit.pace, fit.streak, fit.calm
    while done < until and calm < _CALM:
        step = streak / (streak + 2) if tol > 0 and done >= _PLAIN_SWEEPS else 0.0
        swept, reached = yield from fitter.sweep(fitter.extrapolate(tables, before, step) if step else tables)
        done += 1
        if step and not reached <= progress:
            streak = 0
            continue
        gain = abs(progress - reached)
        pace = max(gain, _FADING * pace) if done > 2 else gain  # the first gain is from infinity
        calm = calm + 1 if gain < tol else 0
        tables, before, progress, streak = swept, tables, reached, streak + 1
    return Fit(tables, before, fit.rank, progress, done, pace, streak, calm)


def _contenders(
    fits: list[Fit], going: list[int], twins: list[int], left: float
) -> tuple[list[int], list[int]]:
    """Those that may yet win in the sweeps `left`, and for every start, the fit that stands for it."""
    order = sorted(set(twins), key=lambda k: (fits[k].progress, k))
    ahead, least = [], fits[order[0]].progress
    for k in order:
        if k not in going:
            ahead += [k] * fits[k].converged
        elif (twin := next((j for j in ahead if _same(fits[j], fits[k])), None)) is not None:
            twins = [twin if j == k else j for j in twins]
        elif not fits[k].progress - least > left * fits[k].pace:
            ahead.append(k)
    return [k for k in going if k in ahead], twins


def _same(one: Fit, other: Fit) -> bool:
    ours, theirs = one.factors, other.factors
    k = min(range(len(ours)), key=lambda k: len(ours[k]))
    # No congruence is above one mode's cosine, so the shortest mode tells most fits apart, and cheaply.
    pairs = ([ours[k]], [theirs[k]]), (ours, theirs), (theirs, ours)
    return all(best_matches(*pair).min() > _SAME for pair in pairs)
