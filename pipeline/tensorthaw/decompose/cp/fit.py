"""CP: a tensor as a sum of rank-one components."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorthaw import engine
from tensorthaw.blocks.products import predict
from tensorthaw.configuration import limits
from tensorthaw.decompose.cp.checks import diagnose
from tensorthaw.decompose.cp.fitters import fitter_for
from tensorthaw.decompose.cp.fitters.base import UNSORTED_SWEEPS
from tensorthaw.decompose.cp.initialization import random_start, replace_component
from tensorthaw.decompose.cp.multistart import Iterate, best_of, fit_starts, multi_start, refine
from tensorthaw.decompose.cp.problem import Nonnegative, Prior, Problem
from tensorthaw.decompose.cp.sample import Subproblem
from tensorthaw.decompose.cp.view import run
from tensorthaw.decompose.cp.warm_start import Init, WarmStart
from tensorthaw.decompose.losses import CountLoss, Gaussian, Loss
from tensorthaw.decompose.matching import best_matches
from tensorthaw.decompose.operands.operand import Factors
from tensorthaw.decompose.sharded.fit import fit_sharded
from tensorthaw.errors import MAX_ITERATIONS, MAX_REPEATS, ConfigError, whole_number
from tensorthaw.masks import find_masks
from tensorthaw.model import CPModel
from tensorthaw.preprocess.values import ValueScale, value_scale
from tensorthaw.tensor import Tensor

MAX_RANK = 1024
_RESTARTS = 3
_BATCH = 4  # starts that are compared in one task
_CALIBRATIONS, _QUICK_SWEEPS, _QUICK_TOL = 4, 60, 1e-4
_BURSTY = 3.0
_SAMPLE_TOL = 1e-5
_ENTRIES_A_SLICE = 64


def cp(
    x: Tensor,
    rank: int,
    *,
    loss: str | Loss = "gaussian",
    nonnegative: Nonnegative = False,
    transform: str | None = None,
    value_unit: float | None = None,
    rates: bool = False,
    exposure: ArrayLike | None = None,
    prior: float = 0.0,
    restarts: int | None = None,
    max_iter: int = 1000,
    tol: float = 1e-7,
    seed: int = 0,
    init: Init | None = None,
    fixed_modes: int | str | Sequence[int | str] = (),
) -> CPModel:
    """The CP (CANDECOMP/PARAFAC) decomposition: a tensor as a sum of rank-one components.

    Parameters
    ----------
    x : Tensor, array or path
        Dense or sparse, with two modes or more. In a dense tensor, NaN means missing.
    rank : int
        The number of components.
    loss : {"gaussian", "poisson", "negative_binomial"} or Loss
        Least squares, or a loss for counts. The negative binomial suits events that come in bursts.
    nonnegative : bool, sequence of bool, str or sequence of str
        Whether loadings must not be negative: in all modes, in each, or in those that are named. Those of
        counts never are.
    transform : {"log1p", "binary"}, optional
        Fit this function of the values.
    value_unit : float, optional
        The value of one event. "log1p" is of the values over it.
    rates : bool
        For a coarsened tensor, model the value per original slice, not per window.
    exposure : array_like, optional
        How much each cell was observed, as an array that broadcasts over `x`. The model is then of the
        rates: a cell's mean is its rate times its exposure. 0 hides a cell.
    prior : float
        For counts, pseudo-events in each slice, which keep every rate above zero.
    restarts : int, optional
        The random starts, of which the best is kept. By default 3, or 1 with `init` or ``tol=0``.
    max_iter : int
        The limit on sweeps of all the data. A large tensor's fit starts from that of a sample.
    tol : float
        Stop when the relative error, or half the deviance an event, moves by less than this twice running
        (on a large tensor, once without momentum). 0 runs `max_iter` sweeps without momentum.
    seed : int
        The same seed gives the same model on any number of threads or workers.
    init : CPModel or sequence of array_like, optional
        The first start: a model, or a factor for each mode.
    fixed_modes : sequence of int or str
        Modes whose factors stay those of `init`, up to the lengths of their columns. The components then
        keep their order, and the other modes may be None in `init`, or of other lengths in its model.

    Returns
    -------
    CPModel
        Its `corcondia` and `split_half` are computed from `x` when they are first read.

    References
    ----------
    Kolda and Bader (2009). Tensor decompositions and applications. SIAM Review 51(3).

    Chi and Kolda (2012). On tensors, sparsity, and nonnegative factorizations. SIAM Journal on Matrix
    Analysis and Applications 33(4).

    Examples
    --------
    >>> hours = np.array([1.0, 2.0, 10.0])
    >>> counts = np.outer([3.0, 5.0], hours)
    >>> model = tt.cp(counts, 1, loss="poisson", exposure=hours)
    >>> model.predict([[0, 1], 2]).round(3)
    array([3., 5.])
    """
    checked_rank("rank", rank)
    check_stopping(max_iter, tol)
    if restarts is None:
        restarts = _RESTARTS if tol > 0 and init is None else 1
    starts = range(whole_number("restarts", restarts, most=MAX_REPEATS))
    data, x, fixed = x, x.resident(), _fixed_positions(fixed_modes, x)
    warm = WarmStart(init, x, rank, fixed)
    plain = loss == Gaussian.name and nonnegative is False and exposure is None and init is None
    every = list(map(np.arange, x.shape)) if plain and _has_few_slices(x) else []
    rough = partial(cp, rank=rank, loss=loss, restarts=restarts, seed=seed)
    rough = partial(rough, max_iter=max_iter, tol=tol and max(tol, _SAMPLE_TOL))
    with engine.serial_blas:  # once, since each change of its limit takes as long as a small sweep
        problem = Problem.of(
            x, loss, nonnegative, transform, rates, value_unit, exposure, every or warm.slices
        )
        _check_prior(prior, problem.loss)
        problem = calibrate_loss(dataclasses.replace(problem, prior=prior / problem.divisor), rank, seed)
        problem = dataclasses.replace(problem, fixed_modes=fixed)
        given, rough = warm.factors(problem), partial(rough, nonnegative=problem.nonnegative)
        sharded = None if given else fit_sharded(problem, rank, rough, max_iter, tol, seed)
        model = sharded or _fit_whole(problem, given, rank, starts, max_iter, tol, seed)
    model = dataclasses.replace(
        model,
        value_transform=transform,
        rates=rates,
        value_unit=value_unit if transform == "log1p" else None,
        preprocessing=x.preprocessing,
        metadata=x.metadata,
        masks=() if problem.incomplete is None else find_masks(x),
    )
    model = _without_empty_slices(model) if every else model
    # Posed anew if the diagnostics are read, so that the model keeps no copy of the data.
    options = problem.loss, nonnegative, transform, rates, value_unit, exposure
    again = partial(_posed, data, options, problem.prior)
    return dataclasses.replace(model, diagnostics=diagnose(model, again, seed))


def _has_few_slices(x: Tensor) -> bool:
    """Whether rows for its empty slices cost far less than to find them and renumber the entries."""
    large = x.sparse and x.source.nbytes > limits().task_bytes
    return large and x.nnz >= _ENTRIES_A_SLICE * sum(x.shape)


def _without_empty_slices(model: CPModel) -> CPModel:
    """Least squares gives them rows of zeros."""
    occupied = tuple(np.flatnonzero(it.any(axis=1)) for it in model.loadings)
    loadings = tuple(it[rows] for it, rows in zip(model.loadings, occupied, strict=True))
    return dataclasses.replace(model, occupied=occupied, loadings=loadings)


def _fit_whole(
    problem: Problem,
    given: dict[int, np.ndarray],
    rank: int,
    starts: range,
    max_iter: int,
    tol: float,
    seed: int,
) -> CPModel:
    """The best of the starts, with every factor whole in this process."""
    sample = Subproblem(problem, [], problem.x.shape) if given else Subproblem.for_fits(problem, seed)
    # A sample's sweeps are cheap, and each may save one of all the data.
    longer = max(max_iter, _QUICK_SWEEPS), min(tol, _SAMPLE_TOL)
    shared = (sample.problem, given, rank, *(longer if sample.partial and tol else (max_iter, tol)), seed)
    if len(starts) > 1 and sample.problem.x.small:
        batches = [starts[k : k + _BATCH] for k in starts[::_BATCH]]
        fitted = engine.map(_fit_batch, batches, *shared, label=f"CP at rank {rank}", keep=[Iterate])
        fits = [fit for batch in fitted for fit in batch]
    else:
        fits = _fit_batch(starts, *shared)
    if sample.partial and not sample.sketch:
        fits = run(problem, fit_starts(problem, _starts_from(sample, fits, problem, seed), max_iter, tol))
    best = first = best_of(fits)
    if sample.sketch:  # it ranks the starts as the data would, and has missed no heavy component
        [best] = run(problem, fit_starts(problem, [sample.widen(first.factors)], max_iter, tol))
        fits = [best if fit is first else fit for fit in fits]
    stability = _stability(best, fits[: len(starts)])
    exact = sample.partial and isinstance(problem.loss, Gaussian) and best.n_iter <= UNSORTED_SWEEPS
    errors = [best.loss**2 * problem.sqnorm] * 2 if exact else None
    model = build_model(problem, best.factors, stability, bool(problem.fixed_modes), errors)
    return dataclasses.replace(model, n_iter=best.n_iter, converged=best.converged)


def _posed(x: Tensor, options: tuple[Any, ...], prior: Prior) -> Problem:
    return dataclasses.replace(Problem.of(x, *options), prior=prior)


def checked_rank(name: str, rank: int, least: int = 1) -> int:
    return whole_number(name, rank, least, MAX_RANK)


def check_stopping(max_iter: int, tol: float) -> None:
    whole_number("max_iter", max_iter, most=MAX_ITERATIONS)
    if not isinstance(tol, numbers.Real) or not tol >= 0:
        raise ConfigError(f"tol is {tol!r}, but must be a number of at least 0.")


def _fixed_positions(modes: int | str | Sequence[int | str], x: Tensor) -> tuple[int, ...]:
    listed = modes if isinstance(modes, Iterable) and not isinstance(modes, str) else [modes]
    fixed = tuple(sorted(set(map(x.mode, listed))))
    if len(fixed) == x.ndim > 0:
        raise ConfigError("fixed_modes names every mode, which leaves nothing to fit.")
    return fixed


def _check_prior(prior: float, loss: Loss) -> None:
    if not isinstance(prior, numbers.Real) or not 0 <= prior < math.inf:
        raise ConfigError(f"prior is {prior!r}, but must be a number of at least 0.")
    if prior and not isinstance(loss, CountLoss):
        raise ConfigError(f'prior is in events, so it needs a loss of counts, not "{loss.name}".')


def calibrate_loss(problem: Problem, rank: int, seed: int) -> Problem:
    """The problem with its loss's open parameters estimated, in turn with a short fit of a sample."""
    if problem.loss.calibrated:
        return problem
    sample = Subproblem.of(problem, seed).problem
    entries = sample.x.block().to_sparse()
    exposure = sample.exposure.at(list(entries.coords)) if sample.exposure else 1.0
    factors = random_start(sample, rank, engine.generator(seed, "calibration"))
    for _ in range(_CALIBRATIONS):
        factors = run(sample, fit_starts(sample, [factors], _QUICK_SWEEPS, _QUICK_TOL))[0].factors
        total = run(sample, fitter_for(sample, rank).total(factors))
        loss = problem.loss.calibrate(entries.values, predict(factors, entries.coords) * exposure, total)
        sample = dataclasses.replace(sample, loss=loss)
    return dataclasses.replace(problem, loss=loss)


