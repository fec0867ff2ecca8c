"""How each component's events will spread over the cells: a mixture of recent shares."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np
from scipy.sparse import csr_array

from tensorthaw.analysis.forecasting.encoding import SelfLinks
from tensorthaw.analysis.forecasting.grid import WEEK
from tensorthaw.analysis.forecasting.history import FINE_PERIODS, History, bin_edges, damped_cells
from tensorthaw.analysis.forecasting.stacking import decay, stack
from tensorthaw.blocks import SparseBlock, products
from tensorthaw.granularity.regimes.activity import TINY
from tensorthaw.kernels.cells.entries import sort_order

_CELLS, _COMPONENTS, _LABELS = (4, 16, 64, 365), (4, 32, 365), (2, 8, 64)  # half-lives, in periods
_EVEN = 0.02  # of a mode's shares, spread evenly over its labels
_PRIOR, _EVEN_PRIOR = 0.001, 0.01  # of the tested events, for each predictor and for the even one
_PSEUDO_EVENTS, _COMMONLY_NEW = 2.0, 0.05
_FITTED = 1e-3  # the weight of the fitted loadings, which a component without recent events falls back on


@dataclass(frozen=True, eq=False)
class Spread:
    """For each component and then for self-links, a distribution over the cells: sparse plus low-rank.

    The cells at `coords` have the mass `values`, which the components share as the `fitted` factors say,
    and those at `own` the self-links' mass `own_values`. Each of the `terms` is a CP model with a column a
    component. All of those are divided by `totals`. Each of the `broad` terms has one column, which all
    components have in common.
    """

    fitted: Sequence[np.ndarray]
    coords: np.ndarray
    values: np.ndarray
    own: np.ndarray
    own_values: np.ndarray
    terms: Sequence[Sequence[np.ndarray]]
    broad: Sequence[np.ndarray] = ()
    totals: np.ndarray | float = 1.0

    def by(self, kept: Sequence[int], weights: Mapping[int, np.ndarray]) -> np.ndarray:
        """A row for each combination of the labels of the modes `kept`, and a column a distribution.

        The other modes are summed, with their `weights` if they have any.
        """
        sizes = list(map(len, self.fitted))
        rows, rank = math.prod(sizes[k] for k in kept), self.fitted[-1].shape[1]
        shares = np.zeros((rank + 1, rows))
        for r, scale in enumerate(np.broadcast_to(1 / self.totals, rank)):
            columns = [np.column_stack([it[:, r] for it in mode]) for mode in zip(*self.terms, strict=True)]
            columns[0] *= scale
            if self.broad:
                columns = list(map(np.hstack, zip(columns, self.broad, strict=True)))
            first = contracted(columns, kept, weights, kept[:-1])
            shares[r] = (first @ columns[kept[-1]].T).ravel() if kept else first.sum()
        groups, values = grouped(self.coords, self.values, sizes, kept, weights)
        filled, groups = np.unique(groups, return_inverse=True)
        factors = [*self.fitted[:-1], np.broadcast_to(self.fitted[-1], (len(filled), rank))]
        cells = SparseBlock(np.vstack([self.coords, groups]), values, tuple(map(len, factors)))
        shares[:-1, filled] += (products.expected_counts(cells, factors, -1)[0][0] / self.totals).T
        np.add.at(shares[-1], *grouped(self.own, self.own_values, sizes, kept, weights))
        return shares.T

    def at(self, coords: np.ndarray) -> np.ndarray:
        """The rows that `by` has for those cells, if all modes are kept."""

        def rows(factors: Sequence[np.ndarray]) -> np.ndarray:
            return math.prod(
                (it[index] for it, index in zip(factors, coords, strict=False)), start=np.ones(1)
            )

        fitted = rows(self.fitted) * self.fitted[-1] + TINY
        shares = fitted * (looked_up(self.coords, self.values, coords) / fitted.sum(axis=1))[:, None]
        shares = (shares + sum(map(rows, self.terms))) / self.totals
        broad = rows(self.broad).sum(axis=1, keepdims=True) if self.broad else 0
        return np.column_stack([shares + broad, looked_up(self.own, self.own_values, coords)])


def looked_up(cells: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The `values` of distinct `cells` at those `wanted`, and 0 where there is none."""
    both = np.hstack([cells, wanted])
    order, starts = sort_order(list(both), both.max(axis=1, initial=0) + 1)
    found = np.empty(len(order))
    # The order is stable, so a cell comes before its copies among the wanted.
    found[order] = np.repeat(
        np.pad(values, (0, wanted.shape[1]))[order[starts]], np.diff(starts, append=len(order))
    )
    return found[len(values) :]


