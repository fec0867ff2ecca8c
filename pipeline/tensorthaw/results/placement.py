"""The loadings of slices that a model has not seen, given its other factors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tensorthaw import engine
from tensorthaw.axes import Axis, Labels, Steps, label_places, mode_position
from tensorthaw.blocks import Block, DenseBlock, SparseBlock, products
from tensorthaw.blocks.memo import Memo
from tensorthaw.errors import DataError
from tensorthaw.formatting import describe
from tensorthaw.grid import Grid, trailing
from tensorthaw.ingest.arrays import open_tensor
from tensorthaw.masks import Pieces
from tensorthaw.metadata import Metadata
from tensorthaw.model import CPModel, TuckerModel
from tensorthaw.preprocess.chain import reapply
from tensorthaw.preprocess.lazy.sources import Rearranged, dense_source
from tensorthaw.reconstruction import khatri_rao, tucker_values
from tensorthaw.source import Memory
from tensorthaw.tensor import Tensor

_DESIGN_ENTRIES = 2**21  # of the design matrix that is held at a time
_MAX_UPDATES, _TOL = 1000, 1e-8


def place(model: CPModel | TuckerModel, new: Any, mode: int | str) -> Any:
    """`Factored.transform`."""
    k = mode_position(mode, model.dims)
    x = open_tensor(new)
    if not x.preprocessing:
        axes = model.to_tensor().axes if model.preprocessing else model.axes
        x = reapply(_named(x, axes, model.dims[k]), model.preprocessing, model.dims[k])
    x = _mode_first(x, [model.dims[k], *model.dims[:k], *model.dims[k + 1 :]])
    others = [j for j in range(x.ndim) if j != k]
    places = [_places(model.axes[j], axis) for j, axis in zip(others, x.axes[1:], strict=True)]
    rows = [model.rows(j, at) for j, at in zip(others, places, strict=True)]
    whole = [model.loadings[j].astype(float) for j in others]
    with engine.serial_blas:
        if isinstance(model, TuckerModel):
            design = _Design(np.moveaxis(model.core, k, 0).astype(float), rows, whole)
            loadings, numbers = _least_squares(x, design, False), tuple(range(1, model.ranks[k] + 1))
        else:
            design = _Design(model.weights, rows, whole)
            loadings, numbers = _cp_loadings(model, x, [k, *others], places, design), model.numbers
    column = "component" if x.dims[0] != "component" else "component_"
    return Metadata().label(loadings, [x.axes[0], Labels(column, np.array(numbers))])


def _is_unlabelled(axis: Axis) -> bool:
    return type(axis) is Steps and (axis.first, axis.step) == (0, 1)


def _named(x: Tensor, axes: Sequence[Axis], mode: str) -> Tensor:
    """`x` with the names and labels of `axes` where it has none, and with `mode` if it is a single slice."""
    dims, known = [axis.name for axis in axes], {axis.name: axis for axis in axes}
    if x.dims == tuple(f"mode_{k}" for k in range(x.ndim)):
        names = [name for name in dims if name != mode or x.ndim == len(dims)]
        if len(names) != x.ndim:
            raise DataError(f"The new data is {describe(x.shape)}, but needs the modes {', '.join(dims)}.")
        x = x.derived(x.source, [replace(axis, name=name) for axis, name in zip(x.axes, names, strict=True)])
    labelled = []
    for axis in x.axes:
        if _is_unlabelled(axis) and axis.name != mode and axis.name in known:
            if len(axis) != len(known[axis.name]):
                raise DataError(
                    f'"{axis.name}" has {len(axis):,} slices in the new data, and {len(known[axis.name]):,} '
                    f'in the model. Only "{mode}" may differ, unless the slices have labels.'
                )
            axis = known[axis.name]
        labelled.append(axis)
    x = x.derived(x.source, labelled)
    if mode in x.dims or mode not in known:
        return x
    label = x.metadata.auxiliary.get(mode, ((), None))[1]
    single = Steps(mode, 1) if label is None or label.ndim else Labels(mode, label.reshape(1))
    return x.derived(Rearranged(dense_source(x), [None, *range(x.ndim)]), [single, *x.axes])


def _mode_first(x: Tensor, dims: Sequence[str]) -> Tensor:
    if sorted(x.dims) != sorted(dims):
        raise DataError(f"The new data has the modes {', '.join(x.dims)}, but needs {', '.join(dims)}.")
    order = list(map(x.dims.index, dims))
    axes = [x.axes[k] for k in order]
    if not x.sparse:
        return Tensor(Rearranged(dense_source(x), order), axes)
    block = x.block().to_sparse()
    x.summary  # noqa: B018  (it refuses values that are not finite)
    return Tensor(Memory(SparseBlock.of(block.coords[order], block.values, tuple(map(len, axes)))), axes)


def _places(known: Axis, axis: Axis) -> np.ndarray:
    """Each new slice's place among the model's, or -1."""
    if axis is known:
        return np.arange(len(axis))
    places = label_places(known[:], axis[:])
    if np.all(places < 0):
        raise DataError(f'No label of "{axis.name}" in the new data is one that the model knows.')
    return places


def _cp_loadings(
    model: CPModel, x: Tensor, modes: Sequence[int], places: Sequence[np.ndarray], design: _Design
) -> np.ndarray:
    """This inverts `CPModel.predict`. The new mode is first in `modes`; `places` are the others' slices."""
    spans = [np.ones(size) for size in x.shape]
    typical = list(map(model.typical_length, modes))
    if model.rates:
        spans[0] = x.axes[0].lengths(np.arange(x.shape[0])) / typical[0]
        spans[1:] = [
            model.axes[k].lengths(at) / it for k, at, it in zip(modes[1:], places, typical[1:], strict=True)
        ]
    design = replace(design, core=model.weights * math.prod(typical))
    if model.loss != "gaussian" and not model.own_transform and model.rates:
        # Counts stay counts: a window's length is its exposure.
        occupied = (
            model.axes[k].lengths(model.occupied[k]) / it
            for k, it in zip(modes[1:], typical[1:], strict=True)
        )
        rows = [it * span[:, None] for it, span in zip(design.rows, spans[1:], strict=True)]
        whole = [it * span[:, None] for it, span in zip(design.whole, occupied, strict=True)]
        return _poisson(x, replace(design, rows=rows, whole=whole)) / spans[0][:, None]

    def change(values: np.ndarray, indices: Sequence[np.ndarray]) -> np.ndarray:
        if model.rates:
            values = values / math.prod(it[at] for it, at in zip(spans, indices, strict=True))
        return own.forward(values) if (own := model.own_transform) else values

    if model.loss == "gaussian":
        return _least_squares(x.apply(change), design, modes[0] in model.nonnegative)
    return _poisson(x.apply(change), design)


