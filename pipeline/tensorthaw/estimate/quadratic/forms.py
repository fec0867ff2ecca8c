"""A quadratic problem in memory: its minimum, and its minima with some indices left out.

On s indices the problem is scaled to q(v) = <v, Av> / s^2 + <v, diag(d) v> / s + <b, v> / s, whose minimum
tends to that of the whole problem over n^2.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorthaw.errors import DataError
from tensorthaw.kernels.jit import kernel

_RIDGE = 1e-11  # relative to the diagonal: lets a singular, but bounded, problem through Cholesky
_GROUPS = 160
_STARTS = 8
_SWEEPS = 3000
_FAR = 1e50


@dataclass(frozen=True, eq=False)
class Form:
    """`A` is symmetric."""

    A: Any
    d: np.ndarray
    b: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def __len__(self) -> int:
        return len(self.b)

    @property
    def free(self) -> np.ndarray:
        """Which variables have no bound."""
        return np.isinf(self.low) & np.isinf(self.high)

    def matrix(self, size: int) -> np.ndarray:
        """A + size diag(d): the curvature, were these indices among `size` in all."""
        return self.A + np.diag(size * self.d)


@dataclass(frozen=True, eq=False)
class Minima:
    """The minimum of q, and its minimum without each of some equal groups of indices.

    If `convex`, they are global minima. If not, they are the best local ones that were found.
    `leverage` is the mean share of a variable's curvature that is due to A and not d, where it is known.
    """

    value: float
    without: np.ndarray
    convex: bool = True
    leverage: float = 0.0


def minima(form: Form, rng: np.random.Generator, leave_out: bool = True) -> Minima | None:
    """None if q has no minimum, with all its indices or without some."""
    return free_minima(form, leave_out) if form.free.all() else _bounded_minima(form, rng, leave_out)


def free_minima(form: Form, leave_out: bool = True) -> Minima | None:
    """Without bounds, one inverse gives all the minima that leave out one index."""
    from scipy.linalg import lapack

    size, b = len(form), form.b
    if (whole := _solve(form.matrix(size), b)) is None:
        return None
    value = float(-b @ whole[1] / 4)
    if not leave_out:
        return Minima(value, np.empty(0))
    if (fewer := _solve(matrix := form.matrix(size - 1), b)) is None:
        return None
    factor, u = fewer
    inverse, _ = lapack.dtrtri(factor, lower=True)
    diagonal = np.einsum("ij,ij->j", inverse, inverse)
    # With the ridge for d, a singular A of low rank has as little leverage as any other of that rank.
    leverage = np.abs(1 - ((size - 1) * form.d + _ridge(matrix)) * diagonal).mean()
    return Minima(value, -(b @ u - u**2 / diagonal) / 4, leverage=float(leverage))


def unbounded_within(form: Form, n: int) -> bool:
    """Whether the problem of n indices falls without end along the free variables among these alone."""
    free = form.free
    return bool(free.any()) and _solve(form.matrix(n)[np.ix_(free, free)], form.b[free]) is None


def _ridge(matrix: np.ndarray) -> np.ndarray:
    diagonal = matrix.diagonal()
    return _RIDGE * np.where(diagonal > 0, diagonal, np.abs(matrix).max() or 1.0)


def _cholesky(matrix: np.ndarray) -> np.ndarray | None:
    """The Cholesky factor, if the matrix is positive semi-definite."""
    from scipy.linalg import lapack

    factor, failed = lapack.dpotrf(matrix + np.diag(_ridge(matrix)), lower=True)
    return None if failed else factor


def _solve(matrix: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The factor, and u with matrix u = b. None if <v, matrix v> + <b, v> has no minimum."""
    from scipy.linalg import cho_solve

    if (factor := _cholesky(matrix)) is None:
        return None
    u = cho_solve((factor, True), b, check_finite=False)
    # If only the ridge holds the solution back, b has a part on which the matrix is zero.
    return None if _ridge(matrix) @ u**2 > 1e-2 * (b @ u) else (factor, u)


