"""The open window: the sum of its slices, cell by cell, and the work that a scan may still spend on it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorthaw.kernels.jit import kernel
from tensorthaw.kernels.scans.slices import Slices

Arrays = tuple[np.ndarray, ...]

NO_CHANGE = 1e-6
"""A relative change below this is none, and cuts nothing."""
ROUNDING = 1e-9
"""A ratio this close to its threshold has reached it, so that exact ties don't depend on rounding."""
MAX_DENSE = 2**24
"""The most numbers that one window may take in dense form."""
GAVE_UP = -1
HORIZON = 100
"""The slices for which a step must be affordable."""

# A cell's row and column are numbered together, as the nodes of a graph in which the cell is a link.
_CELL = np.dtype(
    [("sum", "f8"), ("row", "i8"), ("column", "i8"), ("next", "i8"), ("listed", "?"), ("linked", "?")],
    align=True,
)
# A forest of disjoint sets. A root has its component's cells, as a chain of `links` from `head` to `tail`,
# a `bound` on its spectral norm, and is `stale` if the component changed since it was last measured.
# `local` is scratch for numbering nodes from 1, and is 0 between uses. `sum` is a row's absolute sum.
_NODE = np.dtype(
    [(name, "i8") for name in ("parent", "links", "head", "tail", "local")]
    + [("bound", "f8"), ("sum", "f8"), ("stale", "?")],
    align=True,
)
# A singular value, with the root of its component when it was measured.
_VALUE = np.dtype([("value", "f8"), ("owner", "i8")], align=True)
# The scans' own variables. The first three are how much of `listed`, `changed` and `spectrum` is in use.
_STATE = np.dtype(
    [(name, "i8") for name in ("used", "pending", "length", "count", "first", "leader")]
    + [(name, "f8") for name in ("before", "total", "peak", "margin")]
)


class Window:
    """All that a scan knows, with room for the slices that come next.

    `listed` has the cells in use, `spectrum` their singular values, largest first, and `changed` a cell of
    each component that has changed since. `budget` is the work left, and how many slices it must last for.
    A scan marks each cut in `marks`, with the work then left.
    """

    def __init__(self, shape: Sequence[int], work: int, length: int, entries: int) -> None:
        """An empty window on slices of `shape`, of which the tensor has `length`, with that many entries."""
        self._shape, self._length, self._entries = shape, length, entries
        self.state, self.budget = np.zeros(1, _STATE), np.array([work, 1], np.int64)

    @property
    def size(self) -> int:
        return int(self.state["used"][0])

    def move_to(
        self, numbers: np.ndarray, starts: np.ndarray, coords: np.ndarray, values: np.ndarray
    ) -> None:
        """Make room for those slices, given as by `SparseBlock.slices`, and let go of the earlier ones."""
        if size := self.size:
            # The window's cells come before the first slice, so that they are numbered with the new ones.
            coords = np.hstack([self.slices.coords[: len(coords), self.listed[:size]], coords])
            values, starts = np.concatenate([np.zeros(size), values]), starts + size
        slices = Slices.of(numbers, starts, coords, values, self._shape)
        cells, nodes = np.zeros(len(slices.rows), _CELL), np.zeros(slices.nodes, _NODE)
        nodes["parent"] = np.arange(len(nodes))
        listed, changed = np.empty(len(cells), np.int64), np.empty(len(nodes), np.int64)
        spectrum = np.empty(len(nodes), _VALUE)
        if size:
            old, new = self.listed[:size], slices.ids[:size]
            ends = np.concatenate([self.slices.rows[old], self.slices.columns[old]])
            cell_of, node_of = np.zeros(len(self.cells), np.int64), np.zeros(len(self.nodes), np.int64)
            cell_of[old], node_of[ends] = new, np.concatenate([slices.rows[new], slices.columns[new]])
            pending, length = self.state[["pending", "length"]].item()
            listed[:size], changed[:pending] = new, cell_of[self.changed[:pending]]
            cells[new] = _renumbered(self.cells[old], next=cell_of)
            nodes[node_of[ends]] = _renumbered(self.nodes[ends], parent=node_of, head=cell_of, tail=cell_of)
            spectrum[:length] = _renumbered(self.spectrum[:length], owner=node_of)
            _renumbered(self.state, leader=node_of)
        cells["row"], cells["column"] = slices.rows, slices.columns
        self.slices: Slices = slices
        self.cells: np.ndarray = cells
        self.nodes: np.ndarray = nodes
        self.listed: np.ndarray = listed
        self.changed: np.ndarray = changed
        self.spectrum: np.ndarray = spectrum
        self.marks = np.full(len(numbers), GAVE_UP, np.int64)

    def arrays(self) -> tuple[Arrays, Arrays]:
        """The slices and the window, as every kernel takes them."""
        slices = self.slices
        # How many more slices like each there can be, in terms that don't depend on where a block ends.
        ahead = np.minimum(self._length - slices.numbers, self._entries // np.diff(slices.starts))
        return (
            (slices.starts, slices.ids, slices.values, np.minimum(ahead, HORIZON), self.marks),
            (self.cells, self.listed, self.nodes, self.state, self.budget),
        )


def _renumbered(records: np.ndarray, **fields: np.ndarray) -> np.ndarray:
    for name, numbers in fields.items():
        records[name] = numbers[records[name]]
    return records


@kernel
def add(cells: np.ndarray, listed: np.ndarray, size: int, cell: int, value: float) -> int:
    """Add to a cell of a window that lists `size` cells, and return how many it lists now."""
    cells[cell].sum += value
    if cells[cell].listed:
        return size
    cells[cell].listed = True
    listed[size] = cell
    return size + 1


@kernel
def gains_little(before: float, after: float, threshold: float) -> bool:
    """The paper's rule for norms: the utility changed, but grew by less than `threshold` of itself."""
    if before == 0:
        return False
    gain = (after - before) / math.fabs(before)
    return math.fabs(gain) >= NO_CHANGE and gain < threshold - ROUNDING


@kernel
def charge(budget: np.ndarray, work: float, numbers: float) -> bool:
    """Whether a step of that much work, on a dense array of that many numbers, may be taken.

    A window that grows gets no cheaper, so the step must be affordable for the next slices too. That
    refuses a hopeless scan long before its budget is spent.
    """
    if work * budget[1] > budget[0] or numbers > MAX_DENSE:
        budget[0] = GAVE_UP
        return False
    budget[0] -= int(work)  # whole numbers, whose sum is the same however the steps are grouped
    return True
