"""A log's entries as the non-negative counts that a Poisson model takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw.axes import OTHER, Axis, Labels, label_places
from tensorthaw.blocks import Block, SparseBlock

SIGN = Labels("sign", np.array(["+", "-"], object))
SIGNS = np.array([1.0, -1.0])


@dataclass(frozen=True)
class Encoding:
    """Values are capped at `ceiling` and counted in `unit`s, of which all may be `whole` multiples.

    The values of a `signed` log are their magnitudes, under one more mode of labels for the sign. The
    components leave out the self-links of the two modes `diagonal`.
    """

    unit: float
    whole: bool
    signed: bool
    ceiling: float | None = None
    diagonal: tuple[int, int] | None = None

    def capped(self, values: np.ndarray) -> np.ndarray:
        return values if self.ceiling is None else values.clip(-self.ceiling, self.ceiling)

    def counts(self, block: Block, time: int = -1) -> SparseBlock:
        """The entries with the mode `time` last, in no order."""
        entries = block.to_sparse()
        values = self.capped(entries.values)
        columns, shape = list(entries.coords), list(entries.shape)
        last, size = columns.pop(time), shape.pop(time)
        if self.signed:
            columns, shape, values = [*columns, values < 0], [*shape, len(SIGN)], np.abs(values)
        counts = SparseBlock(np.stack([*columns, last]), values / self.unit, (*shape, size))
        return counts if (values > 0).all() else counts.where(values > 0)

    def self_links(self, axes: Sequence[Axis]) -> SelfLinks:
        if self.diagonal is None:
            return SelfLinks()
        first, second = (axes[k][:] for k in self.diagonal)
        pooled = second == OTHER if second.dtype.kind in "OU" else False
        return SelfLinks(self.diagonal, np.where(pooled, -1, label_places(first, second)))


@dataclass(frozen=True, eq=False)
class SelfLinks:
    """For each label of the second of the two `modes`, `partners` has its place in the first."""

    modes: tuple[int, int] | None = None
    partners: np.ndarray | None = None

    def among(self, coords: np.ndarray) -> np.ndarray:
        """Whether each cell is a self-link that the components leave out."""
        if self.modes is None or self.partners is None:
            return np.zeros(coords.shape[1], bool)
        return coords[self.modes[0]] == self.partners[coords[self.modes[1]]]
