"""Windows of neighbouring slices."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from tensorthaw.errors import ConfigError, whole_number
from tensorthaw.viewable import Viewable

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Partition(Viewable):
    """Windows of neighbouring slices.

    Parameters
    ----------
    edges : array_like of int
        They rise from 0 to the number of slices. Window w is slices ``edges[w]`` to ``edges[w + 1] - 1``.

    Examples
    --------
    >>> tt.Partition([0, 3, 10]).lengths
    array([3, 7])
    >>> tt.Partition.fixed(10, 4).edges
    array([ 0,  4,  8, 10])
    """

    __slots__ = ("_edges",)

    def __init__(self, edges: ArrayLike) -> None:
        given = np.asarray(edges)
        whole = given.dtype.kind in "iu" or (given.dtype.kind == "f" and np.all(np.mod(given, 1) == 0))
        if not whole or given.ndim != 1 or given.size < 2 or given[0] != 0 or np.any(given[1:] <= given[:-1]):
            raise ConfigError(
                "A partition's edges are whole numbers that rise from 0 to the number of slices, "
                f"such as [0, 3, 10], not {np.array2string(given, threshold=10)}."
            )
        self._edges = given.astype(np.int64)
        self._edges.flags.writeable = False

    @classmethod
    def fixed(cls, size: int, width: int) -> Partition:
        """Windows of `width` slices each; the last takes what is left of `size`."""
        return cls(np.append(np.arange(0, size, whole_number("width", width)), size))

    @property
    def edges(self) -> np.ndarray:
        return self._edges

    @property
    def size(self) -> int:
        """The number of slices."""
        return int(self._edges[-1])

    @property
    def lengths(self) -> np.ndarray:
        """The number of slices in each window."""
        return np.diff(self._edges)

    def __len__(self) -> int:
        return self._edges.size - 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Partition) and np.array_equal(self._edges, other._edges)

    def __hash__(self) -> int:
        return hash(self._edges.tobytes())

    def __repr__(self) -> str:
        return f"Partition({len(self):,} windows of {self.size:,} slices)"

    def window_of(self, slices: ArrayLike) -> np.ndarray:
        """The window that holds each of `slices`."""
        slices = np.asarray(slices)
        if slices.size > 2 * self.size and slices.dtype.kind == "i" and slices.min() >= 0:
            table = np.repeat(np.arange(len(self) + 1), np.append(self.lengths, 1))
            return table.take(slices, mode="clip")
        return np.searchsorted(self._edges, slices, side="right") - 1

    def then(self, coarser: Partition) -> Partition:
        """The windows of the original slices, after `coarser` has merged these windows."""
        if coarser.size != len(self):
            raise ConfigError(f"A partition of {coarser.size:,} slices can't merge {len(self):,} windows.")
        return Partition(self._edges[coarser.edges])

    def matrix(self) -> csr_array:
        """W, windows by slices, with one run of ones a row: the coarse tensor is X x W."""
        from scipy.sparse import csr_array

        return csr_array(
            (np.ones(self.size), np.arange(self.size), self._edges.copy()), shape=(len(self), self.size)
        )
