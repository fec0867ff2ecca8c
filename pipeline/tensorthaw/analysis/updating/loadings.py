"""Incremental EM: the loadings that the old sufficient statistics and some new events give together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorthaw.analysis.forecasting.history import History
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.blocks import SparseBlock, products
from tensorthaw.granularity.regimes.activity import TINY, group_sums
from tensorthaw.preprocess.bursts import damp_bursts

_SWEEPS = 12
_LABEL_PRIOR, _TIME_PRIOR = 0.1, 1.0  # pseudo-events of a label, and of a component in a period
_CONTEXT = np.array([1, 2, 3, 7, 14])  # the periods before, with which `damp_bursts` compares
_FLOOR = 1e-9  # of a column's mean


@dataclass(frozen=True, eq=False)
class LabelCounts:
    """For each mode, each label's events by component: as they came, and with bursts `damped`."""

    raw: tuple[np.ndarray, ...]
    damped: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, rates: Analysis, unit: float, damped: np.ndarray, sizes: Sequence[int]) -> LabelCounts:
        """Those of a Poisson model whose components have those `damped` totals, for `sizes` labels."""
        shown = list(rates.factors)
        if model := rates.model:
            shown = [model.rows(axis.name, np.arange(len(axis))) for axis in rates.axes]
            for axis, rows, factor in zip(rates.axes, shown, rates.factors, strict=True):
                if (pool := axis.pool) is not None and not rows[pool].any():  # it is left out of the model
                    rows[pool] = rows.sum(axis=0) * factor[pool] / (1 - factor[pool] + TINY)

        def scaled(factors: Sequence[np.ndarray], totals: np.ndarray) -> tuple[np.ndarray, ...]:
            pairs = zip(factors, sizes, strict=True)
            return tuple(
                np.pad(it * (totals / (it.sum(axis=0) + TINY)), ((0, n - len(it)), (0, 0))) for it, n in pairs
            )

        return cls(scaled(rates.factors, rates.sizes / unit), scaled(shown, damped))

    @property
    def factors(self) -> tuple[np.ndarray, ...]:
        """The raw counts as positive columns that sum to 1."""
        floored = (np.maximum(it, _FLOOR * it.mean(axis=0) + 1e-30) for it in self.raw)
        return tuple(it / it.sum(axis=0) for it in floored)


def smoothed(counts: np.ndarray, totals: np.ndarray | None = None, labels: int | None = None) -> np.ndarray:
    """Counts as probabilities. They may be some of so many `labels`, which have those `totals`."""
    totals = counts.sum(axis=0) if totals is None else totals
    prior = _LABEL_PRIOR * (totals + TINY) / (totals + TINY).sum()
    return (counts + prior) / (totals + prior * (labels or len(counts)))


def damped(events: SparseBlock, periods: np.ndarray, history: History) -> SparseBlock:
    """With bursts damped, against the events' own periods and the `history` before them.

    `periods` has the period of each slice of the last mode.
    """
    if not len(events.values):
        return events
    *labels, slices = events.coords
    before = np.unique(np.unique(periods[slices])[:, None] - _CONTEXT)
    context = [history.cells.between(it, it + 1) for it in before[before < history.grid.periods].tolist()]
    *columns, when = np.hstack([[*labels, periods[slices]], *(it.coords for it in context)])
    values = np.concatenate([events.values, *(it.values for it in context)])
    return replace(events, values=damp_bursts(columns, when - when.min(), values)[: len(events.values)])


def absorb(
    counts: Sequence[np.ndarray], events: SparseBlock, expected: np.ndarray, periods: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """The label `counts` with the `events` shared out and added, and each piece of time's mix of components.

    The events' last mode has the pieces of time, each in one of the `periods`. The model so far has
    `expected` those counts in them. Each period's activity is fitted along with the labels' loadings.

    References
    ----------
    Neal and Hinton, "A view of the EM algorithm that justifies incremental, sparse, and other variants",
    Learning in Graphical Models, 1998.
    """
    if not (len(events.values) and counts):
        return list(counts), expected
    *rows, _ = events.occupied()
    events, old = (
        events.select([*rows, np.arange(len(expected))]),
        [it[at] for it, at in zip(counts, rows, strict=True)],
    )
    totals, period = counts[0].sum(axis=0), np.unique(periods, return_inverse=True)[1]
    usual = group_sums(expected, period, period.max() + 1) + TINY
    # A component that has been silent may wake.
    prior = _TIME_PRIOR * (usual / usual.sum(axis=1, keepdims=True) + 1 / len(totals)) / 2
    shape = expected / usual[period]
    added, by_period = [np.zeros_like(it) for it in old], usual / usual.sum(axis=1, keepdims=True)
    for _ in range(_SWEEPS):
        mix, now = shape * (by_period + prior)[period], totals + added[0].sum(axis=0)
        factors = [smoothed(was + new, now, len(it)) for was, new, it in zip(old, added, counts, strict=True)]
        *added, by_piece = products.expected_counts(events, [*factors, mix])[0]
        by_period = group_sums(by_piece, period, len(usual))
    updated = [it.copy() for it in counts]
    for mode, at, new in zip(updated, rows, added, strict=True):
        mode[at] += new
    return updated, shape * (by_period + prior)[period]
