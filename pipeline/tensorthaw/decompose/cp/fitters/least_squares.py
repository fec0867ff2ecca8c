"""Alternating least squares (CP-ALS), with HALS updates for non-negative modes."""

from __future__ import annotations

import math

import numpy as np

from tensorthaw.decompose.cp.fitters.base import Fitter, Swept, quadratic_form
from tensorthaw.decompose.cp.fitters.updates import LeastSquares
from tensorthaw.decompose.operands.operand import Factors
from tensorthaw.decompose.operands.passes import Passes
from tensorthaw.kernels.algebra import simd

_LOPSIDED = math.log(1e30)  # of a column beside its component's others


class AlternatingLeastSquares(Fitter):
    """The last mode goes first, and then the others in order."""

    _revived = False

    def sweep(self, start: Factors) -> Passes[Swept]:
        last, tables, modes, route = self.last, list(start), self.free, self.route
        if len(modes) > 1 and last in modes:
            *modes, _ = modes
            first = modes[0]
            new, target = yield from self._last_first(
                start,
                self._rule,
                lambda part, own: part.mttkrp(own, last, route),
                lambda part, own: [part.mttkrp(own, first, route)],
                [first],
            )
            tables[last] = self._keep_alive(new, start, last)
        else:
            [target] = yield from self._mttkrp(tables, modes[0])
        for mode in modes:
            if mode != modes[0]:
                [target] = yield from self._mttkrp(tables, mode)
            rule = yield from self._rule(tables, mode)
            tables[mode] = self._keep_alive(rule(start[mode], target), start, mode)
        # At an unconstrained solution, |model|^2 = <X, model>.
        inner = float(np.vdot(target, tables[mode]))
        square = quadratic_form(tables[mode], rule.grams, rule.classes) if rule.nonnegative else inner
        return self._balanced(tables), math.sqrt(max(1 + (square - 2 * inner) / self.problem.sqnorm, 0.0))

    def errors(self, factors: Factors) -> Passes[list[float]]:
        return [(yield from self.objective(factors))] * 2

    def _objective(self, tables: Factors) -> Passes[float]:
        return self._squared_error(tables)

    def _best_scale(self, tables: Factors) -> Passes[float]:
        inner, square = yield from self._overlap(tables)
        return inner / square if square > 0 else 0.0

    @property
    def _needs_scaling(self) -> bool:
        # From far above the data, coordinate descent would clip most columns.
        return any(self.problem.nonnegative)

    def _rule(self, tables: Factors, mode: int) -> Passes[LeastSquares]:
        grams = yield from self.view.observed("grams", tables, mode)
        return LeastSquares(grams, self.view.classes[mode], self.rank, self.problem.nonnegative[mode])

    def _keep_alive(self, new: np.ndarray, old: Factors, mode: int) -> np.ndarray:
        """`new`, unless a column was clipped to all zeros, which would end its component for good."""
        if not self.problem.nonnegative[mode] or (alive := np.ones(len(new)) @ new > 0)[: self.rank].all():
            return new
        self._revived = True
        return simd.padded(np.where(alive, new, 1e-9 * old[mode]))

    def _balanced(self, tables: list[np.ndarray]) -> list[np.ndarray]:
        """The same model. The next mode makes up for a revived column, and repeats of that would overflow."""
        if not self._revived:
            return tables
        self._revived = False
        logs = np.log([np.abs(tables[k]).max(axis=0).clip(1e-300) for k in self.free])
        shifts = logs.mean(axis=0) - logs
        shifts *= (np.abs(shifts).max(axis=0) > _LOPSIDED) & (logs.min(axis=0) > math.log(1e-299))
        for k, shift in zip(self.free, shifts, strict=True):
            tables[k] = simd.padded(tables[k] * np.exp(shift))
        return tables
