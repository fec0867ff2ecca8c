"""The rank whose components both predict the other half of the events, and are found again in it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.cp.fit import MAX_RANK
from tensorthaw.decompose.cp.solver import Solution
from tensorthaw.selection.components.halves import Halves, Part
from tensorthaw.selection.components.search import Path, Search, priors, rank_of
from tensorthaw.selection.cp_rank import RankChoice, RankScore
from tensorthaw.selection.merging import Counts

_WORTH = 0.008  # the share of the held-out gain that a component must add, where the gain has no end
_NEGLIGIBLE = 1e-3  # a share of the gain, and at least so many nats an event
_LEAST_NATS = 10.0
_CLEAR_OF_TOP, _NEAR, _CERTAIN = 0.85, 1.3, 0.9
_BANDWIDTH = 0.15  # in the logarithm of the rank
_FIRST_STAGE = 8
_REFIT_SWEEPS, _SIZEABLE = 3, 10


@dataclass(frozen=True, eq=False)
class HalfFits:
    """For each of the `halves`, its `paths` of fits from rank 1 up, which have not seen the other half."""

    halves: Halves
    paths: tuple[Path, ...]

    @classmethod
    def of(cls, halves: Halves, rank: int | None, max_rank: int | None) -> HalfFits:
        """Fits up to beyond `rank`; without one, for as long as more components predict notably better."""
        searches = [Search.of(part) for part in halves.parts]
        fits = [search.baseline for search in searches]
        baseline, gain, worthwhile = _held_out(halves, fits).sum(), 0.0, True
        while worthwhile:
            lower, top = gain, rank_of(fits[0])
            fits = engine.map(_grow, zip(searches, fits, strict=True))
            gain, added = _held_out(halves, fits).sum() - baseline, rank_of(fits[0]) - top
            top += added
            needed = max(0.75 * _WORTH * added * gain, 1.0)  # in nats, or a gain near 0 could rise for ever
            pays = top < _FIRST_STAGE or (gain > 0 and gain - lower > needed)
            worthwhile = top < 1.25 * rank if rank else pays and top <= (max_rank or MAX_RANK)
        paths = engine.map(_path, zip(searches, fits, strict=True), label="Choosing the rank")
        return cls(halves, tuple(paths))

    @property
    def top(self) -> int:
        return len(self.paths[0])

    @cached_property
    def _columns(self) -> list[list[np.ndarray]]:
        """For each half, the label factors of all its ranks side by side, from rank 1."""
        ranks, modes = range(1, self.top + 1), range(len(self.halves.rows))
        return [[np.hstack([path[rank].factors[k] for rank in ranks]) for k in modes] for path in self.paths]

    @cached_property
    def _agreement(self) -> np.ndarray:
        return self.halves.congruences(*self._columns)

    def agreement(self, rank: int) -> np.ndarray:
        """For the components of both halves at `rank`: the congruence with the most alike of the other half.

        That may be at any rank, since a near tie between two merges says nothing against a component.
        """
        own = slice(rank * (rank - 1) // 2, rank * (rank + 1) // 2)
        return np.append(self._agreement[own].max(axis=1), self._agreement[:, own].max(axis=0))

    def replication(self, counts: Counts) -> np.ndarray:
        """For components of the whole: the least congruence among each and its counterparts in the halves."""
        first, second = (self.halves.congruences(counts, columns) for columns in self._columns)
        between = self._agreement[first.argmax(axis=1), second.argmax(axis=1)]
        return np.min([first.max(axis=1), second.max(axis=1), between], axis=0)

    def choose(self, rank: int | None, max_rank: int | None, changing: bool) -> RankChoice:
        """The choice of rank, or the scores beside a given one. `changing` says that time has structure."""
        halves, ranks = self.halves, np.arange(1, min(self.top, max_rank or self.top) + 1)
        held_out = np.array([_held_out(halves, [path[k] for path in self.paths]) for k in ranks.tolist()])
        constant, saturated = np.array([_bounds(part, halves) for part in reversed(halves.parts)]).T
        shares = (held_out - constant) / np.maximum(saturated - constant, 1e-9)
        scores = tuple(
            RankScore(int(k), float(own.mean()), float(np.ptp(own) / 2))
            for k, own in zip(ranks, shares, strict=True)
        )
        if rank:
            return RankChoice(rank, f"Rank {rank} was asked for.", scores)
        gains = held_out.sum(axis=1) - held_out[0].sum()
        noise = max(_LEAST_NATS, _NEGLIGIBLE * halves.whole.events)
        if gains.max() <= noise:
            if not changing and (held_out[0] - constant).sum() <= noise:
                reason = "No structure: no model of one half of the events predicts the other half"
                return RankChoice(None, f"{reason} better than a constant.", scores)
            reason = "Rank 1: no further component of one half of the events helps to predict the other half."
            return RankChoice(1, reason, scores)
        agreement = np.array([self.agreement(k).mean() for k in ranks.tolist()])
        # The root of the halves' congruence with each other is that of either with the truth.
        chosen = int(np.argmax(gains * np.sqrt(_smoothed(agreement)) * np.exp(-_WORTH * ranks))) + 1
        ending = f"a further component adds under {_WORTH:.1%} to what they explain, or doesn't replicate"
        # Where the gain comes to an end, as it does at a true rank, smaller components count too.
        enough = int(np.argmax(gains >= (1 - _NEGLIGIBLE) * gains.max())) + 1
        if enough <= chosen:
            chosen = enough
        elif enough <= _CLEAR_OF_TOP * self.top:
            certain = self.agreement(enough).min() >= _CERTAIN
            chosen = enough if certain else min(enough, math.ceil(_NEAR * chosen))
        if chosen == enough:
            ending = "no further component predicts better"
        if chosen == max_rank:
            ending = "max_rank allows no more"
        reason = (
            f"Rank {chosen}: fitted to one half of the events, the components remove "
            f"{scores[chosen - 1].score:.1%} of a constant model's deviance on the other, where they are "
            f"found again at a mean congruence of {agreement[chosen - 1]:.2f}; {ending}."
        )
        return RankChoice(chosen, reason, scores)


def _smoothed(by_rank: np.ndarray) -> np.ndarray:
    """The mean over nearby ranks, so that the luck of one rank's local optima doesn't decide."""
    logs = np.log(np.arange(1, len(by_rank) + 1))
    weights = np.exp(-0.5 * (np.subtract.outer(logs, logs) / _BANDWIDTH) ** 2)
    return weights @ by_rank / weights.sum(axis=1)


def _grow(state: tuple[Search, Solution]) -> Solution:
    """Ranks double at first, and then grow by half, so that a quarter of the splits can be undone."""
    search, fit = state
    rank = rank_of(fit)
    return search.merge_to(search.split(fit), 2 * rank if rank < _FIRST_STAGE else math.ceil(1.5 * rank))


def _path(state: tuple[Search, Solution]) -> Path:
    search, fit = state
    return search.path(search.fit(fit.counts, search.tolerance(fit)))


def _held_out(halves: Halves, fits: list[Solution]) -> np.ndarray:
    """The log-likelihood of each half's label factors on the other half.

    A component may well be busier in one half, so its levels over time are fitted anew. Each of those gains
    half a nat by chance, which is taken off. But without two sizeable label modes, time is what tells
    components apart, and new levels would let any components fit.
    """
    modes, others = len(halves.rows), zip(reversed(halves.parts), fits, strict=True)
    if sum(len(rows.members) >= _SIZEABLE for rows in halves.rows) < 2:
        return np.array([other.solver.expected_counts(fit.factors)[1] for other, fit in others])
    scores = []
    for other, fit in others:
        refit = other.solver.sweeps(fit.factors, _REFIT_SWEEPS, 0.0, priors(modes, 1), range(modes))
        scores.append(refit.log_likelihood - (rank_of(fit) - 1) * np.count_nonzero(other.totals[-1]) / 2)
    return np.array(scores)


def _bounds(part: Part, halves: Halves) -> tuple[float, float]:
    """The log-likelihoods of the model in which all labels are alike, and of the data itself."""
    labels = zip(part.totals, halves.rows, strict=False)
    constant = sum(total @ np.log(rows.members / rows.members.sum()) for total, rows in labels)
    values, classes = part.block.values, part.block.coords[-1]
    return constant - part.events, values @ np.log(values / part.totals[-1][classes]) - part.events
