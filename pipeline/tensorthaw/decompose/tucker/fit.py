"""The Tucker decomposition of any tensor: dense or sparse, whole or with gaps, in memory or in blocks."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.operands.operand import compact
from tensorthaw.decompose.tucker import hosvd as starts
from tensorthaw.decompose.tucker import streaming
from tensorthaw.decompose.tucker.gaps import compress_with_gaps
from tensorthaw.decompose.tucker.hooi import (
    MAX_ITER,
    TOL,
    Fit,
    fit_complete,
    observed_error,
)
from tensorthaw.decompose.tucker.imputation import fit_with_gaps
from tensorthaw.decompose.tucker.projection import ExtremeValuesError, GapsError, check_sqnorm
from tensorthaw.decompose.tucker.streaming_gaps import fit_streamed_with_gaps
from tensorthaw.decompose.tucker.survey import Survey
from tensorthaw.decompose.tucker.to_error import FAINT, WHOLE, Projection, Target, find_projection
from tensorthaw.decompose.tucker.truncation import parameters
from tensorthaw.errors import MAX_ITERATIONS, ConfigError, DataError, whole_number
from tensorthaw.formatting import describe
from tensorthaw.model import TuckerModel
from tensorthaw.source import Memory
from tensorthaw.tensor import Tensor

Ranks = int | Sequence[int]
_LEAST_TARGETS = {np.dtype(np.float32): 1e-6, np.dtype(np.float64): 1e-12}
_ROUNDINGS = 3  # units in the last place: the most that storing a model and reading it back add to its error


class Solution(NamedTuple):
    """A fit on the occupied slices, with the sum of squares and the number of the observed entries."""

    fit: Fit
    total: float
    observed: int


def tucker(
    x: Tensor,
    ranks: Ranks | None = None,
    *,
    target_error: float | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    seed: int = 0,
) -> TuckerModel:
    """The Tucker decomposition: at given ranks, or the smallest within a given error.

    Parameters
    ----------
    x : Tensor, array or path
        Dense or sparse, with two modes or more. In a dense tensor, NaN means missing.
    ranks : int or sequence of int, optional
        The core's shape: one number for all modes, or one for each.
    target_error : float, optional
        Instead of `ranks`: a limit on |X - model| / |X|, such as 0.01. It is of `x` as it is given, after any
        preprocessing, and of the observed entries. If no model within it is smaller than `x`, that is a
        DataError.
    max_iter : int, optional
        With `ranks`, the limit on sweeps of higher-order orthogonal iteration (HOOI): by default 300, or 3
        for a dense tensor beyond memory, where each is a pass. With missing entries that is 20.
    tol : float, optional
        With `ranks`, stop at a sweep that gains less than this share of the squared error: by default 1e-4,
        or 5e-4 for those passes, or 3e-3 with missing entries. 0 runs all `max_iter`.
    seed : int
        For the samples and the random start.

    Returns
    -------
    TuckerModel
        A core and orthonormal factors in the data's precision, with their `relative_error` and `compression`.

    References
    ----------
    De Lathauwer, De Moor and Vandewalle (2000). On the best rank-1 and rank-(R1, R2, ..., RN) approximation
    of higher-order tensors. SIAM Journal on Matrix Analysis and Applications 21(4).

    Examples
    --------
    >>> x = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).normal(size=(3, 8, 2)))
    >>> round(tt.tucker(x, 2).fit, 6)
    1.0
    >>> model = tt.tucker(x, target_error=0.01)
    >>> model.ranks, round(model.compression, 1)
    ((2, 2, 2), 9.1)
    """
    model = fit_model(x, ranks, target_error, max_iter, tol, seed)
    if target_error is not None and model.compression <= 1:
        raise _no_smaller(
            target_error,
            f"the smallest found, of the ranks {describe(model.ranks)}, takes "
            f"{1 / model.compression:.2f} times its {model.data_bytes:,} bytes",
        )
    return model


def fit_model(
    x: Tensor,
    ranks: Ranks | None,
    target_error: float | None,
    max_iter: int | None = None,
    tol: float | None = None,
    seed: int = 0,
) -> TuckerModel:
    """What `tucker` gives, even if it is larger than the data."""
    dtype, data_bytes = stored_type(x)
    if (ranks is None) == (target_error is None):
        raise ConfigError("Give either ranks, such as (10, 10, 5), or a target_error, such as 0.01.")
    if ranks is None:
        checked_ranks(x, 1)
        if max_iter is not None or tol is not None:
            raise ConfigError(
                "max_iter and tol are for a fit at given ranks. Leave them out with target_error."
            )
        method = partial(solve_to_error, target=_checked_target(target_error, dtype), limit=data_bytes)
    else:
        if max_iter is not None:
            whole_number("max_iter", max_iter, most=MAX_ITERATIONS)
        if tol is not None and (not isinstance(tol, numbers.Real) or not 0 <= tol < 1):
            raise ConfigError(f"tol is {tol!r}, but must be at least 0 and below 1.")
        method = partial(solve, ranks=checked_ranks(x, ranks), max_iter=max_iter, tol=tol)
    x, divisor, generator = x.resident(), 1.0, engine.generator(seed, "tucker")
    try:
        fit, total, count = method(x, generator=generator)
    except ExtremeValuesError:
        scaled, divisor = x.within_range()
        fit, total, count = method(scaled, generator=generator) if x.nnz else (Fit(np.empty(0), []), 0, 0)
    if total == 0:
        raise DataError("The tensor has no non-zero entry, so there is nothing to fit.")
    if dtype == np.float32 and np.abs(fit.core).max() * divisor > np.finfo(dtype).max:
        dtype = np.dtype(np.float64)  # the core's entries are sums of many
    fit = _fix_signs(fit)
    return TuckerModel(
        x.axes,
        x.occupied,
        tuple(factor.astype(dtype) for factor in fit.factors),
        (fit.core * divisor).astype(dtype),
        float(fit.error / count) * divisor * divisor,
        1 - math.sqrt(fit.error / total),
        fit.n_iter,
        converged=bool(fit.converged),
        passes=1 if x.small else fit.passes,
        data_bytes=data_bytes,
        target_error=None if target_error is None else float(target_error),
        preprocessing=x.preprocessing,
        metadata=x.metadata,
        masks=fit.masks,
    )


def _no_smaller(target_error: float, reason: str) -> DataError:
    return DataError(
        f"No Tucker model within an error of {100 * target_error:.4g}% is smaller than the data: {reason}. "
        "Allow a larger error, or keep the data as it is."
    )


def stored_type(x: Tensor) -> tuple[np.dtype, int]:
    """The type of a model of `x`, and the bytes of `x`."""
    if x.sparse:
        return np.dtype(np.float64), x.source.nbytes
    dtype = (
        x.source.blocks[0].to_dense().dtype
        if isinstance(x.source, Memory)
        else getattr(x.source, "dtype", float)
    )
    return np.result_type(dtype, np.float32), x.size * np.dtype(dtype).itemsize


def _checked_target(error: object, dtype: np.dtype) -> Target:
    if isinstance(error, bool) or not isinstance(error, numbers.Real) or not 0 < float(error) < 1:
        raise ConfigError(f"target_error is {error!r}, but must lie between 0 and 1, such as 0.01 for 1%.")
    if float(error) < _LEAST_TARGETS[dtype]:
        raise ConfigError(
            f"target_error is {error!r}, but a model in {dtype} can be held to no less than "
            f"{_LEAST_TARGETS[dtype]:g}."
        )
    # Products round too, and more than storing does in double precision.
    return Target(float(error) - max(_ROUNDINGS * float(np.finfo(dtype).eps), 1e-13))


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
    max_iter: int | None = None,
    tol: float | None = None,
) -> Solution:
    """At those ranks."""
    limits = max_iter or MAX_ITER, TOL if tol is None else tol
    with engine.serial_blas:
        if x.sparse:
            data, total = compact(x), check_sqnorm(x.summary.sqnorm)
            _check_fits(data, ranks)
            start = starts.sparse_start(data, ranks, generator)
            return Solution(fit_complete(data, total, start, *limits), total, x.size)
        _check_fits(x, ranks)
        if x.small:
            x = Tensor.of(np.ascontiguousarray(x.block().to_dense()), x.axes)
        try:
            return Solution(*_solve_complete(x, ranks, generator, max_iter, tol), x.size)
        except GapsError:
            pass
        if x.small:
            survey = Survey.of(x)
            fit = fit_with_gaps(x, survey, ranks, generator, *limits)
        else:
            survey, fit = fit_streamed_with_gaps(x, ranks, generator, max_iter, tol)
        return Solution(replace(fit, masks=survey.masks), survey.total, survey.observed)


def _solve_complete(
    x: Tensor, ranks: Sequence[int], generator: np.random.Generator, max_iter: int | None, tol: float | None
) -> tuple[Fit, float]:
    if not x.small:
        limits = max_iter or streaming.MAX_PASSES, streaming.TOL if tol is None else tol
        return streaming.fit_streamed(x, ranks, generator, *limits)
    energies = starts.fibre_energies(values := x.load())
    # A finite sum rules out gaps and infinities, for less than the summary's pass would cost.
    if (total := float(energies.sum())) or values.any():
        check_sqnorm(total)
    start = starts.dense_start(values, energies, ranks, generator)
    return fit_complete(x, total, start, max_iter or MAX_ITER, TOL if tol is None else tol), total


def solve_to_error(x: Tensor, target: Target, limit: int, generator: np.random.Generator) -> Solution:
    """Within the target. A sparse tensor's search ends once the model has `limit` bytes."""
    with engine.serial_blas:
        if x.sparse:
            return _sparse_to_error(x, target, limit, generator)
        try:
            found = find_projection(x, target, generator)
        except GapsError:
            survey, fit = compress_with_gaps(x, target, generator)
            return Solution(replace(fit, masks=survey.masks), survey.total, survey.observed)
        fit = found.smallest(target)
        if target.faint or (fit.error < FAINT * found.total and x.small and x.size <= WHOLE):
            fit = replace(fit, error=observed_error(x, _as_stored(fit, x)), passes=fit.passes + 1)
        return Solution(fit, found.total, x.size)


