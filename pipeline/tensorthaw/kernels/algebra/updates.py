"""One factor's update in a CP fit. Matrices are tables (see `simd`), with zeros past column `rank`."""

import numpy as np
from numpy import ndarray

from tensorthaw.kernels.algebra.simd import table
from tensorthaw.kernels.jit import kernel

_TILE = 256  # rows at a time, so that a tile's products stay in the first-level cache
_SWEEPS = 3
_SINGULAR = 1e-9


@kernel
def invert(gram: ndarray, rank: int, ridge: float, out: ndarray) -> bool:
    """The inverse of gram + ridge diag(gram), leaving out zero columns. False if it is nearly singular."""
    # The inverse of the Cholesky factor, a row at a time, and then a row for its products with gram's.
    lower = np.empty((rank + 1, rank))
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = 0.0
    for i in range(rank):
        for j in range(i + 1):
            lower[i, j] = 0.0
        if gram[i, i] <= 0:
            continue
        pivot = gram[i, i] * (1 + ridge)
        for j in range(i):
            total = 0.0
            for k in range(j + 1):
                total += lower[j, k] * gram[i, k]
            lower[rank, j] = total
            pivot -= total * total
        if ridge == 0 and pivot < _SINGULAR * gram[i, i]:
            return False
        lower[i, i] = scale = 1 / np.sqrt(max(pivot, ridge * gram[i, i]))
        for j in range(i):
            for k in range(j + 1):
                lower[i, k] -= scale * lower[rank, j] * lower[j, k]
    for k in range(rank):
        for i in range(k + 1):
            for j in range(k + 1):
                out[i, j] += lower[k, i] * lower[k, j]
    return True


@kernel
def least_squares(target: ndarray, gram: ndarray, rank: int, start: ndarray, out: ndarray) -> None:
    """Solve `out @ gram = target`, also where `gram` is singular, as it is for a rank above the sizes."""
    inverse = np.empty(gram.shape)
    if invert(gram, rank, 0.0, inverse):
        np.dot(target, inverse, out)
        return
    # Two steps of a slightly damped solve: the second takes out the first's bias and rounding.
    invert(gram, rank, _SINGULAR, inverse)
    left, step = np.empty(target.shape), np.empty(target.shape)
    np.dot(target, inverse, out)
    np.dot(out, gram, left)
    for i in range(len(left)):
        for r in range(rank):
            left[i, r] = target[i, r] - left[i, r]
    np.dot(left, inverse, step)
    for i in range(len(left)):
        for r in range(rank):
            out[i, r] += step[i, r]


@kernel
def nonnegative_least_squares(
    target: ndarray, gram: ndarray, rank: int, start: ndarray, out: ndarray
) -> None:
    """A few sweeps of coordinate descent from `start` (HALS), on transposed tiles so that they vectorise."""
    size = min(_TILE, len(target))
    wanted, current, left = np.empty((rank, size)), np.empty((rank, size)), np.empty(size)
    out.fill(0.0)
    for first in range(0, len(target), size):
        count = min(size, len(target) - first)
        for i in range(count):
            for r in range(rank):
                wanted[r, i], current[r, i] = target[first + i, r], start[first + i, r]
        for _ in range(_SWEEPS):
            for r in range(rank):
                for i in range(count):
                    left[i] = wanted[r, i]
                for s in range(rank):
                    overlap = gram[r, s] if s != r else 0.0
                    for i in range(count):
                        left[i] -= overlap * current[s, i]
                scale = 1 / gram[r, r] if gram[r, r] > 0 else 0.0
                for i in range(count):
                    current[r, i] = max(left[i] * scale, 0.0)
        for i in range(count):
            for r in range(rank):
                out[first + i, r] = current[r, i]


