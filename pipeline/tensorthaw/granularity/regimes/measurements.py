"""The search's model of measurements: least-squares CP of their means in windows, and a projection on it."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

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
from tensorthaw.partition import Partition
from tensorthaw.preprocess.sampling import choose_slices
from tensorthaw.preprocess.values import ValueScale
from tensorthaw.tensor import Tensor

_RANKS = (1, 2, 4, 8, 16)
_PILOT_ENTRIES, _FEWEST_WINDOWS, _FEWEST_LABELS = 2**20, 16, 16
_STRETCHES, _FADING = 64, 0.3  # of time, and the nats by which one counts less for each that lies between
_ENOUGH_SEEN = 0.3  # of a pattern, relative to the share of all values that a bin has
_SWEEPS, _TOLERANCE = 20, 1e-4


@dataclass(frozen=True, eq=False)
class _Reader:
    """Turns blocks into arrays over `labels` of the modes that aren't searched, and then over the `lines`."""

    labels: dict[int, np.ndarray]
    lines: Sequence[Timeline]
    unit: float

    def read(self, block: Block) -> tuple[np.ndarray, tuple[slice, ...]]:
        """The values in the data's own unit, and the box that they fill."""
        if any(len(own) < block.shape[mode] for mode, own in self.labels.items()):
            block = block.select([self.labels.get(k, np.arange(size)) for k, size in enumerate(block.shape)])
        modes = [*self.labels, *(line.mode for line in self.lines)]
        values = block.alone().to_dense() if isinstance(block, SparseBlock) else block.data
        return np.divide(values, self.unit, dtype=float).transpose(modes), tuple(block.box[k] for k in modes)


class Measurements(Observations):
    """Values less their cells' means. Of very many cells, those of a random share of the labels."""

    measure = "relative mean squared error"

    def __init__(
        self, x: Tensor, lines: Sequence[Timeline], periods: Sequence[str], seed: int, scale: ValueScale
    ) -> None:
        from scipy.sparse import csr_array

        super().__init__(x, lines, periods, seed)
        searched = [line.mode for line in lines]
        fewest = math.prod(min(x.shape[mode], _FEWEST_WINDOWS) for mode in searched)
        self.labels = _choose_labels(x.shape, searched, _PILOT_ENTRIES // fewest, seed)
        self._reader, self._shape = (
            _Reader(self.labels, lines, scale.unit),
            tuple(map(len, self.labels.values())),
        )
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
        sums, missing, moments = x.fold(
            _fold_block, add_tables, self._reader, adders, label="Averaging in windows"
        )
        lengths = [adder @ _lengths(line) for adder, line in zip(adders, lines, strict=True)]
        counts = functools.reduce(np.multiply.outer, lengths) - missing
        counts = np.broadcast_to(counts, sums.shape).round(6)
        # Every stack of rows holds all the data once.
        own = tuple(range(len(self._shape), sums.ndim))
        totals, observed = (each.sum(own) / (1 + len(periods)) for each in (sums, counts))
        self._means, self._seen = totals / (observed + TINY), observed > 0
        self._gappy = bool(np.any(missing * np.expand_dims(self._seen, own)))
        self.count = round(observed.sum())
        self._squares = max(float(np.sum(moments - self._means * totals)), 1e-12 * float(np.sum(moments)))
        self._sums, self._counts = sums - counts * np.expand_dims(self._means, own), counts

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
        tables = self.x.fold(_project_block, add_tables, *shared, label="Projecting on the components")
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


def _choose_labels(
    shape: Sequence[int], searched: Sequence[int], cells: int, seed: int
) -> dict[int, np.ndarray]:
    """For each mode that isn't searched, all its slices, or enough random ones for that many cells."""
    modes = sorted(set(range(len(shape))) - set(searched), key=shape.__getitem__)
    share, labels = cells / math.prod(shape[k] for k in modes), {}
    for done, mode in enumerate(modes):
        size = shape[mode]
        count = min(size, max(_FEWEST_LABELS, round(size * share ** (1 / (len(modes) - done)))))
        [labels[mode]] = choose_slices([size], [count], seed)
        share *= size / count
    return labels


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


def _fold_block(block: Block, reader: _Reader, adders: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The sums and the missing slices in each of the pilot's cells, and each cell's sum of squares."""
    values, box = reader.read(block)
    shape, labelled = tuple(map(len, reader.labels.values())), len(reader.labels)

    def fold(data: np.ndarray) -> np.ndarray:
        for adder, side in zip(adders, box[labelled:], strict=True):
            moved = np.moveaxis(data, labelled, 0)
            sums = adder[:, side] @ moved.reshape(len(moved), math.prod(moved.shape[1:]))
            data = np.moveaxis(sums.reshape(len(sums), *moved.shape[1:]), 0, -1)
        whole = np.zeros(shape + data.shape[labelled:])
        whole[box[:labelled]] = data
        return whole

    missing, spans, squares = np.isnan(values), _spans(reader.lines, box), np.zeros(shape)
    values[missing] = 0
    for first, end in reader.lines[-1].gaps:
        values[..., max(first - box[-1].start, 0) : max(end - box[-1].start, 0)] = 0
    squares[box[:labelled]] = np.sum(values**2 / spans, tuple(range(labelled, values.ndim)))
    return [fold(values), fold(missing * spans) if missing.any() else np.zeros(()), squares]


def _project_block(
    block: Block, reader: _Reader, means: np.ndarray, seen: np.ndarray, pilot: Pilot, gappy: bool
) -> list[np.ndarray]:
    """For each searched mode, each bin's products with the components.

    A missing value counts as its cell's mean. If there are any, the Gram matrix of the components over them
    follows in further columns.
    """

    def columns(factor: np.ndarray) -> np.ndarray:
        return np.hstack([factor, _khatri_rao([factor.T, factor.T]).T]) if gappy else factor

    values, box = reader.read(block)
    labelled, spans = len(reader.labels), _spans(reader.lines, box)
    missing, cells = np.isnan(values), (*box[:labelled], *(None,) * len(reader.lines))
    values = np.where(missing, means[cells] * spans, values) if missing.any() else values
    rows = (factor[side] for factor, side in zip(pilot.labels, box, strict=False))
    patterns = _khatri_rao([np.ones((1, pilot.rank)), *rows])
    products = values.reshape(len(patterns), spans.size).T @ patterns
    if gappy:
        lost = (missing * (seen[cells] * spans)).reshape(len(patterns), spans.size)
        some = lost.any(axis=1)
        products = np.hstack([products, lost[some].T @ columns(patterns[some])[:, pilot.rank :]])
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