@dataclass(frozen=True)
class _Design:
    """The regression of a slice on the components: CP's `core` is its weights.

    `rows` are the other factors on the new data's slices, and `whole` those factors as the model has them.
    """

    core: np.ndarray
    rows: Sequence[np.ndarray]
    whole: Sequence[np.ndarray]

    @property
    def rank(self) -> int:
        return len(self.core)

    def of_box(self, box: Sequence[slice]) -> np.ndarray:
        """A row for each cell of that part of a slice."""
        rows = [it[side] for it, side in zip(self.rows, box, strict=True)]
        if self.core.ndim == 1:
            return khatri_rao(rows, self.rank) * self.core
        return tucker_values(self.core, [np.eye(self.rank), *rows]).reshape(self.rank, -1).T

    def of_cells(self, coords: np.ndarray) -> np.ndarray:
        """For CP: a row for each entry."""
        return math.prod((it[at] for it, at in zip(self.rows, coords[1:], strict=True)), start=self.core)

    def sparse_equations(self, block: SparseBlock) -> tuple[np.ndarray, np.ndarray]:
        """The Gram matrix of all cells, since a label that is absent has zeros, and the right-hand sides."""
        if self.core.ndim == 1:
            gram = math.prod((it.T @ it for it in self.whole), start=np.outer(self.core, self.core))
            return gram, _by_slice(block, block.values[:, None] * self.of_cells(block.coords))
        matrices = [np.zeros((block.shape[0], 1)), *(np.ascontiguousarray(it, float) for it in self.rows)]
        flat = self.core.reshape(self.rank, -1)
        return flat @ flat.T, products.ttm(block, matrices, 0, Memo()).reshape(block.shape[0], -1) @ flat.T