def _bounded_minima(form: Form, rng: np.random.Generator, leave_out: bool) -> Minima | None:
    size = len(form)
    matrix = form.matrix(size)
    convex, sides = _cholesky(matrix) is not None, form.high - form.low
    orders = np.stack([rng.permutation(size) for _ in range(16)])

    def descend(matrix: np.ndarray, v: np.ndarray, kept: np.ndarray) -> tuple[float, np.ndarray]:
        low, high, count = np.where(kept, form.low, 0), np.where(kept, form.high, 0), int(kept.sum())
        v, b = np.clip(v, low, high), count * form.b
        settled = _descend(matrix, b, low, high, v, 2 * (matrix @ v) + b, orders)
        if not settled and np.isfinite(sides).all():
            raise DataError(
                "The quadratic is too ill-conditioned to minimise within its bounds. Make d larger."
            )
        return (float(v @ (matrix @ v + b)) / count**2 if settled else -np.inf), v

    # Random starts fall off saddle points. Where a side is open, ever farther ones find a slope without end.
    natural = size * (np.abs(form.b).max() or 1.0) / (np.abs(matrix).max() or 1.0)
    starts = [np.zeros(size)]
    for k in range(0 if convex else _STARTS):
        starts.append(np.where(np.isfinite(sides), sides, natural * 5.0**k) * rng.standard_normal(size))
    value, best = min((descend(matrix, v, np.ones(size, bool)) for v in starts), key=lambda found: found[0])
    if value == -np.inf:
        return None
    without = []
    if leave_out:
        each = -(-size // _GROUPS)
        matrix = form.matrix(size - each)
        groups = rng.permutation(size) // each
        without = [descend(matrix, best, groups != group)[0] for group in range(size // each)]
    return None if -np.inf in without else Minima(value, np.array(without), convex)


@kernel
def _descend(
    matrix: np.ndarray,
    b: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    v: np.ndarray,
    slope: np.ndarray,
    orders: np.ndarray,
) -> bool:
    """Minimise <v, matrix v> + <b, v> over one variable at a time, in place. False if it never settles."""
    for sweep in range(_SWEEPS):
        gain = scale = 0.0
        for i in orders[sweep % len(orders)]:
            curve = matrix[i, i]
            if curve > 0:
                goal = min(max(v[i] - slope[i] / (2 * curve), low[i]), high[i])
            else:  # the least value is at an end
                down, up = max(low[i], -2 * _FAR) - v[i], min(high[i], 2 * _FAR) - v[i]
                at_down, at_up = down * (slope[i] + curve * down), up * (slope[i] + curve * up)
                goal = v[i] + (0.0 if min(at_down, at_up) >= 0 else down if at_down < at_up else up)
            if abs(goal) > _FAR:
                return False
            step = goal - v[i]
            if step != 0:
                gain -= step * (slope[i] + curve * step)
                v[i] = goal
                for j in range(len(v)):
                    slope[j] += 2 * step * matrix[i, j]
            scale += abs(v[i] * (slope[i] + b[i]))
        if gain <= 1e-13 * scale:
            return True
    return gain <= 1e-7 * scale


def sparse_minimum(form: Form, rng: np.random.Generator) -> float | None:
    """The minimum of q for a sparse A, from all its non-zeros, or None if it has none."""
    from scipy import optimize, sparse

    size = len(form)
    matrix = form.A / size + sparse.diags_array(form.d)
    scale = np.sqrt(np.abs(matrix.diagonal()))
    scale[scale == 0] = scale.max() or 1.0
    # In these units the curvature and the linear term are near 1, which the optimiser's tolerances assume.
    unit = (np.abs(form.b / scale).max() or 1.0) / scale
    height = float(unit[0] * scale[0]) ** 2

    def objective(w: np.ndarray) -> tuple[float, np.ndarray]:
        pushed = matrix @ (v := unit * w)
        return v @ (pushed + form.b) / height, unit * (2 * pushed + form.b) / height

    box = optimize.Bounds(np.maximum(form.low / unit, -1e12), np.minimum(form.high / unit, 1e12))
    options = {"maxiter": 20_000, "maxfun": 40_000, "ftol": 1e-15, "gtol": 1e-9}
    start = rng.standard_normal(size)  # a random start falls off saddle points
    found = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=box, options=options)
    if np.abs(found.x).max() >= 1e11:
        return None
    if found.status == 1:
        raise DataError("The sparse problem is unbounded, or too ill-conditioned to solve. Make d larger.")
    return found.fun * height / size
