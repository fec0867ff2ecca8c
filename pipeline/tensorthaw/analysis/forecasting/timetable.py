"""The cells' own hours of the day, which flights and scheduled programs keep and components blur."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.forecasting.cells import CellModel, grouped
from tensorthaw.analysis.forecasting.grid import HOURS, WEEK, Grid
from tensorthaw.analysis.forecasting.history import damped_cells
from tensorthaw.analysis.forecasting.rates import Rates
from tensorthaw.analysis.forecasting.stacking import decay, stack
from tensorthaw.granularity.regimes.activity import TINY, group_sums
from tensorthaw.kernels.cells.entries import sort_order

_HALF_LIFE = 7  # periods
_PRIOR = np.array([20.0, 1.0])  # pseudo-events of the components, and of the timetable


@dataclass(frozen=True, eq=False)
class Timetable:
    """`shares` has a row for each cell of `coords`, with its share of the events at each hour of the day.

    A column sums to the timetable's weight in the forecast, or to 0. The components have the rest.
    """

    coords: np.ndarray
    shares: csr_array

    @classmethod
    def of(cls, cells: CellModel, rates: Rates) -> Timetable:
        """The weight is the one that best foretold the last week. Without a daily cycle it is 0."""
        history, course = cells.history, rates.course
        grid, recent = history.grid, history.by_tick
        origin = grid.periods - WEEK
        *labels, ticks = recent.coords
        test = (ticks >= origin * grid.ticks) & cells.seen_before(origin, recent.coords, range(len(labels)))
        if not ("day" in course.cycles and labels and origin in cells.origins and test.any()):
            return cls(recent.coords[:-1, :0], csr_array((0, HOURS)))
        order, starts = sort_order(labels, recent.shape[:-1])
        cell = np.empty(len(order), np.int64)
        cell[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(order)))
        at = (ticks - history.first * grid.ticks).clip(0)
        hours = _hours(course, history.edges[:-1])[at]
        counts = damped_cells(replace(recent, coords=np.vstack([*labels, ticks // grid.ticks])))

        def shares(before: int) -> csr_array:
            weights = counts * decay(before - ticks // grid.ticks, _HALF_LIFE)
            totals = np.bincount(hours, weights, HOURS) + TINY
            return csr_array((weights / totals[hours], (cell, hours)), (len(starts), HOURS))

        mix = rates.exposure[at[test]] * rates.levels[origin - history.first] + TINY
        usual = np.sum(cells.future(origin).at(recent.coords[:-1, test]) * mix, axis=1) / mix.sum(axis=1)
        own = shares(origin)[cell[test], hours[test]]
        weight = stack(np.column_stack([usual, own]), counts[test], _PRIOR)[1]
        return cls(recent.coords[:-1, order[starts]], shares(grid.periods) * weight)

    def split(self, course: TimeCourse, grid: Grid, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Between each two `edges`: what is left to each component, and the total at each hour of the day."""
        if not self.coords.size:
            return course.sums(edges), np.zeros((len(edges) - 1, HOURS))
        ticks = np.arange(grid.tick_of(edges[0]) + 1, grid.tick_of(edges[-1]) + 1)
        cuts = np.union1d(edges, grid.starts(ticks).clip(edges[0], edges[-1]))
        sums, hours = course.sums(cuts), _hours(course, cuts[:-1].astype(np.int64))
        steps, count = np.searchsorted(edges, cuts[:-1], "right") - 1, len(edges) - 1
        totals = np.bincount(steps * HOURS + hours, sums.sum(axis=1), count * HOURS).reshape(count, HOURS)
        return group_sums(sums * (1 - self.shares.sum(axis=0))[hours, None], steps, count), totals

    def by(
        self, sizes: Sequence[int], kept: Sequence[int], weights: Mapping[int, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The groups that have a share, as `Spread.by` numbers them, and a row of their `shares` for each."""
        groups, values = grouped(self.coords, np.ones(self.coords.shape[1]), sizes, kept, weights)
        filled, groups = np.unique(groups, return_inverse=True)
        members = csr_array((values, (groups, np.arange(len(groups)))), (len(filled), len(groups)))
        return filled, (members @ self.shares).toarray()


def _hours(course: TimeCourse, slices: np.ndarray) -> np.ndarray:
    """Those of the day, on the wall clock."""
    return course.phases[0].phases(course.clock.instants(slices)) % HOURS
