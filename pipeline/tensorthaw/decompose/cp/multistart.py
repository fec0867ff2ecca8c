"""Multi-start with early stopping: a start is dropped once it can't win, or has joined a better one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.cp.fitters import Fitter, fitter_for
from tensorthaw.decompose.cp.initialization import replace_component
from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.cp.view import run_together
from tensorthaw.decompose.matching import best_matches
from tensorthaw.decompose.operands.operand import Factors
from tensorthaw.decompose.operands.passes import Passes

_PLAIN_SWEEPS = 3  # the first moves from a random start say nothing about where the next ones go
_STALLED_SWEEPS = 2
_TRIAL_SWEEPS = 30
_INTERVAL = 6, 50  # the least and most sweeps between comparisons, or checkpoints, on a tensor of one task
_DECAY = 0.7  # of `recent_gain` a sweep, so that the slow sweeps after a loss of momentum don't end a fit
_SAME = 0.99  # the congruence from which two components are one


@dataclass(frozen=True)
class Iterate:
    """The state of one fit: its fitter's tables, those of the sweep `before`, and its loss."""

    tables: list[np.ndarray]
    before: list[np.ndarray]
    rank: int
    loss: float = math.inf
    """The relative error, or half the deviance an event."""
    n_iter: int = 0
    recent_gain: float = 0.0
    """The largest recent gain of a sweep."""
    accelerated: int = 0
    """Sweeps since the momentum was last dropped."""
    stalled: int = 0
    """Sweeps running that gained less than the tolerance."""

    @property
    def factors(self) -> list[np.ndarray]:
        return [table[:, : self.rank] for table in self.tables]

    @property
    def converged(self) -> bool:
        return self.stalled == _STALLED_SWEEPS


def begin(fitter: Fitter, start: Factors) -> Passes[Iterate]:
    tables = yield from fitter.start(start)
    return Iterate(tables, tables, fitter.rank)


def advance(fitter: Fitter, fit: Iterate, until: int, tol: float) -> Passes[Iterate]:
    """Sweeps with Nesterov's momentum, which is dropped, with its sweep, whenever it does harm.

    Momentum serves to reach the tolerance sooner. With none to reach, the sweeps are plain.
    """
    tables, before, loss = fit.tables, fit.before, fit.loss
    done, recent_gain, accelerated, stalled = fit.n_iter, fit.recent_gain, fit.accelerated, fit.stalled
    while done < until and stalled < _STALLED_SWEEPS:
        step = accelerated / (accelerated + 2) if tol > 0 and done >= _PLAIN_SWEEPS else 0.0
        fitter.expect(done, loss, recent_gain if done > 1 else math.inf)
        swept, reached = yield from fitter.sweep(fitter.extrapolate(tables, before, step) if step else tables)
        done += 1
        if step and not reached <= loss:
            accelerated = 0
            continue
        gain = abs(loss - reached)
        recent_gain = max(gain, _DECAY * recent_gain) if done > 2 else gain  # the first is from infinity
        stalled = stalled + 1 if gain < tol else 0
        if stalled and not step and fitter.problem.large:  # only momentum makes one sweep's gain mislead
            stalled = _STALLED_SWEEPS
        tables, before, loss, accelerated = swept, tables, reached, accelerated + 1
    return Iterate(tables, before, fit.rank, loss, done, recent_gain, accelerated, stalled)


