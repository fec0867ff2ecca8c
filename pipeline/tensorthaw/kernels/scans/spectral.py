"""The spectral norm: the largest over the components, of which few need to be measured."""

import numpy as np

from tensorthaw.kernels.jit import kernel
from tensorthaw.kernels.scans.graph import empty, gather, link, room, root_of
from tensorthaw.kernels.scans.singular import lanczos_norm, singular_values
from tensorthaw.kernels.scans.window import Arrays, Window, add, charge, gains_little

_DENSE_SIDE = 12  # up to here, all the singular values cost less than an iteration for the largest


def scan_spectral(window: Window, threshold: float) -> None:
    _scan(*window.arrays(), room(window), np.empty(_DENSE_SIDE), np.empty((0, 0)), threshold)


@kernel
def _scan(
    slices: Arrays,
    window: Arrays,
    entries: np.ndarray,
    spectrum: np.ndarray,
    no_gram: np.ndarray,
    threshold: float,
) -> None:
    starts, ids, values, ahead, marks = slices
    cells, listed, nodes, states, budget = window
    state, k = states[0], np.intp(0)
    size, before = state.used, state.before
    leader = state.leader if size else 0  # a node of the component that has the window's norm
    while k < len(marks) and budget[0] >= 0:
        budget[1] = ahead[k]
        for e in range(starts[k], starts[k + 1]):
            size = add(cells, listed, size, ids[e], values[e])
            link(cells, nodes, ids[e], values[e])
        after = 0.0 if nodes[root_of(nodes, leader)].stale else before
        rivals, at, end, everywhere = ids, starts[k], starts[k + 1], False
        while at < end:
            root = root_of(nodes, cells[rivals[at]].row)
            node = nodes[root]
            if node.stale and node.bound > after:
                count, height, width = gather(cells, nodes, root, entries)
                if height > _DENSE_SIDE:
                    node.bound = lanczos_norm(entries, count, no_gram, height, width, budget)
                else:
                    found = singular_values(entries, count, height, width, budget, spectrum)
                    node.bound = spectrum[0] if found else 0.0
                node.stale = False
            if node.bound > after:
                after, leader = node.bound, root
            at += 1
            if at == end and not everywhere and after < before * (1 - 1e-12):
                # The leader shrank, so a component that this slice left alone may have overtaken it.
                rivals, at, end, everywhere = listed, 0, size, charge(budget, 5.0 * size, 0.0)
                if not everywhere:
                    return
        if gains_little(before, after, threshold):
            marks[k] = budget[0]
            empty(cells, listed, size, nodes, np.bool_(False))
            size, before = np.intp(0), 0.0
        else:
            before, k = after, k + 1
    state.used, state.before, state.leader = size, before, leader