def suggest_options(x: Tensor, scale: ValueScale | None = None) -> dict[str, Any]:
    """The `loss`, `nonnegative`, `transform` and `value_unit` that give readable components of such data.

    If `x` holds the sums over windows of another tensor, `scale` should be that one's.
    """
    scale = scale or value_scale(x)
    return {
        "loss": "poisson" if scale.poisson else "gaussian",
        "nonnegative": x.summary.minimum >= 0,
        "transform": "log1p" if scale.poisson and _is_bursty(scale.apply(x).resident()) else None,
        "value_unit": scale.unit if scale.poisson else None,
    }


def _is_bursty(x: Tensor) -> bool:
    """Whether events share cells far more often than a Poisson model can explain.

    Such a model would spend its components on a few busy cells. A Poisson count n of mean m has
    E[n (n - 1)] = m^2, so the ordered pairs of events in one cell should number about |model|^2.
    """
    pairs = x.summary.sqnorm - x.summary.total
    if pairs <= x.summary.total:
        return False
    model = cp(x, 8, loss="poisson", restarts=1, max_iter=_QUICK_SWEEPS, tol=_QUICK_TOL)
    overlaps = np.prod([loadings.T @ loadings for loadings in model.loadings], axis=0)
    return bool(pairs > _BURSTY * model.weights @ overlaps @ model.weights)


