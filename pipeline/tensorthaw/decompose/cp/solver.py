"""The steps of a CP fit, for searches that run many short fits and work on the factors in between."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tensorthaw.decompose.cp.fit import build_model
from tensorthaw.decompose.cp.fitters import fitter_for
from tensorthaw.decompose.cp.fitters.counts import ExpectationMaximization
from tensorthaw.decompose.cp.initialization import random_start
from tensorthaw.decompose.cp.multistart import Iterate, advance, begin
from tensorthaw.decompose.cp.problem import Prior, Problem
from tensorthaw.decompose.cp.view import run
from tensorthaw.decompose.losses import CountLoss, Loss
from tensorthaw.decompose.operands.operand import Factors
from tensorthaw.decompose.operands.passes import Passes
from tensorthaw.model import CPModel
from tensorthaw.tensor import Tensor


@dataclass(frozen=True)
class Solution:
    """Where some sweeps led. For counts, `counts` and `log_likelihood` are those of their best E-step."""

    factors: list[np.ndarray]
    counts: list[np.ndarray]
    log_likelihood: float
    n_iter: int
    converged: bool


@dataclass(frozen=True)
class Solver:
    """A tensor of any size, prepared once. Factors are (slices, rank) arrays with a row for every slice.

    A `prior` is in pseudo-events a row, for all modes or for each. It draws a row toward the mean mixture of
    the components, at the row's own size, so that no rate is zero. Without one, a model's totals are exact.
    """

    problem: Problem

    @classmethod
    def of(
        cls,
        x: Tensor,
        loss: str | Loss = "poisson",
        exposure: ArrayLike | None = None,
        nonnegative: bool | Sequence[bool] = False,
    ) -> Solver:
        return cls(Problem.of(x, loss, nonnegative, exposure=exposure, slices=list(map(np.arange, x.shape))))

    def random_start(self, rank: int, generator: np.random.Generator) -> list[np.ndarray]:
        return random_start(self.problem, rank, generator)

    def sweeps(
        self,
        factors: Factors,
        max_iter: int,
        tol: float,
        prior: Prior = 0.0,
        fixed_modes: Collection[int] = (),
        min_iter: int = 0,
    ) -> Solution:
        """Up to `max_iter` sweeps, until two running after the first `min_iter` gain less than `tol`.

        Unless `tol` is 0, they have momentum.
        """
        fixed = tuple(mode % len(factors) for mode in fixed_modes)
        problem = dataclasses.replace(self.problem, prior=prior, fixed_modes=fixed)
        kind = ExpectationMaximization if isinstance(problem.loss, CountLoss) else fitter_for
        fitter = kind(problem, factors[0].shape[1])

        def passes() -> Passes[Iterate]:
            fit = yield from begin(fitter, factors)
            fit = yield from advance(fitter, fit, min(min_iter, max_iter), min(tol, 1e-300))
            return (yield from advance(fitter, fit, max_iter, tol))

        fit = run(problem, passes())
        if not isinstance(fitter, ExpectationMaximization):
            return Solution(fit.factors, [], np.nan, fit.n_iter, fit.converged)
        loss, counts = fitter.best
        factors = fit.factors if fixed_modes else _scale_in_last_mode(fit.factors)
        return Solution(factors, fitter.factors(counts), -loss, fit.n_iter, fit.converged)

    def expected_counts(self, factors: Factors) -> tuple[list[np.ndarray], float]:
        """The E-step: each slice's events, shared among the components. Also the log-likelihood.

        That is the sum of the values times the logarithms of their rates, less the events expected in all.
        For a loss other than Poisson's it is minus half the deviance.
        """
        counts, loss = run(self.problem, self._em(factors).counts_of(factors))
        return counts, -loss

    def factors_from(self, counts: Factors, prior: Prior = 0.0) -> list[np.ndarray]:
        """The M-step: the factors that expect those counts. Their columns sum to 1, but for the last's."""
        return _scale_in_last_mode(run(self.problem, self._em(counts, prior).from_counts(counts)))

    def model(self, factors: Factors) -> CPModel:
        """The factors as a model, with the components in the same order."""
        return build_model(self.problem, factors, keep_order=True)

    def _em(self, factors: Factors, prior: Prior = 0.0) -> ExpectationMaximization:
        return ExpectationMaximization(dataclasses.replace(self.problem, prior=prior), factors[0].shape[1])


def _scale_in_last_mode(factors: Factors) -> list[np.ndarray]:
    *others, last = factors
    sums = [np.ones(len(factor)) @ factor + 1e-300 for factor in others]
    return [*map(np.divide, others, sums), last * np.prod(sums, axis=0)]
