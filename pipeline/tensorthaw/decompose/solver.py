"""CP fits from several starts, which race: one that can't win, or has joined another, is dropped."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.matching import best_matches
from tensorthaw.decompose.operand import Factors
from tensorthaw.decompose.passes import Steps
from tensorthaw.decompose.problem import Problem
from tensorthaw.decompose.sweeps import Fitter
from tensorthaw.decompose.view import side_by_side
from tensorthaw.kernels import lanes, updates

_PLAIN_SWEEPS = 3  # the first moves from a random start say nothing about where the next ones go
_LEAST_LAP = 6  # sweeps between two comparisons of fits whose data is at hand
_FADING = 0.7
_SAME = 0.99


@dataclass(frozen=True)
class Fit:
    """Unnormalised factors, a column a component, and how far they have come."""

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
        return self.calm == 2


def race(
    problem: Problem, starts: Sequence[Factors], max_iter: int, tol: float, prior: float = 0.0
) -> Steps[list[Fit]]:
    """Where each start leads, once two sweeps running gain less than `tol`.

    A start that comes to have a better one's components gets that one's result.
    """
    rank, label = starts[0][0].shape[1], None if problem.x.small else "Fitting all of the data"
    fitters, checkpoint = [Fitter(problem, rank, prior) for _ in starts], engine.Checkpoint("CP")
    if (saved := checkpoint.load(None)) is None:
        fits = yield from side_by_side(problem, rank, map(_begun, fitters, starts))
        saved = 0, fits, list(range(len(fits))), list(range(len(fits)))
    done, fits, going, twins = saved
    # Components of either sign can cancel, and crawl through a swamp to the best fit of all.
    patient = not problem.nonnegative and not problem.large
    while True:
        if tol > 0 and len(fits) > 1:
            going, twins = _contenders(fits, going, twins, math.inf if patient else max_iter - done)
        going = [k for k in going if not fits[k].converged]
        if not going or done == max_iter:
            return [fits[k] for k in twins]
        done = min(max_iter, done + (max(_LEAST_LAP, min(done // 3, 50)) if problem.at_hand else 1))
        laps = (_advanced(fitters[k], fits[k], done, tol) for k in going)
        moved = dict(zip(going, (yield from side_by_side(problem, rank, laps)), strict=True))
        fits = [moved.get(k, fit) for k, fit in enumerate(fits)]
        checkpoint.save((done, fits, going, twins))
        engine.report(label, done, max_iter)


def polished(problem: Problem, fits: list[Fit], max_iter: int, tol: float) -> Steps[list[Fit]]:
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


def _begun(fitter: Fitter, start: Factors) -> Steps[Fit]:
    tables = [lanes.padded(factor) for factor in start]
    # From far above the data, coordinate descent would clip most columns, and a prior would mislead.
    if fitter.prior if fitter.poisson else fitter.problem.nonnegative:
        scaled = yield from fitter.scaled(tables)
        tables = scaled if scaled[-1].max() > 0 else tables
    return Fit(tables, tables, fitter.rank)


def _advanced(fitter: Fitter, fit: Fit, until: int, tol: float) -> Steps[Fit]:
    """Sweeps with Nesterov's momentum, which is dropped, with its sweep, whenever it does harm.

    Momentum serves to reach the tolerance sooner. With none to reach, the sweeps are plain.
    """
    positive = fitter.problem.nonnegative
    while fit.n_iter < until and not fit.converged:
        step = fit.streak / (fit.streak + 2) if tol > 0 and fit.n_iter >= _PLAIN_SWEEPS else 0.0
        start = fit.tables
        if step:
            start = [
                updates.extrapolated(*two, step, positive) for two in zip(start, fit.before, strict=True)
            ]
        swept, progress = yield from fitter.sweep(start)
        if step and not progress <= fit.progress:
            fit = replace(fit, n_iter=fit.n_iter + 1, streak=0)
            continue
        gain = abs(fit.progress - progress)
        pace = max(gain, _FADING * fit.pace) if fit.n_iter > 1 else gain
        calm = fit.calm + 1 if gain < tol else 0
        fit = Fit(swept, fit.tables, fit.rank, progress, fit.n_iter + 1, pace, fit.streak + 1, calm)
    return fit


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
    pair = one.factors, other.factors
    return bool(best_matches(*pair).min() > _SAME and best_matches(*pair[::-1]).min() > _SAME)
