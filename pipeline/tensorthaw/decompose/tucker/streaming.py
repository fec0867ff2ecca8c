"""HOOI at fixed ranks of a dense tensor beyond memory, with one pass for all modes.

Each mode has a basis wider than its rank. A pass gives, for every mode, the tensor's product with the other
modes' bases. Those products hold many sweeps' worth of the data, and give the next pass its bases.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.tucker.fibres import Pencils, completed
from tensorthaw.decompose.tucker.hooi import ROUNDING, Fit, expanded, fit_complete, leading, sqnorm, unfolded
from tensorthaw.decompose.tucker.hosvd import dense_start, fibre_energies
from tensorthaw.decompose.tucker.projection import GapsError, check_sqnorm, project
from tensorthaw.decompose.tucker.truncation import Spectrum
from tensorthaw.decompose.tucker.widths import basis_widths
from tensorthaw.kernels.algebra.dense import mode_product
from tensorthaw.tensor import Tensor

MAX_PASSES, TOL = 3, 5e-4
_RANDOM = 2  # columns, which let a pass see what lies outside all the others.
_SWEEPS, _SWEEP_TOL = 100, 1e-6  # on a product, which is in memory
_FIBRES = 2**17  # of each mode. A start from m fibres is within about rank / m of the least error.


def fit_streamed(
    x: Tensor, ranks: Sequence[int], generator: np.random.Generator, max_passes: int, tol: float
) -> tuple[Fit, float]:
    """The fit of a tensor with no missing entry, and its sum of squares."""
    widths, pencils = basis_widths(x.shape, ranks), Pencils(x, _FIBRES)
    samples = pencils.draw(dict.fromkeys(pencils.counts, 4 * _FIBRES), generator, partial(_condense, widths))
    if any(np.isnan(it).any() for it in samples.values()):
        raise GapsError
    vectors = [
        leading(samples[k], width) if k in samples else np.zeros((size, 0))
        for k, (size, width) in enumerate(zip(x.shape, widths, strict=True))
    ]
    for passes in range(1, max_passes + 1):
        bases = [_basis(*own, generator) for own in zip(vectors, ranks, widths, strict=True)]
        total, products = project(x, bases, range(x.ndim))
        fit, gain = _best_model(products, bases, ranks, total, generator)
        # While the bases are poor, the model explains so little that every gain is small beside the error.
        settled = tol > 0 and gain <= tol * min(fit.error, total - fit.error) + ROUNDING * total
        if (settled := settled and not _hides_component(products, bases, fit)) or passes == max_passes:
            break
        vectors = [leading(unfolded(it, k), widths[k]) for k, it in enumerate(products)]
    return replace(
        fit, n_iter=passes, passes=passes, converged=bool(settled or gain <= 10 * tol * fit.error)
    ), total


def streamed_sweep(x: Tensor, fit: Fit, generator: np.random.Generator) -> tuple[Fit, float]:
    """A better model from one pass, and the squared error that `fit` has.

    Each basis is a factor, and what the last such pass would add to it.
    """
    ranks = fit.core.shape
    widths, spare = basis_widths(x.shape, ranks), fit.spare or [it[:, :0] for it in fit.factors]
    vectors = [np.hstack(pair) for pair in zip(fit.factors, spare, strict=True)]
    bases = [completed(it[:, :width], width, generator) for it, width in zip(vectors, widths, strict=True)]
    with engine.journalling(None):  # the caller keeps the model, which is all that the next pass needs
        total, products = project(x, bases, range(x.ndim))
    within = [fit.factors[0].T, *(it.T @ basis for it, basis in zip(fit.factors[1:], bases[1:], strict=True))]
    core = expanded(products[0], within)
    spare = [leading(unfolded(it, k), ranks[k]) for k, it in enumerate(products)]
    better = replace(_best_model(products, bases, ranks, total, generator)[0], spare=spare)
    return better, max(total - sqnorm(core), 0.0) + sqnorm(core - fit.core)


def _condense(
    widths: Sequence[int], fibres: np.ndarray, mode: int, generator: np.random.Generator
) -> np.ndarray:
    """Few columns with nearly the leading part of the fibres' Gram matrix, by subspace iteration."""
    if np.isnan(fibres).any():  # for the caller to raise, since a worker would log it as a failure
        return np.full((len(fibres), 1), np.nan)
    if fibres.any():
        with np.errstate(over="ignore", invalid="ignore"):
            check_sqnorm(sqnorm(fibres))
    if fibres.shape[1] <= widths[mode]:
        return fibres
    rows = generator.standard_normal((fibres.shape[1], widths[mode]))
    return fibres @ np.linalg.qr(fibres.T @ np.linalg.qr(fibres @ rows)[0])[0]


def _basis(vectors: np.ndarray, rank: int, width: int, generator: np.random.Generator) -> np.ndarray:
    return completed(vectors[:, : max(rank, width - _RANDOM)], width, generator)


def _best_model(
    products: Sequence[np.ndarray],
    bases: Sequence[np.ndarray],
    ranks: Sequence[int],
    total: float,
    generator: np.random.Generator,
) -> tuple[Fit, float]:
    """The best model with at most one factor outside its basis, and about what the others would gain so."""
    core = np.ascontiguousarray(mode_product(products[0], bases[0], 0))
    inner = _fit_in_memory(core, dense_start(core, fibre_energies(core), ranks, generator))
    factors, gains = [], []
    for k, product in enumerate(products):
        fibres = unfolded(
            expanded(product, [None if j == k else it.T for j, it in enumerate(inner.factors)]), k
        )
        factors.append(leading(fibres, ranks[k]))
        gains.append(max(sqnorm(factors[k].T @ fibres) - sqnorm(inner.core), 0.0))
    free = int(np.argmax(gains))
    best = _fit_in_memory(
        products[free], [factors[k] if k == free else it for k, it in enumerate(inner.factors)]
    )
    factors = [it if k == free else bases[k] @ it for k, it in enumerate(best.factors)]
    return Fit(best.core, factors, max(total - sqnorm(best.core), 0.0)), max(
        sum(gains) - gains[free], gains[free] / 2
    )


def _fit_in_memory(data: np.ndarray, start: Sequence[np.ndarray]) -> Fit:
    with engine.journalling(None):
        return fit_complete(Tensor.of(data), sqnorm(data), start, _SWEEPS, _SWEEP_TOL)


def _hides_component(products: Sequence[np.ndarray], bases: Sequence[np.ndarray], fit: Fit) -> bool:
    """Whether something that all bases miss could outweigh the model's weakest component.

    A product sees only a chance share of such a thing, so no sweep would take it in yet.
    """
    for k, (product, basis) in enumerate(zip(products, bases, strict=True)):
        fibres = unfolded(product, k)
        seen = math.prod(it.shape[1] / len(it) for j, it in enumerate(bases) if j != k)
        outside = Spectrum(fibres - basis @ (basis.T @ fibres)).values[0] / seen
        if min(outside, fit.error) > Spectrum(unfolded(fit.core, k)).values[-1] + ROUNDING * sqnorm(fit.core):
            return True
    return False
