"""One fold of a cross-validation: fits to most of the cells, scored on the rest."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from tensorthaw.decompose.cp.fitters import fitter_for
from tensorthaw.decompose.cp.multistart import best_of, fit_starts
from tensorthaw.decompose.cp.observed import ModularCells
from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.cp.view import View
from tensorthaw.decompose.operands.operand import Factors
from tensorthaw.decompose.operands.passes import Passes, in_lockstep

_MAX_ITER, _TOL = 200, 2e-5


@dataclass(frozen=True)
class Fold:
    """`baseline` is a constant model's loss on the cells of `test`."""

    train: Problem
    test: Problem
    baseline: float

    @classmethod
    def of(cls, problem: Problem, folds: ModularCells, hidden: int) -> Passes[Fold | None]:
        """The fold of that number, unless either side has nothing to tell."""
        hides = np.arange(len(folds.kept)) == hidden
        train, test = (problem.within(dataclasses.replace(folds, kept=kept)) for kept in (~hides, hides))
        seen, unseen = yield from in_lockstep([View(train).summary(), View(test).summary()], 2)
        if seen.nnz == 0 or unseen.nnz == 0:
            return None
        constant = yield from fitter_for(train, 1).scaled([it[:, None] for it in problem.scales])
        baseline = yield from fitter_for(test, 1).objective(constant)
        if baseline <= 1e-10 * (unseen.total if problem.loss.degree == 1 else unseen.sqnorm):
            return None
        return cls(train, test, baseline)

    def chance_gain(self, score: float) -> float:
        """The standard deviation of what a spare Poisson component adds to a score, or 0 for least squares.

        In deviance it is about the root of the component's number of parameters, times the dispersion: the
        value of one event, or less if the data varies less about the fit than counts do.
        """
        dispersion = min(
            float(np.mean(self.train.prior)) / self.baseline, max(1 - score, 0) / self.test.x.nnz
        )
        return math.sqrt(sum(self.train.x.shape)) * dispersion

    def fit_and_score(self, *starts: Factors) -> Passes[tuple[Factors, float]]:
        """The best fit from those starts, and the share of the baseline that it removes."""
        fit = best_of((yield from fit_starts(self.train, starts, _MAX_ITER, _TOL)))
        loss = yield from fitter_for(self.test, fit.rank).objective(fit.factors)
        return fit.factors, 1 - loss / self.baseline