def _by_slice(block: SparseBlock, terms: np.ndarray) -> np.ndarray:
    return np.stack([np.bincount(block.coords[0], column, block.shape[0]) for column in terms.T], 1)


def _least_squares(x: Tensor, design: _Design, nonnegative: bool) -> np.ndarray:
    count, rank = x.shape[0], design.rank
    if x.sparse:
        gram, sides = design.sparse_equations(x.block().to_sparse())
        grams = np.broadcast_to(gram, (count, rank, rank))
    else:
        engine.check_memory(24 * count * rank**2, f"Placing {count:,} slices at the rank {rank}")
        sums = x.fold(_dense_equations, Pieces.__add__, design).assemble((count, rank + 1, rank))
        grams, sides = sums[:, :rank], sums[:, rank]
    return np.array(list(map(partial(_solve, nonnegative), grams, sides)))


def _dense_equations(block: DenseBlock, design: _Design) -> Pieces:
    """For each slice, the Gram matrix of its observed cells, above the right-hand side."""
    count, *shape = block.data.shape
    sums, grid = (
        np.zeros((count, design.rank + 1, design.rank)),
        Grid(tuple(shape), trailing(shape, max(_DESIGN_ENTRIES // design.rank, 1))),
    )
    for box in map(grid.box, range(len(grid))):
        values = block.data[(slice(None), *box)].reshape(count, -1)
        matrix = design.of_box(
            [slice(at + it.start, at + it.stop) for at, it in zip(block.origin[1:], box, strict=True)]
        )
        missing = np.isnan(values)
        if np.isinf(values).any():
            raise DataError("The new data holds infinite values. Mark them as missing with NaN.")
        sums[:, -1] += np.where(missing, 0, values) @ matrix
        # Most slices have just the gaps that all have, and share their Gram matrix.
        usual = (missing == missing.all(0)).all(1)
        for slices in filter(len, [np.flatnonzero(usual), *np.flatnonzero(~usual)[:, None]]):
            seen = matrix[~missing[slices[0]]]
            sums[slices, :-1] += seen.T @ seen
    return Pieces({(block.origin[0], 0, 0): sums})


def _solve(nonnegative: bool, gram: np.ndarray, side: np.ndarray) -> np.ndarray:
    """NaN for a slice with no observed entry."""
    if not gram.any():
        return np.full(len(side), np.nan)
    lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))  # weights may differ vastly
    gram, side = gram / np.outer(lengths, lengths), side / lengths
    if not nonnegative:
        return np.linalg.lstsq(gram, side)[0] / lengths
    from scipy.optimize import nnls

    values, vectors = np.linalg.eigh(gram)
    kept = values > np.finfo(float).eps * len(values) * values[-1]
    roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
    return nnls(roots[:, None] * vectors.T, side @ vectors / roots)[0] / lengths


def _poisson(x: Tensor, design: _Design) -> np.ndarray:
    """Multiplicative updates, which converge since each slice's likelihood is concave."""
    whole: Block = x.block()
    block = whole.to_sparse()
    if np.any(block.values < 0) or np.isinf(block.values).any():
        raise DataError("The model is of counts, but the new data holds negative or infinite values.")
    gaps, block = block.where(np.isnan(block.values)), block.where(block.values > 0)
    columns = design.whole if x.sparse else design.rows
    exposure = math.prod((it.sum(0) for it in columns), start=design.core)
    seen = exposure - _by_slice(gaps, design.of_cells(gaps.coords))
    seen[seen < 1e-12 * exposure] = np.inf
    terms, loadings = design.of_cells(block.coords), np.ones(seen.shape) / seen
    for _ in range(_MAX_UPDATES):
        parts = terms * loadings[block.coords[0]]
        shares = block.values / np.maximum(parts.sum(1), np.finfo(float).tiny ** 0.5)
        before, loadings = loadings, _by_slice(block, parts * shares[:, None]) / seen
        if np.all(np.abs(loadings - before) <= _TOL * loadings.max(1, keepdims=True)):
            break
    return np.where(np.isinf(seen).all(1, keepdims=True), np.nan, loadings)
