"""Boundaries placed to the slice: each at the median of its posterior, given the rates on either side."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorthaw import engine
from tensorthaw.granularity.regimes.activity import TINY, running, running_at
from tensorthaw.granularity.regimes.changepoints import ChangePoints
from tensorthaw.granularity.regimes.events import Events, likelihoods
from tensorthaw.granularity.regimes.pilot import Observations, Pilot, Windows
from tensorthaw.kernels.cells.entries import distinct
from tensorthaw.partition import Partition

_AT_MIDNIGHT = np.array([0.0, 0.5, 0.9])  # the shares of the boundaries that the prior may put there
_BRIEF_DAYS = 2.5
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
            loss += _sample_losses(data, pilot, k, found, windows, places)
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
    data: Events, pilot: Pilot, k: int, modes: Sequence[ChangePoints], every: Windows, places: np.ndarray
) -> np.ndarray:
    """As `_table_losses`, of the sample along the k-th searched mode."""
    found, windows, line = modes[k], every[k], modes[k].line
    profiles = np.ones((len(line.bins), 1))
    if line.cycles:
        rates, profiles = data.cyclic_rates(pilot, found, windows)
    else:
        rates = data.rates(pilot, modes, every)[k]

    def log_ratios(start: int) -> np.ndarray:
        entries = data.sample.take(slice(start, start + _CHUNK))
        chances, slices = likelihoods(entries, pilot, k), entries.slices[k]
        if line.cycles:
            chances *= profiles.take(line.bins.window_of(slices), axis=0)
        before = _nearest(windows, slices)
        left, right = (np.einsum("er,er->e", chances, rates.take(it, axis=0)) for it in (before, before + 1))
        return entries.weights * np.log((right + TINY) / (left + TINY))

    ratios = np.concatenate(engine.map_threads(log_ratios, range(0, len(data.sample), _CHUNK)))
    logs = np.bincount(np.searchsorted(places, data.sample.slices[k] + 1), ratios, len(places))
    before = _nearest(windows, line.bins.edges[:-1])
    expected = np.sum(line.exposure[:, None] * profiles * (rates[before] - rates[before + 1]), axis=1)
    dispersion = np.average(found.noise.dispersion, weights=found.raw.sums.sum(axis=0) + TINY)
    return (logs.cumsum() + running_at(expected, line.bins, places)) / dispersion


def _posterior_medians(
    windows: Partition, places: np.ndarray, loss: np.ndarray, midnights: np.ndarray | None, min_width: int
) -> Partition:
    """How likely a change is to fall on one of the `midnights` is learnt from all of them: empirical Bayes.

    A spell of a day or two, such as a storm, keeps the whole days in which it was found.
    """
    edges, slack = windows.edges, np.maximum(windows.lengths - min_width, 0) // 2
    free = np.ones(len(windows), bool)
    if midnights is not None:
        free = windows.lengths > _BRIEF_DAYS * np.median(np.diff(midnights))
    free = free[:-1] & free[1:]
    low, high = edges[1:-1] - slack[:-1] * free, edges[1:-1] + slack[1:] * free
    owners = np.searchsorted(low, places, side="right") - 1
    inside = (owners >= 0) & (places <= high[owners])
    owners, loss = owners[inside], loss[inside]
    firsts = np.searchsorted(owners, np.arange(len(windows) - 1))
    chances = np.exp(np.minimum.reduceat(loss, firsts)[owners] - loss)
    if midnights is not None:
        odds = np.isin(places[inside], midnights) * len(places) / len(midnights)
        weighted = chances * (1 + _AT_MIDNIGHT[:, None] * (odds - 1))
        evidence = np.log(np.add.reduceat(weighted, firsts, axis=1)) @ free
        chances = weighted[evidence.argmax()]
    mass = running(chances)
    halves = (mass[firsts] + mass[np.append(firsts[1:], len(chances))]) / 2
    inner = places[inside][np.searchsorted(mass, halves) - 1]
    return Partition(np.concatenate([[0], inner, edges[-1:]]))
