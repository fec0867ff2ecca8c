"""Folding in: rows for the labels that a fit saw only as a pool, from sharded passes over all the data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tensorthaw import engine
from tensorthaw.analysis.methods import Replicated
from tensorthaw.analysis.modelling import Modelled
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.axes import Axis, label_places
from tensorthaw.blocks import SparseBlock
from tensorthaw.decompose.sharded.factors import Pooled, Sharded
from tensorthaw.decompose.sharded.passes import Factor, ShardedPasses
from tensorthaw.decompose.sharded.scratch import Scratch
from tensorthaw.decompose.sharded.sweeps import Sweeps
from tensorthaw.kernels.cells.entries import positions
from tensorthaw.model import CPModel
from tensorthaw.partition import Partition
from tensorthaw.preprocess.pooling import Heavy
from tensorthaw.source import Mapped
from tensorthaw.tensor import Tensor

_SWEEPS = 2  # the first places a label by its heavy partners and its times, and the second by all partners
_PRIOR = 0.1  # pseudo-events a label
_LABEL = "Folding in the rare labels"


@dataclass(frozen=True, eq=False)
class LongMode:
    """All labels of a mode. The `heavy` slices of `axis` have those `places` on the axis of the analysis.

    The rows of the others are those of `factor` times `scales`. Times `sizes`, they are comparable.
    """

    axis: Axis
    heavy: np.ndarray
    places: np.ndarray
    factor: Sharded
    scratch: Scratch
    scales: np.ndarray
    sizes: np.ndarray

    def runs(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each run's first slice, its rows with zeros for heavy labels, and each label's place or -1."""
        for first, rows in self.factor.read(self.scratch):
            own = slice(*np.searchsorted(self.heavy, [first, first + len(rows)]))
            places, rows = np.full(len(rows), -1, np.int32), (rows * self.scales).astype(np.float32)
            places[self.heavy[own] - first], rows[self.heavy[own] - first] = self.places[own], 0
            yield first, rows, places


@contextmanager
def folded_in(
    modelled: Modelled, whole: Tensor, heavy: Heavy
) -> Iterator[tuple[Analysis, dict[int, LongMode]]]:
    """The analysis, and by their positions in it the long modes, whose shards last as long as the context.

    `modelled` is of `whole` pooled but for the `heavy` slices. In the analysis that is given back, a pool's
    row is the sum of its labels', and the model's columns have unit length together with those labels' rows.
    """
    analysis, modes = modelled.analysis, modelled.method.label_modes
    with Scratch.open() as scratch, engine.serial_blas:
        places = {
            k: label_places(
                analysis.axes[k][:], whole.axes[mode].take(heavy[mode]).astype(str).astype(object)
            )
            for k, mode in enumerate(modes)
            if mode in heavy
        }
        factors, long = _fitted(modelled, whole, heavy, places, scratch), {}
        for k, at in places.items():
            ones = np.ones(len(analysis.sizes))
            unscaled = LongMode(whole.axes[modes[k]], heavy[modes[k]], at, factors[k], scratch, ones, ones)
            analysis, long[k] = _joined(analysis, k, unscaled, isinstance(modelled.method, Replicated))
        yield analysis, long


def _fitted(
    modelled: Modelled, whole: Tensor, heavy: Heavy, places: Mapping[int, np.ndarray], scratch: Scratch
) -> dict[int, Sharded]:
    """The long modes' factors, up to the scales of their columns, with all others as in the analysis."""
    analysis, method, scale = modelled.analysis, modelled.method, modelled.method.scale
    modes, level, course = method.label_modes, method.level, analysis.course
    tables, rank = list(analysis.factors), len(analysis.sizes)
    rows: list[Partition | np.ndarray | None] = [level.partitions.get(it) if level else None for it in modes]
    for k, mode in enumerate(modes):
        if len(tables[k]) < method.x.shape[mode]:
            rows[k] = method.x.occupied[mode]
    lengths = np.ones((1, 1))
    if level and course:  # a row for each stretch of time in which the course is constant
        edges = course.windows.partition.edges
        edges = np.union1d(edges, level.timeline(whole).bins.edges) if course.phases else edges
        tables.append(course.at(edges[:-1]))
        modes, rows, lengths = [*modes, level.mode], [*rows, Partition(edges)], np.diff(edges)[:, None]
    sums = [(it * lengths if k == len(analysis.factors) else it).sum(axis=0) for k, it in enumerate(tables)]
    if analysis.positive:
        weights, tables = np.prod(sums, axis=0), list(map(np.divide, tables, sums))
    else:
        weights, tables[0] = np.ones(rank), tables[0] / scale.unit
    factors: list[Factor] = list(tables)
    for k, at in places.items():
        size, pool = whole.shape[modes[k]], tables[k][analysis.axes[k].pool]
        seen = _seen(analysis, k, at)
        start = np.vstack([tables[k][at[seen]], pool / (size - len(at))])
        factors[k] = Pooled(size, heavy[modes[k]][seen], start)
    shape = tuple(it.size if isinstance(it, Pooled) else len(it) for it in factors)  # type: ignore[arg-type]
    source = Mapped(scale.apply(whole).source, partial(_on_rows, modes, rows, shape), shape)
    passes = ShardedPasses(source, places, rank, scratch, np.float32 if analysis.positive else np.float64)
    sweeps = Sweeps(passes, factors, weights / weights.sum() if analysis.positive else weights, list(places))
    grams = {len(tables) - 1: tables[-1].T @ (tables[-1] * lengths)} if course else {}
    signs = np.broadcast_to(modelled.facts["nonnegative"], whole.ndim)[modes].tolist()
    for done in range(_SWEEPS):
        engine.report(_LABEL, done, _SWEEPS)
        if analysis.positive:
            sweeps.expectation_maximization(_PRIOR)
        else:
            sweeps.least_squares(signs, grams)
    engine.report(_LABEL, _SWEEPS, _SWEEPS)
    return {k: it for k, it in enumerate(sweeps.factors) if isinstance(it, Sharded)}


