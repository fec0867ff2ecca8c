"""Compression to an error of a tensor with missing entries, which are filled with a model's values.

The error on the observed entries is at most that on the filled tensor, whatever it is filled with.
"""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tensorthaw.blocks import DenseBlock
from tensorthaw.decompose.tucker.hooi import (
    Fit,
    combination,
    filled,
    fit_observed,
    observed_error,
    sqnorm,
    values_at,
)
from tensorthaw.decompose.tucker.projection import check_sqnorm
from tensorthaw.decompose.tucker.to_error import WHOLE, Projection, Target, find_projection
from tensorthaw.decompose.tucker.truncation import parameters, truncate
from tensorthaw.errors import DataError
from tensorthaw.grid import ranges
from tensorthaw.masks import Gaps, Masks, Pieces, masked_at
from tensorthaw.reconstruction import Evaluated
from tensorthaw.tensor import Tensor

_SETTLED = 0.02  # of the allowed error, or of the model's size
_MAX_ROUNDS = 20  # at the target itself
_ATTEMPTS = 2
_SWEEPS, _TOL = 10, 1e-2
_LAST_SWEEPS, _LAST_TOL = 100, 1e-3


@dataclass(frozen=True)
class Survey:
    """What one pass tells of a tensor with missing entries."""

    total: float
    """The sum of squares of the `observed` entries, and `spread` that about their mean."""
    spread: float
    observed: int
    masks: Masks
    scattered: int
    additive: Fit
    """The mean plus an effect of each slice: a smooth first filling."""

    @classmethod
    def of(cls, x: Tensor) -> Survey:
        gaps, total, *sums = x.fold(_survey_block, lambda a, b: list(map(operator.add, a, b)), x.time_mode)
        if not (observed := x.size - gaps.count):
            raise DataError("Every entry is missing, so there is nothing to fit.")
        if total or x.nnz:
            check_sqnorm(total)
        sums = [it.assemble([size]) for it, size in zip(sums, x.shape, strict=True)]
        mean, factors = sums[0].sum() / observed, []
        core = np.zeros((2,) * x.ndim)
        core.flat[0] = mean
        for k, size in enumerate(x.shape):
            counts = x.size // size - gaps.slices.get(k, Pieces()).assemble([size])
            factors.append(np.stack([np.ones(size), (sums[k] - counts * mean) / np.maximum(counts, 1)], 1))
            core[tuple(int(j == k) for j in range(x.ndim))] = 1
        spread = max(total - observed * mean**2, 0.0)
        masks, scattered = gaps.masks(x.shape)
        return cls(total, spread, observed, masks, scattered, Fit(core, factors))


def _survey_block(block: DenseBlock, time_mode: int | None) -> list[object]:
    values, modes = np.where(np.isnan(block.data), np.float64(0), block.data), range(block.data.ndim)
    with np.errstate(over="ignore", invalid="ignore"):
        sums = [Pieces({(block.origin[k],): values.sum(tuple(j for j in modes if j != k))}) for k in modes]
        return [Gaps.of(block, time_mode), sqnorm(values), *sums]


def compress_with_gaps(x: Tensor, survey: Survey, target: Target, generator: np.random.Generator) -> Fit:
    """The smallest model found whose error on the observed entries is within the target."""
    check_sqnorm(survey.total)
    thorough = x.small and x.size <= WHOLE
    if not survey.scattered and not thorough and not target.faint:
        return _fill_once(x, survey, target, generator)
    allowed, fit, passes = target.allowed(survey.total), survey.additive, 1
    share = (x.size - survey.observed if thorough else survey.scattered) / x.size
    # A model can't be held to less than the error of the filling, or it would fit that. So both fall.
    step = min((1 + share) / 2, 3 * share)
    level, best, rounds = step * survey.spread, None, 0
    while rounds < _MAX_ROUNDS:
        found, own = _project_filled(x, fit, survey, max(level, allowed), generator, True)
        whole = fit = found.smallest(own)
        if thorough and survey.scattered:
            fit = fit_observed(x, fit, _SWEEPS, _TOL)
        else:
            fit = replace(fit, error=observed_error(x, fit))
        passes, rounds = passes + whole.passes + 1, rounds + (level <= allowed)
        if level <= allowed:
            smaller = best is None or _size(x, fit) < (1 - _SETTLED) * _size(x, best)
            best = min(fit, best or fit, key=partial(_size, x))
            if not smaller or (not thorough and whole.error - fit.error <= _SETTLED * allowed):
                break
        level = step * min(fit.error, level)
    assert best is not None
    if thorough and survey.scattered:
        best = min(fit_observed(x, best, _LAST_SWEEPS, _LAST_TOL), best, key=operator.attrgetter("error"))
    return replace(best, passes=passes, converged=True)


def _size(x: Tensor, fit: Fit) -> int:
    return parameters(x.shape, fit.core.shape)


def _project_filled(
    x: Tensor, fit: Fit, survey: Survey, allowed: float, generator: np.random.Generator, sampled: bool
) -> tuple[Projection, Target]:
    """A projection of `x` filled by `fit`, and the target that stands for the squared error `allowed`."""
    # The filled tensor's sum of squares isn't known before its pass. It is about that of the mean entry's.
    total = survey.total * x.size / survey.observed
    target = Target(math.sqrt(allowed / total), allowed)
    return find_projection(filled(x, fit), target, generator, sampled), target


def _fill_once(x: Tensor, survey: Survey, target: Target, generator: np.random.Generator) -> Fit:
    """Where all missing entries are masked, their part of a model's error is known without reading."""
    allowed = target.allowed(survey.total)
    found, own = _project_filled(x, survey.additive, survey, allowed, generator, x.small)
    wide = found.narrowed(own)

    def attempt(spent: float) -> tuple[Fit, float]:
        """The model within `spent` on the filled tensor, and the share of its error that is observed."""
        fit = truncate(wide, spent)
        error = max(fit.error - _masked_difference(fit, survey.additive, survey.masks), 0.0)
        return replace(fit, error=error, passes=1 + fit.passes), error / fit.error if error else 1.0

    best, share = attempt(own.allowed(found.total))
    # What falls on masked cells may be spent again, if the observed error then stays within the target.
    for _ in range(_ATTEMPTS):
        if share > 1 - _SETTLED:
            break
        fit, share = attempt((1 - _SETTLED) * allowed / share)
        if fit.error <= allowed:
            return min(best, fit, key=partial(_size, x))
    return best


def _masked_difference(first: Fit, second: Fit, masks: Masks) -> float:
    """The sum of squares of two models' difference over the masked cells."""
    both = combination(first, replace(second, core=-second.core), 0.5)
    # Along a mode in which no mask varies, only the factor's Gram matrix counts.
    factors = [
        np.asarray(np.linalg.qr(factor, "r")) if all(mask.shape[k] == 1 for mask in masks) else factor
        for k, factor in enumerate(both.factors)
    ]
    values = partial(values_at, Fit(2 * both.core, factors))
    source = Evaluated(list(map(len, factors)), np.dtype(float), values)
    return source.fold(_masked_sqnorm, operator.add, masks)


def _masked_sqnorm(block: DenseBlock, masks: Masks) -> float:
    return sqnorm(block.data * masked_at(masks, ranges(block.box)))
