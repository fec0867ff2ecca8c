"""What a log's model expects of any period and any grouping, and how wrong that has lately been."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.forecasting.cells import CellModel, twin_modes
from tensorthaw.analysis.forecasting.encoding import SIGNS
from tensorthaw.analysis.forecasting.incidents import strange_ticks, without_excess
from tensorthaw.analysis.forecasting.rates import Rates
from tensorthaw.analysis.forecasting.state import LogState
from tensorthaw.analysis.forecasting.timetable import Timetable
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.granularity.regimes.activity import TINY
from tensorthaw.monitor.detection.findings import Finding

_FEW_NEWCOMERS = 0.05  # up to this share of the events stays with the known labels, so that groups add up
_LEAST_SHARE = 1e-3  # of the fitted mix of components, in the recent one

Weights = Mapping[int, np.ndarray]
"""For some of the modes that are summed over, a weight for each label."""


@dataclass(frozen=True, eq=False)
class Forecast:
    """Expected values in the `unit`s of the state's encoding. Its parts are computed when first needed.

    The future learns nothing from the `incidents`.
    """

    analysis: Analysis
    state: LogState
    incidents: Sequence[Finding] = ()

    @cached_property
    def strange(self) -> np.ndarray:
        """The ticks of the history's series that have an incident."""
        return strange_ticks(self.state.history, self.incidents)

    @cached_property
    def past(self) -> TimeCourse:
        return self.state.course(self.analysis)

    @cached_property
    def rates(self) -> Rates:
        return Rates.of(self.state.history, self.past, self.state.counts.sum(axis=0) + TINY, self.strange)

    @cached_property
    def cells(self) -> CellModel:
        history = without_excess(self.state.history, self.incidents)
        rates, axes = self.state.stand_in or self.analysis, self.analysis.axes
        recent = history.series[~self.strange, :-1].sum(axis=0)
        mix = recent / (recent.sum() + TINY) + _LEAST_SHARE * rates.sizes / rates.sizes.sum()
        fitted = [*rates.factors, mix[None] / mix.sum()]
        return CellModel(
            history, fitted, history.encoding.self_links(axes), twin_modes([it[:] for it in axes])
        )

    @property
    def signs(self) -> Weights:
        """The weights that turn magnitudes back into values."""
        return {len(self.analysis.axes): SIGNS} if self.state.history.encoding.signed else {}

    @cached_property
    def timetable(self) -> Timetable:
        return Timetable.of(self.cells, self.rates)

    def shares(self, kept: Sequence[int], weights: Weights, origin: int | None = None) -> np.ndarray:
        """Each group's share of each component in the future, or as foreseen at the period `origin`."""
        if not kept and not weights:
            return np.ones((1, self.state.counts.shape[1]))
        spread = self.cells.future(self.state.history.grid.periods if origin is None else origin)
        shares = spread.by(kept, weights)
        shares *= self.known_share(kept, weights)
        return shares

    def known_share(self, kept: Sequence[int], weights: Weights) -> float:
        """The share of the coming events whose labels in those modes the fit knows."""
        known = self.cells.known_share([*kept, *(weights.keys() - self.signs.keys())])
        return known if known < 1 - _FEW_NEWCOMERS else 1.0

    def sums(self, edges: np.ndarray, kept: Sequence[int], weights: Weights) -> np.ndarray:
        """A row between each two `edges`, in slices, and a column for each group of the modes `kept`."""
        end = self.state.history.grid.size
        before, after = np.searchsorted(edges, end), np.searchsorted(edges, end, "right")
        values = np.empty((len(edges) - 1, math.prod(len(self.analysis.axes[k]) for k in kept)))
        if before:
            shares = self.cells.past().by(kept, weights) if kept or weights else self.shares((), {})
            np.matmul(self.past.sums(np.minimum(edges[: before + 1], end)), shares.T, out=values[:before])
        if after < len(edges):
            first = max(int(after) - 1, 0)
            straddling = values[first].copy() if first < before else 0
            self._fill_future(values[first:], np.maximum(edges[first:], end), kept, weights)
            values[first] += straddling
        return values

    def _fill_future(
        self, values: np.ndarray, edges: np.ndarray, kept: Sequence[int], weights: Weights
    ) -> None:
        history = self.state.history
        if not kept and not weights:
            values[:, 0] = self.rates.course.sums(edges).sum(axis=1)
            return
        by_component, by_hour = self.timetable.split(self.rates.course, history.grid, edges)
        np.matmul(by_component, self.shares(kept, weights).T, out=values)
        groups, shares = self.timetable.by(history.cells.shape, kept, weights)
        values[:, groups] += by_hour @ shares.T * self.known_share(kept, weights)
