"""How strange each event is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw.monitor.detection.batches import Batch
from tensorthaw.monitor.detection.keys import usual
from tensorthaw.monitor.detection.keys.bursts import Comparison, Reference, compare

_NOVELTY, _BURST = 0.3, 0.15  # their weights beside the rarity of the labels
_IDLE, _MOST_IDLE = 0.3, 15.0  # the share of a key's idle periods that count, and their most
_MOST_AFFINITIES, _LEAST_LIFT = 2**20, 0.02
_ORDINARY_RATIO, _FLOOD = 8.0, 1.0  # beyond so many large occasions, a burst has this weight


def mode_weights(tables: tuple[usual.Usual, ...]) -> np.ndarray:
    """For each mode, how telling a rare label is: the less so, the more labels share the mode's events."""
    entropies = []
    for table in tables[len(tables) > 1 :]:
        shares = table.sums[usual.AMOUNT] / max(table.sums[usual.AMOUNT].sum(), 1e-9)
        entropies.append(-shares @ np.log(shares.clip(1e-30)))
    weights = np.exp(-2 * np.array(entropies))
    return np.asarray(weights / weights.sum())


def ceiling(reference: Reference) -> float:
    """The logarithm of the largest usual amount of a key, and a margin that keeps scores above 0."""
    labels = reference.tables[len(reference.tables) > 1 :]
    largest = max((usual.ordinary_peaks(it.sums, 1)[-1].max(initial=0) for it in labels), default=0)
    return float(largest + 1 + _NOVELTY * np.log1p(4 * reference.periods))


@dataclass(frozen=True, eq=False)
class Affinities:
    """How often the `groups` of the modes' labels meet, as `lifts` over chance, with an axis for each mode.

    Group 0 has the labels of no group. The lifts tell the unlikely ones among the cells never seen.
    """

    groups: list[np.ndarray]
    lifts: np.ndarray

    @classmethod
    def of(cls, cells: usual.Usual, groups: Sequence[np.ndarray]) -> Affinities | None:
        # The last label stands for those that came later.
        groups = [np.unique(np.append(it, -1), return_inverse=True)[1] for it in groups]
        shape = [int(it.max()) + 1 for it in groups]
        if len(shape) < 2 or math.prod(shape) > _MOST_AFFINITIES:
            return None
        places = np.ravel_multi_index(
            [it.take(own, mode="clip") for it, own in zip(groups, cells.labels, strict=True)], shape
        )
        counts = np.bincount(places, cells.sums[usual.SPELLS], math.prod(shape)).reshape(shape)
        modes, total = set(range(len(shape))), max(counts.sum(), 1)
        chance = total * math.prod(counts.sum(tuple(modes - {k}), keepdims=True) / total for k in modes)
        lifts = np.ones(shape, np.float32)
        inner = (slice(1, None),) * len(shape)
        lifts[inner] = ((counts + 1) / (chance + 1))[inner].clip(_LEAST_LIFT, 1)
        return cls(groups, lifts)

    def novelty(self, cells: Comparison) -> np.ndarray:
        """The cells' novelty, which is greater for those of groups that seldom meet."""
        labels = cells.spells.batch.labels.take(cells.spells.firsts, axis=1)
        places = tuple(it.take(own, mode="clip") for it, own in zip(self.groups, labels, strict=True))
        return cells.novelty_given(self.lifts[places])


def score_entries(
    batch: Batch, reference: Reference, weights: np.ndarray, ceiling: float, affinities: Affinities | None
) -> list[np.ndarray]:
    """The sum of three logarithms for each entry, as a list of one array.

    They say how quiet its labels usually are beside `ceiling`; how much rarer its cell is than its labels'
    cells tend to be; and how far its cell and its labels are above their usual peaks at its time.
    """
    scores, habit = np.full(len(batch.times), ceiling, np.float32), np.float32(0)
    if not (comparisons := compare(batch, reference)):  # a single series
        return [np.log1p(batch.amounts, dtype=np.float32)]
    ordinary = np.float32(np.log(_ORDINARY_RATIO * reference.occasion))
    labels = [0.0] * (len(comparisons) > 1) + weights.tolist()  # the cells come first, and are no label
    for it, weight in zip(comparisons, labels, strict=True):
        amounts, of_entry = _usual_amounts(it), it.spells.of_entry
        logs = np.log(it.spells.runs.ratios(batch.grid.reaches, np.exp(amounts)))
        scores += np.maximum(_BURST * logs, _BURST * ordinary + _FLOOD * (logs - ordinary))
        if len(it.spells.modes) == 1:
            scores -= (weight * amounts[-1])[of_entry]
            habit = np.maximum(habit, (it.sums[usual.NOVELTY] / (it.sums[usual.SPELLS] + 1))[of_entry])
    novelty = affinities.novelty(comparisons[0]) if affinities else comparisons[0].novelty
    scores += _NOVELTY * (novelty[comparisons[0].spells.of_entry] - habit)
    return [np.maximum(scores, 0)]


def _usual_amounts(comparison: Comparison) -> np.ndarray:
    """The logarithms of the usual peaks in amount.

    In hindsight no change is accepted, and some idle periods count as spells of one event. So a key that
    came late in the log stays strange, as it was at the time.
    """
    spells, sums, reference = comparison.spells, comparison.sums, comparison.reference
    idle = np.clip(_IDLE * (np.float32(reference.periods) - sums[usual.SPELLS]), 0.01, _MOST_IDLE)
    in_hindsight = sums[usual.PEAKS][usual.WIDTHS :] / (sums[usual.SPELLS] + idle)
    if (seen := spells.batch.times[spells.firsts] < reference.seen).all():
        return np.asarray(in_hindsight)
    return np.where(seen, in_hindsight, comparison.usual[usual.WIDTHS :])
