"""The singular values of one component, given as `count` entries of a matrix no taller than wide."""

import math

import numpy as np

from tensorthaw.kernels.jit import kernel
from tensorthaw.kernels.scans.graph import ENTRY
from tensorthaw.kernels.scans.window import charge

ZERO = 4 * float(np.finfo(np.float64).eps)
"""Times a Gram matrix's side and largest eigenvalue: what a zero may come out as, and break a tie."""
_SPARSE = 8  # cells to an entry
_STRIDE = 8  # the fewest Lanczos steps between looks at the largest Ritz value


@kernel
def eigenvalue_work(side: float) -> float:
    return side * side * (40 + side / 16)


@kernel
def singular_values(
    entries: np.ndarray, count: int, height: int, width: int, budget: np.ndarray, out: np.ndarray
) -> int:
    """Write the non-zero singular values to `out`, largest first, and return their number."""
    side = float(height)
    work = 10.0 * count + side * side * width / 16 + eigenvalue_work(side)
    if not charge(budget, work, side * width if height > 1 else 0.0):
        return 0
    if height == 1:
        squares = 0.0
        for e in range(count):
            squares += entries[e].value * entries[e].value
        out[0] = math.sqrt(squares)
        return 1 if squares > 0 else 0
    squared = np.linalg.eigvalsh(_gram(entries, count, height, width))
    floor, found = ZERO * height * squared[height - 1], 0
    while found < height and squared[height - 1 - found] > floor:
        out[found] = math.sqrt(squared[height - 1 - found])
        found += 1
    return found


@kernel
def _gram(entries: np.ndarray, count: int, height: int, width: int) -> np.ndarray:
    """A A': by BLAS if A is fairly full, and else from each pair of entries in one column."""
    if count * _SPARSE > height * width:
        matrix = np.zeros((height, width))
        for e in range(count):
            matrix[entries[e].row, entries[e].column] = entries[e].value
        return np.dot(matrix, matrix.T)
    gram, latest, earlier = np.zeros((height, height)), np.empty(width, np.int64), np.empty(count, np.int64)
    for j in range(width):
        latest[j] = -1
    for e in range(count):
        row, column, value = entries[e].row, entries[e].column, entries[e].value
        gram[row, row] += value * value
        other = earlier[e] = latest[column]
        latest[column] = e
        while other >= 0:
            gram[row, entries[other].row] += value * entries[other].value
            gram[entries[other].row, row] += value * entries[other].value
            other = earlier[other]
    return gram


def gram_norm(gram: np.ndarray, budget: np.ndarray) -> float:
    """The largest singular value of A, from A A'."""
    if not (scale := gram.diagonal().max()):
        return 0.0
    return math.sqrt(scale) * lanczos_norm(np.empty(0, ENTRY), 0, gram / scale, len(gram), 0, budget)


@kernel
def lanczos_norm(
    entries: np.ndarray, count: int, gram: np.ndarray, height: int, width: int, budget: np.ndarray
) -> float:
    """The largest singular value, by Lanczos' method on A A', in memory that follows the entries.

    Either `gram` is empty, or it is A A' itself, with a diagonal of at most 1, and there are no entries.
    """
    scale = 1.0 if len(gram) else 0.0
    for e in range(count):
        scale = math.fabs(entries[e].value) if math.fabs(entries[e].value) > scale else scale
    if scale == 0:
        return 0.0
    for e in range(count):
        entries[e].value /= scale
    vectors, across = np.zeros((2, height)), np.zeros((1, width))
    current, following, squares = vectors[0], vectors[1], 0.0
    for i in range(height):
        # Positive, so near the answer for counts; irregular, so not orthogonal to it for signed values.
        following[i] = 2 + math.sin(1.0 + i * i)
        squares += following[i] * following[i]
    tridiagonal, steps, beta, largest = np.zeros((0, 0)), 0, math.sqrt(squares), 0.0
    while True:
        goal = steps + _STRIDE + steps // 4
        work = 4.0 * (goal - steps) * (count + width + gram.size / 16) + eigenvalue_work(float(goal))
        if not charge(budget, work, float(goal * goal)):
            return 0.0
        known, tridiagonal = tridiagonal, np.zeros((goal, goal))
        for i in range(steps):
            for j in range(steps):
                tridiagonal[i, j] = known[i, j]
        for step in range(steps, goal):
            if step:
                tridiagonal[step, step - 1] = tridiagonal[step - 1, step] = beta
            for i in range(height):
                current[i], following[i] = following[i] / beta, -beta * current[i]
            for j in range(width):
                across[0, j] = 0.0
            for e in range(count):
                across[0, entries[e].column] += entries[e].value * current[entries[e].row]
            for e in range(count):
                following[entries[e].row] += entries[e].value * across[0, entries[e].column]
            for i in range(len(gram)):
                row, weight = gram[i], current[i]
                for j in range(height):
                    following[j] += weight * row[j]
            alpha = squares = 0.0
            for i in range(height):
                alpha += current[i] * following[i]
            for i in range(height):
                following[i] -= alpha * current[i]
                squares += following[i] * following[i]
            tridiagonal[step, step], beta = alpha, math.sqrt(squares)
            if beta < 1e-12:
                break
        steps = goal
        earlier, largest = largest, np.linalg.eigvalsh(tridiagonal)[steps - 1]
        if beta < 1e-12 or largest - earlier < 1e-13 * largest:
            return scale * math.sqrt(largest)
