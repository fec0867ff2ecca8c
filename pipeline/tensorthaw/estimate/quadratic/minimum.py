"""The minimum of a quadratic in n variables, from a sample of them (Hayashi and Yoshida)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorthaw import engine
from tensorthaw.errors import BudgetError, DataError
from tensorthaw.estimate.options import QuadraticOptions
from tensorthaw.estimate.quadratic.forms import Form, Minima, minima, sparse_minimum, unbounded_within
from tensorthaw.estimate.quadratic.jackknife import Jackknife, margins
from tensorthaw.estimate.quadratic.terms import QuadraticProblem
from tensorthaw.model import Estimate

_ENLARGED_SAMPLES = 2_560
_MOST_SAMPLES = 10_000
_MOST_SPARSE = 10**7
_FEW_NONZEROS = 8
_LOCAL = "The problem is not convex, so its minima are local ones."
_UNBOUNDED = "The quadratic is unbounded below, so it has no minimum. Give bounds, or make d larger."


def estimate_quadratic_min(
    A: Any,
    d: Any,
    b: Any,
    samples: int = 160,
    seed: int = 0,
    n: int | None = None,
    bounds: Sequence[Any] | None = None,
    method: str = "auto",
) -> Estimate:
    """Estimate the minimum over v of <v, Av> + n <v, diag(d) v> + n <b, v>, in time that is free of n.

    The form is minimised on a sample of the variables, and the jackknife corrects its bias. A sample that
    can't give a sound answer is enlarged, and the estimate's `notes` say why.

    Parameters
    ----------
    A, d, b : Tensor, array, path, float or callable
        An n x n matrix and two vectors. Each is whatever `open_tensor` takes, one number for all entries, or
        a function of index arrays that broadcast: ``A(i, j)``, ``d(i)``, ``b(i)``.
    samples : int
        The variables to sample, from 10 to 10,000. With n or more, the answer is exact.
    seed : int
        Fixes the sample.
    n : int, optional
        The number of variables. It is needed if no term is an array.
    bounds : (low, high), optional
        Bounds on the variables: numbers, arrays, functions, or None for an open side.
    method : {"auto", "plain"}
        "plain" is the paper's estimator: the minimum on indices drawn with replacement, scaled up. It has a
        bias of order 1 / samples, and its sample is never enlarged.

    Returns
    -------
    Estimate
        The minimum, with its 95% interval.

    References
    ----------
    K. Hayashi and Y. Yoshida (2016). Minimizing quadratic functions in constant time. NIPS 29.

    Examples
    --------
    >>> n = 10**9
    >>> low, high = tt.estimate_quadratic_min(lambda i, j: np.cos(i) * np.cos(j), 1, np.cos, n=n).interval
    >>> low < -(n**2) / 12 < high
    True
    """
    size = QuadraticOptions.check(samples=samples, method=method).samples
    problem, rng = QuadraticProblem(A, d, b, n, bounds), engine.generator(seed, "quadratic")
    size = min(size, problem.n)
    if size > _MOST_SAMPLES:
        raise BudgetError(
            f"samples is {size:,}, but the work grows as its cube. Use at most {_MOST_SAMPLES:,}."
        )
    with engine.serial_blas:
        if method == "plain" and size < problem.n:
            return _from_one_sample(problem, size, rng)
        if problem.A.tensor is not None and problem.A.tensor.sparse:
            return _from_nonzeros(problem, rng)
        return _from_samples(problem, size, rng)


def _from_one_sample(problem: QuadraticProblem, size: int, rng: np.random.Generator) -> Estimate:
    """The value is the sample's own. The interval is the jackknife's, which reaches to it."""
    form = problem.restrict(np.sort(rng.integers(problem.n, size=size)))
    if (found := minima(form, rng)) is None:
        if unbounded_within(form, problem.n):
            raise DataError(_UNBOUNDED)
        raise DataError(f"The sample of {size:,} indices {_INDEFINITE}. Raise samples, or leave out method.")
    _, (low, high) = _interval(Jackknife.of(found, size, problem.n), form, problem, not found.convex)
    interval = min(low, found.value), max(high, found.value)
    return _estimate(problem, found.value, interval, size, "plain", [] if found.convex else [_LOCAL])


def _from_samples(problem: QuadraticProblem, size: int, rng: np.random.Generator) -> Estimate:
    n = problem.n
    notes: list[str] = []
    drawn = rng.choice(n, min(n, max(size, _ENLARGED_SAMPLES)), replace=False)
    while True:
        form = problem.restrict(np.sort(drawn[:size]))
        found = minima(form, rng, leave_out=size < n)
        if found is None and (size == n or unbounded_within(form, n)):
            raise DataError(_UNBOUNDED)
        local = [] if found is None or found.convex else [_LOCAL]
        if found is not None and size == n:
            return _estimate(problem, found.value, (found.value, found.value), n, "exact", notes + local)
        jackknife = None if found is None else Jackknife.of(found, size, n)
        flaw = _diagnose(form, found, jackknife, problem, size == len(drawn))
        if flaw is None:
            assert jackknife is not None
            value, interval = _interval(jackknife, form, problem, bool(local))
            return _estimate(problem, value, interval, size, "jackknife", notes + local)
        if size == len(drawn):
            raise DataError(f"Even a sample of {size:,} of the {n:,} indices {flaw}. {_WAYS_OUT[flaw]}")
        notes.append(f"A sample of {size:,} {flaw}, so it was enlarged.")
        size = min(2 * size, len(drawn))


_INDEFINITE = "has no minimum"
_DIAGONAL = "is ruled by the diagonal of A"
_SPARSE_B = "holds too few non-zeros of b"
_BIASED = "is far from the whole problem"
_WAYS_OUT = {
    _INDEFINITE: "The quadratic is unbounded below, or too nearly so to tell. Give bounds, or make d larger.",
    _DIAGONAL: "Move it to d, as A[i, i] / n; or, if most of A is zero, pass A as a sparse array.",
    _SPARSE_B: "Restrict the problem to the indices that matter, or raise samples.",
    _BIASED: "The minimum depends on detail that a sample misses. Make d larger, or raise samples.",
}


def _diagnose(
    form: Form, found: Minima | None, jackknife: Jackknife | None, problem: QuadraticProblem, last: bool
) -> str | None:
    """Why this sample can't be trusted, if it can't. The `last` one can't grow, so may be rougher."""
    if found is None or jackknife is None:
        return _INDEFINITE
    # A sample gives A's diagonal n/s times its weight, which the jackknife undoes only while that is small.
    diagonal = np.abs(form.A.diagonal())
    others = np.abs(form.A - np.diag(form.A.diagonal())).max(axis=1)
    if np.mean((diagonal > 5 * others) & (diagonal > 0.3 * len(form) * np.abs(form.d))) > 0.05:
        return _DIAGONAL
    if np.count_nonzero(form.b) < (1 if last else _FEW_NONZEROS) and not problem.b.zero:
        return _SPARSE_B
    slack = 2 if last else 1
    biased = abs(jackknife.correction) > max(2 * jackknife.error, 0.1 * slack * abs(jackknife.value))
    if biased or found.leverage > 0.25 * slack:
        return _BIASED
    return None


