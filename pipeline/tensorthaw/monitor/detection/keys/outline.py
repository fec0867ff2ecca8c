"""Who and when: the core of a burst, without its stragglers and bystanders."""

from __future__ import annotations

import numpy as np

from tensorthaw.monitor.detection.batches import Batch
from tensorthaw.monitor.detection.findings import MOST_LABELS, OCCASIONS, Finding, best_run

_MINOR = 0.25  # of the typical label's share of a burst: a label with less is a bystander
_LONGEST_PAUSE = 6.0  # in a burst, in the mean times between its events


def outline(burst: Batch, test: int, evidence: float) -> Finding:
    """The finding for the entries of a burst, weighed as that test weighs them. Nothing is expected yet."""
    weights = burst.amounts
    if test == OCCASIONS:
        _, places, counts = np.unique(burst.times, return_inverse=True, return_counts=True)
        weights = 1 / counts[places]
    run = _dense_run(burst.times, weights)
    core, weights = burst.where(run), weights[run]
    labels, inside = [], np.ones(len(weights), bool)
    for row in core.labels:
        distinct, places = np.unique(row, return_inverse=True)
        shares = np.bincount(places, weights)
        order = np.argsort(-shares, kind="stable")
        typical = shares[order[np.searchsorted(np.cumsum(shares[order]), 0.7 * shares.sum())]]
        major = shares >= _MINOR * typical
        inside &= major[places]
        labels.append(tuple(distinct[order[major[order]]][:MOST_LABELS].tolist()))
    core = core.where(np.flatnonzero(inside)) if inside.any() else core
    start, last = core.times[[0, -1]].tolist()
    return Finding(start, last + 1, tuple(labels), float(core.amounts.sum()), 0.0, test, evidence)


def _dense_run(times: np.ndarray, weights: np.ndarray) -> slice:
    """The entries over which the rate of the middle half of the weight keeps up."""
    totals = np.cumsum(weights)
    early, late = times[np.searchsorted(totals, totals[-1] * np.array([0.25, 0.75]))]
    rate = totals[-1] / 2 / (late + 1 - early)
    return best_run(_LONGEST_PAUSE * weights, rate * (times - times[0]))
