"""Reading some of the labels of a set, a chunk at a time."""

from collections.abc import Sequence

import numpy as np

from tensorthaw.store.events import chunks
from tensorthaw.store.events.manifest import Array


def labels_at(store: str, pieces: Sequence[Array], common: Array | None, slices: np.ndarray) -> np.ndarray:
    """The labels of some slices of a mode, which has the set's `common` places, or else all."""
    return _take(store, pieces, _take(store, [common], slices) if common else slices)


def _take(store: str, pieces: Sequence[Array], indices: np.ndarray) -> np.ndarray:
    wanted = [(piece, number) for piece in pieces for number in range(len(piece.checksums))]
    edges = np.cumsum([0, *(min(it.chunk, it.length - number * it.chunk) for it, number in wanted)])
    order = np.argsort(indices, kind="stable")
    cuts = np.searchsorted(indices, edges, sorter=order)
    taken = np.empty(len(indices), object if pieces[0].dtype == "string" else np.int64)
    for k in np.flatnonzero(np.diff(cuts)):
        at = order[cuts[k] : cuts[k + 1]]
        taken[at] = chunks.read(store, [wanted[k]])[0][indices[at] - edges[k]]
    return taken
