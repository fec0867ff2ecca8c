"""What a decomposition reads and holds, from a tensor's size alone. Plans call it, so it imports no NumPy."""

from __future__ import annotations

from tensorthaw.sizes import Cost, Size

_FACTOR_COPIES = 6
_SPARSE_COPIES = 5
_BYTES_A_DENSE_ENTRY, _WITH_FOLDS = 16, 40
_SAMPLE_ENTRIES, _ENTRIES_A_ROW = (2**19, 2**22), 32
_DENSE_DISCOUNT = 8  # a dense entry costs that much less to multiply


def sample_entries(rows: int, sparse: bool) -> int:
    """The entries of a large tensor on which CP fits start, if its factors have that many rows."""
    least, most = _SAMPLE_ENTRIES
    return min(max(_ENTRIES_A_ROW * rows, least), most) * (1 if sparse else _DENSE_DISCOUNT)


def cp_cost(size: Size, rank: int, *, cross_validated: bool = False) -> Cost:
    """Of `cp` at that rank or, if `cross_validated`, of `select_rank` up to it."""
    # Only occupied slices have rows, and there are no more of them than entries.
    rows = sum(min(side, size.nbytes // 32) for side in size.shape or ())
    held = max(size.held, size.of_entries(sample_entries(rows, size.sparse)))
    entry = _WITH_FOLDS if cross_validated else _BYTES_A_DENSE_ENTRY
    copies = _SPARSE_COPIES if size.sparse else entry / size.itemsize
    return size.a_pass(copies * held + _FACTOR_COPIES * 8 * rank * rows)


def tucker_cost(size: Size) -> Cost:
    """Of `tucker`."""
    return size.a_pass((_SPARSE_COPIES if size.sparse else 2) * size.held)
