"""Dense sources, side by side, as one."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tensorthaw.dense_source import DenseSource
from tensorthaw.grid import Box, ranges


class Joined(DenseSource):
    """Mode k is cut at `edges[k]`, and `parts` has the source of each box, by its position among them.

    The parts may lack some leading modes, and are then one slice of those.
    """

    def __init__(self, parts: Mapping[tuple[int, ...], DenseSource], edges: Sequence[np.ndarray]) -> None:
        self.parts, self.edges = dict(parts), edges
        first = self.parts[(0,) * len(edges)]
        self.added = len(edges) - len(first.shape)
        self.chunks = first.chunks and (1,) * self.added + first.chunks
        dtype = np.result_type(*{part.dtype for part in parts.values()})
        tiles = (1,) * self.added + tuple(map(min, first.tiles, first.shape))
        super().__init__([each[-1] for each in edges], dtype, tiles)

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        return sum(part.cost(own) for part, own, _ in self._shares(indices))

    def pick(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        picked = np.empty([len(index) for index in indices], self.dtype)
        for part, own, place in self._shares(indices):
            picked[place] = part.pick(own)
        return picked

    def box(self, box: Box) -> np.ndarray:
        values = np.empty([side.stop - side.start for side in box], self.dtype)
        for part, own, place in self._shares(ranges(box)):
            values[place] = part.box(tuple(slice(int(index[0]), int(index[-1]) + 1) for index in own))
        return values

    def _shares(self, indices: Sequence[np.ndarray]) -> Iterator[tuple[DenseSource, list[np.ndarray], Box]]:
        """Each part that holds some entries, with their indices in it and their place in the result."""
        cuts = [np.searchsorted(index, edges) for index, edges in zip(indices, self.edges, strict=True)]
        for position in itertools.product(*(np.flatnonzero(np.diff(cut)).tolist() for cut in cuts)):
            place = tuple(slice(cut[k], cut[k + 1]) for cut, k in zip(cuts, position, strict=True))
            modes = zip(indices, place, self.edges, position, strict=True)
            own = [index[side] - edges[k] for index, side, edges, k in modes]
            yield self.parts[position], own[self.added :], place
