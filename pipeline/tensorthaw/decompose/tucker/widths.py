"""The bases of a pass at given ranks. A plan imports this, so it needs no NumPy."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorthaw.configuration import limits

_SPARE = 5  # columns
_LEAST_PRODUCT = 2**24  # entries that the products may have whatever the limit on a task


def basis_widths(shape: Sequence[int], ranks: Sequence[int]) -> list[int]:
    """Twice the ranks and a few, or less if the products would be large."""
    for margin in (1, 0.5, 0.25, 0.125):
        widths = [min(rank + int(margin * rank) + _SPARE, n) for rank, n in zip(ranks, shape, strict=True)]
        if product_entries(shape, widths) <= max(limits().task_bytes // 8, _LEAST_PRODUCT):
            break
    return widths


def product_entries(shape: Sequence[int], widths: Sequence[int]) -> int:
    """Of the tensor's products with the bases of all modes but one, for each mode."""
    return sum(math.prod(widths) // width * size for width, size in zip(widths, shape, strict=True))
