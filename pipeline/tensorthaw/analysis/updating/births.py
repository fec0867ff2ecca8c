"""Finding a component that the model lacks, among the recent events."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw.analysis.forecasting.grid import LASTING
from tensorthaw.blocks import SparseBlock, products
from tensorthaw.granularity.regimes.activity import TINY
from tensorthaw.kernels.cells.entries import sort_order

_SWEEPS = 12
_LEAST_GAIN, _LEAST_NATS = 0.15, 30.0  # on hidden periods: for each of their events, and in all
_SEED_LABELS = 0.1  # of the start, spread over all labels


@dataclass(frozen=True, eq=False)
class Birth:
    """A new component: each mode's `loadings`, and its share in the `mix` of each period.

    The model's `factors` have the periods last, with the components' counts in each.
    """

    loadings: Sequence[np.ndarray]
    mix: np.ndarray
    factors: Sequence[np.ndarray]

    def shares(self, coords: np.ndarray) -> np.ndarray:
        """What it takes from the others in those cells."""
        mixed = self.mix[coords[-1]]
        own = mixed * _density(self.loadings, coords)
        return own / (own + (1 - mixed) * _usual(self.factors, coords))

    @classmethod
    def among(cls, events: SparseBlock, factors: Sequence[np.ndarray]) -> Birth | None:
        """The component that adds most to the model of those `factors`, if it replicates.

        It is fitted to every other period and must predict the rest, both ways round. It must also show in
        several periods.
        """
        periods, counts = events.coords[-1], events.values
        totals = np.bincount(periods, counts, events.shape[-1])
        if np.count_nonzero(totals) < LASTING:
            return None
        usual = _usual(factors, events.coords)

        def judged(start: np.ndarray, seen: np.ndarray) -> tuple[Birth, np.ndarray]:
            """The component that the entries `seen` give, and its gain in each period."""
            density = _density(loadings := _fit(events, usual, start * seen, seen), events.coords)
            mix = _mix(events, usual, density)
            gains = counts * np.log1p(mix[periods] * (density / usual - 1))
            return cls(loadings, mix, factors), np.bincount(periods, gains, len(totals))

        seed, odd = _seed(events, usual * totals[periods]), np.cumsum(totals > 0) % 2 == 1
        if any(judged(seed, ~hidden[periods])[1][hidden].sum() < _LEAST_NATS for hidden in (odd, ~odd)):
            return None
        birth, gains = judged(seed, np.ones(len(counts), bool))
        return birth if np.sum(gains > _LEAST_GAIN * totals + _LEAST_NATS / LASTING) >= LASTING else None


def _usual(factors: Sequence[np.ndarray], coords: np.ndarray) -> np.ndarray:
    """Each cell's probability in its period, under the model as it is."""
    return products.predict(factors, coords) / (factors[-1].sum(axis=1) + TINY)[coords[-1]] + TINY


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


def _density(loadings: Sequence[np.ndarray], coords: np.ndarray) -> np.ndarray:
    return math.prod((it[index] for it, index in zip(loadings, coords, strict=False)), start=np.ones(1))


def _fit(events: SparseBlock, usual: np.ndarray, taken: np.ndarray, seen: np.ndarray) -> list[np.ndarray]:
    """The loadings of a component that has `taken` those counts, after EM on the entries `seen`."""
    (*labels, periods), counts = events.coords, events.values * seen
    totals, mixed = np.bincount(periods, counts) + TINY, np.array(0.1)
    for _ in range(_SWEEPS):
        shares = taken / (taken.sum() + TINY)
        loadings = [
            np.bincount(index, shares, size) for index, size in zip(labels, events.shape, strict=False)
        ]
        own = mixed * _density(loadings, events.coords)
        taken = counts * own / (own + (1 - mixed) * usual + TINY)
        mixed = (np.bincount(periods, taken) / totals)[periods]
    return loadings


def _mix(events: SparseBlock, usual: np.ndarray, density: np.ndarray) -> np.ndarray:
    """The component's share of each period's events."""
    periods, counts = events.coords[-1], events.values
    totals = np.bincount(periods, counts, events.shape[-1]) + 1
    mixed = np.full(len(totals), 0.1)
    for _ in range(_SWEEPS // 2):
        own = mixed[periods] * density
        mixed = (
            np.bincount(periods, counts * own / (own + (1 - mixed[periods]) * usual), len(totals)) / totals
        )
    return mixed