def _as_stored(fit: Fit, x: Tensor) -> Fit:
    dtype = stored_type(x)[0]
    with np.errstate(over="ignore"):
        core = fit.core.astype(dtype)
    return Fit(core, [it.astype(dtype) for it in fit.factors]) if np.isfinite(core).all() else fit


def _sparse_to_error(x: Tensor, target: Target, limit: int, generator: np.random.Generator) -> Solution:
    """HOOI at doubling ranks until it is within the target, and then the smallest part of that."""
    shape, rank, passes = compact(x).shape, 2, 0
    if target.faint:
        raise ConfigError(f"The target_error of a sparse tensor must be above {math.sqrt(FAINT):g}.")
    while True:
        ranks = [min(rank, size) for size in shape]
        fit, total, _ = solve(x, ranks, generator, tol=10 * TOL)
        passes, rank = passes + fit.passes, 2 * rank
        if fit.error <= target.allowed(total):
            best = Projection(fit.core, fit.factors, total, fit.error, passes).smallest(target)
            return Solution(best, total, x.size)
        if 8 * parameters(shape, ranks) >= limit:
            reason = (
                f"the ranks {describe(tuple(ranks))} take more than its non-zeros do, and leave an error of"
            )
            raise _no_smaller(target.error, f"{reason} {math.sqrt(fit.error / total):.1%}")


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
    return replace(fit, core=fit.core * math.prod(np.ix_(*signs)), factors=factors)
