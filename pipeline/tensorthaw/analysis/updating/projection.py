"""Folding new events into a plain CP model: rows for new windows and labels, by least squares."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.forecasting.encoding import SIGNS
from tensorthaw.analysis.forecasting.history import Reader
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.analysis.updating.assembly import with_factors
from tensorthaw.blocks import Block, SparseBlock
from tensorthaw.granularity.regimes.activity import TINY, group_sums
from tensorthaw.monitor.new_events import NewEvents
from tensorthaw.preprocess.transforms import value_transform


def projected(old: Analysis, poisson: TimeCourse, new: NewEvents, reader: Reader, shift: int) -> Analysis:
    """`old` on the windows of the updated `poisson` model, whose time starts `shift` slices earlier."""
    assert old.course
    windows, before = poisson.windows.partition, old.course.windows.partition
    lengths, source = windows.lengths, before.window_of((windows.edges[:-1] - shift).clip(0, before.size - 1))
    kept = np.diff(windows.edges.clip(shift, shift + before.size)) / lengths
    sums = new.x.fold(_window_sums, SparseBlock.plus, reader, windows.edges)
    window, sizes = sums.coords[-1], sums.shape[:-1]

    def folded(labels: Sequence[np.ndarray], time: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
        padded = [np.pad(it, ((0, size - len(it)), (0, 0))) for it, size in zip(labels, sizes, strict=True)]
        positive = all(it.min() >= 0 for it in (*labels, time))
        return _fold_in(
            [*padded, time[source] * kept[:, None]], replace(sums, values=values), lengths, positive
        )

    *factors, activity = shown = folded(old.factors, old.course.activity, sums.values / lengths[window])
    if model := old.model:
        values, time = (
            sums.values,
            model.rows(old.course.windows.name, np.arange(len(before))) * model.weights,
        )
        # A transform is of the value in a window of the typical length, of which the events may be a part.
        share = np.where(kept < 1, 1 - kept, 1)[window]
        typical = np.median(before.lengths) / lengths[window] if model.rates else 1
        if transform := value_transform(model.value_transform, model.value_unit):
            values = transform.forward(values * typical / share) * share / typical
        labels = [model.rows(axis.name, np.arange(len(axis))) for axis in old.axes]
        if model.rates:
            shown = folded(labels, time, values / lengths[window])
        else:
            shown = folded(labels, time / before.lengths[:, None], values / lengths[window])
            shown[-1] *= lengths[:, None]
    course = replace(poisson, activity=activity, cycles=(), phases=(), profiles=())
    updated = with_factors(old, new.x.axes[:-1], course, factors, shown, ())
    groups = tuple(
        np.append(was, np.where((rows := np.abs(it[len(was) :])).any(axis=1), rows.argmax(axis=1), -1))
        for was, it in zip(old.groups, shown, strict=False)
    )
    weights = updated.model.weights if updated.model else old.sizes
    return replace(updated, groups=groups, sizes=lengths @ activity + TINY if old.positive else weights)


def _window_sums(block: Block, reader: Reader, edges: np.ndarray) -> SparseBlock:
    """In the data's own units and with its signs, but without the self-links that the model leaves out."""
    counts, encoding = reader.pieces(block, edges), reader.encoding
    counts = counts.where(~reader.self_links.among(counts.coords))
    if not encoding.signed:
        return SparseBlock.of(counts.coords, counts.values * encoding.unit, counts.shape)
    values = counts.values * SIGNS[counts.coords[-2]] * encoding.unit
    return SparseBlock.of(np.delete(counts.coords, -2, axis=0), values, np.delete(counts.shape, -2).tolist())


def _fold_in(
    factors: Sequence[np.ndarray], events: SparseBlock, weights: np.ndarray, positive: bool
) -> list[np.ndarray]:
    """`factors`, whose last is of the windows and carries the scale, with the `events` projected on them.

    Windows count by their `weights`. Labels whose rows are zero are placed, and the others stay.
    """
    factors = list(factors)
    factors[-1] = factors[-1] + _solved(factors, events, len(factors) - 1)
    if positive:
        factors[-1] = factors[-1].clip(0)
    roots = np.sqrt(weights)
    weighted = replace(events, values=events.values * roots[events.coords[-1]])
    for mode, factor in enumerate(factors[:-1]):
        if (new := np.all(factor == 0, axis=1, keepdims=True)).any():
            rows = _solved([*factors[:-1], factors[-1] * roots[:, None]], weighted, mode)
            factors[mode] = np.where(new, rows.clip(0) if positive else rows, factor)
    return factors


def _solved(factors: Sequence[np.ndarray], events: SparseBlock, mode: int) -> np.ndarray:
    rank, others = factors[0].shape[1], [k for k in range(len(factors)) if k != mode]
    terms = math.prod(
        (factors[k][events.coords[k]] for k in others), start=events.values[:, None] * np.ones(rank)
    )
    gram = math.prod((factors[k].T @ factors[k] for k in others), start=np.ones((rank, rank)))
    return group_sums(terms, events.coords[mode], len(factors[mode])) @ np.linalg.pinv(gram, hermitian=True)
