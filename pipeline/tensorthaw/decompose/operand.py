"""A tensor as the solvers see it: its occupied slices, and its products with factors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tensorthaw.axes import Steps
from tensorthaw.blocks import Block, DenseBlock, products
from tensorthaw.blocks.memo import Memo
from tensorthaw.decompose.parts import Parts
from tensorthaw.errors import DataError
from tensorthaw.source import Selected
from tensorthaw.tensor import Tensor

Factors = Sequence[np.ndarray]
Work = Callable[["Operand", Factors, slice], list[np.ndarray]]


def compact(x: Tensor) -> Tensor:
    """`x` on its occupied slices only, in float64, ready for repeated passes."""
    if x.ndim < 2:
        raise DataError(f"A decomposition needs at least two modes, but this tensor has {x.ndim}.")
    if x.nnz == 0:
        raise DataError("The tensor has no non-zero entry, so there is nothing to fit.")
    if not x.sparse:
        return x.map(_contiguous).resident()
    occupied = x.occupied
    axes = [Steps(name, len(slices)) for name, slices in zip(x.dims, occupied, strict=True)]
    if tuple(map(len, axes)) == x.shape:
        return x
    return Tensor(Selected(x.source, occupied), axes).resident()


def _contiguous(block: DenseBlock) -> DenseBlock:
    return DenseBlock(np.ascontiguousarray(block.data, np.float64), block.origin, block.shape)


class Operand:
    """The products of one tensor, which has no missing entry, during one fit. Each takes one pass.

    Partial products are remembered by the identity of their factors: never change a factor in place.
    """

    def __init__(self, x: Tensor | Block) -> None:
        self._block: Block | None = None
        self._memo = Memo()
        if not isinstance(x, Tensor):
            self._block = x
        elif len(x.source) == 1:
            self._block = x.source.read(0)
        else:
            self._parts = Parts(x.source)

    def mttkrp(self, factors: Factors, mode: int) -> np.ndarray:
        """X, unfolded along `mode`, times the Khatri-Rao product of the other factors (`lanes` tables)."""
        if self._block is not None:
            return products.mttkrp(self._block, factors, mode, self._memo)
        return self._summed(lambda part, own, _: [part.mttkrp(own, mode)], factors, [mode])[0]

    def ratio_mttkrps(self, factors: Factors, modes: Sequence[int], logs: bool = False) -> list[np.ndarray]:
        """`mttkrp` of X / model for each of `modes`, then the sum of X log(X / model), or 0 unless `logs`."""
        if self._block is not None:
            sums, total = products.ratio_mttkrps(self._block, factors, modes, logs, self._memo)
            return [*sums, np.array(total)]
        return self._summed(
            lambda part, own, _: part.ratio_mttkrps(own, modes, logs), factors, [*modes, None]
        )

    def ttm(self, matrices: Factors, keep: int | None = None) -> np.ndarray:
        """X with every mode but `keep` contracted against the rows of its matrix (float64, C order)."""
        if self._block is not None:
            return products.ttm(self._block, matrices, keep, self._memo)
        axis = keep or 0
        [rows] = self._summed(
            lambda part, own, _: [np.moveaxis(part.ttm(own, keep), axis, 0)], matrices, [keep]
        )
        return np.moveaxis(rows, 0, axis)

    def by_slices(self, work: Work, factors: Factors, modes: Sequence[int | None]) -> list[np.ndarray]:
        """`work(operand, factors, slices)`, where the operand and the last factor cover just those `slices`.

        Its results must add up over ranges of the last mode, and have rows of `modes`. Where blocks hold
        whole slices, all the products that it asks for then take one pass.
        """
        if self._block is not None or not self._parts.whole_slices:
            return work(self, factors, slice(None))
        return self._summed(work, factors, modes)

    def _summed(self, work: Work, factors: Factors, modes: Sequence[int | None]) -> list[np.ndarray]:
        return self._parts.summed(lambda block, *rest: work(Operand(block), *rest), factors, modes)
