"""The search's model of measurements: least-squares CP of their means in windows, and a projection on it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import Block, SparseBlock
from tensorthaw.decompose.cp.solver import Solver
from tensorthaw.granularity.levels import Component
from tensorthaw.granularity.regimes.activity import TINY, Activity, Means, group_sums
from tensorthaw.granularity.regimes.changepoints import ChangePoints
from tensorthaw.granularity.regimes.pilot import (
    WINDOWS,
    Observations,
    Pilot,
    Windows,
    add_tables,
    usable_ranks,
)
from tensorthaw.granularity.timeline import Timeline
from tensorthaw.grid import Box, Grid, trailing
from tensorthaw.partition import Partition
from tensorthaw.preprocess.checks.survey import series_sample, slice_counts
from tensorthaw.preprocess.lazy.geography import find_grid
from tensorthaw.preprocess.sampling import choose_slices
from tensorthaw.preprocess.values import ValueScale
from tensorthaw.tensor import Tensor

T = TypeVar("T")

_SLAB = 2**17  # entries, whose working copies stay in the cache
_RANKS = (1, 2, 4, 8, 16)
_PILOT_ENTRIES, _FEWEST_WINDOWS = 2**20, 16
_STRETCHES, _FADING = 64, 0.3  # of time, and the nats by which one counts less for each that lies between
_ENOUGH_SEEN = 0.3  # of a pattern, relative to the share of all values that a bin has
_SWEEPS, _TOLERANCE = 20, 1e-4


@dataclass(frozen=True, eq=False)
class _Reader:
    """Turns blocks into arrays over `labels` of the modes that aren't searched, and then over the `lines`."""

    labels: dict[int, np.ndarray]
    lines: Sequence[Timeline]
    unit: float

    def select(self, block: Block) -> tuple[np.ndarray, Box]:
        """The values, and the box that they fill."""
        if any(len(own) < block.shape[mode] for mode, own in self.labels.items()):
            block = block.select([self.labels.get(k, np.arange(size)) for k, size in enumerate(block.shape)])
        modes = [*self.labels, *(line.mode for line in self.lines)]
        values = block.alone().to_dense() if isinstance(block, SparseBlock) else block.data
        return values.transpose(modes), tuple(block.box[k] for k in modes)

    def map_slabs(
        self, function: Callable[[np.ndarray, Box], T], values: np.ndarray, box: Box, result: int = 0
    ) -> list[T]:
        """`function` of some cells' values at a time, as a copy in the data's own unit, and of their box.

        If each result has `result` numbers, they are so few that together they are smaller than the values.
        """

        def on_slab(part: Box) -> T:
            cells = (
                slice(it.start + own.start, it.start + own.stop) for it, own in zip(box, part, strict=False)
            )
            return function(np.divide(values[part], self.unit, dtype=float), tuple(cells))

        shape = values.shape[: len(self.labels)]
        series = math.prod(values.shape[len(shape) :])
        if not values.size:
            return []
        grid = Grid(shape, trailing(shape, max(_SLAB, 4 * result) // series))
        return engine.map_threads(on_slab, list(map(grid.box, range(len(grid)))))


class Measurements(Observations):
    """Values less their cells' means. Of a large map or of very many cells, those of a sample."""

    measure = "relative mean squared error"

    def __init__(
        self, x: Tensor, lines: Sequence[Timeline], periods: Sequence[str], seed: int, scale: ValueScale
    ) -> None:
        from scipy.sparse import csr_array

        super().__init__(x, lines, periods, seed)
        searched = [line.mode for line in lines]
        fewest = math.prod(min(x.shape[mode], _FEWEST_WINDOWS) for mode in searched)
        # Neighbours on a map are alike, so a few of its cells show its cycles and its changes.
        if searched == [x.time_mode] and find_grid(x) and (sampled := series_sample(x)):
            self._data, slices = sampled
            self.labels = {k: own for k, own in enumerate(slices) if k not in searched}
            read = {k: np.arange(len(own)) for k, own in self.labels.items()}
        else:
            sizes = slice_counts(x.shape, searched, _PILOT_ENTRIES // fewest)
            read = {k: choose_slices([x.shape[k]], [count], seed)[0] for k, count in sizes.items()}
            self._data, self.labels = x, read
        self._reader, self._shape = _Reader(read, lines, scale.unit), tuple(map(len, read.values()))
        count = max(min(WINDOWS // len(lines), _PILOT_ENTRIES // math.prod(self._shape)), _FEWEST_WINDOWS)
        self._windows = tuple(
            line.bins.then(Partition(np.unique(np.arange(count + 1) * len(line.bins) // count)))
            for line in lines
        )
        # For each searched mode, a matrix of pilot rows by slices. Time has its rows again for hidden blocks.
        adders = []
        for line, windows in zip(lines, self._windows, strict=True):
            rows, size = [windows.window_of(line.bins.edges[:-1])], len(windows)
            if line is lines[-1]:
                phases, size = self.phase_rows(size)
                rows, size = [each + size * self.hidden_bins for each in (*rows, *phases)], 2 * size
            places = np.concatenate(rows), np.tile(np.arange(len(line.bins)), len(rows))
            by_bin = csr_array((np.tile(line.exposure > 0, len(rows)) * 1.0, places), (size, len(line.bins)))
            adders.append((by_bin @ line.bins.matrix()).tocsc())
        folded = self._data.fold(
            _fold_block, _Folded.plus, self._reader, adders, label="Averaging in windows"
        )
        _, sums, missing, moments = folded.on(np.arange(adders[-1].shape[0]))
        del folded
        lengths = [adder @ _lengths(line) for adder, line in zip(adders, lines, strict=True)]
        counts = functools.reduce(np.multiply.outer, lengths) - missing
        counts = np.broadcast_to(counts.round(6, counts), sums.shape)
        # Every stack of rows holds all the data once.
        own = tuple(range(len(self._shape), sums.ndim))
        totals, observed = (each.sum(own) / (1 + len(periods)) for each in (sums, counts))
        self._means, self._seen = totals / (observed + TINY), observed > 0
        self._gappy = bool(np.any(missing * np.expand_dims(self._seen, own)))
        self.count = round(observed.sum())
        self._squares = max(float(np.sum(moments - self._means * totals)), 1e-12 * float(np.sum(moments)))
        sums -= counts * np.expand_dims(self._means, own)
        self._sums, self._counts = sums, counts

    def fit_pilot(self) -> Pilot:
        """The rank doubles while hidden blocks are predicted better. One more component is the mean."""
        (sums, hidden), (counts, unseen) = (np.split(each, 2, -1) for each in (self._sums, self._counts))
        # Each entry is weighed by its precision, so that all have the same noise.
        train, scales = sums / np.sqrt(counts + TINY), np.sqrt(counts + TINY)
        modes, orders = _canonical_order(train, len(self._shape))
        best: list[np.ndarray] = [np.empty((size, 0)) for size in train.shape]
        ordered = train[np.ix_(*orders)].transpose(modes)
        if train.size > max(train.shape) and np.sum(train**2) > 1e-9 * self._squares:
            solver, least, misses = Solver.of(Tensor.of(np.ascontiguousarray(ordered)), "gaussian"), 0.0, 0
            for rank in usable_ranks(_RANKS, train.shape):
                start = solver.random_start(rank, engine.generator(self.seed, "pilot", rank))
                found = solver.sweeps(start, _SWEEPS, _TOLERANCE).factors
                factors = [found[modes.index(k)][np.argsort(order)] for k, order in enumerate(orders)]
                means = (
                    (_khatri_rao(factors[:-1]) @ factors[-1].T).reshape(train.shape) / scales * (counts > 0)
                )
                loss = float(np.sum(means * (unseen * means - 2 * hidden)))
                best, least, misses = (factors, loss, 0) if loss < 1.01 * least else (best, least, misses + 1)
                if misses == 2:
                    break
        best[-1] = best[-1][: len(self._windows[-1])]
        factors = [np.column_stack([_unit_columns(factor), np.ones(len(factor))]) for factor in best]
        return Pilot(factors[: len(self._shape)], factors[len(self._shape) :], self._windows)

    def project(self, pilot: Pilot) -> list[Activity]:
        """Each bin's least-squares coefficients. Missing values lessen its exposure."""
        shared = self._reader, self._means, self._seen, pilot, self._gappy
        tables = self._data.fold(_project_block, add_tables, *shared, label="Projecting on the components")
        found: list[Activity] = []
        for k, (line, table) in enumerate(zip(self.lines, tables, strict=True)):
            basis, exposure = self._basis(pilot, k), line.exposure
            table = table * (exposure > 0)[:, None]
            sums = table[:, : pilot.rank] @ basis
            sums -= np.outer(exposure, sums.sum(axis=0) / exposure.sum())
            if self._gappy:
                lost = basis.T @ table[:, pilot.rank :].reshape(-1, pilot.rank, pilot.rank) @ basis
                sums, exposure = _complete(sums, exposure[:, None, None] * np.eye(basis.shape[1]) - lost)
            rounding = 1e-9 * self._squares / line.exposure.sum() + TINY
            found.append(Means(sums, np.repeat(exposure[:, None], sums.shape[1], axis=1), rounding))
        return found

    def loss_scale(self, pilot: Pilot, activity: Activity) -> tuple[float, float]:
        return 1.0, self._squares + TINY

    def levels(self, pilot: Pilot, found: Sequence[ChangePoints], windows: Windows) -> list[np.ndarray]:
        """Each component's coefficient by itself, as the root mean square of its part in the cells."""
        levels = []
        for k, (each, own) in enumerate(zip(found, windows, strict=True)):
            gram, table = self._gram(pilot, k), each.totals(own)
            products = table.estimate(table.mean, each.noise.dispersion) @ (gram @ self._basis(pilot, k)).T
            levels.append(self._reader.unit * products / np.sqrt(gram.diagonal() * gram[-1, -1] + TINY))
        return levels

    def components(self, pilot: Pilot) -> tuple[Component, ...]:
        *patterns, overall = super().components(pilot)
        return (*patterns, Component(dict.fromkeys(overall.labels, ())))

    def _gram(self, pilot: Pilot, k: int) -> np.ndarray:
        """Of the components over the observed cells of one slice of the k-th searched mode."""
        patterns = _khatri_rao([np.ones((1, pilot.rank)), *pilot.labels])[self._seen.ravel()]
        gram = patterns.T @ patterns
        for j, (factor, windows) in enumerate(zip(pilot.temporal, pilot.windows, strict=True)):
            gram = gram if j == k else gram * ((factor.T * windows.lengths) @ factor)
        return gram

    def _basis(self, pilot: Pilot, k: int) -> np.ndarray:
        """Orthonormal combinations of the components."""
        spread, vectors = np.linalg.eigh(self._gram(pilot, k))
        kept = spread > 1e-6 * spread[-1]
        return vectors[:, kept] / np.sqrt(spread[kept])


def _canonical_order(data: np.ndarray, labelled: int) -> tuple[list[int], list[np.ndarray]]:
    """The modes, and each one's slices, in an order that follows the values of the first `labelled` modes."""
    energies = [np.sum(data**2, tuple(set(range(data.ndim)) - {k})) for k in range(labelled)]
    modes = [*sorted(range(labelled), key=lambda k: energies[k].max()), *range(labelled, data.ndim)]
    return modes, [*map(np.argsort, energies), *map(np.arange, data.shape[labelled:])]


def _unit_columns(factor: np.ndarray) -> np.ndarray:
    """With a mean square of 1, and mostly positive."""
    return factor * np.where(factor.sum(axis=0) < 0, -1, 1) / np.sqrt(np.mean(factor**2, axis=0) + TINY)


def _khatri_rao(factors: Sequence[np.ndarray]) -> np.ndarray:
    return functools.reduce(lambda left, right: (left[:, None] * right).reshape(-1, right.shape[1]), factors)


def _lengths(line: Timeline, slices: slice = slice(None)) -> np.ndarray:
    return line.axis.lengths(np.arange(*slices.indices(len(line.axis))))


def _spans(lines: Sequence[Timeline], box: Sequence[slice]) -> np.ndarray:
    """The number of original slices that each entry of the box adds up."""
    return functools.reduce(np.multiply.outer, map(_lengths, lines, box[-len(lines) :]))


class _Folded(NamedTuple):
    """The sums and the missing slices in the pilot's cells, and each cell's sum of squares.

    Of the last mode, the tables have only the `rows` that the data reaches. Without gaps, `lost` is just 0.
    """

    rows: np.ndarray
    sums: np.ndarray
    lost: np.ndarray
    squares: np.ndarray

    def on(self, rows: np.ndarray) -> _Folded:
        def spread(table: np.ndarray) -> np.ndarray:
            if not table.ndim or len(rows) == len(self.rows):
                return table
            wider = np.zeros((*table.shape[:-1], len(rows)))
            wider[..., rows.searchsorted(self.rows)] = table
            return wider

        return _Folded(rows, spread(self.sums), spread(self.lost), self.squares)

    def plus(self, other: _Folded) -> _Folded:
        rows = np.union1d(self.rows, other.rows)
        return _Folded(rows, *map(np.add, self.on(rows)[1:], other.on(rows)[1:]))


def _fold_block(block: Block, reader: _Reader, adders: Sequence[Any]) -> _Folded:
    values, box = reader.select(block)
    shape, labelled = tuple(map(len, reader.labels.values())), len(reader.labels)
    adders = [adder[:, side] for adder, side in zip(adders, box[labelled:], strict=True)]
    reached = np.unique(adders[-1].indices)
    adders[-1] = adders[-1][reached]
    # Untouched pages cost nothing, so data without gaps doesn't pay for the second table.
    sums, lost = (np.zeros(shape + tuple(adder.shape[0] for adder in adders)) for _ in range(2))
    spans, squares, modes = _spans(reader.lines, box), np.zeros(shape), list(range(values.ndim))
    weights = 1 / spans

    def fold(data: np.ndarray) -> np.ndarray:
        for adder in adders:
            moved = np.moveaxis(data, labelled, 0)
            rows = adder @ moved.reshape(len(moved), -1)
            data = np.moveaxis(rows.reshape(len(rows), *moved.shape[1:]), 0, -1)
        return data

    def add(slab: np.ndarray, cells: Box) -> bool:
        if gappy := bool((missing := np.isnan(slab)).any()):
            np.copyto(slab, 0, where=missing)
            lost[cells] = fold(missing * spans)
        for first, end in reader.lines[-1].gaps:
            slab[..., max(first - box[-1].start, 0) : max(end - box[-1].start, 0)] = 0
        sums[cells] = fold(slab)
        squares[cells] = np.einsum(
            np.square(slab, out=slab), modes, weights, modes[labelled:], modes[:labelled]
        )
        return gappy

    return _Folded(reached, sums, lost if any(reader.map_slabs(add, values, box)) else np.zeros(()), squares)


def _project_block(
    block: Block, reader: _Reader, means: np.ndarray, seen: np.ndarray, pilot: Pilot, gappy: bool
) -> list[np.ndarray]:
    """For each searched mode, each bin's products with the components.

    A missing value counts as its cell's mean. If there are any, the Gram matrix of the components over them
    follows in further columns.
    """

    def columns(factor: np.ndarray) -> np.ndarray:
        return np.hstack([factor, _khatri_rao([factor.T, factor.T]).T]) if gappy else factor

    def multiply(slab: np.ndarray, cells: Box) -> np.ndarray:
        missing, each = np.isnan(slab), (*cells, *(None,) * len(reader.lines))
        if missing.any():
            np.copyto(slab, means[each] * spans, where=missing)
        rows = (factor[side] for factor, side in zip(pilot.labels, cells, strict=True))
        patterns = _khatri_rao([np.ones((1, pilot.rank)), *rows])
        products = slab.reshape(len(patterns), spans.size).T @ patterns
        if not gappy:
            return products
        lost = (missing & seen[each]).reshape(len(patterns), spans.size)
        some = lost.any(axis=1)
        grams = lost[some].T @ columns(patterns[some])[:, pilot.rank :]
        return np.hstack([products, grams * spans.reshape(-1, 1)])

    values, box = reader.select(block)
    labelled, spans = len(reader.labels), _spans(reader.lines, box)
    none = np.zeros((spans.size, pilot.rank + gappy * pilot.rank**2))
    products = sum(reader.map_slabs(multiply, values, box, none.size), none)
    slices, tables = [np.arange(side.start, side.stop) for side in box[labelled:]], []
    for k, line in enumerate(reader.lines):
        table = np.moveaxis(products.reshape(*spans.shape, products.shape[1]), k, 0)
        for j in sorted(set(range(spans.ndim)) - {k}):
            own = columns(pilot.temporal[j])[pilot.windows[j].window_of(slices[j])]
            table = np.einsum("kj...r,jr->k...r", table, own)
        tables.append(group_sums(table, line.bins.window_of(slices[k]), len(line.bins)))
    return tables


def _complete(sums: np.ndarray, grams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sums and exposures of bins whose normal equations are `grams` times the rates = `sums`.

    A pattern that a bin has no values of, as when its sensors are out, keeps its level from around then.
    """
    rank = sums.shape[1]
    exposure = (np.trace(grams, axis1=1, axis2=2) / rank).round(6).clip(0)
    coarse = Partition.fixed(len(sums), -(-len(sums) // _STRETCHES))
    near = np.exp(-np.abs(np.subtract.outer(*[np.arange(len(coarse))] * 2)) * _FADING)
    left, right = (np.tensordot(near, np.add.reduceat(each, coarse.edges[:-1]), 1) for each in (grams, sums))
    around = np.linalg.solve(left + 1e-12 * np.eye(rank), right[..., None]).repeat(coarse.lengths, axis=0)
    seen, directions = np.linalg.eigh(grams)
    gains = np.where(seen > _ENOUGH_SEEN * exposure[:, None] + 1e-6, 1 / seen.clip(1e-6), 0)
    steps = directions @ (gains[..., None] * (directions.swapaxes(1, 2) @ (sums[..., None] - grams @ around)))
    return (around + steps)[..., 0] * exposure[:, None], exposure
