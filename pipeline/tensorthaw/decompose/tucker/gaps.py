"""Compression to an error of a tensor with missing entries, which are filled with a model's values.

The error on the observed entries is at most that on the filled tensor, whatever it is filled with.
"""

from __future__ import annotations

import math
import operator
from dataclasses import replace
from functools import partial

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.tucker.crosses import draw_crosses, extended
from tensorthaw.decompose.tucker.hooi import (
    Fit,
    expanded,
    filled,
    fit_observed,
    observed_error,
    sqnorm,
)
from tensorthaw.decompose.tucker.imputation import imputed
from tensorthaw.decompose.tucker.projection import check_sqnorm
from tensorthaw.decompose.tucker.survey import Survey, masked_difference
from tensorthaw.decompose.tucker.to_error import WHOLE, Projection, Target, find_projection
from tensorthaw.decompose.tucker.truncation import parameters, truncate
from tensorthaw.tensor import Tensor

_SETTLED = 0.02  # of the allowed error, or of the model's size
_MAX_ROUNDS = 20  # at the target itself
_ATTEMPTS, _REFILLS = 2, 4
_HUB_ERROR = 1.3  # of the target
_ERROR = operator.attrgetter("error")
_SWEEPS, _TOL = 10, 1e-2
_LAST_SWEEPS, _LAST_TOL = 100, 1e-3


def compress_with_gaps(x: Tensor, target: Target, generator: np.random.Generator) -> tuple[Survey, Fit]:
    """The smallest model found whose error on the observed entries is within the target."""
    thorough = x.small and x.size <= WHOLE
    survey = Survey.of(x, () if thorough else draw_crosses(x.shape, [1] * x.ndim, generator))
    allowed, fit, passes = target.allowed(check_sqnorm(survey.total)), survey.additive, 1
    if survey.scattered or target.faint:
        share = (x.size - survey.observed if thorough and target.faint else survey.scattered) / x.size
        # A model can't be held to less than the error of the filling, or it would fit that. So both fall.
        step, fit = min((1 + share) / 2, 3 * share), replace(fit, error=survey.spread)
        if step * survey.spread > allowed and not thorough and np.nan_to_num(survey.samples[0]).any():
            fit, passes = min(fit, _from_hub(x, survey, target, generator), key=_ERROR), 2
        fit = _alternate(x, survey, replace(fit, passes=passes), step, target, generator)
    else:
        fit = _compress_filled(x, survey, fit, allowed, generator)
        fit = replace(fit, passes=1 + fit.passes)
    return survey, fit


def _from_hub(x: Tensor, survey: Survey, target: Target, generator: np.random.Generator) -> Fit:
    """A first filling that spares the rounds far above the target, and from a pass its error."""
    looser = Target(_HUB_ERROR * target.error)
    with engine.journalling(None):
        _, hub = compress_with_gaps(Tensor.of(survey.samples[0]), looser, generator)
    return replace(fit := extended(hub, survey), error=observed_error(x, fit))


def _alternate(
    x: Tensor, survey: Survey, fit: Fit, step: float, target: Target, generator: np.random.Generator
) -> Fit:
    """Fill and compress in turn, each time to `step` times the error before, until that is the target."""
    thorough, allowed = x.small and x.size <= WHOLE, target.allowed(survey.total)
    level, best, rounds, passes = step * fit.error, None, 0, fit.passes
    while rounds < _MAX_ROUNDS:
        whole = fit = _compress_filled(x, survey, fit, max(level, allowed), generator)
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
    if thorough and survey.scattered and not survey.masks:  # under a mask, all of them would run
        best = min(fit_observed(x, best, _LAST_SWEEPS, _LAST_TOL), best, key=_ERROR)
    return replace(best, passes=passes, converged=True)


def _size(x: Tensor, fit: Fit) -> int:
    return parameters(x.shape, fit.core.shape)


def _compress_filled(
    x: Tensor, survey: Survey, first: Fit, allowed: float, generator: np.random.Generator
) -> Fit:
    """The smallest model found of `x` as `first` fills it, within the squared error `allowed`.

    Masked cells count for nothing, and their part of a model's error is known without reading. A projection
    along the mask's steady mode has the same mask, so it can be filled again in memory.
    """
    # The filled tensor's sum of squares isn't known before its pass. It is about that of the mean entry's.
    own = Target(math.sqrt(allowed * survey.observed / x.size / survey.total), allowed)
    if not survey.masks or own.faint:
        return find_projection(filled(x, first), own, generator).smallest(own)
    mode = survey.steady_mode
    others = [k for k in range(x.ndim) if k != mode]
    found = find_projection(filled(x, first), own, generator, x.small, others)
    if mode is not None and all(found.bases[k] is None for k in others):
        fit = _refilled(found, survey.masked_fibres(mode), own)
        error = max(fit.error - masked_difference(fit, first, survey.masks), 0.0)
        return replace(fit, error=error)
    wide = found.narrowed(own)

    def attempt(spent: float) -> tuple[Fit, float]:
        """The model within `spent` on the filled tensor, and the share of its error that is observed."""
        fit = truncate(wide, spent)
        error = max(fit.error - masked_difference(fit, first, survey.masks), 0.0)
        return replace(fit, error=error), error / fit.error if error else 1.0

    best, share = attempt(own.allowed(found.total))
    # What falls on masked cells may be spent again, if the observed error then stays within the target.
    for _ in range(_ATTEMPTS):
        if share > 1 - _SETTLED:
            break
        fit, share = attempt((1 - _SETTLED) * allowed / share)
        if fit.error <= allowed:
            return min(best, fit, key=partial(_size, x))
    return best


def _refilled(found: Projection, masked: np.ndarray, target: Target) -> Fit:
    """The smallest model found whatever the `masked` fibres hold. Its error is of them as they are now."""
    spare, sizes = target.allowed(found.total) - found.leak, [math.inf]
    data = imputed(np.where(masked, np.nan, found.core), spare, max(found.core.shape), found.core)
    for _ in range(_REFILLS):
        fit = replace(found, core=data).smallest(target)
        within = [
            it if basis is None else basis.T @ it for it, basis in zip(fit.factors, found.bases, strict=True)
        ]
        values = expanded(fit.core, within)
        sizes.append(parameters(list(map(len, fit.factors)), fit.core.shape))
        if sizes[-1] > (1 - _SETTLED) * sizes[-2]:
            break
        np.copyto(data, values, where=masked)
    values -= found.core
    return replace(fit, error=found.leak + sqnorm(values))