def _interval(
    jackknife: Jackknife, form: Form, problem: QuadraticProblem, local: bool
) -> tuple[float, tuple[float, float]]:
    below, above = margins([jackknife.errors], jackknife.correction * (0.5 if local else 0.15))
    value, low, high = jackknife.value, jackknife.value - below, jackknife.value + above
    if (statistics := problem.b.statistics) and statistics.missing:
        raise DataError(f"b lacks {statistics.missing:,} of its values (NaN). Give every entry a value.")
    if statistics and form.b.any():
        # The minimum goes as the square of b, and what the sample missed of that may lie where d is low.
        missed = statistics.sqnorm / problem.n / np.mean(form.b**2) - 1
        low = min(low, value - 1.5 * missed * abs(value) - below / 6)
    if np.all((form.low <= 0) & (form.high >= 0)):  # v = 0 gives 0
        value, low, high = min(value, 0.0), min(low, 0.0), min(high, 0.0)
    return value, (low, high)


def _from_nonzeros(problem: QuadraticProblem, rng: np.random.Generator) -> Estimate:
    n = problem.n
    if n > _MOST_SPARSE:
        raise BudgetError(
            f"A is sparse, so a sample would miss its entries, and its {n:,} variables are more than the "
            f"{_MOST_SPARSE:,} that can be solved for. Restrict the problem to the indices that matter."
        )
    form = problem.restrict(np.arange(n), problem.A.matrix())
    if (value := sparse_minimum(form, rng)) is None:
        raise DataError(_UNBOUNDED)
    notes = ["A is sparse, so a sample would miss its entries. All were used."]
    if not form.free.all():
        notes.append("If the problem is not convex, this minimum is a local one.")
    return _estimate(
        problem, value, (value - 1e-7 * abs(value), value + 1e-12 * abs(value)), n, "exact", notes
    )


def _estimate(
    problem: QuadraticProblem,
    value: float,
    interval: tuple[float, float],
    size: int,
    method: str,
    notes: list[str],
) -> Estimate:
    scale = float(problem.n) ** 2
    return Estimate(
        value=float(scale * value),
        interval=(float(scale * interval[0]), float(scale * interval[1])),
        entries_read=sum(term.entries for term in problem.terms),
        bytes_read=sum(term.nbytes for term in problem.terms),
        samples=(size,),
        method=method,
        notes=tuple(notes),
    )
