"""What a window is worth: its log-likelihood, up to terms that no choice of windows changes.

`sums[k]` adds up the signal's first k rows. Its first half has each component's counts, and its second half
their exposures. Zeros pad each half to a multiple of `UNIT`.
"""

import math

from numpy import ndarray

from tensorthaw.kernels.algebra.simd import UNIT, dot, load, log, multiply_add, splat, tag
from tensorthaw.kernels.jit import kernel

_TAG = tag(UNIT)
SQUARES = -1.0
"""As `mixture`, asks for the score of measurements."""


@kernel
def score(sums: ndarray, first: int, end: int, mixture: float) -> float:
    """Of rows `first` to `end` - 1: for counts, the rate's score plus `mixture` times the mixture's."""
    vectors, one = sums.shape[1] // UNIT, splat(1.0, _TAG)
    half, tiny = vectors // 2, splat(1e-100, _TAG)
    totals = exposures = terms = splat(0.0, _TAG)
    for at in range(half):
        counts = load(sums, end * vectors + at, _TAG) - load(sums, first * vectors + at, _TAG)
        own = load(sums, end * vectors + half + at, _TAG) - load(sums, first * vectors + half + at, _TAG)
        totals, exposures = totals + counts, exposures + own
        terms = multiply_add(counts, counts if mixture == SQUARES else log(counts) - log(own + tiny), terms)
    total, exposure = dot(totals, one), dot(exposures, one)
    if exposure <= 0:
        return 0.0
    if mixture == SQUARES:  # the exposure stands in one column alone
        return dot(terms, one) / (2 * exposure)
    # One event of prior keeps a lone event in a very short slice from passing for a very high rate.
    rate = (total + 1) * math.log((total + 1) / (exposure + 1))
    return rate + mixture * (dot(terms, one) - total * math.log(total / exposure + 1e-300))
