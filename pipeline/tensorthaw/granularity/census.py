"""Judging a large tensor by all of its entries: its projection on the sample's components is small.

That table is a tensor of measurements, which five sets of cells each take of the same activity. So the same
search runs on it, holding out one set at a time, and the noise is what the sets disagree by.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorthaw import engine
from tensorthaw.axes import Steps
from tensorthaw.granularity import heaps
from tensorthaw.granularity.boundaries import components
from tensorthaw.granularity.changepoints import ChangePoints, Found, changepoints
from tensorthaw.granularity.columns import Column, Model, grid
from tensorthaw.granularity.fixed import fixed_candidates
from tensorthaw.granularity.heldout import Judge, beats, equal_counts, split
from tensorthaw.granularity.measurements import Measurements
from tensorthaw.granularity.projection import projected
from tensorthaw.granularity.sample import FOLDS, GROUPS, Entries, Sample
from tensorthaw.kernels import predict
from tensorthaw.partition import Partition
from tensorthaw.tensor import Tensor

MEASURE = "squared error of the components' activity"
MAX_TABLE = 2**21
CENSUS_SHARE = 0.5
"""A sample of no more than this share is followed by a census of all the entries."""
_FEWEST_CELLS, _FEWEST_ATOMS = FOLDS**2, 8
_EVEN = 0.05  # by which atoms may differ in length, as days do when the clocks change
_QUIETEST = 1e-3  # of the largest variance of the noise: components that are nearly alike differ by no less
_RUN = 4  # neighbouring atoms in one group
_PROBES = 8192


def census(x: Tensor, judge: Judge, found: ChangePoints, seed: int) -> tuple[Judge, ChangePoints]:
    """The sample's judge and change points, as at any size; or those of all of `x`, if they show more."""
    if (table := search_table(x, judge, found, seed)) is None:
        return judge, found
    whole, own = table
    with engine.serial_blas:
        if found.best.boundaries and not beats(own.best.losses, whole.losses([found.best.grid])):
            return judge, found
        # A change inside an atom, or of a single cell, shows in the sample alone.
        [ours] = own.best.grid
        both = [(Partition(np.union1d(ours.edges, theirs.edges)),) for [theirs] in found.best.folds]
        return (judge, found) if beats(judge.losses(both), judge.losses([(ours,)])) else table


