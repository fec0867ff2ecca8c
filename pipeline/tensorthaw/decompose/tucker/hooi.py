"""Higher-order orthogonal iteration, over one operation of the data: its product with all factors but one."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import DenseBlock
from tensorthaw.decompose.operands.operand import Factors, Operand
from tensorthaw.kernels.algebra.dense import mode_product
from tensorthaw.masks import Masks
from tensorthaw.reconstruction import tucker_values
from tensorthaw.tensor import Tensor

MAX_ITER, TOL = 300, 1e-4
ROUNDING = 1e-14
"""The share of a sum of squares that is lost when another, nearly equal, is taken from it."""
FAINT = 1e-9  # a share of the sum of squares below which that rounding shows
_STALLED_SWEEPS = 3  # with momentum one sweep may gain nothing by chance


@dataclass(frozen=True)
class Fit:
    """A core and orthonormal factors, with their sum of squared errors on the observed entries."""

    core: np.ndarray
    factors: Factors
    error: float = math.nan
    n_iter: int = 0
    passes: int = 1
    converged: bool = True
    masks: Masks = ()
    spare: Factors = ()
    """Directions of each mode in which its factor may gain."""


def sqnorm(data: np.ndarray) -> float:
    flat = data.ravel(order="K")
    return float(flat @ flat)


def unfolded(data: np.ndarray, mode: int) -> np.ndarray:
    """The matrix whose columns are the fibres along `mode`."""
    return np.moveaxis(data, mode, 0).reshape(data.shape[mode], -1)


def expanded(core: np.ndarray, factors: Sequence[np.ndarray | None]) -> np.ndarray:
    """The core multiplied in each mode by its factor. A mode whose factor is None stays as it is."""
    for mode, factor in reversed(list(enumerate(factors))):
        if factor is not None:
            core = mode_product(core, factor.T, mode)
    return core


def leading(matrix: np.ndarray, rank: int) -> np.ndarray:
    """The first `rank` left singular vectors, completed to that many if the matrix has fewer."""
    wide = len(matrix) <= matrix.shape[1]
    values, vectors = np.linalg.eigh(matrix @ matrix.T if wide else matrix.T @ matrix)
    if values[-rank:][0] <= FAINT * values[-1]:
        # A Gram matrix squares the condition number, and would lose the faint directions.
        square = np.transpose(np.linalg.qr(matrix.T, "r")) if wide else matrix
        vectors = np.linalg.svd(square, full_matrices=False)[0][:, :rank]
    elif wide:
        vectors = vectors[:, : -rank - 1 : -1]
    else:
        vectors = matrix @ (vectors[:, : -rank - 1 : -1] / np.sqrt(values[: -rank - 1 : -1]))
        # Their product is within rounding of I, so one Newton step makes them orthonormal.
        vectors = vectors @ (1.5 * np.eye(vectors.shape[1]) - 0.5 * (vectors.T @ vectors))
    if vectors.shape[1] < rank:
        vectors = np.linalg.qr(np.pad(vectors, [(0, 0), (0, rank - vectors.shape[1])]))[0]
    return np.ascontiguousarray(vectors)


def sweep(ttm: Callable[[Factors, int], np.ndarray], factors: Factors) -> tuple[Fit, float]:
    """Replace each factor by the best one given the others, the last mode's first.

    Also returns what the other modes then took off the error. If that is nothing, the last mode's factor is
    still the best too, and no further sweep is needed to show it.
    """
    factors, cores = list(factors), []
    for mode in (len(factors) - 1, *range(len(factors) - 1)):
        partial = ttm(factors, mode)
        factors[mode] = leading(unfolded(partial, mode), factors[mode].shape[1])
        cores.append(mode_product(partial, factors[mode], mode))
    return Fit(cores[-1], factors), sqnorm(cores[-1]) - sqnorm(cores[0])


def fit_complete(x: Tensor, total: float, factors: Factors, max_iter: int, tol: float) -> Fit:
    """Sweep from orthonormal `factors`. `x` has no missing entry, and the sum of squares `total`."""
    operand, checkpoint = (
        Operand(x),
        engine.Checkpoint("Tucker", x.shape, total, factors, max_iter, tol, types=[Fit]),
    )
    fit, settled = checkpoint.load((Fit(np.empty(0), factors), False))
    while fit.n_iter < max_iter and not settled:
        new, gain = sweep(operand.ttm, fit.factors)
        fit = Fit(new.core, new.factors, max(total - sqnorm(new.core), 0.0), fit.n_iter + 1)
        # A sparse tensor's model may explain so little that every gain is small beside the error.
        scale = min(fit.error, total - fit.error) if x.sparse else fit.error
        settled = tol > 0 and gain <= tol * scale + ROUNDING * total
        checkpoint.save((fit, settled))
        engine.report(None if x.small else "Fitting Tucker", fit.n_iter, max_iter)
    fit = replace(fit, passes=1 if x.small else x.ndim * fit.n_iter, converged=settled)
    if fit.error < FAINT * total and not x.sparse:
        return replace(fit, error=observed_error(x, fit))
    return fit


def fit_observed(x: Tensor, fit: Fit, max_iter: int, tol: float) -> Fit:
    """The same for a dense `x` in memory with missing entries, which each sweep takes from the model so far.

    That alone is slow where many are missing, so they come from a step further along the model's path
    (Nesterov's momentum, dropped whenever the error rises).
    """
    checkpoint = engine.Checkpoint("Tucker with gaps", x.shape, fit.factors, max_iter, tol, types=[Fit])
    done, fit, guess, run, errors = checkpoint.load((0, fit, fit, 0, [math.inf] * _STALLED_SWEEPS))
    settled = False
    for n_iter in range(done + 1, max_iter + 1):
        checkpoint.save((n_iter - 1, fit, guess, run, errors))
        whole = filled(x, guess)
        new, total = sweep(Operand(whole).ttm, fit.factors)[0], sqnorm(whole.load())
        error = total - sqnorm(new.core)  # bounds the observed error, and meets it as the sweeps settle
        if error < FAINT * total:
            error = observed_error(x, new)
        if run > 1 and error > errors[-1]:
            guess, run = fit, 0
            continue
        guess, fit, run = combination(new, fit, -run / (run + 3)), new, run + 1
        errors = [*errors[-_STALLED_SWEEPS:], error]
        if settled := bool(tol and errors[-1 - _STALLED_SWEEPS] - error <= tol * error + ROUNDING**2 * total):
            break
    return Fit(fit.core, fit.factors, observed_error(x, fit), n_iter, converged=settled)


def filled(x: Tensor, fit: Fit, step: float = 1.0) -> Tensor:
    """A dense `x` with the model's values for its missing entries, and its errors `step` times as large."""
    return x.resident().apply(functools.partial(_fill, fit, step)).resident()


def combination(first: Fit, second: Fit, share: float) -> Fit:
    """first + share (second - first), as one model of their added ranks."""
    core = np.pad((1 - share) * first.core, [(0, rank) for rank in second.core.shape])
    core[tuple(slice(rank, None) for rank in first.core.shape)] = share * second.core
    return Fit(core, [np.hstack(pair) for pair in zip(first.factors, second.factors, strict=True)])


def values_at(fit: Fit, indices: Sequence[Any]) -> np.ndarray:
    """The model's sub-tensor on an index array or a slice of each mode."""
    return tucker_values(fit.core, [factor[at] for factor, at in zip(fit.factors, indices, strict=True)])


def _fill(fit: Fit, step: float, data: np.ndarray, indices: Sequence[np.ndarray]) -> np.ndarray:
    if not (missing := np.isnan(data)).any() and step == 1:
        return data
    values = values_at(fit, [index.ravel() for index in indices])
    np.copyto(values, data if step == 1 else values + step * (data - values), where=~missing)
    return values


def observed_error(x: Tensor, fit: Fit) -> float:
    """The sum of squared errors on the observed entries of a dense `x`, from a pass."""
    return x.fold(_squared_error, operator.add, fit)


def _squared_error(block: DenseBlock, fit: Fit) -> float:
    if not block.data.size:
        return 0.0
    errors = values_at(fit, block.box)
    errors -= block.data
    errors[np.isnan(errors)] = 0.0
    return sqnorm(errors)
