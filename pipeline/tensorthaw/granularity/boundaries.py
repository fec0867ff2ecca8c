"""Boundaries once they are found: their exact places, their strength, and what changed at each."""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from tensorthaw.granularity import heaps
from tensorthaw.granularity.columns import Model, grid
from tensorthaw.granularity.heldout import Grid, Judge
from tensorthaw.granularity.levels import Boundary, Component
from tensorthaw.granularity.sample import Sample
from tensorthaw.partition import Partition

_PASSES = 2
_NOTABLE = 0.25  # of the largest change at a boundary
_LABELS = 3


def placed(judge: Judge, partitions: Grid, model: Model) -> tuple[Grid, Model]:
    """The boundaries, moved to the slice under the exact likelihood of their model, and that model anew."""
    sample, moved = judge.sample, list(partitions)
    for _, source in itertools.product(range(_PASSES), range(len(moved))):
        before = moved[source]
        moved[source] = _moved(judge, model, source, before) if len(before) > 1 else before
        if moved[source] != before:
            model = judge.predictor.refit(sample.entries, grid(sample, moved), model, judge.sweeps)
    return tuple(moved), model


def _moved(judge: Judge, model: Model, source: int, partition: Partition) -> Partition:
    """Each boundary at the median of its posterior, between the middles of its two windows."""
    sample, predictor, edges = judge.sample, judge.predictor, partition.edges
    entries, occupied, count = sample.entries, sample.occupied[source], len(partition) - 1
    middles = (edges[:-1] + edges[1:]) // 2

    def zone(slices: np.ndarray) -> np.ndarray:
        return np.clip(np.searchsorted(middles, slices, side="right") - 1, 0, count - 1)

    def losses(rows: np.ndarray) -> np.ndarray:
        columns = tuple(replace(c, rows=rows) if c.source == source else c for c in model.columns)
        return predictor.losses(entries, replace(model, columns=columns))

    # What each occupied slice loses by lying left of its boundary and not right of it.
    left = zone(occupied)
    extra = np.bincount(entries.codes[:, source], losses(left) - losses(left + 1), len(occupied))
    places = np.sort(np.concatenate([occupied, occupied + 1, edges[1:-1]]))
    places = places[(np.diff(places, prepend=0) != 0) & (places > middles[0]) & (places <= middles[-1])]
    owner = zone(places - 1)
    upkeep = -np.diff(predictor.upkeep(model, source))
    running = np.append(0, np.cumsum(extra))
    offsets = np.cumsum(heaps.lengths(sample, source, np.append(0, places)))
    loss = running[np.searchsorted(occupied, places)] + upkeep[owner] * offsets
    firsts = np.searchsorted(owner, np.arange(count))
    loss -= np.minimum.reduceat(loss, firsts)[owner]
    mass = np.append(0, np.cumsum(np.exp(-loss / (2 * predictor.noise(entries, model)))))
    halves = (mass[firsts] + mass[np.append(firsts[1:], len(places))]) / 2
    return Partition(np.concatenate([[0], places[np.searchsorted(mass, halves) - 1], edges[-1:]]))


def described(judge: Judge, partitions: Grid, model: Model) -> tuple[Boundary, ...]:
    """The boundaries of `partitions`, to which `model` is fitted."""
    sample, boundaries = judge.sample, []
    for source, partition in enumerate(partitions):
        if len(partition) == 1:
            continue
        signal = judge.predictor.signal(sample.entries, model, model.columns[source])
        strengths = signal.gains(np.arange(len(partition) + 1))
        scale = sample.unit * sample.scale.unit / (sample.share * partition.size if sample.events else 1)
        changes = scale * np.diff(judge.predictor.activity(model, source), axis=0)
        orders = np.argsort(-np.abs(changes), axis=1, kind="stable")
        changes = np.take_along_axis(changes, orders, axis=1)
        counts = np.sum(np.abs(changes) >= _NOTABLE * np.abs(changes[:, :1]), axis=1)
        rows = zip(
            *(a.tolist() for a in (partition.edges[1:-1], strengths, orders, changes, counts)), strict=True
        )
        boundaries += [
            Boundary(sample.modes[source], at, max(strength, 0.0), tuple(order[:n]), tuple(change[:n]))
            for at, strength, order, change, n in rows
        ]
    return tuple(boundaries)


def components(sample: Sample, model: Model) -> tuple[Component, ...]:
    def heaviest(source: int, component: int) -> tuple[str, ...]:
        rows = np.argsort(-np.abs(model.factors[source][:, component]), kind="stable")[:_LABELS]
        return tuple(map(str, sample.axes[source].take(sample.occupied[source][rows])))

    sources = sorted(range(sample.searched, len(sample.axes)), key=sample.modes.__getitem__)
    return tuple(
        Component({sample.axes[source].name: heaviest(source, component) for source in sources})
        for component in range(model.rank)
    )
