"""A window as a graph, in which each cell links its row to its column.

The window's matrix is block diagonal in the connected components, so a slice changes the singular values
of only those that it touches.
"""

import math

import numpy as np

from tensorthaw.kernels.jit import kernel
from tensorthaw.kernels.scans.window import Arrays, Window, add, charge

ENTRY = np.dtype([("row", "i8"), ("column", "i8"), ("value", "f8")], align=True)


def room(window: Window) -> np.ndarray:
    """Room for the entries of any one component."""
    return np.empty(len(window.cells), ENTRY)


@kernel
def root_of(nodes: np.ndarray, node: int) -> int:
    while nodes[node].parent != node:
        nodes[node].parent = nodes[nodes[node].parent].parent
        node = nodes[node].parent
    return node


@kernel
def link(cells: np.ndarray, nodes: np.ndarray, cell: int, change: float) -> int:
    """Record that a cell changed. Returns the change in the number of components of several links."""
    first, second = root_of(nodes, cells[cell].row), root_of(nodes, cells[cell].column)
    if nodes[first].links < nodes[second].links:
        first, second = second, first
    root, other = nodes[first], nodes[second]
    root.stale = other.stale = True
    root.bound = (root.bound if root.bound > other.bound else other.bound) + math.fabs(change)
    if cells[cell].linked:
        return 0
    counted = 1 if root.links > 1 else 0
    cells[cell].linked, cells[cell].next = True, root.head
    if root.links == 0:
        root.tail = cell
    root.head = cell
    root.links += 1
    if first != second:
        other.parent = first
        if other.links:
            counted += other.links > 1
            cells[root.tail].next, root.tail = other.head, other.tail
            root.links += other.links
    return (root.links > 1) - counted


@kernel
def empty(cells: np.ndarray, listed: np.ndarray, size: int, nodes: np.ndarray, links_only: bool) -> None:
    """Remove the window's links, and unless `links_only`, its values too."""
    for at in range(size):
        cell = cells[listed[at]]
        cell.linked = False
        if not links_only:
            cell.sum, cell.listed = 0.0, False
        row, column = nodes[cell.row], nodes[cell.column]
        row.parent, row.links, row.bound = cell.row, 0, 0.0
        column.parent, column.links, column.bound = cell.column, 0, 0.0
        row.stale = column.stale = False


@kernel
def gather(cells: np.ndarray, nodes: np.ndarray, root: int, entries: np.ndarray) -> tuple[int, int, int]:
    """Copy a component into `entries`, as a matrix no taller than wide. Returns its count and shape."""
    count, height, width, at = nodes[root].links, 0, 0, nodes[root].head
    for e in range(count):
        cell = cells[at]
        row, column = nodes[cell.row], nodes[cell.column]
        if row.local == 0:
            row.local = height = height + 1
        if column.local == 0:
            column.local = width = width + 1
        entries[e].row, entries[e].column, entries[e].value = row.local - 1, column.local - 1, cell.sum
        at = cell.next
    at = nodes[root].head
    for e in range(count):
        nodes[cells[at].row].local = nodes[cells[at].column].local = 0
        at = cells[at].next
        if height > width:
            entries[e].row, entries[e].column = entries[e].column, entries[e].row
    return (count, width, height) if height > width else (count, height, width)


def scan_components(window: Window) -> None:
    _scan(*window.arrays())


@kernel
def _scan(slices: Arrays, window: Arrays) -> None:
    starts, ids, values, ahead, marks = slices
    cells, listed, nodes, states, budget = window
    state, k = states[0], np.intp(0)
    size, before = state.used, state.count
    while k < len(marks):
        after, opening, cancelled = before, size == 0, False
        for e in range(starts[k], starts[k + 1]):
            size = add(cells, listed, size, ids[e], values[e])
            after += link(cells, nodes, ids[e], values[e])
            cancelled |= cells[ids[e]].sum == 0
        if cancelled:
            # Disjoint sets can't be split, so they are built again from the links that remain.
            budget[1] = ahead[k]
            if not charge(budget, 20.0 * size, 0.0):
                return
            empty(cells, listed, size, nodes, cancelled)
            after = 0
            for at in range(size):
                if cells[listed[at]].sum != 0:
                    after += link(cells, nodes, listed[at], 0.0)
        if not opening and after > before:
            marks[k] = budget[0]
            empty(cells, listed, size, nodes, np.bool_(False))
            size, before = np.intp(0), 0
        else:
            before, k = after, k + 1
    state.used, state.count = size, before