def fit_starts(
    problem: Problem, starts: Sequence[Factors], max_iter: int, tol: float
) -> Passes[list[Iterate]]:
    """Where each start leads, once two sweeps running gain less than `tol`.

    A start that comes to have a better one's components gets that one's result.
    """
    rank, label = starts[0][0].shape[1], None if problem.x.small else "Fitting all of the data"
    fitters = [fitter_for(problem, rank) for _ in starts]
    checkpoint = engine.Checkpoint("CP", problem.identity, starts, max_iter, tol, types=[Iterate])
    if (saved := checkpoint.load(None)) is None:
        fits = yield from run_together(problem, rank, map(begin, fitters, starts))
        saved = 0, fits, list(range(len(fits))), list(range(len(fits)))
    done, fits, active, merged = saved
    # Components of either sign can cancel, and crawl through a swamp to the best fit of all.
    patient = not all(problem.nonnegative) and not problem.large
    while True:
        if tol > 0 and len(fits) > 1:
            active, merged = _drop_starts(fits, active, merged, math.inf if patient else max_iter - done)
        active = [k for k in active if not fits[k].converged]
        if not active or done == max_iter:
            return [fits[k] for k in merged]
        interval = min(max(_INTERVAL[0], done // 3), _INTERVAL[1]) if len(set(merged)) > 1 else _INTERVAL[1]
        done = min(max_iter, done + (interval if problem.in_one_block and not problem.large else 1))
        sweeps = (advance(fitters[k], fits[k], done, tol) for k in active)
        moved = dict(zip(active, (yield from run_together(problem, rank, sweeps)), strict=True))
        fits = [moved.get(k, fit) for k, fit in enumerate(fits)]
        checkpoint.save((done, fits, active, merged))
        engine.report(label, done, max_iter)


def multi_start(
    problem: Problem,
    starts: Sequence[Factors],
    max_iter: int,
    tol: float,
    generator: np.random.Generator,
    worthwhile: float = 1e-3,
) -> Passes[list[Iterate]]:
    """The fits of `fit_starts`, of which the best is led out of a local optimum if the starts disagree.

    In the usual one, a group has two components and another has none. So the least useful component is
    replaced for as long as that saves a `worthwhile` share of the loss.
    """
    fits = yield from fit_starts(problem, starts, max_iter, tol)
    first = best = best_of(fits)
    if tol == 0 or best.rank == 1 or problem.fixed_modes or all(fit is best for fit in fits):
        return fits
    for _ in range(best.rank):
        replaced = replace_component(best.factors, problem, generator)
        trial = best_of((yield from fit_starts(problem, replaced, min(max_iter, _TRIAL_SWEEPS), tol)))
        if not best.loss - trial.loss > max(tol, worthwhile * abs(best.loss)):
            break
        best = trial
        if not trial.converged:
            [best] = yield from fit_starts(problem, [trial.factors], max_iter, tol)
    return [best if fit is first else fit for fit in fits]


def refine(problem: Problem, fits: list[Iterate], max_iter: int, tol: float) -> Passes[list[Iterate]]:
    """Fits of an approximation, of which the best goes on with the problem itself, and any that are near it.

    Near means behind by less than the best then gains.
    """
    rough = sorted({id(fit): fit for fit in fits}.values(), key=lambda fit: fit.loss)
    done: dict[int, Iterate] = {}
    for fit in rough:
        if done and fit.loss - rough[0].loss >= abs(rough[0].loss - done[id(rough[0])].loss):
            break
        [done[id(fit)]] = yield from fit_starts(problem, [fit.factors], max_iter, tol)
    return [done.get(id(fit), fit) for fit in fits]


def best_of(fits: Sequence[Iterate]) -> Iterate:
    return min(fits, key=lambda fit: fit.loss)


def _drop_starts(
    fits: list[Iterate], active: list[int], merged: list[int], left: float
) -> tuple[list[int], list[int]]:
    """Those that may yet win in the sweeps `left`, and for every start, the fit that stands for it."""
    order = sorted(set(merged), key=lambda k: (fits[k].loss, k))
    ahead, least = [], fits[order[0]].loss
    for k in order:
        if k not in active:
            ahead += [k] * fits[k].converged
        elif (same := next((j for j in ahead if _is_same(fits[j], fits[k])), None)) is not None:
            merged = [same if j == k else j for j in merged]
        elif not fits[k].loss - least > left * fits[k].recent_gain:
            ahead.append(k)
    return [k for k in active if k in ahead], merged


def _is_same(one: Iterate, other: Iterate) -> bool:
    ours, theirs = one.factors, other.factors
    k = min(range(len(ours)), key=lambda k: len(ours[k]))
    # No congruence is above one mode's cosine, so the shortest mode tells most fits apart, and cheaply.
    pairs = ([ours[k]], [theirs[k]]), (ours, theirs), (theirs, ours)
    return all(best_matches(*pair).min() > _SAME for pair in pairs)