def search_table(
    x: Tensor, judge: Judge, found: ChangePoints, seed: int
) -> tuple[Judge, ChangePoints] | None:
    """A judge of the projection of `x`, and its change points. None if there is no call for one."""
    sample = judge.sample
    cells = math.prod(map(len, sample.occupied[1:]))
    if sample.share > CENSUS_SHARE or sample.searched > 1 or cells < _FEWEST_CELLS:
        return None
    model = found.model.without(0)
    if (atoms := _atoms(x, sample, MAX_TABLE // (FOLDS * (model.rank + 1)))) is None:
        return None
    with engine.serial_blas:
        table = projected(x, sample, model, atoms)
        if table is None or (whole := _judge(table, sample, model, atoms, seed)) is None:
            return None
        own = changepoints(whole)
    levels = tuple(_in_slices(level, atoms, found.best.grid[0]) for level in own.levels)
    # With each atom at its middle slice, the table scores any windows of the tensor's own slices.
    middles = (atoms.edges[:-1] + atoms.edges[1:]) // 2
    placed = replace(whole.sample, axes=sample.axes[:1], occupied=(middles, whole.sample.occupied[1]))
    named = components(sample, found.model)
    return replace(whole, sample=placed), replace(own, levels=levels, components=named)


def _atoms(x: Tensor, sample: Sample, most: int) -> Partition | None:
    """The finest width on the ladder that gives at most that many windows, all of about one length."""
    for _, width in fixed_candidates(x, mode=sample.modes[0]):
        if _FEWEST_ATOMS <= len(width) <= most:
            lengths = heaps.lengths(sample, 0, width.edges)[1:-1]
            if np.ptp(lengths) <= 2 * _EVEN * lengths.mean():
                # The outer two may be slivers, whose rates would be wild.
                return width if len(width) == width.size else Partition(np.delete(width.edges, [1, -2]))
    return None


@dataclass(frozen=True, eq=False)
class _Table(Measurements):
    """Measurements whose components are settled. `rates` is their activity in each atom."""

    rates: np.ndarray
    centred = False

    def fit(self, entries: Entries, columns: Sequence[Column], start: Model, sweeps: int) -> Model:
        timed = [column for column in columns if column.source == 0]
        return super().fit(entries, timed, start, sweeps if len(timed) > 1 else 1)

    def activity(self, model: Model, source: int) -> np.ndarray:
        rows = model.columns[source].rows
        return (
            np.stack([np.bincount(rows, rate) for rate in self.rates.T], axis=1) / np.bincount(rows)[:, None]
        )


def _judge(table: np.ndarray, sample: Sample, model: Model, atoms: Partition, seed: int) -> Judge | None:
    """None if the folds agree exactly, and so give no measure of noise."""
    lengths = heaps.lengths(sample, 0, atoms.edges) * atoms.size
    table = table / lengths[:, None, None]
    rates = _unmixed(table.sum(axis=1), sample, model)
    if sample.events:
        totals = table.sum(axis=0) + 1e-300
        table = np.sqrt(table * (totals.mean(axis=0) / totals))  # for noise that is alike at any rate
    else:
        table = (table - table.mean(axis=0))[..., -predict.MAX_RANK :]
    count, _, rank = table.shape
    noise = (table - table.mean(axis=1, keepdims=True)).reshape(-1, rank)
    variances, basis = np.linalg.eigh(noise.T @ noise / (count * (FOLDS - 1)))
    if not variances[-1] > 0:
        return None
    whitening = basis / np.sqrt(np.maximum(variances / variances[-1], _QUIETEST))
    values = (table @ whitening).ravel()
    spread = float(np.sqrt(np.mean(values**2)))

    atom, fold, direction = np.indices(table.shape, np.uint32).reshape(3, -1)
    lots = engine.generator(seed, "census").integers(GROUPS // FOLDS, size=count)
    groups = (lots[atom // _RUN] * FOLDS + fold).astype(np.uint8)
    entries = Entries(np.stack([atom, direction], axis=1), values / spread, groups)
    axes, occupied = (Steps(sample.axes[0].name, count),), (np.arange(count), np.arange(rank))
    own = Sample(
        entries,
        False,
        sample.modes[:1],
        1,
        axes,
        occupied,
        len(entries),
        1.0,
        1.0,
        1.0,
        MEASURE,
        sample.scale,
    )
    predictor, pilot = _Table(spread / math.sqrt(variances[-1]), 1, rates), (equal_counts(own, 0, 1),)
    start = Model.drawn(grid(own, pilot), rank, np.ones)
    start.factors[1][:, :rank] = whitening.T
    # The noise, and with it the size of a nat, is that around the finest windows.
    finest, folds = grid(own, [Partition(np.arange(count + 1))]), min(FOLDS, -(-MAX_TABLE // len(entries)))
    models = [predictor.fit(split(entries, k)[0], finest, start, 1) for k in range(folds)]
    return Judge.with_models(own, predictor, pilot, models)


def _unmixed(projections: np.ndarray, sample: Sample, model: Model) -> np.ndarray:
    """Each component's own activity, in the data's unit. Overlapping ones project on each other."""
    codes = sample.entries.codes[:: 1 + len(sample.entries) // _PROBES]
    if sample.events:
        loadings = model.shares(codes)
        scale = sample.unit * loadings.mean(axis=0)
    else:
        loadings, scale = model.products(codes), 1 / math.prod(map(len, sample.occupied[1:]))
    overlaps = loadings.T @ loadings / len(codes)
    return scale * (projections[:, : model.rank] @ np.linalg.pinv(overlaps, _QUIETEST))


def _in_slices(level: Found, atoms: Partition, exact: Partition) -> Found:
    """A level of atoms as one of slices. A boundary moves to an `exact` one less than an atom away."""
    edges, width = atoms.edges[[it.at for it in level.boundaries]], np.median(atoms.lengths)
    nearest = exact.edges[np.searchsorted((exact.edges[:-1] + exact.edges[1:]) / 2, edges)]
    places = np.where((np.abs(nearest - edges) < width) & (nearest % atoms.size > 0), nearest, edges).tolist()
    by_strength = sorted(zip(places, level.boundaries, strict=True), key=lambda pair: pair[1].strength)
    boundaries = dict(sorted({at: replace(it, at=at) for at, it in by_strength}.items()))
    return replace(
        level, grid=(Partition([0, *boundaries, atoms.size]),), boundaries=tuple(boundaries.values())
    )
