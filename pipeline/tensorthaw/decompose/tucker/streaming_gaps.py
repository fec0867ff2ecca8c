"""Given ranks of a dense tensor beyond memory that has missing entries, in few passes.

Filling them from the model takes tens of sweeps to settle. Those are made in memory, on a stand-in for the
tensor, and passes only finish the fit.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.tucker.crosses import draw_crosses, extended
from tensorthaw.decompose.tucker.hooi import (
    FAINT,
    MAX_ITER,
    ROUNDING,
    TOL,
    Fit,
    filled,
    leading,
    observed_error,
    unfolded,
)
from tensorthaw.decompose.tucker.imputation import fit_with_gaps, imputed
from tensorthaw.decompose.tucker.projection import project
from tensorthaw.decompose.tucker.streaming import streamed_sweep
from tensorthaw.decompose.tucker.survey import Survey, masked_difference
from tensorthaw.decompose.tucker.to_error import is_oversized
from tensorthaw.decompose.tucker.widths import basis_widths
from tensorthaw.tensor import Tensor

_MAX_PASSES, _PASS_TOL = 20, 3e-3
_KEPT = 10  # times the tolerance: a last gain that is kept, after which the next would be far less
_LONGEST_STEP = 1.8  # under 2, the error falls however unevenly the gaps lie


def fit_streamed_with_gaps(
    x: Tensor, ranks: Sequence[int], generator: np.random.Generator, max_iter: int | None, tol: float | None
) -> tuple[Survey, Fit]:
    """`max_iter` and `tol` are for the passes that finish the fit."""
    survey, tol = Survey.of(x, draw_crosses(x.shape, ranks, generator)), _PASS_TOL if tol is None else tol
    if not survey.total:
        return survey, survey.additive
    mode, widths = survey.steady_mode, basis_widths(x.shape, ranks)
    if mode is not None and is_oversized([widths[k] if k == mode else n for k, n in enumerate(x.shape)]):
        mode = None
    if mode is not None and not survey.scattered:
        fit = survey.additive
    else:
        fit = extended(_fit_array(survey.samples[0], ranks, generator), survey)
    if mode is not None:
        fit = _from_projection(x, survey, fit, mode, widths[mode], ranks, generator)
    return survey, _finish(x, survey, fit, generator, max_iter or _MAX_PASSES, tol)


def _fit_array(data: np.ndarray, ranks: Sequence[int], generator: np.random.Generator) -> Fit:
    with engine.journalling(None):
        return fit_with_gaps(x := Tensor.of(data), Survey.of(x), ranks, generator, MAX_ITER, TOL)


def _from_projection(
    x: Tensor,
    survey: Survey,
    first: Fit,
    mode: int,
    width: int,
    ranks: Sequence[int],
    generator: np.random.Generator,
) -> Fit:
    """A projection along the steady mode keeps the mask. The `first` model fills the other gaps."""
    fibres = survey.samples[1 + mode]
    fibres = imputed(fibres, 0.0, width // 2) if survey.scattered else np.nan_to_num(fibres)
    basis = leading(unfolded(fibres, mode), width)
    bases = [basis if k == mode else None for k in range(x.ndim)]
    [data] = project(filled(x, first), bases)[1]
    np.copyto(data, np.nan, where=survey.masked_fibres(mode))
    fit = _fit_array(data, ranks, generator)
    return Fit(fit.core, [basis @ it if k == mode else it for k, it in enumerate(fit.factors)], passes=2)


def _finish(
    x: Tensor, survey: Survey, fit: Fit, generator: np.random.Generator, max_iter: int, tol: float
) -> Fit:
    """Each pass gives the error of the model that filled it, and a better model.

    Gaps hide a share of the gradient, so the step is as much longer.
    """
    step, seed = min(1 + survey.scattered / survey.observed, _LONGEST_STEP), int(generator.integers(2**32))
    checkpoint = engine.Checkpoint("Tucker with gaps", x.shape, fit.factors, max_iter, tol, types=[Fit])
    before, (done, fit) = fit.passes, checkpoint.load((0, fit))
    for n_iter in range(done + 1, max_iter + 1):
        checkpoint.save((n_iter - 1, fit))
        better, error = streamed_sweep(filled(x, fit, step), fit, engine.generator(seed))
        gain, error = (error - better.error) / step, error / step**2
        # Under a mask alone the better model's error is known too, so its gain is had without another pass.
        share = tol * (
            step * survey.observed / (survey.observed + survey.scattered) if survey.scattered else _KEPT
        )
        settled = bool(tol and gain <= share * min(error, survey.total - error) + ROUNDING * survey.total)
        engine.report("Fitting Tucker", n_iter, max_iter)
        if settled or n_iter == max_iter:
            break
        fit = better
    if not survey.scattered:
        fit, error = better, better.error - masked_difference(better, fit, survey.masks)
    if faint := error < FAINT * survey.total:
        error = observed_error(x, fit)
    return replace(fit, error=error, n_iter=n_iter, passes=before + n_iter + faint, converged=bool(settled))
