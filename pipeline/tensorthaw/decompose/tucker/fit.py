"""The Tucker decomposition of any tensor: dense or sparse, whole or with gaps, in memory or in blocks."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Sequence

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.operands.operand import Operand, compact
from tensorthaw.decompose.tucker import hosvd as starts
from tensorthaw.decompose.tucker.hooi import Fit, expanded, fit_complete, fit_observed, sweep
from tensorthaw.errors import MAX_ITERATIONS, ConfigError, DataError, whole_number
from tensorthaw.formatting import describe
from tensorthaw.model import TuckerModel
from tensorthaw.tensor import Tensor

MAX_ITER, TOL = 300, 1e-4
Ranks = int | Sequence[int]
_LEAST_SQNORM, _MOST_SQNORM = 1e-100, 1e100


class _ExtremeValuesError(DataError):
    """The squares of the values would overflow or vanish."""


def tucker(
    x: Tensor, ranks: Ranks, *, max_iter: int = MAX_ITER, tol: float = TOL, seed: int = 0
) -> TuckerModel:
    """The Tucker decomposition, by higher-order orthogonal iteration (HOOI).

    Parameters
    ----------
    x : Tensor, array or path
        Dense or sparse, with two modes or more. In a dense tensor, NaN means missing.
    ranks : int or sequence of int
        The core's shape: one number for all modes, or one for each.
    max_iter : int
        The limit on sweeps.
    tol : float
        Stop at a sweep that gains less than this share of the squared error. 0 runs all `max_iter`.
    seed : int
        For the start, which is a randomised higher-order SVD.

    Returns
    -------
    TuckerModel
        The core and the orthonormal factors of least squared error on the observed entries.

    References
    ----------
    De Lathauwer, De Moor and Vandewalle (2000). On the best rank-1 and rank-(R1, R2, ..., RN) approximation
    of higher-order tensors. SIAM Journal on Matrix Analysis and Applications 21(4).

    Examples
    --------
    >>> x = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).normal(size=(3, 8, 2)))
    >>> round(tt.tucker(x, 2).fit, 6)
    1.0
    """
    ranks = checked_ranks(x, ranks)
    whole_number("max_iter", max_iter, most=MAX_ITERATIONS)
    if not isinstance(tol, numbers.Real) or not 0 <= tol < 1:
        raise ConfigError(f"tol is {tol!r}, but must be at least 0 and below 1.")
    x, divisor, generator = x.resident(), 1.0, engine.generator(seed, "tucker")
    try:
        fit, total, count = solve(x, ranks, generator, max_iter, tol)
    except _ExtremeValuesError:
        scaled, divisor = x.within_range()
        fit, total, count = solve(scaled, ranks, generator, max_iter, tol)
    if total == 0:
        raise DataError("The tensor has no non-zero entry, so there is nothing to fit.")
    fit = _fix_signs(fit)
    quality = 1 - math.sqrt(fit.error / total)
    core, residual = fit.core * divisor, fit.error / count * divisor * divisor
    return TuckerModel(x.axes, x.occupied, tuple(fit.factors), core, residual, quality, fit.n_iter)


def checked_ranks(x: Tensor, ranks: Ranks, name: str = "ranks", clip: bool = False) -> tuple[int, ...]:
    """A rank a mode, from as many numbers or from one. With `clip`, none is an error for being too large."""
    if x.ndim < 2:
        raise DataError(f"A decomposition needs at least two modes, but this tensor has {x.ndim}.")
    given = np.asarray(ranks, object).tolist()
    if not isinstance(given, list):
        given = [given] * x.ndim
    if len(given) != x.ndim:
        raise ConfigError(
            f"{name} has {len(given)} numbers, but needs one for each mode: {', '.join(x.dims)}."
        )
    checked = []
    for rank, dim, size in zip(given, x.dims, x.shape, strict=True):
        checked.append(min(whole_number(f'In {name}, the rank of "{dim}"', rank), size))
        if rank > size and not clip:
            raise ConfigError(f'The rank of "{dim}" is {rank}, but can be at most its {size:,} slices.')
    return tuple(checked)


def solve(
    x: Tensor,
    ranks: Sequence[int],
    generator: np.random.Generator,
    max_iter: int = MAX_ITER,
    tol: float = TOL,
) -> tuple[Fit, float, int]:
    """The fit on the occupied slices, and the sum of squares and the number of the observed entries."""
    with engine.serial_blas:
        if x.sparse:
            data = compact(x)
            _check_range(x)
            _check_fits(data, ranks)
            start = starts.sparse_start(data, ranks, generator)
            return fit_complete(data, x.summary.sqnorm, start, max_iter, tol), x.summary.sqnorm, x.size
        _check_fits(x, ranks)
        if x.small:
            values = np.ascontiguousarray(x.block().to_dense())
            x, energies = Tensor.of(values), starts.fibre_energies(values)
            # A finite sum rules out gaps and infinities, for less than the summary's pass would cost.
            if _LEAST_SQNORM < (total := float(energies.sum())) < _MOST_SQNORM:
                start = starts.dense_start(values, energies, ranks, generator)
                return fit_complete(x, total, start, max_iter, tol), total, x.size
        _check_range(x)
        total, count = x.summary.sqnorm, x.size - x.summary.missing
        if count == x.size:
            return (
                fit_complete(x, total, starts.sampled_start(x, ranks, generator), max_iter, tol),
                total,
                count,
            )
        if count == 0:
            raise DataError("Every entry is missing, so there is nothing to fit.")
        return fit_observed(x, _fit_of_mean_filled(x, ranks, generator), max_iter, tol), total, count


def _fit_of_mean_filled(x: Tensor, ranks: Sequence[int], generator: np.random.Generator) -> Fit:
    mean = x.sum() / (x.size - x.summary.missing)
    whole = x.apply(lambda values, _: np.where(np.isnan(values), mean, values)).resident()
    if whole.small:
        return solve(whole, ranks, generator, max_iter=1)[0]
    return sweep(Operand(whole).ttm, starts.sampled_start(x, ranks, generator))[0]


def _check_range(x: Tensor) -> None:
    if x.nnz and not _LEAST_SQNORM < x.summary.sqnorm < _MOST_SQNORM:
        raise _ExtremeValuesError("The values are too large or too small to square. Change their unit.")


def _check_fits(x: Tensor, ranks: Sequence[int]) -> None:
    for rank, dim, size in zip(ranks, x.dims, x.shape, strict=True):
        if rank > size:
            raise ConfigError(f'The rank of "{dim}" is {rank}, but only {size:,} of its slices hold data.')
    widest = max(size * math.prod(ranks) // rank for rank, size in zip(ranks, x.shape, strict=True))
    engine.check_memory(16 * widest, f"A Tucker model of the ranks {describe(tuple(ranks))}")


def _fix_signs(fit: Fit) -> Fit:
    """The same model with the largest entry of each column positive."""
    signs = [np.sign(factor[np.abs(factor).argmax(axis=0), range(factor.shape[1])]) for factor in fit.factors]
    factors = [factor * sign for factor, sign in zip(fit.factors, signs, strict=True)]
    return dataclasses.replace(fit, core=expanded(fit.core, list(map(np.diag, signs))), factors=factors)
