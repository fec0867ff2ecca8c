"""Given ranks of a dense tensor beyond memory that has missing entries, in few passes.

Filling them from the model takes tens of sweeps to settle. Those are made in memory, on a stand-in for the
tensor, and passes only finish the fit.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorthaw import engine
from tensorthaw.configuration import limits
from tensorthaw.decompose.tucker.fibres import stratified
from tensorthaw.decompose.tucker.hooi import (
    FAINT,
    MAX_ITER,
    ROUNDING,
    TOL,
    Fit,
    expanded,
    filled,
    leading,
    observed_error,
    sqnorm,
    unfolded,
    values_at,
)
from tensorthaw.decompose.tucker.imputation import fit_with_gaps, imputed
from tensorthaw.decompose.tucker.projection import project
from tensorthaw.decompose.tucker.streaming import streamed_sweep
from tensorthaw.decompose.tucker.survey import Indices, Survey, masked_difference
from tensorthaw.decompose.tucker.to_error import is_oversized
from tensorthaw.decompose.tucker.widths import basis_widths
from tensorthaw.grid import grown
from tensorthaw.tensor import Tensor

_PASS_TOL = 3e-3
_SAMPLE_ENTRIES = 2**15, 2**21  # at least and at most, whatever the limit on a task
_INDICES_A_RANK, _FIBRES_A_RANK = 4, 30
_LONGEST_STEP = 1.8  # under 2, the error falls however unevenly the gaps lie
_RIDGE = 1e-9
_NORMAL_ENTRIES = 2**22


def fit_streamed_with_gaps(
    x: Tensor, ranks: Sequence[int], generator: np.random.Generator, max_iter: int | None, tol: float | None
) -> tuple[Survey, Fit]:
    """`max_iter` and `tol` are for the passes that finish the fit."""
    hub, *crosses = wanted = _draw_samples(x.shape, ranks, generator)
    survey, tol = Survey.of(x, wanted), _PASS_TOL if tol is None else tol
    if not survey.total:
        return survey, survey.additive
    # A sample may lie wholly in the gaps.
    for indices, sample in zip(wanted, survey.samples, strict=True):
        if np.isnan(sample).all():
            sample[...] = values_at(survey.additive, indices)
    mode, widths = survey.steady_mode, basis_widths(x.shape, ranks)
    if mode is not None and is_oversized([widths[k] if k == mode else n for k, n in enumerate(x.shape)]):
        mode = None
    if mode is not None and not survey.scattered:
        fit, max_iter = survey.additive, max_iter or 1
    else:
        fit = _from_samples(survey.samples, hub, crosses, ranks, generator)
    if mode is not None:
        fit = _from_projection(x, survey, fit, mode, widths[mode], ranks, generator)
    return survey, _finish(x, survey, fit, generator, max_iter or MAX_ITER, tol)


def _draw_samples(
    shape: Sequence[int], ranks: Sequence[int], generator: np.random.Generator
) -> list[Indices]:
    """A sub-tensor, and for each mode some of its fibres at their whole length."""
    least, most = _SAMPLE_ENTRIES
    entries = min(max(limits().task_bytes // 8, least), most)
    hub = [
        stratified(size, max(count, _INDICES_A_RANK * rank), generator)
        for size, count, rank in zip(shape, grown([1] * len(shape), shape, entries), ranks, strict=True)
    ]
    samples = [hub]
    for mode, size in enumerate(shape):
        sides = [1 if k == mode else len(it) for k, it in enumerate(hub)]
        counts = grown([1] * len(shape), sides, max(entries // size, _FIBRES_A_RANK * ranks[mode]))
        cross = [it[stratified(len(it), count, generator)] for it, count in zip(hub, counts, strict=True)]
        samples.append([*cross[:mode], np.arange(size), *cross[mode + 1 :]])
    return samples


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


def _from_samples(
    samples: Sequence[np.ndarray],
    hub: Indices,
    crosses: Sequence[Indices],
    ranks: Sequence[int],
    generator: np.random.Generator,
) -> Fit:
    """The sub-tensor's model, with each factor's rows fitted to that mode's fibres."""
    fit, factors, turns = _fit_array(samples[0], ranks, generator), [], []
    for mode, (cross, data) in enumerate(zip(crosses, samples[1:], strict=True)):
        rows = [
            None if k == mode else it[np.searchsorted(hub[k], cross[k])] for k, it in enumerate(fit.factors)
        ]
        factor, turn = np.linalg.qr(
            _solve_rows(unfolded(data, mode), unfolded(expanded(fit.core, rows), mode))
        )
        factors.append(factor)
        turns.append(turn)
    return Fit(expanded(fit.core, turns), factors)


def _solve_rows(data: np.ndarray, components: np.ndarray) -> np.ndarray:
    """Each row's least-squares loadings, on its observed entries."""
    rank, step = len(components), max(_NORMAL_ENTRIES // components.size, 1)
    ridge, rows = (_RIDGE * sqnorm(components) / rank or 1.0) * np.eye(rank), []
    for part in np.split(data, range(step, len(data), step)):
        normal = (components * ~np.isnan(part)[:, None]) @ components.T + ridge
        rows.append(np.linalg.solve(normal, (np.nan_to_num(part) @ components.T)[..., None])[..., 0])
    return np.vstack(rows)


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
        seen = step * survey.observed / (survey.observed + survey.scattered)
        settled = bool(tol and gain <= tol * seen * error + ROUNDING * survey.total)
        engine.report("Fitting Tucker", n_iter, max_iter)
        if settled or n_iter == max_iter:
            break
        fit = better
    if not survey.scattered:
        fit, error = better, better.error - masked_difference(better, fit, survey.masks)
        settled = settled or gain <= 10 * tol * error
    if faint := error < FAINT * survey.total:
        error = observed_error(x, fit)
    return replace(fit, error=error, n_iter=n_iter, passes=before + n_iter + faint, converged=bool(settled))
