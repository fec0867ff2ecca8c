"""CP: a tensor as a sum of rank-one components."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.cp.fitters import fitter_for
from tensorthaw.decompose.cp.initialization import random_start, replacements, widened
from tensorthaw.decompose.cp.multistart import Fit, best_of, multi_start, polished, race
from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.cp.view import run
from tensorthaw.decompose.matching import best_matches
from tensorthaw.decompose.operands.operand import Factors
from tensorthaw.errors import MAX_ITERATIONS, MAX_REPEATS, ConfigError, whole_number
from tensorthaw.model import CPModel
from tensorthaw.preprocess.values import ValueScale, value_scale
from tensorthaw.tensor import Tensor

MAX_RANK = 1024
_RESTARTS = 3
_HEAT = 4  # starts that race in one task
_BURSTY = 3.0


def cp(
    x: Tensor,
    rank: int,
    *,
    loss: str = "gaussian",
    nonnegative: bool | Sequence[bool] = False,
    transform: str | None = None,
    value_unit: float | None = None,
    rates: bool = False,
    restarts: int | None = None,
    max_iter: int = 1000,
    tol: float = 1e-7,
    seed: int = 0,
    init: CPModel | Sequence[np.ndarray] | None = None,
) -> CPModel:
    """Fit `rank` components to the observed entries of `x`, and keep the best of several random starts.

    `loss` is "gaussian" (least squares) or "poisson". `nonnegative` is one flag, or one for each mode.
    `transform` is "binary", or "log1p" of the values over `value_unit`. With `rates`, the windows of a
    coarsened tensor count by their lengths. A fit stops when its relative error, or half its deviance an
    event, has moved by less than `tol` twice running; `tol=0` runs `max_iter` plain iterations.
    There are three starts, or one if `tol` is 0 or `init`, a model or its factors, gives the first.
    """
    checked_rank("rank", rank)
    check_stopping(max_iter, tol)
    if restarts is None:
        restarts = _RESTARTS if tol > 0 and init is None else 1
    starts = range(whole_number("restarts", restarts, most=MAX_REPEATS))
    problem = Problem.of(x, loss, nonnegative, transform, rates, value_unit)
    first = None if init is None else _given(init, problem, x.shape, rank)
    sample, slices = problem.sample(seed) if first is None else (problem, None)
    shared = (sample, first, rank, max_iter, tol, seed)
    if len(starts) > 1 and sample.x.small:
        heats = [starts[k : k + _HEAT] for k in starts[::_HEAT]]
        fitted = engine.map(_heat, heats, *shared, label=f"CP at rank {rank}", keep=[Fit])
        fits = [fit for heat in fitted for fit in heat]
    else:
        fits = _heat(starts, *shared)
    if slices is not None:
        fits = run(problem, race(problem, _carried(fits, problem, slices, seed), max_iter, tol))
    best = best_of(fits)
    return dataclasses.replace(
        build_model(problem, best.factors, _stability(best, fits[: len(starts)])),
        n_iter=best.n_iter,
        converged=best.converged,
        transform=transform,
        rates=rates,
        value_unit=value_unit if transform == "log1p" else None,
    )


def checked_rank(name: str, rank: int, least: int = 1) -> int:
    return whole_number(name, rank, least, MAX_RANK)


def check_stopping(max_iter: int, tol: float) -> None:
    whole_number("max_iter", max_iter, most=MAX_ITERATIONS)
    if not isinstance(tol, numbers.Real) or not tol >= 0:
        raise ConfigError(f"tol is {tol!r}, but must be a number of at least 0.")


def suited(x: Tensor, scale: ValueScale | None = None) -> dict[str, Any]:
    """The `loss`, `nonnegative`, `transform` and `value_unit` that give readable components of such data.

    If `x` holds the sums over windows of another tensor, `scale` should be that one's.
    """
    scale = scale or value_scale(x)
    return {
        "loss": "poisson" if scale.poisson else "gaussian",
        "nonnegative": x.summary.minimum >= 0,
        "transform": "log1p" if scale.poisson and _bursty(scale.apply(x).resident()) else None,
        "value_unit": scale.unit if scale.poisson else None,
    }


def _bursty(x: Tensor) -> bool:
    """Whether events share cells far more often than a Poisson model can explain.

    Such a model would spend its components on a few busy cells. A Poisson count n of mean m has
    E[n (n - 1)] = m^2, so the ordered pairs of events in one cell should number about |model|^2.
    """
    pairs = x.summary.sqnorm - x.summary.total
    if pairs <= x.summary.total:
        return False
    model = cp(x, 8, loss="poisson", restarts=1, max_iter=60, tol=1e-4)
    overlaps = np.prod([loadings.T @ loadings for loadings in model.loadings], axis=0)
    return bool(pairs > _BURSTY * model.weights @ overlaps @ model.weights)


def _heat(
    restarts: range,
    problem: Problem,
    first: list[np.ndarray] | None,
    rank: int,
    max_iter: int,
    tol: float,
    seed: int,
) -> list[Fit]:
    starts = [
        first if first and k == 0 else random_start(problem, rank, engine.generator(seed, "restart", k))
        for k in restarts
    ]
    rough = problem.compressed(rank, seed) if tol > 0 and not first else problem
    generator = engine.generator(seed, "replacements", restarts[0])
    fits = run(rough, multi_start(rough, starts, max_iter, tol, generator))
    return fits if rough is problem else run(problem, polished(problem, fits, max_iter, tol))


def _carried(fits: list[Fit], problem: Problem, slices: list[np.ndarray], seed: int) -> list[Factors]:
    """The sample's fits as starts, and with restarts a scout for a component that the sample missed."""
    ranked = sorted(fits, key=lambda fit: fit.progress)
    starts: list[Factors] = [widened(fit.factors, slices, problem.x.shape) for fit in ranked]
    return (
        starts + replacements(starts[0], problem, engine.generator(seed, "scout"))[:1] if fits[1:] else starts
    )


