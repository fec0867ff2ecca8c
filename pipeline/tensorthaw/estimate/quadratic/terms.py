"""The terms of a quadratic problem, read at sampled indices whatever form they were given in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorthaw.blocks import Summary
from tensorthaw.errors import ConfigError, DataError, whole_number
from tensorthaw.estimate.quadratic.forms import Form
from tensorthaw.formatting import describe
from tensorthaw.source import Memory
from tensorthaw.tensor import Tensor

_SHORT = 2**17


class Term:
    """A Tensor, a function of indices or one number for all indices. It counts what is read of it."""

    def __init__(self, name: str, given: Any, modes: int, infinite: bool = False) -> None:
        self.name, self.given, self.modes, self.infinite = name, given, modes, infinite
        self.tensor = given if isinstance(given, Tensor) else None
        if self.tensor is None and not callable(given) and np.ndim(given):
            self.tensor = Tensor.of(self._as_floats(given))
        self.entries = self.nbytes = 0

    @property
    def statistics(self) -> Summary | None:
        """Of all its values, if they are nearly free: a store's own, or those of a short array in memory."""
        if self.tensor is None:
            return None
        if isinstance(self.tensor.source, Memory) and self.tensor.size <= _SHORT:
            return self.tensor.summary
        return getattr(self.tensor.source, "statistics", None)

    @property
    def zero(self) -> bool:
        """Whether it is surely zero everywhere. For an array that takes a pass."""
        if self.tensor is None:
            return not callable(self.given) and self.given == 0
        self._count(self.tensor.size, self.tensor.source.nbytes)
        return self.tensor.nnz == 0

    def at(self, index: np.ndarray) -> np.ndarray:
        """Its values on a sorted set of indices, in every mode."""
        shape = (len(index),) * self.modes
        if self.tensor is not None:
            values = self.tensor.gather([index] * self.modes).astype(np.float64)
            self._count(values.size, self.tensor.source.cost([index] * self.modes))
        elif callable(self.given):
            values = self._evaluate(index, shape)
            self._count(values.size, 0)
        else:
            values = np.full(shape, self._as_floats(self.given))
        wrong = np.isnan(values) if self.infinite else ~np.isfinite(values)
        if wrong.any():
            place = ", ".join(map(str, index[np.argwhere(wrong)[0]]))
            raise DataError(f"{self.name}[{place}] is {values[wrong][0]}. Give every entry a value.")
        return values

    def matrix(self) -> Any:
        """All of a sparse A, for SciPy."""
        from scipy.sparse import csr_array

        assert self.tensor is not None
        self._count(self.tensor.nnz, self.tensor.source.nbytes)
        block = self.tensor.block().to_sparse()
        return csr_array((block.values, tuple(block.coords)), block.shape)

    def _count(self, entries: int, nbytes: int) -> None:
        self.entries += entries
        self.nbytes += nbytes

    def _evaluate(self, index: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        try:
            values = self._as_floats(self._call([index.copy() for _ in shape]))
            # `outer` of a column and a row keeps their modes of length one.
            return np.broadcast_to(values.squeeze() if values.ndim > len(shape) else values, shape)
        except (ValueError, TypeError, IndexError) as error:
            raise ConfigError(
                f"{self.name} failed on arrays of indices: {error}. It gets integer arrays that broadcast to "
                f"{describe(shape)}, and returns the value at each, as np.cos(i - j) or array[i, j] does."
            ) from error

    def _call(self, indices: list[np.ndarray]) -> Any:
        try:
            return self.given(*np.ix_(*indices))
        except (ValueError, IndexError):
            # A function of rows and columns, such as x[i] @ x[j].T, makes the matrix from flat indices.
            if len(indices) == 2 and np.ndim(matrix := self.given(*indices)) == 2:
                return matrix
            raise

    def _as_floats(self, values: Any) -> np.ndarray:
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            raise ConfigError(f"{self.name} must be real numbers, not of the type {array.dtype}")
        return array.astype(np.float64, copy=False)


class QuadraticProblem:
    """<v, Av> + n <v, diag(d) v> + n <b, v>, for v within `bounds`."""

    def __init__(self, A: Any, d: Any, b: Any, n: int | None, bounds: Sequence[Any] | None) -> None:
        if bounds is None:
            bounds = (None, None)
        if not isinstance(bounds, tuple | list | np.ndarray) or len(bounds) != 2:
            raise ConfigError("bounds must be a pair, (low, high), with None for a side that has no bound.")
        self.A, self.d, self.b = Term("A", A, 2), Term("d", d, 1), Term("b", b, 1)
        self.low = Term("The low bound", -math.inf if bounds[0] is None else bounds[0], 1, infinite=True)
        self.high = Term("The high bound", math.inf if bounds[1] is None else bounds[1], 1, infinite=True)
        self.terms = (self.A, self.d, self.b, self.low, self.high)
        shapes = {term: term.tensor.shape for term in self.terms if term.tensor is not None}
        if n is None and not shapes:
            raise ConfigError("With no array among A, d and b, the size of the problem is unknown. Give n.")
        self.n = next(iter(shapes.values()))[0] if n is None else whole_number("n", n)
        if self.n >= 2**63:
            raise ConfigError(f"n is {self.n:,}, but an index must fit in 63 bits.")
        for term, shape in shapes.items():
            if shape != (self.n,) * term.modes:
                raise ConfigError(
                    f"{term.name} has the shape {describe(shape)}, "
                    f"but must be {describe((self.n,) * term.modes)}."
                )

    def restrict(self, index: np.ndarray, matrix: Any = None) -> Form:
        """The problem restricted to a sorted set of indices. `matrix` stands for A there."""
        matrix = self.A.at(index) if matrix is None else matrix
        low, high = self.low.at(index), self.high.at(index)
        if (empty := (low > high) | (low == math.inf) | (high == -math.inf)).any():
            k = empty.argmax()
            raise ConfigError(f"No value of v[{index[k]}] lies within its bounds, {low[k]} and {high[k]}.")
        return Form((matrix + matrix.T) / 2, self.d.at(index), self.b.at(index), low, high)
