"""Fits of counts. A factor's row is the counts that the model expects of it, over its exposure."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from tensorthaw.blocks import SparseBlock, products
from tensorthaw.decompose.cp.fitters.base import Fitter, Swept
from tensorthaw.decompose.cp.fitters.updates import Rates
from tensorthaw.decompose.losses import CountLoss, Poisson
from tensorthaw.decompose.operands.operand import Factors, Operand, broadcast_at
from tensorthaw.decompose.operands.passes import Passes
from tensorthaw.kernels.algebra import simd, updates

_FLOOR = 1e-12  # of a typical non-zero value


class CountFitter(Fitter):
    def _best_scale(self, tables: Factors) -> Passes[float]:
        return self.problem.x.sum() / max((yield from self._mass(tables)), 1e-300)

    def _inner_product(self, tables: Factors) -> Passes[float]:
        if not self.problem.x.sparse:
            return (yield from super()._inner_product(tables))
        return (yield from self._sum_over_nonzeros(np.multiply, tables))

    def _sum_over_nonzeros(self, term: Callable[..., np.ndarray], tables: Factors) -> Passes[float]:
        """Of `term(values, model)`. For a single sum, that spares sorting the entries into a layout."""

        def of(part: Operand, own: Factors, _: slice) -> list[Any]:
            return [sum(term(it.values, products.predict(own, it.coords)).sum() for it in part.nonzeros())]

        [total] = yield from self.view.summed(of, tables, [None])
        return float(total)

    def _rule(self, tables: Factors, mode: int, counts: np.ndarray | None = None) -> Passes[Rates]:
        """The prior follows the components' sizes in `counts`, or else in the model."""
        exposures, classes = (yield from self.view.observed("sums", tables, mode)), self.view.classes[mode]
        if self.prior[mode]:
            rows, counted = (tables[mode], False) if counts is None else (counts, True)
            prior = updates.poisson_prior(rows, counted, exposures, classes, self.rank, self.prior[mode])
        else:
            prior = np.zeros((2, self.rank))
        summary = self.problem.x.summary
        return Rates(exposures, classes, prior, _FLOOR * summary.total / summary.nnz)


class MultiplicativeUpdates(CountFitter):
    """For the Poisson loss (Lee and Seung). The last mode goes first.

    All others then take their expected counts from one model, whose loss is given.
    """

    def sweep(self, start: Factors) -> Passes[Swept]:
        last = self.last
        modes = [mode for mode in self.free if mode != last]
        summed = modes or [0]
        new, *ratios, logs = yield from self._last_first(
            start,
            self._rule,
            lambda part, own: part.ratio_mttkrps(own, [last])[0],
            lambda part, own: part.ratio_mttkrps(own, summed, logs=True),
            [*summed, None],
        )
        tables = [*start[:last], new]
        loss = (yield from self._half_deviance(tables, logs)) / self.problem.x.sum()
        for mode, sums in zip(modes, ratios, strict=False):
            tables[mode] = (yield from self._rule(tables, mode))(start[mode], sums)
        return tables, loss

    def _objective(self, tables: Factors) -> Passes[float]:
        logs = yield from self._sum_over_nonzeros(lambda x, model: x * np.log(x / (model + 1e-200)), tables)
        return 2 * (yield from self._half_deviance(tables, logs))

    def _half_deviance(self, tables: Factors, logs: float) -> Passes[float]:
        return (
            float(logs) - self.problem.log_exposure + (yield from self._mass(tables)) - self.problem.x.sum()
        )

    @property
    def _needs_scaling(self) -> bool:
        return any(self.prior)


class ExpectationMaximization(CountFitter):
    """For any `CountLoss`. One visit to each non-zero gives all modes their expected counts.

    `best` holds the loss and the expected counts of the best model that a sweep has set out from.
    """

    best: tuple[float, list[np.ndarray]] = np.inf, []

    def sweep(self, start: Factors) -> Passes[Swept]:
        counts, loss = yield from self.expected_counts(start)
        if not loss > self.best[0]:
            self.best = loss, counts
        return (yield from self.maximize(start, counts)), loss / self.problem.x.sum()

    def expected_counts(self, tables: Factors) -> Passes[tuple[list[np.ndarray], float]]:
        """The E-step, and half the deviance. For the Poisson loss, that is short of a constant."""
        loss, modes = cast(CountLoss, self.problem.loss), [*range(len(tables)), None]
        work = functools.partial(_e_step, loss, self.problem.exposure is not None)
        *counts, terms = yield from self.view.summed(work, tables, modes)
        return counts, float(terms) + loss.slope * (yield from self._mass(tables))

    def maximize(self, start: Factors, counts: Sequence[np.ndarray]) -> Passes[list[np.ndarray]]:
        """The M-step, a mode at a time."""
        tables = list(start)
        for mode in self.free:
            tables[mode] = (yield from self._rule(tables, mode, counts[mode]))(counts[mode], None)
        return tables

    def from_counts(self, counts: Sequence[np.ndarray]) -> Passes[list[np.ndarray]]:
        """The factors that expect those counts. Modes that an exposure couples need a few rounds."""
        padded, problem = list(map(simd.padded, counts)), self.problem
        tables = [simd.padded(np.ones_like(mode)) for mode in counts]
        coupled = problem.incomplete or (problem.exposure and len(problem.exposure.coupled) > 1)
        for _ in range(3 if coupled else 1):
            tables = yield from self.maximize(tables, padded)
        return self.factors(tables)

    def counts_of(self, factors: Factors) -> Passes[tuple[list[np.ndarray], float]]:
        """`expected_counts` for plain factors."""
        counts, loss = yield from self.expected_counts(list(map(simd.padded, factors)))
        return self.factors(counts), loss

    def _objective(self, tables: Factors) -> Passes[float]:
        return 2 * (yield from self.expected_counts(tables))[1]

    @property
    def _needs_scaling(self) -> bool:
        return not isinstance(self.problem.loss, Poisson)


def _e_step(loss: CountLoss, exposed: bool, part: Operand, tables: Factors, _: slice) -> list[Any]:
    def of(entries: SparseBlock) -> list[Any]:
        if isinstance(loss, Poisson):
            counts, logs = products.expected_counts(entries, tables)
            return [*map(np.ascontiguousarray, counts), -logs]
        means = products.predict(tables, entries.coords)
        if exposed:
            means *= broadcast_at(part.exposure(), entries.coords)
        working = entries.apply(lambda values, _: loss.poisson_values(values, means))
        terms = loss.deviance(entries.values, means).sum() / 2 - loss.slope * means.sum()
        return [*map(np.ascontiguousarray, products.expected_counts(working, tables)[0]), terms]

    return functools.reduce(lambda a, b: list(map(operator.add, a, b)), map(of, part.nonzeros()))
