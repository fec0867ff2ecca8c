"""A window that is mostly full, as a plain matrix which BLAS measures anew at every slice."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tensorthaw.kernels.algebra.simd import prefetch
from tensorthaw.kernels.jit import kernel
from tensorthaw.kernels.scans import singular
from tensorthaw.kernels.scans.window import GAVE_UP, HORIZON, ROUNDING, charge

Measure = Callable[[np.ndarray, np.ndarray], float]
"""Of a window's matrix, given the budget to charge for it."""

_HELD, _FEWEST_HELD = 2**17, 8  # numbers and slices that are turned at a time: a cache's worth, and a line's
_AHEAD = 24
_DENSE_SIDE = 32  # up to here, all the eigenvalues cost less than an iteration for the largest


class DenseWindow:
    """The counterpart of `Window`, with the same `budget` and `marks`."""

    def __init__(self, shape: Sequence[int], work: int, length: int) -> None:
        self._sum, self._length = np.zeros((shape[0], math.prod(shape[1:]))), length
        self._before: float | None = None
        self.budget = np.array([work, 1], np.int64)

    def move_to(self, numbers: np.ndarray, data: np.ndarray) -> None:
        """Go on to those slices, which lie along the first axis of `data`."""
        self._numbers, self._data = numbers, data
        self.marks = np.full(len(numbers), GAVE_UP, np.int64)

    def scan(self, measure: Measure, cuts: Callable[[float, float], bool]) -> None:
        window, before, budget = self._sum, self._before, self.budget
        ahead = np.minimum(self._length - self._numbers, HORIZON).tolist()
        for k, matrix in enumerate(self._matrices()):
            # Later empty slices need no test: they leave the value as it is, and so cut nothing.
            if before is None and not matrix.any():
                continue
            window += matrix
            budget[1] = ahead[k]
            after = measure(window, budget)
            if before is not None and budget[0] != GAVE_UP and cuts(before, after):
                self.marks[k], window[:] = budget[0], matrix
                after = measure(window, budget)
            if budget[0] == GAVE_UP:
                return
            before = after
        self._before = before

    def _matrices(self) -> Iterator[np.ndarray]:
        cells = self._data.reshape(len(self._data), -1).T
        if cells.dtype not in (np.float32, np.float64):
            cells = cells.astype(np.float64)
        held = np.empty((min(max(_HELD // len(cells), _FEWEST_HELD), cells.shape[1]), len(cells)))
        for first in range(0, cells.shape[1], len(held)):
            count = _turn(cells, first, held)
            yield from held[:count].reshape(count, *self._sum.shape)


@kernel
def _turn(cells: np.ndarray, first: int, out: np.ndarray) -> int:
    """Make the columns from `first` on the rows of `out`, with 0 for NaN. Returns how many there were."""
    count = len(out) if len(out) < cells.shape[1] - first else cells.shape[1] - first
    down, along = cells.strides[0] // cells.itemsize, cells.strides[1] // cells.itemsize
    for cell in range(len(cells)):
        for k in range(0, count + 7, 8):  # rows lie too far apart for the processor to foresee
            prefetch(cells, (cell + _AHEAD) * down + (first + k) * along)
        row = cells[cell, first:]
        for k in range(count):
            out[k, cell] = row[k] if row[k] == row[k] else 0.0
    return count


def frobenius(matrix: np.ndarray, budget: np.ndarray) -> float:
    return math.sqrt(np.vdot(matrix, matrix))


def infinity(matrix: np.ndarray, budget: np.ndarray) -> float:
    return float(np.max(np.abs(matrix) @ np.ones(matrix.shape[1])))


def degree(matrix: np.ndarray, budget: np.ndarray) -> float:
    return float(np.count_nonzero(matrix != 0))


def spectral(matrix: np.ndarray, budget: np.ndarray) -> float:
    if min(matrix.shape) <= _DENSE_SIDE:
        return float(_singular_values(matrix, budget).max(initial=0))
    return singular.gram_norm(_gram(matrix, budget), budget)


def rank(matrix: np.ndarray, budget: np.ndarray, energy: float) -> float:
    reached = np.cumsum(_singular_values(matrix, budget))
    return float(np.searchsorted(reached, (energy - ROUNDING) * reached[-1]) + 1 if len(reached) else 0)


def _gram(matrix: np.ndarray, budget: np.ndarray) -> np.ndarray:
    charge(budget, min(matrix.shape) * matrix.size / 16, 0.0)
    return matrix @ matrix.T if len(matrix) <= matrix.shape[1] else matrix.T @ matrix


def _singular_values(matrix: np.ndarray, budget: np.ndarray) -> np.ndarray:
    """Those that aren't zero, largest first."""
    gram = _gram(matrix, budget)
    if not charge(budget, singular.eigenvalue_work(float(len(gram))), 0.0):
        return np.empty(0)
    squares = np.linalg.eigvalsh(gram)[::-1]
    return np.sqrt(squares[squares > singular.ZERO * len(gram) * squares[0]])
