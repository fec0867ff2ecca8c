"""How strange each event is."""

from __future__ import annotations

import numpy as np

from tensorthaw.monitor.detection.batches import Batch
from tensorthaw.monitor.detection.keys import usual
from tensorthaw.monitor.detection.keys.bursts import Comparison, Reference, compare

_NOVELTY, _BURST = 0.3, 0.15  # their weights beside the rarity of the labels
_IDLE, _MOST_IDLE = 0.3, 15.0  # the share of a key's idle periods that count, and their most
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


def score_entries(
    batch: Batch, reference: Reference, weights: np.ndarray, ceiling: float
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
    scores += _NOVELTY * (comparisons[0].novelty[comparisons[0].spells.of_entry] - habit)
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