def grouped(
    coords: np.ndarray,
    values: np.ndarray,
    sizes: Sequence[int],
    kept: Sequence[int],
    weights: Mapping[int, np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's group by the modes `kept`, and its value times the other modes' `weights`."""
    groups = np.zeros(len(values), np.int64)
    for k in kept:
        groups = groups * sizes[k] + coords[k]
    return groups, math.prod((it[coords[k]] for k, it in weights.items()), start=values)


def contracted(
    factors: Sequence[np.ndarray],
    kept: Sequence[int],
    weights: Mapping[int, np.ndarray],
    crossed: Sequence[int],
) -> np.ndarray:
    """The Khatri-Rao product of the factors `crossed`, times the (weighted) column sums of all not `kept`."""
    sums = (
        weights[k] @ it if k in weights else it.sum(axis=0) for k, it in enumerate(factors) if k not in kept
    )
    scale = math.prod(sums, start=np.ones((1, factors[0].shape[1])))
    return reduce(lambda rows, k: (rows[:, None] * factors[k]).reshape(-1, rows.shape[1]), crossed, scale)


@dataclass(frozen=True, eq=False)
class CellModel:
    """Predictors of the cells' shares, from a `history` and the `fitted` factors, whose last is the totals.

    Each predictor is a decayed count: of the cells; of the labels in each component; or of the labels alone.
    The `twins` are pairs of modes with one list of labels.
    """

    history: History
    fitted: Sequence[np.ndarray]
    self_links: SelfLinks
    twins: Sequence[tuple[int, int]]
    _spreads: dict[int, Spread] = field(default_factory=dict, init=False)

    def past(self) -> Spread:
        """The fitted factors, and the self-links of all time."""
        cells, modes = self.history.cells, len(self.fitted) - 1
        own = cells.where(self.self_links.among(cells.coords))
        shares, term = own.values / (own.values.sum() + TINY), self.fitted[:-1]
        return Spread(
            self.fitted, np.empty((modes, 0), np.int64), np.empty(0), own.coords[:-1], shares, [term]
        )

    def future(self, origin: int) -> Spread:
        """The mixture of the predictors that the periods before `origin` give."""
        if origin not in self._spreads:
            self._spreads[origin] = self._mixture(origin)
        return self._spreads[origin]

    def _mixture(self, origin: int) -> Spread:
        (coords, _), own, rank = self._table, self._own, self.fitted[-1].shape[1]
        cells, terms, broad = self._predictors(origin)
        of_cells, of_terms, of_broad = np.split(self._weights, np.cumsum([len(_CELLS), len(terms)]))
        values = cells[~own] / (cells[~own].sum(axis=0) + TINY) @ of_cells
        links = cells[own] @ (of_cells / (cells[own].sum(axis=0) + TINY))
        weighted = [*zip(terms, of_terms, strict=True), (self.fitted[:-1], _FITTED * self.fitted[-1] + TINY)]
        terms = [[term[0] * weight, *term[1:]] for term, weight in weighted]
        spread = Spread(
            self.fitted, coords[:, ~own], values, coords[:, own], links / (links.sum() + TINY), terms
        )
        totals = spread.by([], {})[0, :rank] / (1 - of_broad.sum())
        return replace(spread, broad=[broad[0] * of_broad, *broad[1:]], totals=totals)

    def known_share(self, modes: Sequence[int]) -> float:
        """The share of a week's events whose labels in those `modes` had been seen before that week."""
        known = total = _PSEUDO_EVENTS
        for origin in self.origins:
            week = self.history.cells.between(origin, origin + WEEK)
            known += week.values[self.seen_before(origin, week.coords, modes)].sum()
            total += week.values.sum()
        return known / total

    @property
    def origins(self) -> range:
        """The starts of the last weeks, on which the predictors are tested."""
        end = self.history.grid.periods
        return range(end - WEEK, max(end - FINE_PERIODS - 1, WEEK - 1), -WEEK)

    def seen_before(self, origin: int, coords: np.ndarray, modes: Sequence[int]) -> np.ndarray:
        known = np.ones(coords.shape[1], bool)
        for k in modes:
            known &= self._first_seen[k][coords[k]] < origin
        return known

    @cached_property
    def _first_seen(self) -> list[np.ndarray]:
        first = list(self.history.first_seen)
        for one, other in self.twins:
            first[one] = first[other] = np.minimum(first[one], first[other])
        return first

    @cached_property
    def _table(self) -> tuple[np.ndarray, csr_array]:
        """The distinct cells, and their counts in each bin. Recent bursts are damped."""
        cells, edges = self.history.cells, bin_edges(self.history.grid.periods)
        *labels, periods = cells.coords
        fine = damped_cells(cells.between(edges[:-1][np.diff(edges) == 1][0], edges[-1]))
        counts = np.concatenate([cells.values[: len(periods) - len(fine)], fine])
        order, starts = sort_order(labels, cells.shape[:-1])
        table = counts[order], np.searchsorted(edges, periods[order]), np.append(starts, len(order))
        return cells.coords[:-1, order[starts]], csr_array(table, (len(starts), len(edges) - 1))

    @cached_property
    def _own(self) -> np.ndarray:
        return self.self_links.among(self._table[0])

    def _decayed(self, origin: int, half_lives: Sequence[float]) -> np.ndarray:
        """The cells' counts before `origin`, with a column for each half-life."""
        edges, table = bin_edges(self.history.grid.periods), self._table[1]
        filled = np.flatnonzero((table.sum(axis=0) > 0) & (edges[1:] <= origin))
        ages = (edges[filled[-1] + 1] if len(filled) else 0) - np.arange(edges[-1])
        weights = np.column_stack([decay(ages, it) for it in half_lives])
        return table @ (np.add.reduceat(weights, edges[:-1]) / np.diff(edges)[:, None])

    def _predictors(self, origin: int) -> tuple[np.ndarray, list[Sequence[np.ndarray]], list[np.ndarray]]:
        """The cells' counts, a CP model for each predictor by component, and one with the rest as columns."""
        coords, others, sizes = self._table[0], ~self._own, self.history.cells.shape[:-1]
        linked = np.vstack([coords[:, others], np.zeros(np.count_nonzero(others), np.int64)])
        terms: list[Sequence[np.ndarray]] = []
        for counts in self._decayed(origin, _COMPONENTS)[others].T:
            *labels, totals = products.expected_counts(SparseBlock(linked, counts, (*sizes, 1)), self.fitted)[
                0
            ]
            rest = (it / (totals + TINY) for it in labels[1:])
            terms.append([labels[0] / (totals.sum() + TINY), *rest])
        counts = self._decayed(origin, _LABELS)[others].T
        alone = [
            np.column_stack([np.bincount(index, it, size) for it in counts])
            for index, size in zip(linked, sizes, strict=False)
        ]
        pooled = list(alone)
        for one, other in self.twins:
            pooled[one] = pooled[other] = alone[one] + alone[other]
        broad = []
        for k, first in enumerate(self._first_seen):
            even = (first < origin)[:, None] + 1e-6
            shares = np.hstack([alone[k], pooled[k]] if self.twins else [alone[k]])
            shares = (1 - _EVEN) * shares / (shares.sum(axis=0) + TINY) + _EVEN * even / even.sum()
            broad.append(np.hstack([shares / shares.sum(axis=0), even / even.sum()]))
        return self._decayed(origin, _CELLS), terms, broad

    @cached_property
    def _weights(self) -> np.ndarray:
        (coords, table), edges, modes = self._table, bin_edges(self.history.grid.periods), self.fitted[:-1]
        count = len(_CELLS) + len(_COMPONENTS) + len(_LABELS) * (1 + bool(self.twins)) + 1
        predictions, tested = [np.empty((0, count))], [np.empty(0)]
        for origin in self.origins:
            counts = table @ ((edges[:-1] >= origin) & (edges[:-1] < origin + WEEK))
            test = (counts > 0) & ~self._own & self.seen_before(origin, coords, range(len(modes)))
            cells, terms, broad = self._predictors(origin)
            columns = [
                cells[test] / (cells[~self._own].sum(axis=0) + TINY),
                *(products.predict(term, coords[:, test]) for term in terms),
                math.prod(it[index] for it, index in zip(broad, coords[:, test], strict=True)),
            ]
            predictions.append(np.column_stack(columns))
            tested.append(counts[test])
        seen, foretold = np.concatenate(tested), np.concatenate(predictions)
        # Where new cells are common, next week may bring many more of them than the last ones did.
        caution = np.clip(seen @ (foretold[:, 0] == 0) / (seen.sum() + 1) / _COMMONLY_NEW, 0.1, 1)
        prior = np.append(np.full(count - 1, _PRIOR), _EVEN_PRIOR) * caution * seen.sum() + _PSEUDO_EVENTS
        return stack(foretold, seen, prior)


def twin_modes(labels: Sequence[np.ndarray]) -> list[tuple[int, int]]:
    """The pairs of modes that have the same list of labels."""
    pairs = itertools.combinations(range(len(labels)), 2)
    return [(one, other) for one, other in pairs if np.array_equal(labels[one], labels[other])]
