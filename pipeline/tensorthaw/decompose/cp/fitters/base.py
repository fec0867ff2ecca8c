"""What all fitters share: the model's sums over the observed cells, and the update of the last mode."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tensorthaw.blocks.layouts import Route
from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.cp.view import View
from tensorthaw.decompose.operands.operand import Factors, Operand
from tensorthaw.decompose.operands.passes import Passes, in_lockstep
from tensorthaw.kernels.algebra import simd, updates

Swept = tuple[list[np.ndarray], float]
"""The new tables, and the loss: the relative error, or half the deviance an event."""
_FLOAT32_ROUNDING = 1e-7
UNSORTED_SWEEPS = 6
"""A large tensor's entries are sorted only if its fit takes more, as one from a sample's often does not."""


class Fitter(ABC):
    """Sweeps, each an update of every factor that isn't fixed, for one problem at one rank.

    It works on tables: factors padded for the kernels. `start` makes them, and `factors` undoes that.
    """

    def __init__(self, problem: Problem, rank: int) -> None:
        order, prior = problem.x.ndim, problem.prior
        self.problem, self.rank, self.view = problem, rank, View(problem)
        self.prior = list(map(float, prior)) if isinstance(prior, Iterable) else [float(prior)] * order
        self.free = [mode for mode in range(order) if mode not in problem.fixed_modes]
        self.route: Route = "unsorted" if problem.large else "sorted"
        self.last, self.shortest = order - 1, int(np.argmin(problem.x.shape))

    def expect(self, done: int, loss: float, gain: float) -> None:
        """Take note that the sweep after those `done` will gain about that much on that loss."""
        if done < UNSORTED_SWEEPS and self.problem.large:
            self.route = "unsorted"
        else:  # rounding moves a relative error by so much, since its square is a difference from 1
            self.route = "sorted" if gain * loss < _FLOAT32_ROUNDING * (1 - loss**2) else "float32"

    @abstractmethod
    def sweep(self, start: Factors) -> Passes[Swept]: ...

    @abstractmethod
    def _objective(self, tables: Factors) -> Passes[float]: ...

    @abstractmethod
    def _best_scale(self, tables: Factors) -> Passes[float]: ...

    @property
    def _needs_scaling(self) -> bool:
        """Whether a start that lies far from the data would do lasting harm."""
        return True

    def start(self, factors: Factors) -> Passes[list[np.ndarray]]:
        """The tables from which sweeps set out."""
        if self._needs_scaling and (scaled := (yield from self.scaled(factors)))[self.free[-1]].max() > 0:
            factors = scaled
        return list(map(simd.padded, factors))

    def factors(self, tables: Factors) -> list[np.ndarray]:
        return [table[:, : self.rank] for table in tables]

    def extrapolate(self, tables: Factors, before: Factors, step: float) -> list[np.ndarray]:
        """The tables, carried on by `step` times their last move."""
        modes = zip(tables, before, self.problem.nonnegative, strict=True)
        return [now if now is was else updates.extrapolated(now, was, step, sign) for now, was, sign in modes]

    def scaled(self, factors: Factors) -> Passes[list[np.ndarray]]:
        """The multiple of the model that fits best."""
        scale = yield from self._best_scale(list(map(simd.padded, factors)))
        return [factor * scale if k == self.free[-1] else factor for k, factor in enumerate(factors)]

    def objective(self, factors: Factors) -> Passes[float]:
        """The sum of the observed cells' deviances."""
        return self._objective(list(map(simd.padded, factors)))

    def total(self, factors: Factors) -> Passes[float]:
        """The model's sum over the observed cells."""
        return self._mass(list(map(simd.padded, factors)))

    def errors(self, factors: Factors) -> Passes[list[float]]:
        """The squared error and the objective, from one pass."""
        tables = list(map(simd.padded, factors))
        return in_lockstep([self._squared_error(tables), self._objective(tables)], 2)

    def _squared_error(self, tables: Factors) -> Passes[float]:
        inner, square = yield from self._overlap(tables)
        return max(self.problem.sqnorm - 2 * inner + square, 0.0)

    def _mttkrp(self, tables: Factors, mode: int) -> Passes[list[np.ndarray]]:
        route = self.route
        return self.view.summed(lambda part, own, _: [part.mttkrp(own, mode, route)], tables, [mode])

    def _overlap(self, tables: Factors) -> Passes[tuple[float, float]]:
        """<X, model> and |model|^2, over the observed cells."""
        inner = yield from self._inner_product(tables)
        grams = yield from self.view.observed("grams", tables, self.shortest)
        square = quadratic_form(tables[self.shortest], grams, self.view.classes[self.shortest])
        return inner, square

    def _inner_product(self, tables: Factors) -> Passes[float]:
        [product] = yield from self._mttkrp(tables, 0)
        return float(np.vdot(product, tables[0]))

    def _mass(self, tables: Factors) -> Passes[float]:
        sums = yield from self.view.observed("sums", tables, self.shortest)
        return float(np.vdot(sums.take(self.view.classes[self.shortest], axis=0), tables[self.shortest]))

    def _last_first(
        self,
        start: Factors,
        make_rule: Callable[[Factors, int], Passes[Any]],
        target: Callable[[Operand, Factors], np.ndarray],
        then: Callable[[Operand, Factors], list[Any]],
        modes: Sequence[int | None],
    ) -> Passes[list[Any]]:
        """The last factor, by its rule from its `target`, and the sums that `then` makes with it.

        A block of whole slices solves its own rows and uses them at once, so that one pass does both.
        """
        view, new = self.view, start[-1]
        if self.last in self.free:
            rule = yield from make_rule(start, self.last)

            def both(part: Operand, own: Factors, slices: slice) -> list[Any]:
                rows = rule(own[-1], target(part, own), slices)
                return [rows, *then(part, [*own[:-1], rows])]

            if view.whole_slices:
                return (yield from view.summed(both, start, [self.last, *modes]))
            [sums] = yield from view.summed(lambda part, own, _: [target(part, own)], start, [self.last])
            new = rule(new, sums)
        rest = yield from view.summed(lambda part, own, _: then(part, own), [*start[:-1], new], modes)
        return [new, *rest]


def quadratic_form(factor: np.ndarray, grams: np.ndarray, classes: np.ndarray) -> float:
    """The sum of each row's quadratic form in its class's Gram matrix."""
    if len(grams) == 1:
        return float(np.vdot(factor.T @ factor, grams[0]))
    if len(grams) == len(factor):
        return float(np.einsum("ir,irs,is->", factor, grams[classes], factor))
    parts = (factor[classes == c] for c in range(len(grams)))
    return float(sum(np.vdot(part @ gram, part) for part, gram in zip(parts, grams, strict=True)))
