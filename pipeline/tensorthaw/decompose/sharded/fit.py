"""`cp` with sharded factors: a fit of the heaviest slices in one task, and then sweeps of all the data."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tensorthaw import engine
from tensorthaw.configuration import limits
from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.losses import Gaussian, Poisson
from tensorthaw.decompose.sharded.factors import Pooled, Sharded
from tensorthaw.decompose.sharded.passes import Factor, ShardedPasses
from tensorthaw.decompose.sharded.scratch import Scratch
from tensorthaw.decompose.sharded.sweeps import Sweeps
from tensorthaw.model import CPModel
from tensorthaw.preprocess.pooling import heavy_slices, long_modes, pooled, without
from tensorthaw.preprocess.sampling import thin_entries
from tensorthaw.tensor import Tensor

_FACTORS_A_TASK = 4  # smaller factors go whole to every task, which returns all their sums
_START_SLICES, _START_ENTRIES = 2**13, 2**20
_STALLED_SWEEPS = 2


def fit_sharded(
    problem: Problem, rank: int, fit_small: Callable[[Tensor], CPModel], max_iter: int, tol: float, seed: int
) -> CPModel | None:
    """The model; or None if the problem needs no shards, is of another kind, or has no shared scratch.

    `fit_small` fits a tensor in memory with the problem's loss and constraints.
    """
    x, long = problem.x, long_modes(problem.x)
    plain = not (problem.exposure or problem.prior or problem.fixed_modes)
    many = _FACTORS_A_TASK * 8 * rank * sum(x.shape[k] for k in long) > limits().task_bytes
    if x.small or not (many and plain and type(problem.loss) in (Gaussian, Poisson)):
        return None
    poisson = isinstance(problem.loss, Poisson)
    with Scratch.open() as scratch, engine.serial_blas:
        if not scratch.is_shared() or not (start := _start(x, long, fit_small, poisson, seed)):
            return None
        sweeps = Sweeps(ShardedPasses(x.source, long, rank, scratch, np.float64), *start, range(x.ndim))
        done, stalled, loss = 0, 0, math.inf
        while done < max_iter and stalled < _STALLED_SWEEPS:
            if poisson:
                reached = -sweeps.expectation_maximization()
            else:
                excess = sweeps.least_squares(problem.nonnegative, {})
                reached = math.sqrt(max(1 + excess / problem.sqnorm, 0))
            done, stalled, loss = done + 1, stalled + 1 if abs(loss - reached) < tol else 0, reached
            engine.report("Fitting all of the data", done, max_iter)
        return _model(problem, sweeps, done, stalled == _STALLED_SWEEPS)


def _start(
    x: Tensor, long: list[int], fit_small: Callable[[Tensor], CPModel], poisson: bool, seed: int
) -> tuple[list[Factor], np.ndarray] | None:
    """The factors and weights of a sample of the pooled tensor, unless that is empty."""
    heavy = heavy_slices(x, long, min(_START_SLICES, limits().model_labels))
    if len(heavy) < len(long):
        return None
    small = pooled(x, heavy)
    if not poisson:  # time stays pooled, as its heavy slices may hold next to nothing
        small = without(small, {k: len(slices) for k, slices in heavy.items() if k < x.ndim - 1})
    share = min(1.0, _START_ENTRIES / small.nnz) if small.nnz else 0.0
    counts = poisson and x.summary.integral
    if not share or not (sample := thin_entries(small, share, seed, events=counts)).nnz:
        return None
    model = fit_small(sample)
    rows = [model.rows(k, np.arange(size)) for k, size in enumerate(small.shape)]
    weights = np.ones(model.rank)
    if poisson:
        rows = [it + 1e-6 * it.mean(axis=0) + 1e-30 for it in rows]
        weights = model.weights * np.prod([it.sum(axis=0) for it in rows], axis=0) / share
        rows = [it / it.sum(axis=0) for it in rows]
    else:
        rows = [it * (model.weights / share) ** (1 / x.ndim) for it in rows]
    for k, slices in heavy.items():
        rows[k][-1] /= x.shape[k] - len(slices)
    return [Pooled(x.shape[k], heavy[k], it) if k in heavy else it for k, it in enumerate(rows)], weights


def _model(problem: Problem, sweeps: Sweeps, n_iter: int, converged: bool) -> CPModel:
    """The caller has asked for every row, and gets one copy of them."""
    error, deviance = sweeps.errors(problem.sqnorm, problem.x.sum())
    loadings, weights = [], sweeps.weights * problem.divisor
    for factor, scales in zip(sweeps.factors, problem.scales, strict=True):
        rows = np.empty((len(scales), len(weights)))
        assert not isinstance(factor, Pooled)
        shards = factor.read(sweeps.passes.scratch) if isinstance(factor, Sharded) else iter([(0, factor)])
        for first, some in shards:
            np.divide(some, scales[first : first + len(some), None], out=rows[first : first + len(some)])
        lengths = np.sqrt(np.einsum("ir,ir->r", rows, rows))
        rows /= np.where(lengths > 0, lengths, 1)
        loadings.append(rows)
        weights = weights * lengths
    order = np.argsort(-weights, kind="stable")
    for k in range(len(loadings)):
        loadings[k] = loadings[k].take(order, axis=1)
    objective = deviance if isinstance(problem.loss, Poisson) else error
    return CPModel(
        axes=problem.axes,
        occupied=problem.occupied,
        loadings=tuple(loadings),
        weights=weights[order],
        fit=1 - math.sqrt(error / problem.sqnorm),
        objective=math.prod([objective, *[problem.divisor] * problem.loss.degree]),
        n_iter=n_iter,
        converged=converged,
        loss=problem.loss.name,
        nonnegative=tuple(np.flatnonzero(problem.nonnegative).tolist()),
    )
