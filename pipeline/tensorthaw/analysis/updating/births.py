"""Finding a component that the model lacks, among the recent events."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw.analysis.updating.windows import LASTING
from tensorthaw.blocks import SparseBlock, products
from tensorthaw.granularity.regimes.activity import TINY
from tensorthaw.kernels.entries import sort_order

_SWEEPS = 12
_LEAST_GAIN, _LEAST_NATS = 0.15, 30.0  # on hidden periods: for each of their events, and in all
_SEED_LABELS = 0.1  # of the start, spread over all labels


@dataclass(frozen=True, eq=False)
class Birth:
    """The `shares` of the entries that a new component takes from the others."""

    shares: np.ndarray

    @classmethod
    def among(cls, events: SparseBlock, factors: Sequence[np.ndarray]) -> Birth | None:
        """The component that adds most to the model of those `factors`, if it replicates.

        The last mode is the periods, whose factor has the components' counts. A component is fitted to every
        other period and must predict the rest, both ways round. It must also show in several periods.
        """
        periods, counts = events.coords[-1], events.values
        totals = np.bincount(periods, counts, events.shape[-1])
        if np.count_nonzero(totals) < LASTING:
            return None
        usual = products.predict(factors, events.coords) / (factors[-1].sum(axis=1) + TINY)[periods] + TINY
        seed = _seed(events, usual * totals[periods])
        odd = (np.cumsum(totals > 0) % 2 == 1)[periods]
        for hidden in (odd, ~odd):
            density = _fit(events, usual, seed * ~hidden, ~hidden)
            mixed = _mix(events, usual, density)[periods]
            gain = (counts * np.log1p(mixed * (density / usual - 1)))[hidden].sum()
            if gain < _LEAST_NATS:
                return None
        density = _fit(events, usual, seed, np.ones(len(counts), bool))
        mixed = _mix(events, usual, density)[periods]
        gains = np.bincount(periods, counts * np.log1p(mixed * (density / usual - 1)), len(totals))
        if np.count_nonzero(gains > _LEAST_GAIN * totals + _LEAST_NATS / LASTING) < LASTING:
            return None
        return cls(mixed * density / (mixed * density + (1 - mixed) * usual))


def _seed(events: SparseBlock, expected: np.ndarray) -> np.ndarray:
    """A start: the entries above what is `expected`, of the label whose excess is the most lasting."""
    labels = list(events.coords[:-1])
    excess = events.values * np.log(np.maximum(events.values / expected, 1))
    order, starts = sort_order(labels, events.shape[:-1])
    repeats = np.empty(len(order))
    repeats[order] = np.repeat(lengths := np.diff(starts, append=len(order)), lengths)
    excess *= np.minimum(repeats, LASTING)
    sums = [np.bincount(index, excess) for index in labels]
    mode = int(np.argmax([it.max() for it in sums]))
    chosen = labels[mode] == sums[mode].argmax()
    return excess * (chosen / (sums[mode].max() + TINY) + _SEED_LABELS / (excess.sum() + TINY))


def _density(events: SparseBlock, counts: np.ndarray) -> np.ndarray:
    """Each entry's probability under the one component that has those of the events."""
    shares = counts / (counts.sum() + TINY)
    return math.prod((np.bincount(index, shares)[index] for index in events.coords[:-1]), start=np.ones(1))


def _fit(events: SparseBlock, usual: np.ndarray, start: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The density of a component, by EM on the entries `seen`, beside the `usual` density."""
    periods, counts = events.coords[-1], events.values * seen
    density, totals, mixed = _density(events, start), np.bincount(periods, counts) + TINY, 0.1
    for _ in range(_SWEEPS):
        taken = counts * mixed * density / (mixed * density + (1 - mixed) * usual + TINY)
        density, mixed = _density(events, taken), (np.bincount(periods, taken) / totals)[periods]
    return density


def _mix(events: SparseBlock, usual: np.ndarray, density: np.ndarray) -> np.ndarray:
    """The component's share of each period's events."""
    periods, counts = events.coords[-1], events.values
    totals = np.bincount(periods, counts) + 1
    mixed = np.full(len(totals), 0.1)
    for _ in range(_SWEEPS // 2):
        own = mixed[periods] * density
        mixed = np.bincount(periods, counts * own / (own + (1 - mixed[periods]) * usual)) / totals
    return mixed
