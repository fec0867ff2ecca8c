"""The search's model of counts and other events: Poisson CP of a sample, and a projection of them all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import Block, SparseBlock, products
from tensorthaw.configuration import limits
from tensorthaw.decompose.cp.solver import Solver
from tensorthaw.granularity.regimes.activity import TINY, Activity, Counts, running_at
from tensorthaw.granularity.regimes.canonical import canonical_labels, uniform_hash
from tensorthaw.granularity.regimes.changepoints import ChangePoints
from tensorthaw.granularity.regimes.entries import CellRates, Entries, Reader, damp_spikes
from tensorthaw.granularity.regimes.noise import satterthwaite
from tensorthaw.granularity.regimes.pilot import (
    WINDOWS,
    Observations,
    Pilot,
    Windows,
    add_tables,
    usable_ranks,
)
from tensorthaw.granularity.timeline import Timeline
from tensorthaw.kernels.cells.entries import positions, sort_order
from tensorthaw.partition import Partition
from tensorthaw.preprocess.pooling import heaviest
from tensorthaw.preprocess.sampling import thin_block
from tensorthaw.preprocess.totals import block_totals, slice_totals
from tensorthaw.preprocess.values import ValueScale
from tensorthaw.selection.merging import merge_down
from tensorthaw.tensor import Tensor

_RANKS = (16, 11, 8, 6, 5, 4, 3, 2, 1)
_PILOT_ENTRIES, _ENTRIES_A_LABEL, _ENTRIES_A_WINDOW = 2**17, 32, 64
_PRIOR = 2.0  # events a row
_COLD_SWEEPS, _WARM_SWEEPS, _TOLERANCE = 40, 10, 1e-5
_PROBES, _TOTALLED_SLICES = 4096, 2**17
_MOST_LABELS = 2**13  # of a mode, with a row of their own


class Events(Observations):
    """A random share of the non-zeros, in a form that the tensor's layout and unit have no effect on."""

    measure = "deviance an event"

    def __init__(
        self, x: Tensor, lines: Sequence[Timeline], periods: Sequence[str], seed: int, scale: ValueScale
    ) -> None:
        super().__init__(x, lines, periods, seed)
        self.share, searched = min(1.0, limits().search_entries / x.nnz), tuple(line.mode for line in lines)
        block = x.source.collect(_sample, self.share, lines, seed)
        assert isinstance(block, SparseBlock)
        self.count = round(len(block.values) / self.share)
        if not self.count:
            return
        labels = canonical_labels(block.coords, scale.in_units(block.values), x.shape, searched)
        self.labels = {k: _commonest(it, block.coords[k], x.axes[k].pool) for k, it in labels.items()}
        self._reader = Reader(searched, self.labels, scale, x.summary.minimum < 0 < x.summary.maximum)
        raw = self._reader.read(block)
        keys = [*raw.slices[::-1], *raw.rows]
        raw = raw.take(sort_order(keys, [key.max() + 1 for key in keys])[0])
        lengths = (line.axis.lengths(own) for line, own in zip(lines, raw.slices, strict=True))
        if not any(map(np.ptp, lengths)):  # a long window is no burst
            self._reader = replace(self._reader, rates=CellRates.of(raw, self.share))
        self.sample = self._training = self._reader.damp(raw, self.share)
        self._unit = scale.unit * raw.weights.sum() / self.sample.weights.sum() / self.share
        if (wanted := max(_PILOT_ENTRIES, _ENTRIES_A_LABEL * sum(self._reader.sizes))) < len(raw):
            lots = uniform_hash([*raw.rows, *raw.slices], seed, "pilot")
            self._training = self.sample.take(np.flatnonzero(lots < wanted / len(raw)))

    def fit_pilot(self) -> Pilot:
        """On windows of equal count. Components are merged until hidden blocks are predicted worse."""
        entries = self._training
        count = int(np.clip(len(entries) // _ENTRIES_A_WINDOW, 8, max(WINDOWS // len(self.lines), 8)))
        quantiles = np.arange(1, count) * len(entries) // count
        windows = tuple(
            Partition(np.unique([0, *np.sort(own)[quantiles], len(line.axis)]))
            for line, own in zip(self.lines, entries.slices, strict=True)
        )
        hidden = self.hidden_bins[self.lines[-1].bins.window_of(entries.slices[-1])]
        hidden &= not hidden.all()
        train, test = (self._fold(entries.take(np.flatnonzero(part)), windows) for part in (~hidden, hidden))
        solver = Solver.of(Tensor.of(train), "poisson")
        first, *ranks = usable_ranks(_RANKS, list(map(len, train.occupied())))
        start = solver.random_start(first, engine.generator(self.seed, "pilot"))
        fit = solver.sweeps(start, _COLD_SWEEPS, _TOLERANCE, _PRIOR)
        best, least, misses = fit, _hidden_loss(test, fit.factors), 0
        for rank in ranks:
            start = solver.factors_from(merge_down(fit.counts, rank), _PRIOR)
            fit = solver.sweeps(start, _WARM_SWEEPS, _TOLERANCE, _PRIOR)
            loss = _hidden_loss(test, fit.factors)
            best, least, misses = (fit, loss, 0) if loss <= least + 1e-9 else (best, least, misses + 1)
            if misses == 2:
                break
        return self._fit(SparseBlock.join([train, test]), best.factors, windows)

    def refit(self, pilot: Pilot, windows: Windows, keep_labels: bool = False) -> Pilot:
        """The model at other windows, fitted on from `pilot`."""
        block, temporal = self._fold(self._training, windows, phases=not keep_labels), []
        for old, new, factor in zip(pilot.windows, windows, pilot.temporal, strict=True):
            carried = np.diff(running_at(factor, old, new.edges), axis=0).clip(TINY)
            # A tenth of the mean mixture lets a component grow where the old windows hid it.
            temporal.append(carried + np.outer(carried.sum(axis=1), factor.sum(axis=0)) / (10 * factor.sum()))
        phases = np.tile(temporal[-1].mean(axis=0), (block.shape[-1] - len(windows[-1]), 1))
        start = [*pilot.labels, *temporal[:-1], np.vstack([temporal[-1], phases])]
        return self._fit(block, start, windows, pilot.labels if keep_labels else ())

    def project(self, pilot: Pilot, sample: bool = False) -> list[Activity]:
        """Events are shared among the components by their other modes alone, and so owe nothing to the
        pilot's windows. With `sample`, only the sample's are.
        """
        bins = [line.bins for line in self.lines]
        if sample or self.share == 1:
            tables = _project(self.sample, pilot, bins)
        else:
            short = [line.mode for line in self.lines if len(line.axis) <= _TOTALLED_SLICES]
            shared = self._reader, pilot, bins, short
            tables = self.x.fold(_project_block, add_tables, *shared, label="Projecting on the components")
            tables, slice_totals[self.x] = (
                tables[: len(bins)],
                dict(zip(short, tables[len(bins) :], strict=True)),
            )
        return [
            Counts(
                damp_spikes(sums * (line.exposure > 0)[:, None], line),
                np.repeat(line.exposure[:, None], pilot.rank, axis=1),
                _sharpening(self._mixtures(pilot, k)),
            )
            for k, (line, sums) in enumerate(zip(self.lines, tables, strict=True))
        ]

    def loss_scale(self, pilot: Pilot, activity: Activity) -> tuple[float, float]:
        weights, chances = self._probes.weights, self._mixtures(pilot, len(self.lines) - 1).sum(axis=1)
        for line, windows, own in zip(self.lines[:-1], pilot.windows, self._probes.slices, strict=False):
            chances /= np.diff(line.observed_before(windows.edges))[windows.window_of(own)]
        total = float(activity.sums.sum())
        expected = chances * total / self.lines[-1].exposure.sum()
        return 2 * float(np.average(np.log(weights / expected), weights=weights)), total

    def levels(self, pilot: Pilot, found: Sequence[ChangePoints], windows: Windows) -> list[np.ndarray]:
        return [self._unit * rates for rates in self.rates(pilot, found, windows)]

    def rates(self, pilot: Pilot, found: Sequence[ChangePoints], windows: Windows) -> list[np.ndarray]:
        """For each searched mode, each component's rate in the sample in each window, without the cycles."""
        pilot = self.refit(pilot, windows, keep_labels=True)
        totals = pilot.temporal[-1].sum(axis=0)
        return [
            factor * (totals / factor.sum(axis=0)) / np.maximum(each.totals(own).exposure, 1e-3)
            for factor, each, own in zip(pilot.temporal, found, windows, strict=True)
        ]

    def cyclic_rates(
        self, pilot: Pilot, found: ChangePoints, windows: Partition
    ) -> tuple[np.ndarray, np.ndarray]:
        """The components' rates in the sample in each window, and their cycles' factor in each bin.

        The table has both too, but there components that overlap blur into each other.
        """
        entries, line = self._training, found.line
        labels = len(entries.rows)
        block = SparseBlock.of(
            [*entries.rows, *entries.slices], entries.weights, (*self._reader.sizes, windows.size)
        )
        folded, exposure = replace(line, mode=labels).fold(Tensor.of(block), windows)
        start = [*pilot.labels, *(np.ones((len(each.axis), pilot.rank)) for each in line.phases)]
        solver = Solver.of(folded, "poisson", exposure=exposure)
        start.append(found.totals(windows).estimate(found.adjusted.mean, found.noise.dispersion))
        fit = solver.sweeps(start, _WARM_SWEEPS, _TOLERANCE, _PRIOR, range(labels))
        *factors, rates = fit.factors
        sums = np.prod([factor.sum(axis=0) for factor in factors[:labels]], axis=0)
        cyclic = (factor[each.of_bin] for factor, each in zip(factors[labels:], line.phases, strict=True))
        return rates * sums * (self.sample.weights.sum() / entries.weights.sum()) + TINY, reduce(
            np.multiply, cyclic
        )

    def _mixtures(self, pilot: Pilot, k: int) -> np.ndarray:
        return likelihoods(self._probes, pilot, k) * _weights(pilot)

    @property
    def _probes(self) -> Entries:
        return self.sample.take(slice(None, None, 1 + len(self.sample) // _PROBES))

    def _fold(self, entries: Entries, windows: Windows, phases: bool = True) -> SparseBlock:
        """The entries' sums over the windows and, stacked under those of time, over the cycles' phases."""
        *others, last = (each.window_of(own) for each, own in zip(windows, entries.slices, strict=True))
        rows, size = self.phase_rows(len(windows[-1])) if phases else ([], len(windows[-1]))
        bins = self.lines[-1].bins.window_of(entries.slices[-1]) if rows else last
        times = [last, *(each[bins] for each in rows)]
        coords = np.vstack([np.tile([*entries.rows, *others], len(times)), np.concatenate(times)])
        shape = (*self._reader.sizes, *map(len, windows[:-1]), size)
        return SparseBlock.of(coords, np.tile(entries.weights, len(times)), shape)

    def _fit(
        self,
        block: SparseBlock,
        start: Sequence[np.ndarray],
        windows: Windows,
        fixed: Sequence[np.ndarray] = (),
    ) -> Pilot:
        """A pilot whose columns are distributions, but for the last factor's, which hold the sample's sum."""
        solver, labels = Solver.of(Tensor.of(block), "poisson"), len(start) - len(windows)
        *factors, last = solver.sweeps(start, _WARM_SWEEPS, _TOLERANCE, _PRIOR, range(len(fixed))).factors
        sums = [factor.sum(axis=0) + TINY for factor in factors]
        last = last[: len(windows[-1])] * np.prod(sums, axis=0) + TINY
        factors = [*(factor / total + 1e-30 for factor, total in zip(factors, sums, strict=True))]
        factors.append(last * (self.sample.weights.sum() / last.sum()))
        if not fixed:
            factors = [factor[:, np.argsort(-last.sum(axis=0), kind="stable")] for factor in factors]
        return Pilot(factors[:labels], factors[labels:], windows)


def likelihoods(entries: Entries, pilot: Pilot, k: int) -> np.ndarray:
    """Each entry's probability under each component, in all but the k-th searched mode."""
    rows, factors = _other_modes(entries, pilot, k)
    product = factors[0].take(rows[0], axis=0)
    for factor, row in zip(factors[1:], rows[1:], strict=True):
        product *= factor.take(row, axis=0)
    return product


def _commonest(labels: np.ndarray, indices: np.ndarray, pool: int | None) -> np.ndarray:
    """Those of the `labels` that `indices` name most, in their order. A pool joins the row of the others."""
    if len(labels) <= _MOST_LABELS:
        return labels
    order, counts = np.argsort(labels), np.empty(len(labels))
    counts[order] = np.bincount(positions(indices, labels[order]))
    return labels[heaviest(counts * (labels != pool), _MOST_LABELS)]


def _sample(block: Block, share: float, lines: Sequence[Timeline], seed: int) -> SparseBlock:
    block = thin_block(block, share, seed)
    for line in lines:
        for first, end in line.gaps:
            block = block.where((block.coords[line.mode] < first) | (block.coords[line.mode] >= end))
    return block


def _hidden_loss(block: SparseBlock, factors: Sequence[np.ndarray]) -> float:
    """Minus the log-likelihood of the entries' other modes, given their rows of the last."""
    totals = factors[-1] @ np.prod([factor.sum(axis=0) for factor in factors[:-1]], axis=0)
    chances = products.predict(factors, block.coords) / (totals[block.coords[-1]] + TINY)
    return -float(block.values @ np.log(chances + TINY))


def _sharpening(mixtures: np.ndarray) -> float:
    shares = mixtures / mixtures.sum(axis=1, keepdims=True)
    return satterthwaite(shares - shares.mean(axis=0), shares.sum(axis=0))[0]


def _weights(pilot: Pilot) -> np.ndarray:
    return pilot.temporal[-1].sum(axis=0) / pilot.temporal[-1].sum()


def _other_modes(entries: Entries, pilot: Pilot, k: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The entries' rows, and the factors as distributions, of all but the k-th searched mode."""
    searched = [j for j in range(len(pilot.windows)) if j != k]
    rows = [*entries.rows, *(pilot.windows[j].window_of(entries.slices[j]) for j in searched)]
    return rows, [*pilot.labels, *(pilot.temporal[j] / pilot.temporal[j].sum(axis=0) for j in searched)]


def _project_block(
    block: Block, reader: Reader, pilot: Pilot, bins: Sequence[Partition], totalled: Sequence[int]
) -> list[np.ndarray]:
    """The tables, and then the sum of each slice of the modes `totalled`, which saves the report a pass."""
    sums = [block_totals(block, k, Partition.fixed(block.shape[k], 1)) for k in totalled]
    return _project(reader.damp(reader.read(block.to_sparse())), pilot, bins) + sums


def _project(entries: Entries, pilot: Pilot, bins: Sequence[Partition]) -> list[np.ndarray]:
    tables = []
    for k, partition in enumerate(bins):
        ordered = entries.sorted_by(k)
        rows, factors = _other_modes(ordered, pilot, k)
        counts = np.diff(np.searchsorted(ordered.slices[k], partition.edges))
        factors.append(np.tile(_weights(pilot), (len(partition), 1)))
        coords = np.stack([*rows, np.repeat(np.arange(len(partition)), counts)])
        block = SparseBlock(coords, ordered.weights, tuple(map(len, factors)))
        tables.append(products.expected_counts(block, factors, -1)[0][-1])
    return tables
