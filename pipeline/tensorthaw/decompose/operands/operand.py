"""A tensor as the solvers see it: its occupied slices, and its products with factors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np

from tensorthaw.axes import Steps
from tensorthaw.blocks import Block, DenseBlock, SparseBlock, products
from tensorthaw.blocks.layouts import Route
from tensorthaw.blocks.memo import Memo
from tensorthaw.decompose.operands.parts import Box, Parts, Views
from tensorthaw.decompose.operands.passes import Pass
from tensorthaw.errors import DataError
from tensorthaw.source import Selected
from tensorthaw.tensor import Tensor

Factors = Sequence[np.ndarray]

LONG = 2**17
"""A factor of this many numbers is worked on in pieces of half as many, which stay in the cache."""


def slices_with_data(x: Tensor) -> tuple[np.ndarray, ...]:
    """For each mode, the slices that hold anything but zeros, whether `x` is sparse or dense."""
    if x.sparse or x.size - x.nnz - x.summary.missing < x.size // max(1, *x.shape):
        return x.occupied
    return tuple(x.fold(_nonzero_slices, lambda left, right: list(map(np.union1d, left, right))))


def _nonzero_slices(block: DenseBlock) -> list[np.ndarray]:
    nonzero, modes = block.data != 0, set(range(block.data.ndim))
    return [at + np.flatnonzero(nonzero.any(tuple(modes - {k}))) for k, at in enumerate(block.origin)]


def compact(x: Tensor, occupied: Sequence[np.ndarray] = (), types: Sequence[type] = (np.float64,)) -> Tensor:
    """`x` on its `occupied` slices, ready for repeated passes, and of the first type unless of another."""
    if x.ndim < 2:
        raise DataError(f"A decomposition needs at least two modes, but this tensor has {x.ndim}.")
    if x.nnz == 0:
        raise DataError("The tensor has no non-zero entry, so there is nothing to fit.")
    occupied = occupied or x.occupied
    ready, axes = x, [Steps(name, len(slices)) for name, slices in zip(x.dims, occupied, strict=True)]
    if tuple(map(len, axes)) != x.shape:
        ready = Tensor(Selected(x.source, occupied), axes)
    if not x.sparse:
        ready = ready.map(functools.partial(_contiguous, types))
    ready = ready.resident()
    ready.summary = x.summary  # the values are the same, so this saves a pass
    return ready


def _contiguous(types: Sequence[type], block: DenseBlock) -> DenseBlock:
    dtype = block.data.dtype if block.data.dtype in types else types[0]
    return DenseBlock(np.ascontiguousarray(block.data, dtype), block.origin, block.shape)


class Operand:
    """The products of a tensor, or a sum of blocks of one shape, with no missing entry. Each takes a pass.

    Partial products are remembered by the identity of their factors: never change a factor in place.
    """

    def __init__(
        self, x: Tensor | Block, *added: Block, exposure: Callable[[], np.ndarray] = lambda: np.ones(1)
    ) -> None:
        self.exposure = exposure
        """Gives each cell's exposure, which is 0 if it isn't observed. Products ignore it."""
        self._block: Block | None = None
        self._memo, self._layers = Memo(), []
        if isinstance(x, Tensor) and len(x.source) > 1:
            self._parts = Parts(x.source, _plain_views)
        elif isinstance(x, Tensor):
            self._block = x.source.read(0)
        elif added:
            self._layers = [Operand(block) for block in (x, *added)]
        else:
            self._block = x

    def mttkrp(self, factors: Factors, mode: int, route: Route = "sorted") -> np.ndarray:
        """X, unfolded along `mode`, times the Khatri-Rao product of the other factors (`simd` tables)."""
        if self._block is not None:
            return products.mttkrp(self._block, factors, mode, self._memo, route)
        return self._summed(lambda part, own: [part.mttkrp(own, mode, route)], factors, [mode])[0]

    def ratio_mttkrps(self, factors: Factors, modes: Sequence[int], logs: bool = False) -> list[np.ndarray]:
        """`mttkrp` of X / model for each of `modes`, then the sum of X log(X / model), or 0 unless `logs`."""
        if self._block is not None:
            sums, total = products.ratio_mttkrps(self._block, factors, modes, logs, self._memo)
            return [*sums, np.array(total)]
        return self._summed(lambda part, own: part.ratio_mttkrps(own, modes, logs), factors, [*modes, None])

    def ttm(self, matrices: Factors, keep: int | None = None) -> np.ndarray:
        """X with every mode but `keep` contracted against the rows of its matrix (float64, C order)."""
        if self._block is not None:
            return products.ttm(self._block, matrices, keep, self._memo)
        axis = keep or 0
        [rows] = self._summed(lambda part, own: [np.moveaxis(part.ttm(own, keep), axis, 0)], matrices, [keep])
        return np.moveaxis(rows, 0, axis)

    def nonzeros(self) -> list[SparseBlock]:
        """The entries of each block that it is the sum of. Not for a tensor of many blocks."""
        blocks = [cast(Block, layer._block) for layer in self._layers or [self]]
        return self._memo.get("nonzeros", (), lambda: [block.to_sparse() for block in blocks])

    def to_dense(self) -> np.ndarray:
        return (self._block or SparseBlock.join(self.nonzeros())).to_dense()

    def _summed(
        self, work: Callable[[Operand, Factors], list[Any]], factors: Factors, modes: Sequence[int | None]
    ) -> list[np.ndarray]:
        if self._layers:
            results = zip(*(work(layer, factors) for layer in self._layers), strict=True)
            return [functools.reduce(np.add, terms) for terms in results]
        return self._parts.sums([Pass(lambda block, own, _: work(Operand(block), own), factors, modes)])[0]


def broadcast_at(array: np.ndarray, indices: Iterable[np.ndarray]) -> np.ndarray:
    """An array that broadcasts over a tensor, with as many modes, at some of the tensor's cells."""
    return array[tuple(at if size > 1 else 0 for at, size in zip(indices, array.shape, strict=True))]


def _plain_views(block: Block, _: Box) -> Views:
    return lambda _: block
