"""What a window is worth: its log-likelihood, up to terms that no choice of windows changes.

`sums[k]` adds up the signal's first k rows. Column 0 is exposure, and the components start at column
`UNIT`. Zeros fill the rest, up to a multiple of `UNIT`.
"""

import numpy as np
from numpy import ndarray

from tensorthaw.kernels.jit import kernel
from tensorthaw.kernels.simd import UNIT, dot, load, log, multiply_add, splat, tag

_TAG = tag(UNIT)
SQUARES = -1.0
"""As `mixture`, asks for the score of measurements."""

# Picked rows make one vector of a window's three other logarithms: of exposure + 1, total + 1 and total.
_OF_TOTAL, _ADDED, _RATE, _MIXTURE = range(4)
_PICKS = np.array([[0.0, 1, 1, 0], [1, 1, 0, 1], [-1, 1, 0, 0], [0, 0, -1, 0]])


@kernel
def score(sums: ndarray, first: int, end: int, mixture: float) -> float:
    """Of rows `first` to `end` - 1: for counts, the rate's score plus `mixture` times the mixture's."""
    vectors, one = sums.shape[1] // UNIT, splat(1.0, _TAG)
    exposure = load(sums, end * vectors, _TAG) - load(sums, first * vectors, _TAG)
    totals = terms = splat(0.0, _TAG)
    for at in range(1, vectors):
        parts = load(sums, end * vectors + at, _TAG) - load(sums, first * vectors + at, _TAG)
        totals = totals + parts
        terms = multiply_add(parts, parts if mixture == SQUARES else log(parts), terms)
    if mixture == SQUARES:
        size = dot(exposure, one)
        return dot(terms, one) / (2 * size) if size > 0 else 0.0
    # One event of prior keeps a lone event in a very short slice from passing for a very high rate.
    total = splat(dot(totals, one), _TAG)
    logs = log(multiply_add(total, load(_PICKS, _OF_TOTAL, _TAG), exposure + load(_PICKS, _ADDED, _TAG)))
    terms = multiply_add(total * load(_PICKS, _MIXTURE, _TAG), logs, terms)
    return dot((total + one) * load(_PICKS, _RATE, _TAG), logs) + mixture * dot(terms, one)