def _fit_batch(
    restarts: range,
    problem: Problem,
    given: dict[int, np.ndarray],
    rank: int,
    max_iter: int,
    tol: float,
    seed: int,
) -> list[Iterate]:
    """The first start has the `given` factors, and all have the fixed ones."""

    def start(k: int) -> Factors:
        taken = given if k == 0 else {mode: given[mode] for mode in problem.fixed_modes}
        if len(taken) == problem.x.ndim:
            return list(taken.values())
        drawn = random_start(problem, rank, engine.generator(seed, "restart", k))
        return [taken.get(mode, factor) for mode, factor in enumerate(drawn)]

    rough = problem.compress(rank, seed) if tol > 0 and not given else problem
    generator = engine.generator(seed, "replacements", restarts[0])
    fits = run(rough, multi_start(rough, list(map(start, restarts)), max_iter, tol, generator))
    return fits if rough is problem else run(problem, refine(problem, fits, max_iter, tol))


def _starts_from(sample: Subproblem, fits: list[Iterate], problem: Problem, seed: int) -> list[Factors]:
    """The sample's fits and, with restarts, one with a random component for any that the sample missed."""
    starts: list[Factors] = [sample.widen(fit.factors) for fit in sorted(fits, key=lambda fit: fit.loss)]
    if len(fits) == 1:
        return starts
    return [*starts, replace_component(starts[0], problem, engine.generator(seed, "scout"))[0]]


