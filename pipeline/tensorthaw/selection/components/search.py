"""The search for the best Poisson CP model at a rank, by splitting and merging components.

EM from a random start leaves two components on one group and one on two. Fitting too many components and
merging them down mends that, and passes through every lower rank on the way.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.cp.solver import Solution
from tensorthaw.decompose.matching import best_matches
from tensorthaw.selection.components.halves import Part
from tensorthaw.selection.merging import Counts, drop_redundant, merge_down, pool, split_all

_LABEL_PRIOR, _TIME_PRIOR = 0.1, 1.0  # pseudo-events a slice
_TOLERANCE, _LEAST_GAIN = 3e-4, 0.03  # the first is a share of the gain over rank 1, in nats an event
_SWEEPS, _SWEEPS_OFF_SADDLE, _FINAL_SWEEPS = 30, 10, 200
_FINAL_PRECISION = 0.1
_SINGLE_MERGES = 3
_MOST_STARTS, _PATIENCE = 6, 2
_SAME = 0.99  # the congruence from which two components are one

Path = dict[int, Solution]
"""Fits by their rank."""


@dataclass(frozen=True, eq=False)
class Search:
    """Fits of one `part` of the events. `baseline` is its fit of rank 1."""

    part: Part
    baseline: Solution

    @classmethod
    def of(cls, part: Part) -> Search:
        prior = priors(len(part.totals) - 1, 1)
        start = part.solver.factors_from([total[:, None] for total in part.totals], prior)
        return cls(part, part.solver.sweeps(start, 1, 0.0, prior))

    def fit(self, counts: Counts, tol: float, sweeps: int = _SWEEPS, saddle: bool = False) -> Solution:
        """EM from expected counts. Near a `saddle` the first sweeps gain little, and must not end the fit."""
        solver, prior = self.part.solver, priors(len(self.part.totals) - 1, 1)
        factors = solver.factors_from(counts, prior)
        return solver.sweeps(
            factors, sweeps + _SWEEPS_OFF_SADDLE * saddle, tol, prior, min_iter=_SWEEPS_OFF_SADDLE * saddle
        )

    def tolerance(self, fit: Solution) -> float:
        """The gain of a sweep at which fits like this one stop: small where there is little to explain."""
        gain = (fit.log_likelihood - self.baseline.log_likelihood) / self.part.events
        return _TOLERANCE * max(gain, _LEAST_GAIN)

    def split(self, fit: Solution) -> Solution:
        """The fit of twice the rank."""
        return self.fit(split_all(fit.counts), 3 * self.tolerance(fit), saddle=True)

    def merge_to(self, fit: Solution, rank: int) -> Solution:
        """Merge half of the surplus at a time, with EM between."""
        while (surplus := rank_of(fit) - rank) > 0:
            fit = self.fit(merge_down(fit.counts, rank + surplus // 2), 3 * self.tolerance(fit))
        return fit

    def path(self, fit: Solution, lowest: int = 1) -> Path:
        """The fits from this one's rank down to `lowest`, each by the better of a merge and a deletion."""
        fits, tol = {rank_of(fit): fit}, self.tolerance(fit)
        for rank in range(rank_of(fit) - 1, lowest - 1, -1):
            trials = (
                self.fit(start, tol) for start in (merge_down(fit.counts, rank), drop_redundant(fit.counts))
            )
            fits[rank] = fit = max(trials, key=lambda trial: trial.log_likelihood)
        return fits

    def polish(self, fit: Solution) -> Solution:
        return self.fit(fit.counts, _FINAL_PRECISION * self.tolerance(fit), _FINAL_SWEEPS)

    def descend(self, counts: Counts, rank: int) -> Solution:
        """The local optimum at `rank` below a start with more components."""
        fit = self.fit(counts, _TOLERANCE, _SWEEPS_OFF_SADDLE, saddle=True)
        return self.polish(self.path(self.merge_to(fit, rank + _SINGLE_MERGES), rank)[rank])

    def best(self, start: Counts, rank: int, seed: int) -> Solution:
        """The best optimum at `rank` from `start`, which has more components, and from random starts.

        Two different optima usually each have a part of the best, so their components are pooled and merged
        down. The search ends when a start finds the best again, or a few in a row add nothing.
        """
        best, failures = self.descend(start, rank), 0
        for attempt in range(_MOST_STARTS):
            other = self.descend(self._random_counts(2 * rank, seed, attempt), rank)
            if _same(best, other):
                break
            pooled = self.descend(pool(best.counts, other.counts), rank)
            rival = max(other, pooled, key=lambda fit: fit.log_likelihood)
            if self.improves(rival, best):
                best, failures = rival, 0
            elif (failures := failures + 1) == _PATIENCE:
                break
        return best

    def improves(self, fit: Solution, other: Solution) -> bool:
        return fit.log_likelihood - other.log_likelihood > self.tolerance(other) * self.part.events / 3

    def _random_counts(self, rank: int, seed: int, attempt: int) -> list[np.ndarray]:
        """A label's random numbers come from its events over time, so that they ignore the labels' order."""
        generator, block = engine.generator(seed, "start", attempt), self.part.block
        marks = block.values * generator.random(block.shape[-1])[block.coords[-1]]
        multipliers = generator.uniform(1e2, 1e3, rank)
        *totals, classes = self.part.totals
        counts = []
        for index, total in zip(block.coords, totals, strict=False):
            uniform = np.outer(np.bincount(index, marks, len(total)), multipliers) % 1
            counts.append(total[:, None] * -np.log1p(-uniform) / rank)
        return [*counts, np.outer(classes, np.full(rank, 1 / rank))]


def best_path(part: Part, start: Counts, rank: int, finer: int, seed: int) -> list[Solution]:
    """The fits at ranks 1 to `finer`: the best found at `rank`, with its merges and its splits."""
    search = Search.of(part)
    best = search.best(start, rank, seed) if rank > 1 else search.baseline
    fits = search.path(search.merge_to(search.split(best), finer), rank)
    if search.improves(resplit := search.polish(fits[rank]), best):
        best = resplit
    fits |= search.path(best)
    return [fits[k] for k in sorted(fits)]


def _same(one: Solution, other: Solution) -> bool:
    ours, theirs = one.factors[:-1], other.factors[:-1]
    return min(best_matches(ours, theirs).min(), best_matches(theirs, ours).min()) > _SAME


def rank_of(fit: Solution) -> int:
    return int(fit.factors[0].shape[1])


def priors(label_modes: int, time_modes: int) -> list[float]:
    """Enough to keep every rate above zero."""
    return [_LABEL_PRIOR] * label_modes + [_TIME_PRIOR] * time_modes