def _seen(analysis: Analysis, k: int, places: np.ndarray) -> np.ndarray:
    """Which of those heavy labels have a heavy partner. The others are folded in, as rare ones are."""
    if (model := analysis.model) is None:
        return np.ones(len(places), bool)
    return np.isin(places, model.occupied[model.dims.index(analysis.axes[k].name)])


def _on_rows(
    modes: list[int], rows: list[Partition | np.ndarray | None], shape: tuple[int, ...], block: SparseBlock
) -> SparseBlock:
    """The entries by their rows of the factors. Cells may repeat, as both losses' sums are linear."""
    coords = block.coords[modes]
    for index, own in zip(coords, rows, strict=True):
        if own is not None:
            index[:] = own.window_of(index) if isinstance(own, Partition) else positions(index, own)
    entries = SparseBlock(coords, block.values, shape)
    return entries.where(coords.min(axis=0) >= 0) if coords.min(initial=0) < 0 else entries


def _joined(analysis: Analysis, k: int, mode: LongMode, pool_fitted: bool) -> tuple[Analysis, LongMode]:
    """The analysis with the rare labels counted in mode `k`, and their rows at the scale of its model."""
    refitted, sums, squares = [], np.zeros(1), np.zeros(1)
    for (_, rows), (_, rare, places) in zip(mode.factor.read(mode.scratch), mode.runs(), strict=True):
        refitted.append(rows[places >= 0])
        sums = sums + rare.sum(axis=0, dtype=float)
        squares = squares + np.einsum("ir,ir->r", rare, rare, dtype=float)
    heavy, factor, pool = np.vstack(refitted).astype(float), analysis.factors[k].copy(), analysis.axes[k].pool
    seen = _seen(analysis, k, mode.places)
    to_own = _ratios(factor[mode.places[seen]], heavy[seen], analysis.positive)
    if not (pool_fitted and seen.all()):
        factor[mode.places[~seen]] = to_own * heavy[~seen]
        factor[pool] = factor[pool] if pool_fitted else to_own * sums
        analysis = _with_factor(analysis, k, factor)
    if (model := analysis.model) is None:
        return analysis, replace(mode, scales=to_own)
    own = model.dims.index(mode.axis.name)
    scales = _ratios(model.rows(own, mode.places[seen]), heavy[seen], analysis.positive)
    model = _with_rows(model, own, mode.places[~seen], heavy[~seen] * scales)
    lengths = np.sqrt(np.square(model.loadings[own]).sum(axis=0) + scales**2 * squares).clip(1e-300)
    loadings = tuple(it / lengths if j == own else it for j, it in enumerate(model.loadings))
    model, scales = replace(model, loadings=loadings, weights=model.weights * lengths), scales / lengths
    totals = loadings[own].sum(axis=0) + scales * sums
    sizes = analysis.sizes / totals.clip(1e-300) if analysis.positive else mode.sizes
    groups = [it.copy() for it in analysis.groups]
    groups[k][mode.places[~seen]] = group_of(heavy[~seen] * scales, sizes)
    return replace(analysis, model=model, groups=tuple(groups)), replace(mode, scales=scales, sizes=sizes)


def group_of(rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each row, the component that is largest once it is scaled by `sizes`; or -1 for a row of zeros."""
    scaled = np.abs(rows) * sizes
    return np.where(scaled.any(axis=1), scaled.argmax(axis=1), -1)


def _with_rows(model: CPModel, mode: int, slices: np.ndarray, rows: np.ndarray) -> CPModel:
    occupied, loadings = list(model.occupied), list(model.loadings)
    occupied[mode] = np.union1d(occupied[mode], slices)
    loadings[mode] = model.rows(mode, occupied[mode])
    loadings[mode][np.searchsorted(occupied[mode], slices)] = rows
    return replace(model, occupied=tuple(occupied), loadings=tuple(loadings))


def _ratios(wanted: np.ndarray, rows: np.ndarray, positive: bool) -> np.ndarray:
    """For each column, the multiple of `rows` that is most like `wanted`."""
    top, bottom = (wanted, rows) if positive else (wanted * rows, rows * rows)
    return top.sum(axis=0) / bottom.sum(axis=0).clip(1e-300)


def _with_factor(analysis: Analysis, k: int, factor: np.ndarray) -> Analysis:
    """Under a loss of counts, a column that has grown passes its growth on to what carries the scale."""
    factors, course = list(analysis.factors), analysis.course
    if not analysis.positive:
        return replace(analysis, factors=(*factors[:k], factor, *factors[k + 1 :]))
    growth = factor.sum(axis=0) / factors[k].sum(axis=0)
    factors[k] = factor / growth
    if course:
        course = replace(course, activity=course.activity * growth)
    else:
        factors[0] = factors[0] * growth
    return replace(analysis, factors=tuple(factors), course=course, sizes=analysis.sizes * growth)