def _stability(best: Iterate, fits: list[Iterate]) -> np.ndarray | None:
    """Each component's mean congruence with the fits of the other random starts."""
    others = [fit for fit in fits if fit is not best]
    matches = [best_matches(best.factors, other.factors) for other in others]
    matches += [np.ones(best.rank)] * (len(fits) - len(others) - 1)  # those that joined it on the way
    return np.mean(matches, axis=0) if matches else None


def build_model(
    problem: Problem,
    factors: Factors,
    stability: np.ndarray | None = None,
    keep_order: bool = False,
    errors: Sequence[float] | None = None,
) -> CPModel:
    """The factors with unit columns, heaviest first, and signs that make the columns mostly positive.

    It takes a pass, unless the `errors` are given: the squared error and the objective.
    """
    error, objective = errors or run(problem, fitter_for(problem, factors[0].shape[1]).errors(factors))
    factors = [factor / scale[:, None] for factor, scale in zip(factors, problem.scales, strict=True)]
    norms = np.array([np.sqrt(np.einsum("ir,ir->r", factor, factor)) for factor in factors])
    weights = norms.prod(axis=0)
    factors = [factor / np.where(norm > 0, norm, 1) for factor, norm in zip(factors, norms, strict=True)]
    leaning = np.array([np.einsum("ir,ir->r", factor, np.abs(factor)) for factor in factors])
    leaning[list(problem.nonnegative)] = leaning[list(problem.fixed_modes)] = np.inf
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
        nonnegative=tuple(np.flatnonzero(problem.nonnegative).tolist()),
        dispersion=getattr(problem.loss, "dispersion", None),
        stability=None if stability is None else stability[order],
    )
