"""A block's products with factors: all that CP, Tucker and CORCONDIA ask of the data.

The block must be a whole tensor, as `alone` makes it. A `Memo` that is kept through a sweep lets its modes
share partial products.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from tensorthaw.blocks import Block, SparseBlock, unfoldings
from tensorthaw.blocks.layouts import Factors, Fibred, Flat, arranged
from tensorthaw.blocks.memo import Memo

# A layout lives as long as its block, and is not pickled with it.
_layouts: WeakKeyDictionary[Block, Flat | Fibred] = WeakKeyDictionary()
_arranging = threading.Lock()


def _layout(block: Block) -> Flat | Fibred:
    if (layout := _layouts.get(block)) is None:
        entries = block.to_sparse()
        layout = arranged(entries.coords, entries.values, entries.shape)
        with _arranging:
            layout = _layouts.setdefault(block, layout)
    return layout


def mttkrp(block: Block, factors: Factors, mode: int, memo: Memo) -> np.ndarray:
    """The block unfolded along `mode`, times the other factors' Khatri-Rao product (`lanes` tables)."""
    if isinstance(block, SparseBlock):
        return _layout(block).mttkrp(factors, mode, memo)
    return unfoldings.mttkrp(block.data, factors, mode, memo)


def ratio_mttkrps(
    block: Block, factors: Factors, modes: Sequence[int], logs: bool, memo: Memo
) -> tuple[list[np.ndarray], float]:
    """`mttkrp` of X / model for each of `modes`, and if `logs`, the sum of X log(X / model)."""
    return _layout(block).ratio_mttkrps(factors, modes, memo, logs)


def ttm(block: Block, matrices: Factors, keep: int | None, memo: Memo) -> np.ndarray:
    """The block with every mode but `keep` contracted against the rows of that mode's matrix."""
    if not isinstance(block, SparseBlock):
        return unfoldings.ttm(block.data, matrices, keep, memo)
    modes = range(len(matrices))
    mode = min(modes, key=block.shape.__getitem__) if keep is None else keep
    rows = _layout(block).ttm(matrices, mode, memo)
    if keep is None:
        rows = matrices[mode].T @ rows
    return np.moveaxis(rows.reshape(-1, *(matrices[k].shape[1] for k in modes if k != mode)), 0, mode)
