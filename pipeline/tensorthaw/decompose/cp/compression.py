"""A dense tensor's Tucker approximation, on which a CP fit can make most of its sweeps far more cheaply."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import DenseBlock
from tensorthaw.blocks.layouts import Route
from tensorthaw.blocks.memo import Memo
from tensorthaw.decompose.operands.operand import Factors, Operand
from tensorthaw.decompose.tucker.hosvd import dense_start, fibre_energies
from tensorthaw.kernels.algebra import simd
from tensorthaw.tensor import Tensor

_SPARE, _LEAST_SPARE = 6, 2  # directions beyond the rank: the components need not lie in the leading ones
_LEAST_WORK = 2**20  # multiplications a product, below which a sweep's time is the interpreter's
_LEAST_GAIN = 4


@dataclass(frozen=True)
class Compression:
    """The `core` times each mode's orthonormal basis."""

    core: DenseBlock
    bases: list[np.ndarray]

    @classmethod
    def of(cls, x: Tensor, rank: int, seed: int) -> Compression | None:
        """For fits of up to that rank to a tensor with no gaps, if it would save them time."""
        if x.sparse or x.ndim < 3 or x.size * simd.width(rank) < _LEAST_WORK:
            return None
        for spare in (max(rank // 2, _SPARE), _LEAST_SPARE):
            sizes = [min(size, rank + spare) for size in x.shape]
            if _LEAST_GAIN * (math.prod(sizes) + np.dot(sizes, x.shape)) <= x.size:
                break
        else:
            return None
        data = x.block().to_dense()
        with engine.serial_blas:
            bases = dense_start(data, fibre_energies(data), sizes, engine.generator(seed, "compression"))
            return cls(DenseBlock.of(np.ascontiguousarray(Operand(x).ttm(bases))), bases)


class Compressed(Operand):
    """Gives the approximation's `mttkrp` with factors of the full size, so that constraints still apply."""

    def __init__(self, compression: Compression) -> None:
        super().__init__(compression.core)
        self._bases, self._projected = compression.bases, Memo()

    def mttkrp(self, factors: Factors, mode: int, route: Route = "sorted") -> np.ndarray:
        def projected(k: int) -> np.ndarray:
            return self._projected.get(k, (factors[k],), lambda: self._bases[k].T @ factors[k])

        inside = [projected(k) for k in range(len(factors))]
        return self._bases[mode] @ super().mttkrp(inside, mode)
