"""Boundaries placed to the slice: each at the median of its posterior, given the rates on either side."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorthaw.granularity.regimes.activity import running, running_at
from tensorthaw.granularity.regimes.changepoints import ChangePoints
from tensorthaw.granularity.regimes.events import Events, likelihoods
from tensorthaw.granularity.regimes.pilot import Observations, Pilot, Windows
from tensorthaw.kernels.entries import distinct
from tensorthaw.partition import Partition

_AT_MIDNIGHT = np.array([0.0, 0.5, 0.9])  # the shares of the boundaries that the prior may put there
_BRIEF_DAYS = 3
_CHUNK = 2**15  # entries whose likelihoods are held at once


def place_boundaries(
    data: Observations, pilot: Pilot, found: Sequence[ChangePoints], windows: Windows
) -> Windows:
    """The windows with each boundary moved by up to half of a window, and none made shorter than the limit.

    The sample's events count by their exact likelihood, and all other data by the table of activity.
    """
    if all(len(own) == 1 for own in windows):
        return windows
    share = data.share if isinstance(data, Events) else 0.0
    rates = data.rates(pilot, found, windows) if isinstance(data, Events) else []
    moved = []
    for k, (each, own) in enumerate(zip(found, windows, strict=True)):
        if len(own) == 1:
            moved.append(own)
            continue
        bins = each.line.bins
        occupied = distinct(data.sample.slices[k], bins.size) if isinstance(data, Events) else own.edges[:0]
        places = np.unique(np.concatenate([bins.edges, own.edges, occupied, occupied + 1]))
        loss = (1 - share) * _table_losses(each, own, places) if share < 1 else np.zeros(len(places))
        if isinstance(data, Events):
            loss += _sample_losses(data, pilot, k, each, own, rates[k], places)
        midnights = bins.edges[each.line.days.edges] if each.line.days else None
        moved.append(_posterior_medians(own, places, loss, midnights, each.limits.min_width))
    return tuple(moved)


def _nearest(windows: Partition, slices: np.ndarray) -> np.ndarray:
    """For each slice, the window before the boundary that is on its side of its window's middle."""
    middles = (windows.edges[:-1] + windows.edges[1:]) // 2
    return np.clip(np.searchsorted(middles, slices, side="right") - 1, 0, len(windows) - 2)


def _table_losses(found: ChangePoints, windows: Partition, places: np.ndarray) -> np.ndarray:
    """In nats, what the data up to each place loses by lying before its nearest boundary and not after it."""
    table, totals, bins = found.adjusted, found.totals(windows), found.line.bins
    rates = totals.estimate(table.mean, found.noise.dispersion)
    before = _nearest(windows, bins.edges[:-1])
    extra = (table.losses(rates[before]) - table.losses(rates[before + 1])) @ (0.5 / found.noise.dispersion)
    return running_at(extra, bins, places)


def _sample_losses(
    data: Events,
    pilot: Pilot,
    k: int,
    found: ChangePoints,
    windows: Partition,
    rates: np.ndarray,
    places: np.ndarray,
) -> np.ndarray:
    """As `_table_losses`, of the sample, whose components have those `rates` in the windows."""
    table, line = found.adjusted, found.line
    profiles = (table.exposure + 1e-9) / np.maximum(line.exposure, 1)[:, None]
    logs = np.zeros(len(places))
    for start in range(0, len(data.sample), _CHUNK):
        entries = data.sample.take(slice(start, start + _CHUNK))
        chances, slices = likelihoods(entries, pilot, k), entries.slices[k]
        if line.cycles:
            chances *= profiles[line.bins.window_of(slices)]
        before = _nearest(windows, slices)
        left, right = (np.einsum("er,er->e", chances, rates[side]) for side in (before, before + 1))
        logs += np.bincount(
            np.searchsorted(places, slices + 1), entries.weights * np.log(right / left), len(places)
        )
    before = _nearest(windows, line.bins.edges[:-1])
    expected = np.sum(table.exposure * (rates[before] - rates[before + 1]), axis=1)
    dispersion = np.average(found.noise.dispersion, weights=table.sums.sum(axis=0))
    return (logs.cumsum() + running_at(expected, line.bins, places)) / dispersion


def _posterior_medians(
    windows: Partition, places: np.ndarray, loss: np.ndarray, midnights: np.ndarray | None, min_width: int
) -> Partition:
    """How likely a change is to fall on one of the `midnights` is learnt from all of them: empirical Bayes.

    Where that is the rule, a brief spell such as a storm takes the whole of the days that it touches.
    """
    edges, slack = windows.edges, np.maximum(windows.lengths - min_width, 0) // 2
    low, high = edges[1:-1] - slack[:-1], edges[1:-1] + slack[1:]
    owners = np.searchsorted(low, places, side="right") - 1
    inside = (owners >= 0) & (places <= high[owners])
    owners, loss = owners[inside], loss[inside]
    firsts = np.searchsorted(owners, np.arange(len(windows) - 1))
    chances, by_days = np.exp(np.minimum.reduceat(loss, firsts)[owners] - loss), False
    if midnights is not None:
        odds = np.isin(places[inside], midnights) * len(places) / len(midnights)
        weighted = chances * (1 + _AT_MIDNIGHT[:, None] * (odds - 1))
        evidence = np.log(np.add.reduceat(weighted, firsts, axis=1)).sum(axis=1)
        chances, by_days = weighted[evidence.argmax()], bool(evidence.argmax())
    mass = running(chances)
    halves = (mass[firsts] + mass[np.append(firsts[1:], len(chances))]) / 2
    inner = places[inside][np.searchsorted(mass, halves) - 1]
    if midnights is not None and by_days:
        brief = windows.lengths < _BRIEF_DAYS * np.median(np.diff(midnights))
        whole = midnights[
            np.searchsorted(midnights, inner + brief[1:]) - brief[1:]
        ]  # the one before, or after
        inner = np.where((brief[1:] != brief[:-1]) & (low <= whole) & (whole <= high), whole, inner)
    return Partition(np.concatenate([[0], inner, edges[-1:]]))
