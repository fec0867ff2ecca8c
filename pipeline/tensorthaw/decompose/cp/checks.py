"""Whether a CP model can be read: split-half agreement, core consistency and degeneracy."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tensorthaw import engine
from tensorthaw.axes import time_mode
from tensorthaw.decompose.corcondia import consistency
from tensorthaw.decompose.cp.initialization import random_start
from tensorthaw.decompose.cp.multistart import best_of, fit_starts
from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.cp.sample import Subproblem
from tensorthaw.decompose.cp.view import run
from tensorthaw.decompose.cp.warm_start import model_factors
from tensorthaw.decompose.matching import split_half_agreement, split_slices
from tensorthaw.diagnostics import Diagnostics
from tensorthaw.errors import BudgetError
from tensorthaw.model import CPModel

_SWEEPS, _TOLERANCE = 200, 1e-6
_LEAST_SLICES = 8  # of time, for it to be the mode that is split
_OPPOSED = -0.8  # the congruence of two components that cancel
_INFLATION = 5  # of the components' squared norms over their sum's, as such a pair has
_MUCH, _DENSER = 0.25, 3  # of the model's squared norm, and times its mean square where it is observed


def diagnose(model: CPModel, problem: Callable[[], Problem], seed: int) -> Diagnostics:
    """The diagnostics of a fit of `problem()`, each computed when it is first read.

    Those of a tensor too large for one task are of a sample of its slices.
    """
    return Diagnostics(
        partial(core_consistency, model, problem, seed), partial(_split_half, model, problem, seed)
    )


def _sampled(model: CPModel, whole: Problem, seed: int) -> tuple[Problem, list[np.ndarray]]:
    problem = Subproblem.of(whole, seed).problem
    return problem, list(model_factors(model, problem, range(problem.x.ndim)).values())


def core_consistency(model: CPModel, whole: Callable[[], Problem], seed: int) -> float | None:
    """CORCONDIA, of the rates if there is an exposure. None for a single mode, or too large a core."""
    if len(model.axes) < 2:
        return None
    problem, factors = _sampled(model, whole(), seed)
    if exposure := problem.exposure:
        rates = problem.x.apply(lambda values, at: values / np.maximum(exposure.at(at), 1e-300))
        problem = dataclasses.replace(problem, x=rates)
    try:
        score = consistency(problem, factors)
    except BudgetError:
        return None
    return score if np.isfinite(score) else None


def _split_half(model: CPModel, whole: Callable[[], Problem], seed: int) -> np.ndarray | None:
    """Time, or else the longest mode, is split, and the halves' fits are compared in the other modes."""
    problem, factors = _sampled(model, whole(), seed)
    shape, mode = problem.x.shape, time_mode(problem.axes)
    if not (timed := mode is not None and shape[mode] >= _LEAST_SLICES) or mode is None:
        mode = int(np.argmax(shape))
    if shape[mode] < 2:
        return None
    halves = list(enumerate(split_slices(shape[mode], timed, seed)))
    first, second = engine.map(_fit_half, halves, problem, mode, factors, model.constraint, seed)
    others = factors[:mode] + factors[mode + 1 :]
    return split_half_agreement(others, first, second) if first and second else np.zeros(model.rank)


def _fit_half(
    half: tuple[int, np.ndarray],
    whole: Problem,
    mode: int,
    factors: list[np.ndarray],
    constraint: str | None,
    seed: int,
) -> list[np.ndarray]:
    """The other modes' factors. One start is the model, so that a poor optimum isn't taken for a result."""
    slices = [half[1] if k == mode else np.arange(size) for k, size in enumerate(whole.x.shape)]
    if not (part := Subproblem.on(whole, slices)).partial:
        return []
    problem, rank = part.problem, factors[0].shape[1]
    starts = [
        [factor[rows] for factor, rows in zip(factors, slices, strict=True)],
        random_start(problem, rank, engine.generator(seed, "half", half[0])),
    ]
    found = best_of(run(problem, fit_starts(problem, starts, _SWEEPS, _TOLERANCE))).factors
    found = orthogonalised(found)[0] if constraint == "orthogonal" else found
    return found[:mode] + found[mode + 1 :]


def orthogonalised(factors: Sequence[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """The SVD of a model with at most two modes of several slices: factors of unit columns, and weights."""
    first, second = np.argsort([-len(it) for it in factors], kind="stable")[:2]
    others = np.prod([it[0] for k, it in enumerate(factors) if k not in (first, second)], axis=0)
    (left, upper), (right, lower) = np.linalg.qr(factors[first] * others), np.linalg.qr(factors[second])
    turn, weights, back = np.linalg.svd(upper @ lower.T, full_matrices=False)
    left, right = left @ turn, right @ back.T
    signs = np.where(np.vecdot(left.T, np.abs(left.T)) < 0, -1.0, 1.0)
    rotated = {first: left * signs, second: right * signs}
    rotated = {k: it * factors[k].any(axis=1, keepdims=True) for k, it in rotated.items()}  # zeros stay exact
    return [rotated.get(k, np.ones((1, len(weights)))) for k in range(len(factors))], weights


def cancels(model: CPModel) -> bool:
    """Whether components have grown to cancel each other, as those of a degenerate model do."""
    congruences, weights = _congruences(model), model.weights / (model.weights.max() or 1)
    return bool(
        congruences.min() < _OPPOSED or weights @ weights > _INFLATION * weights @ congruences @ weights
    )


def grows_in_gaps(model: CPModel, norm: float, missing: float) -> bool:
    """Whether much of a least-squares model lies in the `missing` share of data with that `norm`."""
    weights = model.weights / norm
    unseen = 1 - (1 - (1 - model.fit) ** 2) / max(weights @ _congruences(model) @ weights, 1e-300)
    return bool(missing and unseen > _MUCH and unseen * (1 - missing) > _DENSER * missing * (1 - unseen))


def _congruences(model: CPModel) -> np.ndarray:
    """With their signs."""
    return np.prod([it.T @ it for it in model.loadings], axis=0)
