"""What a decomposition reads and holds, from a tensor's size alone. Plans call it, so it imports no NumPy."""

from __future__ import annotations

import math

from tensorthaw.configuration import limits
from tensorthaw.sizes import Cost, Size

_FACTOR_COPIES = 6
_SPARSE_COPIES = 5
_BYTES_A_DENSE_ENTRY, _WITH_FOLDS = 16, 40
_SAMPLE_ENTRIES, _ENTRIES_A_ROW = (2**19, 2**22), 32
_LABEL_BYTES = 400  # its text in tables and files
_LABEL_COPIES = 14  # of its rows, in the search and in the results
_SAMPLE_COPIES = _SHARD_COPIES = 2  # of `task_bytes`
_DENSE_DISCOUNT = 8  # a dense entry costs that much less to multiply
EOF_SPARE = 8
"""The directions that are computed beyond the EOFs wanted, which speed up convergence."""
_EOF_TABLES = 18  # the most that are held at once, each with a row for every slice and cell


def sample_entries(rows: int, sparse: bool) -> int:
    """The entries of a large tensor on which CP fits start, if its factors have that many rows."""
    least, most = _SAMPLE_ENTRIES
    return min(max(_ENTRIES_A_ROW * rows, least), most) * (1 if sparse else _DENSE_DISCOUNT)


def kept_bytes(nbytes: int, sparse: bool) -> int:
    """Of a tensor's blocks with their layouts; or if it is dense, widened to float64 and with a mask."""
    return nbytes * 3 if sparse else nbytes * 4


def eof_bytes(slices: int, cells: int, rank: int) -> int:
    """What the calling process holds while it finds that many EOFs."""
    return 8 * _EOF_TABLES * min(rank + EOF_SPARE, slices, cells) * (slices + cells)


def cp_cost(size: Size, rank: int, *, cross_validated: bool = False) -> Cost:
    """Of a job's `cp` at that rank or, if `cross_validated`, of its choice of a rank up to that."""
    labels, windowed = size.label_rows, size.windowed
    rows = labels + sum(size.rows[-1:] * bool(size.shape and not windowed)) if size.sparse else sum(size.rows)
    held = max(size.held, size.of_entries(sample_entries(rows, size.sparse)))
    entry = _WITH_FOLDS if cross_validated else _BYTES_A_DENSE_ENTRY
    copies = _SPARSE_COPIES if size.sparse else entry / size.itemsize
    task, client = copies * held + _FACTOR_COPIES * 8 * rank * rows, 0.0
    if size.sparse:
        client = labels * (_LABEL_BYTES + (_LABEL_COPIES - _FACTOR_COPIES) * 8 * rank)
    if size.sparse and windowed and not size.small:  # the calling process prepares the sample, and fits it
        task = copies * size.block + _FACTOR_COPIES * 8 * rank * rows
        client += _SAMPLE_COPIES * limits().task_bytes
    if windowed and size.cells and size.shape:
        client = eof_bytes(math.prod(size.shape) // size.cells, size.cells, rank)
    if size.is_long:
        task = max(task, 3 * size.block + _SHARD_COPIES * min(limits().task_bytes, 8 * rank * sum(size.rows)))
    return size.a_pass(task, client, kept_bytes(size.nbytes, size.sparse))


def tucker_cost(size: Size) -> Cost:
    """Of `tucker`."""
    holding = (_SPARSE_COPIES if size.sparse else 2) * size.held
    return size.a_pass(holding, kept=kept_bytes(size.nbytes, size.sparse))
