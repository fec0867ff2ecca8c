"""A pass over all of a tensor that leaves a short vector for each stretch of one mode: its components."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tensorthaw.blocks import Block, DenseBlock, SparseBlock
from tensorthaw.decompose.operands.parts import Stretch
from tensorthaw.granularity.columns import Model
from tensorthaw.granularity.sample import FOLDS, Sample
from tensorthaw.kernels import predict
from tensorthaw.kernels.entries import positions
from tensorthaw.partition import Partition
from tensorthaw.tensor import Tensor

_PIECE = 2**16  # cells whose loadings are held at a time


def projected(x: Tensor, sample: Sample, model: Model, atoms: Partition) -> np.ndarray | None:
    """Atoms by folds by the components of `model`, which is of the sample's labels alone.

    Events are shared among the components. Measurements are multiplied by them, and last by a constant.
    A cell lies in the fold that the sum of its indices gives, so no fold has a burst or a twin of another's.
    None if cells come and go, which would pass for changes.
    """
    if x.summary.missing % atoms.size:
        return None
    x = sample.scale.apply(x)
    if not sample.events and sample.scale.poisson:
        x = x.apply(lambda values, _: np.sqrt(values))
    unseen = np.full((1, model.weights.shape[1]), float(sample.events))
    orders = [np.argsort(labels) for labels in sample.occupied[1:]]
    factors = (np.vstack([unseen, rows[order]]) for rows, order in zip(model.factors, orders, strict=True))
    projector = _Projector(
        replace(model, factors=tuple(factors)),
        sample.modes,
        tuple(map(np.sort, sample.occupied[1:])),
        atoms,
        sample.unit,
        float(sample.entries.values.max()),
    )
    work = projector.events if sample.events else projector.measurements
    table = x.fold(work, Stretch.__add__, label="Projecting on the components").among(0, len(atoms))
    if sample.events or x.sparse:
        return table
    missing = table[..., -1] / atoms.lengths[:, None]
    return table[..., :-1] if np.all(missing == missing[0]) else None


@dataclass(frozen=True, eq=False)
class _Projector:
    """Row 0 of each of the model's factors is for labels outside `occupied`, which the sample didn't meet."""

    model: Model
    modes: tuple[int, ...]
    occupied: tuple[np.ndarray, ...]
    atoms: Partition
    unit: float
    heaviest: float

    def events(self, block: Block) -> Stretch:
        block, model = block.to_sparse(), self.model
        first, count, into = self._places(block)
        labels = [*(block.coords[k] for k in self.modes[1:]), (block.values > 0).view(np.uint8)]
        codes = np.empty((len(into), len(model.factors)), np.uint32)
        for k, (index, known) in enumerate(zip(labels, self.occupied, strict=False)):
            np.add(positions(index, known), 1, out=codes[:, k], casting="unsafe")
        firsts, table = tuple(itertools.accumulate(map(len, model.factors), initial=0)), model.table()
        # No value counts for more than the sample's heaviest does once bursts are damped.
        weights = np.minimum(np.abs(block.values) / self.unit, self.heaviest)
        sums, into = np.zeros((count * FOLDS, model.weights.shape[1])), into.astype(np.uint32)[:, None]
        # Neighbours lie in different sets, so each entry is a run of its own.
        predict.expected_counts(
            weights, np.arange(len(into) + 1), np.empty((len(into), 0), np.uint32), table, model.weights,
            codes, firsts, table, into, sums, sums[:0], model.tag,
        )  # fmt: skip
        return Stretch(first, sums[:, : model.rank].reshape(count, FOLDS, -1))

    def measurements(self, block: Block) -> Stretch:
        if isinstance(block, DenseBlock):
            return self._dense(block)
        first, count, into = self._places(block)
        sums = np.zeros((count * FOLDS, self.model.rank + 1))
        for piece in _pieces(len(into)):
            loadings = self._loadings(block.coords[list(self.modes[1:]), piece])
            np.add.at(sums, into[piece], loadings * block.values[piece, None])
        return Stretch(first, sums.reshape(count, FOLDS, -1))

    def _dense(self, block: DenseBlock) -> Stretch:
        """With one more column, for the number of missing entries."""
        mode = self.modes[0]
        *sides, length = (data := block.data.transpose(*self.modes[1:], mode)).shape
        data, origin = data.reshape(-1, length), np.take(block.origin, self.modes[1:])
        sums = np.zeros((length, FOLDS, self.model.rank + 2))
        for piece in _pieces(math.prod(sides)):
            labels = np.stack(np.unravel_index(np.arange(piece.start, piece.stop), sides)) + origin[:, None]
            loadings, folds = self._loadings(labels), labels.sum(axis=0) % FOLDS
            for fold in range(FOLDS):
                cells = data[piece][folds == fold]
                if (missing := np.isnan(cells)).any():
                    cells[missing] = 0
                    sums[:, fold, -1] += missing.sum(axis=0)
                sums[:, fold, :-1] += cells.T @ loadings[folds == fold]
        atoms = self.atoms.window_of(block.origin[mode] + np.arange(length))
        return Stretch(int(atoms[0]), np.add.reduceat(sums, np.flatnonzero(np.diff(atoms, prepend=-1))))

    def _places(self, block: SparseBlock) -> tuple[int, int, np.ndarray]:
        """The block's first atom and its number of them, and each entry's row among those atoms' folds."""
        slices = block.coords[self.modes[0]]
        folds = sum(block.coords[k] for k in self.modes[1:]) % FOLDS
        atoms = slices if len(self.atoms) == self.atoms.size else self.atoms.window_of(slices)
        first, last = (int(atoms.min()), int(atoms.max())) if len(atoms) else (0, 0)
        return first, last + 1 - first, (atoms - first) * FOLDS + folds

    def _loadings(self, labels: np.ndarray) -> np.ndarray:
        loadings = np.ones((labels.shape[1], self.model.rank + 1))
        for factor, index, known in zip(self.model.factors, labels, self.occupied, strict=True):
            loadings[:, :-1] *= factor[positions(index, known) + 1, : self.model.rank]
        return loadings


def _pieces(count: int) -> Iterator[slice]:
    return (slice(start, min(start + _PIECE, count)) for start in range(0, count, _PIECE))
