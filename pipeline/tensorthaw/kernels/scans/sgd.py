"""Matrix completion by stochastic gradient descent, with the settings of IceBreaker's authors."""

import math

import numpy as np

from tensorthaw.kernels.algebra import simd
from tensorthaw.kernels.jit import kernel
from tensorthaw.kernels.scans.window import ROUNDING, charge

_REPEATS = 5
_STEP = _PENALTY = 0.001
_EPOCHS = 300
_TOLERANCE = 0.01

_UNIT = 2.0**-53
# A factor's row is several vectors of one width, so that one compilation serves every rank.
_LANES = 8
_TAG = simd.tag(_LANES)
_EXAMPLE = np.dtype([("left", "i8"), ("right", "i8"), ("value", "f8")], align=True)


@kernel
def draw(stream: int, turn: int) -> np.int64:
    """The draw of that turn from a SplitMix64 stream, as 53 bits."""
    z = np.uint64(stream) + np.uint64(turn + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11))


@kernel
def hidden_error(
    entries: np.ndarray,
    count: int,
    height: int,
    width: int,
    rank: int,
    hidden: float,
    stream: int,
    budget: np.ndarray,
) -> float:
    """The root mean squared error on hidden non-zeros, averaged over the repeats. Infinite if SGD diverges.

    The first `count` of `entries` are the non-zeros of a matrix of that height and width, row by row.
    """
    vectors = (rank + _LANES - 1) // _LANES
    numbers = float(height + width) * vectors * _LANES
    if not charge(budget, _REPEATS * (numbers + 30.0 * count), numbers):
        return math.nan
    held = math.ceil(hidden * count - ROUNDING)
    held = 1 if held < 1 else count - 1 if held == count else held
    factors = simd.table(height + width, vectors * _LANES)
    order, examples = np.empty(count, np.int64), np.empty(2 * count, _EXAMPLE)
    total = 0.0
    for repeat in range(_REPEATS):
        size = _examples(entries, height, width, held, stream, repeat, order, examples)
        starting = draw(stream, 3 * repeat + 2)
        for i in range(height + width):
            for r in range(vectors * _LANES):
                factors[i, r] = draw(starting, i * rank + r) * _UNIT if r < rank else 0.0
        earlier = math.inf
        for _ in range(_EPOCHS):
            if not charge(budget, size * (2.0 + 2 * vectors), 0.0):
                return math.nan
            error = _epoch(factors, examples, held, size, _STEP)
            if not math.fabs(error - earlier) >= _TOLERANCE:
                break
            earlier = error
        total += _epoch(factors, examples, np.intp(0), held, 0.0)
        if not total < math.inf:
            return math.inf
    return total / _REPEATS


@kernel
def _examples(
    entries: np.ndarray,
    height: int,
    width: int,
    held: int,
    stream: int,
    repeat: int,
    order: np.ndarray,
    examples: np.ndarray,
) -> int:
    """List the non-zeros in a random order, with a random zero after each but the first `held`.

    An example names its two rows of the factors, where the columns' follow the rows'. Returns their number.
    """
    count, size = len(order), 0
    zeros = height * width - count
    shuffling, sampling = draw(stream, 3 * repeat), draw(stream, 3 * repeat + 1)
    for at in range(count):
        other = int(draw(shuffling, at) * _UNIT * (at + 1))
        order[at] = order[other]
        order[other] = at
    for at in range(count):
        entry, example, size = entries[order[at]], examples[size], size + 1
        example.left, example.right, example.value = entry.row, height + entry.column, entry.value
        if zeros and at >= held:
            # The n-th zero lies after as many non-zeros as have at most n zeros before them.
            nth, passed, span = int(draw(sampling, at) * _UNIT * zeros), 0, count + 1
            while span > 1:
                half = span >> 1
                probe = passed + half - 1
                passed += half * (entries[probe].row * width + entries[probe].column - probe <= nth)
                span -= half
            row, column = divmod(nth + passed, width)
            example, size = examples[size], size + 1
            example.left, example.right, example.value = row, height + column, 0.0
    return size


@kernel
def _epoch(factors: np.ndarray, examples: np.ndarray, start: int, stop: int, step: float) -> float:
    """Descend on each of those examples in turn, and return the root mean square of the errors met."""
    vectors, squares = factors.shape[1] // _LANES, 0.0
    zero, one = simd.splat(0.0, _TAG), simd.splat(1.0, _TAG)
    shrink = simd.splat(1 - 2 * step * _PENALTY, _TAG)
    for e in range(start, stop):
        left, right, products = examples[e].left * vectors, examples[e].right * vectors, zero
        for at in range(vectors):
            u, v = simd.load(factors, left + at, _TAG), simd.load(factors, right + at, _TAG)
            products = simd.multiply_add(u, v, products)
        miss = examples[e].value - simd.dot(products, one)
        squares += miss * miss
        pull = simd.splat(2 * step * miss, _TAG)
        for at in range(vectors):
            u, v = simd.load(factors, left + at, _TAG), simd.load(factors, right + at, _TAG)
            simd.store(factors, left + at, simd.multiply_add(pull, v, simd.multiply_add(shrink, u, zero)))
            simd.store(factors, right + at, simd.multiply_add(pull, u, simd.multiply_add(shrink, v, zero)))
    return math.sqrt(squares / (stop - start))
