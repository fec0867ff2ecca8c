"""The residual at every rank up to a fit's, from that one fit: a smaller model is a corner of its core."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tensorthaw.decompose.tucker.fit import solve
from tensorthaw.decompose.tucker.hooi import ROUNDING, Fit, filled, fit_complete, fit_observed, sqnorm
from tensorthaw.estimate.tucker.bias import free_entries, halves, unfitted_share
from tensorthaw.estimate.tucker.design import ModeSample
from tensorthaw.tensor import Tensor

_SWEEPS = 2
_GRAM_ENTRIES = 2**22
_LEVEL_STEP, _LEVEL_SWEEPS, _LEVEL_TOL = 1.4, 40, 1e-3


def rank_mesh(max_ranks: Sequence[int]) -> list[np.ndarray]:
    """Each mode's ranks from 1, shaped to broadcast against the others'."""
    return list(np.ix_(*(np.arange(1, rank + 1) for rank in max_ranks)))


def corner_errors(fit: Fit) -> np.ndarray:
    """The squared error of each corner of the core."""
    kept = functools.reduce(np.cumsum, range(fit.core.ndim), np.square(fit.core))
    return _errors(fit, kept)


def rotated_errors(fit: Fit) -> np.ndarray:
    """The same, but lower: with one mode's factor, whichever gains most, rotated for the others' ranks.

    That gains most where those are low, so a large core has it only there.
    """
    kept = functools.reduce(np.cumsum, range(fit.core.ndim), np.square(fit.core))
    for mode, rank in enumerate(fit.core.shape):
        low = (slice(max(int((_GRAM_ENTRIES / rank**2) ** (1 / (fit.core.ndim - 1))), 1)),) * (
            fit.core.ndim - 1
        )
        fibres, so_far = np.moveaxis(fit.core, mode, -1)[low], np.moveaxis(kept, mode, -1)[low]
        grams = fibres[..., None] * fibres[..., None, :]
        for other in range(fit.core.ndim - 1):
            np.cumsum(grams, other, out=grams)
        np.maximum(so_far, np.cumsum(np.linalg.eigvalsh(grams)[..., ::-1], -1), out=so_far)
    return _errors(fit, functools.reduce(np.maximum.accumulate, range(kept.ndim), kept))


def _errors(fit: Fit, kept: np.ndarray) -> np.ndarray:
    return fit.error + np.maximum(kept.max() - kept, 0)


def fit_grid(
    data: np.ndarray, max_ranks: Sequence[int], generator: np.random.Generator
) -> tuple[np.ndarray, Fit, np.ndarray]:
    """The squared errors at every rank; the largest model; and `data` with its missing entries imputed."""
    sample = Tensor.of(data)
    if not math.isnan(sqnorm(data)):
        fit = solve(sample, max_ranks, generator, _SWEEPS)[0]
        return rotated_errors(fit), fit, data
    # Whatever is imputed, the errors bound those on the observed entries, and closely at ranks near
    # the imputation's own. So entries are imputed at rising ranks, and each rank keeps its least error.
    errors, level = np.full(max_ranks, np.inf), 1
    model = solve(sample, [1] * data.ndim, generator, _LEVEL_SWEEPS, _LEVEL_TOL)[0]
    while True:
        whole = filled(sample, model)
        fit = solve(whole, max_ranks, generator, _SWEEPS)[0]
        errors = np.minimum(errors, rotated_errors(fit))
        if level >= max(max_ranks):
            return errors, fit, whole.load()
        level = math.ceil(level * _LEVEL_STEP)
        corner = Fit(fit.core[(slice(level),) * data.ndim], [factor[:, :level] for factor in fit.factors])
        model = fit_observed(sample, corner, _LEVEL_SWEEPS, _LEVEL_TOL)


def correct_bias(
    errors: np.ndarray,
    fit: Fit,
    data: np.ndarray,
    whole: np.ndarray,
    draws: Sequence[ModeSample],
    shape: Sequence[int],
) -> np.ndarray:
    """The whole tensor's residuals from the sample's `errors`, as `bias.fit_sample` finds one of them."""
    ranks, floor = rank_mesh(errors.shape), ROUNDING * sqnorm(fit.core) / data.size or np.finfo(float).tiny
    seen = ~np.isnan(data)
    free, correction = free_entries(seen, ranks), np.zeros(errors.shape)
    noise = np.maximum(corner_errors(fit) / free, floor)
    for mode, draw in enumerate(draws):
        for stage in draw.stages:
            half_errors = half_free = np.zeros(errors.shape)
            for kept, start in halves(fit, mode, stage):
                half = np.compress(kept, whole, mode)
                refit = fit_complete(Tensor.of(half), sqnorm(half), start.factors, 1, 0)
                short = [(0, a - b) for a, b in zip(errors.shape, refit.core.shape, strict=True)]
                half_errors = half_errors + np.pad(corner_errors(refit), short, "edge")
                half_free = half_free + free_entries(np.compress(kept, seen, mode), ranks)
            correction += stage.weight * np.log(noise / np.maximum(half_errors / half_free, floor))
    residuals = errors / free * unfitted_share(shape, ranks, seen) * np.exp(np.maximum(correction, 0))
    return functools.reduce(
        np.minimum.accumulate, range(errors.ndim), residuals
    )  # more rank never fits worse
