"""One fit's losses, and its sweeps: an update of every factor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.cp.updates import LeastSquares, Rates
from tensorthaw.decompose.cp.view import View
from tensorthaw.decompose.operands.operand import Factors, Operand
from tensorthaw.decompose.operands.passes import Steps, together
from tensorthaw.kernels import simd, updates

Swept = tuple[list[np.ndarray], float]
"""The new factors, and the progress: the relative error, or half the deviance an event."""

_FLOOR = 1e-12


class Fitter:
    """For one problem at one rank, on factors that are `lanes` tables.

    `prior`, in pseudo-counts a row, is for Poisson fits that must predict: see `updates.poisson_rates`.
    """

    def __init__(self, problem: Problem, rank: int, prior: float = 0.0) -> None:
        self.problem, self.rank, self.prior = problem, rank, prior
        self.view, self.summary = View(problem), problem.x.summary
        self.poisson = problem.loss == "poisson"
        self.last, self.shortest = problem.x.ndim - 1, int(np.argmin(problem.x.shape))

    def squared_error(self, factors: Factors) -> Steps[float]:
        inner, square = yield from self._overlap(factors)
        return max(self.summary.sqnorm - 2 * inner + square, 0.0)

    def objective(self, factors: Factors) -> Steps[float]:
        """The squared error, or the deviance."""
        if not self.poisson:
            return (yield from self.squared_error(factors))
        [logs] = yield from self.view.summed(
            lambda part, own, _: part.ratio_mttkrps(own, [0], logs=True)[1:], factors, [None]
        )
        return 2 * (float(logs) + (yield from self._mass(factors)) - self.summary.total)

    def losses(self, factors: Factors) -> Steps[list[float]]:
        """The squared error and the objective, from one pass."""
        if self.poisson:
            return (yield from together([self.squared_error(factors), self.objective(factors)], 2))
        return [(yield from self.squared_error(factors))] * 2

    def scaled(self, factors: Factors) -> Steps[list[np.ndarray]]:
        """The multiple of the model that fits best."""
        if self.poisson:
            scale = self.summary.total / max((yield from self._mass(factors)), 1e-300)
        else:
            inner, square = yield from self._overlap(factors)
            scale = inner / square if square > 0 else 0.0
        return [*factors[:-1], simd.padded(factors[-1] * scale)]

    def sweep(self, start: Factors) -> Steps[Swept]:
        return self._poisson_sweep(start) if self.poisson else self._least_squares_sweep(start)

    def _mttkrp(self, factors: Factors, mode: int) -> Steps[list[np.ndarray]]:
        return self.view.summed(lambda part, own, _: [part.mttkrp(own, mode)], factors, [mode])

    def _overlap(self, factors: Factors) -> Steps[tuple[float, float]]:
        """<X, model> and |model|^2, over the observed cells."""
        [product] = yield from self._mttkrp(factors, 0)
        return float(np.vdot(product, factors[0])), (yield from self._square(factors))

    def _square(self, factors: Factors) -> Steps[float]:
        grams = yield from self.view.observed("grams", factors, self.shortest)
        return _quadratic(factors[self.shortest], grams, self.view.classes[self.shortest])

    def _mass(self, factors: Factors) -> Steps[float]:
        """The model's sum over the observed cells."""
        sums = yield from self.view.observed("sums", factors, self.shortest)
        return float(np.vdot(sums[self.view.classes[self.shortest]], factors[self.shortest]))

    def _last_first(
        self,
        start: Factors,
        rule: LeastSquares | Rates,
        target: Callable[[Operand, Factors], np.ndarray],
        then: Callable[[Operand, Factors], list[Any]],
        modes: Sequence[int | None],
    ) -> Steps[list[Any]]:
        """The last factor, by `rule` from its `target`, and the sums that `then` makes with it.

        A block of whole slices solves its own rows and uses them at once, so that one pass does both.
        """

        def both(part: Operand, own: Factors, slices: slice) -> list[Any]:
            new = rule(own[-1], target(part, own), slices)
            return [new, *then(part, [*own[:-1], new])]

        view = self.view
        if view.whole_slices:
            return (yield from view.summed(both, start, [self.last, *modes]))
        [sums] = yield from view.summed(lambda part, own, _: [target(part, own)], start, [self.last])
        new = rule(start[-1], sums)
        return [
            new,
            *(yield from view.summed(lambda part, own, _: then(part, own), [*start[:-1], new], modes)),
        ]

    def _least_squares_sweep(self, start: Factors) -> Steps[Swept]:
        last = self.last
        new, target = yield from self._last_first(
            start,
            (yield from self._least_squares(start, last)),
            lambda part, own: part.mttkrp(own, last),
            lambda part, own: [part.mttkrp(own, 0)],
            [0],
        )
        factors = [*start[:last], self._alive(new, start, last)]
        for mode in range(last):
            if mode:
                [target] = yield from self._mttkrp(factors, mode)
            rule = yield from self._least_squares(factors, mode)
            factors[mode] = self._alive(rule(start[mode], target), start, mode)
        # At an unconstrained solution, |model|^2 = <X, model>.
        inner = float(np.vdot(target, factors[mode]))
        square = _quadratic(factors[mode], rule.grams, rule.classes) if rule.nonnegative else inner
        return factors, math.sqrt(max(1 + (square - 2 * inner) / self.summary.sqnorm, 0.0))

    def _least_squares(self, factors: Factors, mode: int) -> Steps[LeastSquares]:
        grams = yield from self.view.observed("grams", factors, mode)
        return LeastSquares(grams, self.view.classes[mode], self.rank, self.problem.nonnegative[mode])

    def _alive(self, new: np.ndarray, old: Factors, mode: int) -> np.ndarray:
        """`new`, unless a column was clipped to all zeros, which would end its component for good."""
        if not self.problem.nonnegative[mode] or (alive := np.ones(len(new)) @ new > 0)[: self.rank].all():
            return new
        return simd.padded(np.where(alive, new, 1e-9 * old[mode]))

    def _poisson_sweep(self, start: Factors) -> Steps[Swept]:
        """Multiplicative updates. The last mode goes first.

        All others then take their expected counts from one model, whose progress is given.
        """
        last = self.last
        new, *ratios, logs = yield from self._last_first(
            start,
            (yield from self._rates(start, last)),
            lambda part, own: part.ratio_mttkrps(own, [last])[0],
            lambda part, own: part.ratio_mttkrps(own, range(last), logs=True),
            [*range(last), None],
        )
        factors = [*start[:last], new]
        progress = (float(logs) + (yield from self._mass(factors))) / self.summary.total - 1
        for mode in range(last):
            factors[mode] = (yield from self._rates(factors, mode))(start[mode], ratios[mode])
        return factors, progress

    def _rates(self, factors: Factors, mode: int) -> Steps[Rates]:
        exposures, classes = (yield from self.view.observed("sums", factors, mode)), self.view.classes[mode]
        prior = np.zeros((2, self.rank))
        if self.prior:
            prior = updates.poisson_prior(factors[mode], exposures, classes, self.rank, self.prior)
        return Rates(exposures, classes, prior, _FLOOR * self.summary.total / self.summary.nnz)


def _quadratic(factor: np.ndarray, grams: np.ndarray, classes: np.ndarray) -> float:
    """The sum of each row's quadratic form in its class's Gram matrix."""
    if len(grams) == 1:
        return float(np.vdot(factor.T @ factor, grams[0]))
    if len(grams) == len(factor):
        return float(np.einsum("ir,irs,is->", factor, grams[classes], factor))
    parts = (factor[classes == c] for c in range(len(grams)))
    return float(sum(np.vdot(part @ gram, part) for part, gram in zip(parts, grams, strict=True)))