@kernel
def solve_classes(
    target: ndarray, grams: ndarray, starts: ndarray, members: ndarray, rank: int, start: ndarray,
    nonnegative: bool,
) -> ndarray:  # fmt: skip
    """The update where the rows `members[starts[c]:starts[c + 1]]` share the Gram matrix `grams[c]`."""
    width = target.shape[1]
    out = table(len(target), width)
    for c in range(len(grams)):
        count = starts[c + 1] - starts[c]
        if count == 0:
            continue
        wanted, begun, solved = np.empty((count, width)), np.empty((count, width)), np.empty((count, width))
        for i in range(count):
            for r in range(width):
                wanted[i, r], begun[i, r] = (
                    target[members[starts[c] + i], r],
                    start[members[starts[c] + i], r],
                )
        if nonnegative:
            nonnegative_least_squares(wanted, grams[c], rank, begun, solved)
        else:
            least_squares(wanted, grams[c], rank, begun, solved)
        for i in range(count):
            for r in range(width):
                out[members[starts[c] + i], r] = solved[i, r]
    return out


def poisson_prior(
    rows: ndarray, counted: bool, exposures: ndarray, classes: ndarray, rank: int, counts: float
) -> ndarray:
    """Two rows: each column's share of `counts` pseudo-counts, and the exposure that gives its mean rate.

    Shares follow the components' sizes, so that adding an empty one, or splitting one, changes nothing.
    `rows` are the factor's or, if `counted`, its expected counts.
    """
    _fill_prior(rows, counted, exposures, classes, counts, prior := np.zeros((2, rank)))
    return prior


@kernel
def _fill_prior(
    rows: ndarray, counted: bool, exposures: ndarray, classes: ndarray, counts: float, prior: ndarray
) -> None:
    rank, total = prior.shape[1], 1e-300
    for i in range(len(rows)):
        for r in range(rank):
            prior[0, r] += rows[i, r] * (1.0 if counted else exposures[classes[i], r])
            prior[1, r] += exposures[classes[i], r]
    for r in range(rank):
        total += prior[0, r]
    for r in range(rank):
        prior[0, r] *= counts / total
        prior[1, r] *= counts / total


def poisson_rates(
    factor: ndarray, ratios: ndarray | None, exposures: ndarray, classes: ndarray, prior: ndarray,
    floor: float,
) -> ndarray:  # fmt: skip
    """The multiplicative update: a row's expected counts, `factor * ratios`, over `exposures[classes[row]]`.

    `floor` keeps counts clear of zero, which no update could leave, and of slow subnormal numbers. A `prior`
    that isn't zero draws each row toward the mean mixture of components, at about the row's own size.
    Without `ratios`, `factor` holds the counts themselves.
    """
    out, given = table(*factor.shape), ratios is not None
    _fill_rates(factor, ratios if given else factor, given, exposures, classes, prior, floor, out)
    return out


@kernel
def _fill_rates(
    factor: ndarray, ratios: ndarray, scaled: bool, exposures: ndarray, classes: ndarray, prior: ndarray,
    floor: float, out: ndarray,
) -> None:  # fmt: skip
    rank, counts = prior.shape[1], 0.0
    for r in range(rank):
        counts += prior[0, r]
    for i in range(len(factor)):
        c, smallness = classes[i], 0.0
        if counts > 0:
            seen = expected = counts
            for r in range(rank):
                seen += factor[i, r] * (ratios[i, r] if scaled else 1.0)
                expected += exposures[c, r] * prior[0, r] / (prior[1, r] + 1e-300)
            smallness = expected / seen
        for r in range(rank):
            exposure = exposures[c, r] + smallness * prior[1, r]
            count = max(factor[i, r] * (ratios[i, r] if scaled else 1.0), floor) + prior[0, r]
            out[i, r] = count / exposure if exposure > 0 else 0.0
        for r in range(rank, out.shape[1]):
            out[i, r] = 0.0


def extrapolated(now: ndarray, before: ndarray, step: float, positive: bool) -> ndarray:
    """`now`, carried on by `step` times its last move. If `positive`, it falls by a ratio, never past 0."""
    _extrapolate(now, before, step, positive, out := table(*now.shape))
    return out


@kernel
def _extrapolate(now: ndarray, before: ndarray, step: float, positive: bool, out: ndarray) -> None:
    for i in range(len(now)):
        for r in range(now.shape[1]):
            value, move = now[i, r], step * (now[i, r] - before[i, r])
            out[i, r] = value * value / (value - move) if positive and move < 0 else value + move
