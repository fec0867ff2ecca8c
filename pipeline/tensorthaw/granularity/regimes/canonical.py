"""A numbering of labels and modes, and random numbers, that follow the data and not its layout."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from tensorthaw import engine
from tensorthaw.kernels.cells.entries import distinct, positions

_MIXER = np.uint64(0xBF58476D1CE4E5B9)  # a multiplier of SplitMix64
_LEVELS = 2**28  # of an entry's mark: whole numbers, whose sums are exact in any order


def uniform_hash(columns: Iterable[np.ndarray], seed: int, purpose: str) -> np.ndarray:
    """A random number in [0, 1) for each row of integer `columns`, which no other row has any effect on."""
    state = engine.generator(seed, purpose).integers(2**64, size=1, dtype=np.uint64)
    for column in columns:
        state = state + column.astype(np.uint64)
        for shift in (30, 27):
            state ^= state >> np.uint64(shift)
            state *= _MIXER
    return (state >> np.uint64(11)) * 2.0**-53


def canonical_labels(
    coords: np.ndarray, values: np.ndarray, shape: Sequence[int], ordered: Sequence[int]
) -> dict[int, np.ndarray]:
    """For each mode but the `ordered` ones: its occupied slices in a canonical order. The modes come in a
    canonical order too.

    A label's key is a random projection of its entries along the ordered modes, so one changed entry moves
    it by a few places at most. Ties are broken by the keys of the labels that it occurs with: one round of
    colour refinement. `values` are in their own unit (see `value_scale`).
    """
    modes = [k for k in range(len(shape)) if k not in ordered]
    occupied = {k: distinct(coords[k], shape[k]) for k in modes}
    codes = {k: positions(coords[k], occupied[k]) for k in modes}
    weights = 1 + values / (1 + np.abs(values))
    marks = np.rint(_LEVELS * weights * uniform_hash((coords[k] for k in ordered), 0, "labels"))
    keys = {k: np.bincount(codes[k], marks) for k in modes}
    tied = [k for k in modes if len(np.unique(keys[k])) < len(keys[k])]
    if tied:
        colours = sum(np.rint(_LEVELS * uniform_hash([keys[k]], 0, "colours"))[codes[k]] for k in modes)
        marks = np.rint(_LEVELS * uniform_hash([marks, np.asarray(colours)], 0, "colours"))
    orders = {k: np.lexsort([np.bincount(codes[k], marks)] * (k in tied) + [keys[k]]) for k in modes}
    modes.sort(key=lambda k: -np.sum(keys[k][orders[k]] ** 2))
    return {k: occupied[k][orders[k]] for k in modes}
