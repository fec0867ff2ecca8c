"""A sample of one mode's fibres. It lies in pencils: rows of chunks that run along that mode."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw.decompose.tucker.hooi import unfolded
from tensorthaw.decompose.tucker.imputation import imputed
from tensorthaw.errors import DataError
from tensorthaw.estimate.costs import Shape
from tensorthaw.estimate.tucker.design import stratified_indices
from tensorthaw.estimate.tucker.diagnostics import mostly_zeros, mostly_zeros_error
from tensorthaw.tensor import Tensor


@dataclass(frozen=True)
class FibreSample:
    """Sub-tensors of one `shape` that have the same indices in `mode`, each as an index array a mode."""

    mode: int
    shape: Shape
    parts: list[list[np.ndarray]]

    @classmethod
    def draw(
        cls, sizes: Sequence[int], shape: Shape, mode: int, generator: np.random.Generator
    ) -> FibreSample:
        """Indices are spread evenly over slabs that are spread evenly. The parts are a Latin hypercube."""
        columns = []
        for k, (size, count, slabs, side) in enumerate(zip(sizes, *shape[:3], strict=True)):
            parts = 1 if k == mode else shape.parts
            # Along the fibres, equal steps let them shift.
            if k == mode and shape.run:
                own = [(size // side - slabs) // 2 * side + np.arange(count) * (slabs * side // count)]
            elif k == mode and (slabs == count or slabs * side >= size):
                own = [np.arange(count) * max((size - 1) // max(count - 1, 1), 1)]
            elif slabs * side >= size:
                own = [stratified_indices(size, count, generator) for _ in range(parts)]
            else:
                places = (np.arange(parts * slabs) + generator.random()) / (parts * slabs)
                starts = (places * (size // side)).astype(int) * side
                slab, offset = np.divmod(stratified_indices(slabs * side, count, generator), side)
                own = list(generator.permutation(starts.reshape(parts, slabs))[:, slab] + offset)
            columns.append(own * (shape.parts // parts))
        return cls(mode, shape, list(map(list, zip(*columns, strict=True))))

    @property
    def along(self) -> np.ndarray:
        return self.parts[0][self.mode]

    def share(self, size: int) -> float:
        """Of a mode of that size, which a run of equal steps covers."""
        return len(self.along) * int(self.along[1] - self.along[0]) / size

    @property
    def pencils(self) -> int:
        return len(self.parts) * math.prod(self.shape.slabs) // self.shape.slabs[self.mode]

    def has_all_pencils(self, sizes: Sequence[int]) -> bool:
        slabs = [-(-size // side) for size, side in zip(sizes, self.shape.sides, strict=True)]
        return self.pencils >= math.prod(slabs) // slabs[self.mode]

    @property
    def entries(self) -> int:
        return len(self.parts) * math.prod(map(len, self.parts[0]))

    def cost(self, x: Tensor) -> int:
        return sum(map(x.source.cost, self.parts))

    def at(self, along: np.ndarray) -> FibreSample:
        """The same fibres, at other indices of their mode."""
        parts = [[*it[: self.mode], along, *it[self.mode + 1 :]] for it in self.parts]
        return FibreSample(self.mode, self.shape, parts)

    def read(self, x: Tensor, error: float, most_rank: int) -> Fibres:
        """Gaps are filled by a model within that relative `error`, or else of that rank."""
        parts = [it for it in map(x.gather, self.parts) if not np.isnan(it).all()]
        if not parts:
            raise DataError("Every entry of the sample is missing. Select the part that has data.")
        side = min((k for k in range(x.ndim) if k != self.mode), key=parts[0].shape.__getitem__)
        data = np.concatenate(parts, side, dtype=np.float64)
        summary = Tensor.of(data).summary
        if mostly_zeros(summary, observed := data.size - summary.missing):
            raise mostly_zeros_error()
        data = imputed(data, error**2 * summary.sqnorm / 4, min(most_rank, max(max(data.shape) // 2, 1)))
        slabs = [n * len(parts) if k == side else n for k, n in enumerate(self.shape.slabs)]
        if math.prod(slabs) == slabs[self.mode]:
            slabs = [2] * x.ndim
        grams = _half_grams(data, self.mode, slabs) / observed
        pencils = self.pencils * len(parts) // len(self.parts)
        return Fibres(data, grams, summary.sqnorm / observed, pencils, summary.missing > 0)


@dataclass(frozen=True)
class Fibres:
    """What a sample holds: its parts side by side, and the mean square of its observed entries."""

    data: np.ndarray
    grams: np.ndarray
    """Of two halves of the fibres, over the number of observed entries."""
    mean_square: float
    pencils: int
    filled: bool


def _half_grams(data: np.ndarray, mode: int, slabs: Sequence[int]) -> np.ndarray:
    """Neighbouring fibres are alike, so the halves are a chequerboard of whole slabs."""
    groups = [np.arange(size) * count // size for size, count in zip(data.shape, slabs, strict=True)]
    odd = functools.reduce(np.add.outer, groups[:mode] + groups[mode + 1 :]).ravel() % 2 == 1
    fibres = unfolded(data, mode)
    return np.stack([(half := fibres[:, kept]) @ half.T for kept in (odd, ~odd)])
