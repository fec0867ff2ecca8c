"""A block's products with factors: all that CP, Tucker and CORCONDIA ask of the data.

The block must be a whole tensor, as `alone` makes it. A `Memo` that is kept through a sweep lets its modes
share partial products.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import Block, SparseBlock, unfoldings
from tensorthaw.blocks.layouts import Factors, Fibred, Flat, Route, arranged, unsorted_mttkrp
from tensorthaw.blocks.memo import Memo
from tensorthaw.kernels.algebra import simd, sparse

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


def mttkrp(block: Block, factors: Factors, mode: int, memo: Memo, route: Route = "sorted") -> np.ndarray:
    """The block unfolded along `mode`, times the other factors' Khatri-Rao product (`simd` tables)."""
    if isinstance(block, SparseBlock):
        if route == "unsorted":
            return unsorted_mttkrp(block.coords, block.values, factors, mode)
        return _layout(block).mttkrp(factors, mode, memo, route == "float32")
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


def predict(factors: Factors, coords: np.ndarray) -> np.ndarray:
    """The values of a CP model at some cells (modes by cells), which must lie inside it."""
    rates = np.empty(np.shape(coords)[1])
    sparse.cell_rates(np.require(coords, np.int64, ["C", "W"]), *_stack(factors), rates)
    return rates


def expected_counts(
    block: SparseBlock, factors: Factors, first_mode: int = 0
) -> tuple[list[np.ndarray], float]:
    """The Poisson E-step, and the sum of the values times the logarithms of their rates.

    For each mode from `first_mode` on, it gives every slice's values, shared among the components.
    """
    (stacked, offsets), rates = _stack(factors), np.empty(len(block.values))
    coords, values = np.ascontiguousarray(block.coords), np.ascontiguousarray(block.values)

    def share(part: slice) -> np.ndarray:
        own = simd.table(*stacked.shape)
        own.fill(0.0)
        sparse.share_counts(coords, values, part, stacked, offsets, first_mode % len(factors), rates, own)
        sparse.take_logs(rates[part])
        return own

    # Each part has a table of its own, which must be small beside its entries.
    counts, *others = engine.map_threads(share, engine.even_parts(len(values), 16 * len(stacked)))
    for own in others:
        counts += own
    modes = [counts[at : at + len(it), : it.shape[1]] for at, it in zip(offsets, factors, strict=True)]
    return modes[first_mode:], float(rates @ values)


def _stack(factors: Factors) -> tuple[np.ndarray, tuple[int, ...]]:
    """The factors one above the other in a table of whole panels, and the row at which each starts."""
    *offsets, rows = itertools.accumulate(map(len, factors), initial=0)
    rank = factors[0].shape[1]
    stacked = simd.table(rows, -(-rank // sparse.PANEL) * sparse.PANEL)
    stacked[:, rank:] = 0
    np.concatenate(factors, out=stacked[:, :rank])
    return stacked, tuple(offsets)