def _stability(best: Fit, fits: list[Fit]) -> np.ndarray | None:
    """Each component's mean congruence with the fits of the other random starts."""
    others = [fit for fit in fits if fit is not best]
    matches = [best_matches(best.factors, other.factors) for other in others]
    matches += [np.ones(best.rank)] * (len(fits) - len(others) - 1)  # those that joined it on the way
    return np.mean(matches, axis=0) if matches else None


def fitted_factors(model: CPModel, problem: Problem) -> list[np.ndarray]:
    """The model's factors in the problem's own rows and scales, with the weights in the first."""
    factors = [model.rows(k, rows) * problem.scales[k][:, None] for k, rows in enumerate(problem.occupied)]
    return [factors[0] * (model.weights / problem.divisor), *factors[1:]]


def _given(init: Any, problem: Problem, shape: tuple[int, ...], rank: int) -> list[np.ndarray]:
    if isinstance(init, CPModel):
        shapes = [(size, init.rank) for size in init.shape]
    else:
        shapes = [np.shape(factor) for factor in init]
    if shapes != [(size, rank) for size in shape]:
        raise ConfigError(f"init has factors of shapes {shapes}, which don't fit {shape} at rank {rank}.")
    if isinstance(init, CPModel):
        factors = fitted_factors(init, problem)
    else:
        factors = [
            np.asarray(factor, float)[rows] for factor, rows in zip(init, problem.occupied, strict=True)
        ]
    if not all(np.isfinite(factor).all() for factor in factors):
        raise ConfigError("init has NaN or infinite values.")
    if problem.divisor != 1:  # the first sweep finds the scale
        factors = [factor / (np.abs(factor).max() or 1) for factor in factors]
    return [
        np.maximum(factor, 1e-9 * np.abs(factor).max()) if positive else factor
        for factor, positive in zip(factors, problem.nonnegative, strict=True)
    ]


def build_model(
    problem: Problem, factors: Factors, stability: np.ndarray | None = None, keep_order: bool = False
) -> CPModel:
    """The factors with unit columns, heaviest first, and signs that make the columns mostly positive."""
    error, objective = run(problem, fitter_for(problem, factors[0].shape[1]).errors(factors))
    factors = [factor / scale[:, None] for factor, scale in zip(factors, problem.scales, strict=True)]
    norms = np.array([np.sqrt(np.einsum("ir,ir->r", factor, factor)) for factor in factors])
    weights = norms.prod(axis=0)
    factors = [factor / np.where(norm > 0, norm, 1) for factor, norm in zip(factors, norms, strict=True)]
    leaning = np.array([np.einsum("ir,ir->r", factor, np.abs(factor)) for factor in factors])
    leaning[list(problem.nonnegative)] = np.inf
    signs = np.where(leaning < 0, -1.0, 1.0)
    signs[np.abs(leaning).argmin(axis=0), np.arange(len(weights))] *= signs.prod(axis=0)
    order = np.arange(len(weights)) if keep_order else np.argsort(-weights, kind="stable")
    return CPModel(
        axes=problem.axes,
        occupied=problem.occupied,
        loadings=tuple(
            (factor * sign).take(order, axis=1) for factor, sign in zip(factors, signs, strict=True)
        ),
        weights=weights[order] * problem.divisor,
        fit=1 - math.sqrt(error / problem.sqnorm),
        objective=math.prod([objective, *[problem.divisor] * problem.loss.degree]),
        n_iter=0,
        converged=True,
        loss=problem.loss.name,
        stability=None if stability is None else stability[order],
    )
