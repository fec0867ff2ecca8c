"""Tucker ranks by bi-cross-validation: the components that predict held-out entries.

Half the slices of each mode meet in a corner, which is held out. Every slice keeps entries outside it, so a
fit to the rest predicts it. A component counts if it lowers the error there, and agrees with the errors by
more than chance. The standard error is taken entry by entry, so tails may be heavy and variances uneven.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import Block, SparseBlock
from tensorthaw.decompose.operands.operand import Factors, Operand
from tensorthaw.decompose.tucker.hooi import Fit, expanded, fit_observed, leading, sqnorm, sweep, unfolded
from tensorthaw.decompose.tucker.hosvd import sparse_factor
from tensorthaw.estimate.costs import largest_box
from tensorthaw.estimate.tucker.bias import useful_ranks
from tensorthaw.estimate.tucker.variance import marginal, squares
from tensorthaw.formatting import describe
from tensorthaw.tensor import Tensor

_SIGNIFICANT = 3.3  # standard errors
_NEGLIGIBLE, _ROUNDING = 4e-4, 1e-18  # gains, as shares of the error that remains and of the sum of squares
_LEAST_OBSERVED = 0.02  # a direction with less of its weight outside the corner is not extrapolated in full
_SWEEPS, _MASKED_SWEEPS, _TOL = 2, 80, 1e-3
_ENTRIES_A_NUMBER = 16
_UNEVEN = 2.0  # times the typical slice's variance
_BATCH = 2**20  # numbers held at once for a sparse corner's predictions


@dataclass(frozen=True)
class _Improvement:
    """A change c to predictions whose errors were e: the sums over the corner of c e, c^2 and (c e)^2."""

    agreement: float
    size: float
    variance: float

    @classmethod
    def of(cls, change: np.ndarray, errors: np.ndarray) -> _Improvement:
        products = change * errors
        return cls(products.sum(), sqnorm(change), sqnorm(products))

    @property
    def gain(self) -> float:
        """The fall in the squared error."""
        return 2 * self.agreement - self.size

    def helps(self, least_gain: float) -> bool:
        return self.gain > least_gain and self.agreement > _SIGNIFICANT * math.sqrt(self.variance)


def choose_ranks(block: Block, max_ranks: Sequence[int], seed: int) -> tuple[tuple[int, ...] | None, str]:
    """The ranks, or None for "no structure", and the reason.

    A model with nearly as many numbers as the block has entries predicts none, so it is a last resort.
    """
    modest = largest_box(max_ranks, max(max_ranks), math.prod(block.shape) / _ENTRIES_A_NUMBER)
    best, reason = _choose_up_to(block, modest, seed)
    if modest != tuple(max_ranks) and max(best or [1]) == max(modest):
        best, reason = _choose_up_to(block, max_ranks, seed)
    return best, reason + (closing_words(best, max_ranks, block.shape) if best else "")


def _choose_up_to(block: Block, max_ranks: Sequence[int], seed: int) -> tuple[tuple[int, ...] | None, str]:
    if sum(size > 1 for size in block.shape) < 2:
        return None, "No structure: there is too little data to judge."
    # Modes of one size hide the same slices, so that a symmetric tensor's twin entries stay together.
    hidden = [2 * engine.generator(seed, "hidden", size).permutation(size) < size for size in block.shape]
    corner: _DenseCorner | _SparseCorner
    even: _DenseCorner | _SparseCorner
    if isinstance(block, SparseBlock):
        even = corner = _SparseCorner(block, hidden, max_ranks, engine.generator(seed, "corner"))
    else:
        corner = _DenseCorner(block.data, hidden, max_ranks)
        equalized = _equalize_noise(block.data, corner.fit, hidden)
        even = corner if equalized is None else _DenseCorner(equalized, hidden, max_ranks)
    best = _significant_ranks(even, _NEGLIGIBLE)
    step, baseline = corner.step_from_constant(best)
    if not step.helps(_ROUNDING * corner.energy):
        return None, (
            f"No structure: no ranks up to {describe(tuple(max_ranks))} predict held-out entries clearly "
            "better than a constant."
        )
    closer = [min(rank + 1, most) for rank, most in zip(best, max_ranks, strict=True)]
    if isinstance(even, _DenseCorner) and closer != list(max_ranks):
        # The other modes' spare components hold only noise, in which a faint one of this mode is lost.
        # Without them a false component has less misfit to correct, so a smaller gain counts.
        even.refit(closer)
        finer = tuple(map(max, best, _significant_ranks(even, _NEGLIGIBLE / 4)))
        if (further := corner.step_from_constant(finer)[0]).gain > step.gain:
            best, step = finer, further
    reason = f"Ranks {describe(best)} remove {step.gain / baseline:.1%} of a constant's held-out error"
    return best, reason


def closing_words(best: Sequence[int], max_ranks: Sequence[int], shape: Sequence[int]) -> str:
    """The end of the sentence that gives the reason for `best`."""
    if any(rank == most < size for rank, most, size in zip(best, max_ranks, shape, strict=True)):
        return ". A rank is the largest allowed: raise max_ranks to look for more."
    return ", and no further component clearly helps."


def _equalize_noise(data: np.ndarray, fit: Fit, hidden: Sequence[np.ndarray]) -> np.ndarray | None:
    """`data` with its noisiest slices scaled down, which keeps its ranks; None if the noise is even.

    Noisy slices pull the factors aside, and a spare component would then help by pulling them back.
    """
    errors = expanded(fit.core, fit.factors) - data
    errors[np.ix_(*hidden)] = np.nan
    squared, seen, excess = squares(errors), ~np.isnan(errors), []
    for mode in range(data.ndim):
        noise = marginal(squared, [mode]) / np.maximum(marginal(seen, [mode]), 1)
        excess.append(np.maximum(noise / (np.median(noise) or np.inf), 1))
    if max(each.max() for each in excess) < _UNEVEN:
        return None
    return data / np.sqrt(functools.reduce(np.multiply, excess))


def _significant_ranks(corner: _DenseCorner | _SparseCorner, negligible: float) -> tuple[int, ...]:
    """For each mode, the number of components up to the last that clearly helps."""
    ranks = []
    for mode in range(corner.fit.core.ndim):
        steps, energy = list(corner.steps(mode)), corner.energy
        least = negligible * max(energy - sum(step.gain for step in steps), 0) + _ROUNDING * energy
        ranks.append(max((rank for rank, step in enumerate(steps, 1) if step.helps(least)), default=1))
    return tuple(map(int, useful_ranks(ranks)))


def _fit_outside_corner(outside: Tensor, factors: Factors, hidden: Sequence[np.ndarray]) -> Fit:
    """Least squares on the entries outside the corner. `outside` is zero inside it."""
    operand = Operand(outside)

    def core_for(factors: Factors) -> np.ndarray:
        # The normal equations are I less a Kronecker product, which each mode's eigenvectors diagonalise.
        values, vectors = zip(*map(np.linalg.eigh, _overlaps(factors, hidden)), strict=True)
        seen = np.maximum(1 - functools.reduce(np.multiply.outer, values), _LEAST_OBSERVED)
        return expanded(expanded(operand.ttm(factors), [each.T for each in vectors]) / seen, vectors)

    def completed(fit: Fit, factors: Factors, keep: int) -> np.ndarray:
        """`ttm` with the model's values in the corner."""
        rows = [factor * inside[:, None] for factor, inside in zip(fit.factors, hidden, strict=True)]
        pairs = enumerate(zip(factors, rows, strict=True))
        return operand.ttm(factors, keep) + expanded(
            fit.core, [b if k == keep else a.T @ b for k, (a, b) in pairs]
        )

    fit = Fit(core_for(factors), factors)
    for _ in range(_SWEEPS):
        factors = sweep(functools.partial(completed, fit), factors)[0].factors
        fit = Fit(core_for(factors), factors)
    return fit


def _overlaps(factors: Factors, hidden: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [factor[inside].T @ factor[inside] for factor, inside in zip(factors, hidden, strict=True)]


class _DenseCorner:
    def __init__(self, data: np.ndarray, hidden: Sequence[np.ndarray], ranks: Sequence[int]) -> None:
        inside, outside = np.ix_(*hidden), data.copy()
        self.seen = ~np.isnan(data[inside])
        self.values = np.where(self.seen, data[inside], 0.0)
        self.energy = sqnorm(self.values)
        outside[inside] = 0.0
        if gaps := math.isnan(sqnorm(outside)):
            outside[np.isnan(outside)] = np.nansum(outside) / max(
                np.sum(~np.isnan(data)) - self.seen.sum(), 1
            )
        factors = []
        for mode, rank in enumerate(ranks):
            crossing = functools.reduce(np.logical_and.outer, [*hidden[:mode], *hidden[mode + 1 :]])
            factors.append(leading(unfolded(outside, mode).compress(~crossing.ravel(), 1), rank))
        self.hidden, self.outside, self.masked = hidden, Tensor.of(outside), None
        if gaps:
            self.masked = data.copy()
            self.masked[inside] = np.nan
        self._fit_from(factors)

    def refit(self, ranks: Sequence[int]) -> None:
        """At lower ranks."""
        self._fit_from(_truncate(self.fit.core, self.fit.factors, ranks).factors)

    def _fit_from(self, factors: Factors) -> None:
        self.fit = _fit_outside_corner(self.outside, list(map(np.ascontiguousarray, factors)), self.hidden)
        if self.masked is not None:
            self.fit = fit_observed(Tensor.of(self.masked), self.fit, _MASKED_SWEEPS, _TOL)
        self.rows = [factor[rows] for factor, rows in zip(self.fit.factors, self.hidden, strict=True)]

    def steps(self, mode: int) -> Iterator[_Improvement]:
        """Add the components of `mode` one by one, with the other modes at their largest ranks."""
        patterns = expanded(self.fit.core, [None if k == mode else rows for k, rows in enumerate(self.rows)])
        errors, seen = unfolded(self.values, mode).copy(), unfolded(self.seen, mode)
        for column, pattern in zip(self.rows[mode].T, unfolded(patterns, mode), strict=True):
            change = np.outer(column, pattern)
            change *= seen
            yield _Improvement.of(change, errors)
            errors -= change

    def step_from_constant(self, ranks: Sequence[int]) -> tuple[_Improvement, float]:
        """From the corner's own mean to the model of those ranks; and that mean's squared error."""
        model = _truncate(self.fit.core, self.rows, ranks)
        mean = self.values.sum() / max(self.seen.sum(), 1)
        errors = (self.values - mean) * self.seen
        return _Improvement.of((expanded(model.core, model.factors) - mean) * self.seen, errors), sqnorm(
            errors
        )


def _truncate(core: np.ndarray, factors: Factors, ranks: Sequence[int]) -> Fit:
    return Fit(core[tuple(map(slice, ranks))], [u[:, :rank] for u, rank in zip(factors, ranks, strict=True)])


class _SparseCorner:
    """The same sums, from the non-zeros and the factors' Gram matrices. The non-zeros make the variance."""

    def __init__(
        self,
        block: SparseBlock,
        hidden: Sequence[np.ndarray],
        ranks: Sequence[int],
        generator: np.random.Generator,
    ) -> None:
        marks = [inside[index] for inside, index in zip(hidden, block.coords, strict=True)]
        hits = np.sum(marks, 0)  # the modes in which an entry's slice is hidden
        factors = [
            sparse_factor(block.where(hits - marks[mode] < len(marks) - 1), mode, rank, generator)
            for mode, rank in enumerate(ranks)
        ]
        self.hidden, self.entries = hidden, block.where(hits == len(marks))
        self.fit = _fit_outside_corner(Tensor.of(block.where(hits < len(marks))), factors, hidden)
        self.energy = sqnorm(self.entries.values)

    def steps(self, mode: int) -> Iterator[_Improvement]:
        gram = self._gram(self.fit, mode)
        agreements, variances = -np.triu(gram, 1).sum(0), np.zeros(len(gram))
        for values, parts in self._parts(self.fit, mode):
            agreements += values @ parts
            variances += values**2 @ parts**2
        return map(_Improvement, agreements, gram.diagonal(), variances)

    def step_from_constant(self, ranks: Sequence[int]) -> tuple[_Improvement, float]:
        model = _truncate(self.fit.core, self.fit.factors, ranks)
        cells = math.prod(float(inside.sum()) for inside in self.hidden)
        mean = self.entries.values.sum() / cells
        sums = [
            factor[inside].sum(0)[None] for factor, inside in zip(model.factors, self.hidden, strict=True)
        ]
        overlap = mean * expanded(model.core, sums).item()  # of the model with the constant
        agreement, variance = -overlap, 0.0
        for values, parts in self._parts(model, 0):
            agreement += values @ parts.sum(1)
            variance += sqnorm(values * (parts.sum(1) - mean))
        size = self._gram(model, 0).sum() - 2 * overlap + cells * mean**2
        return _Improvement(agreement, size, variance), self.energy - cells * mean**2

    def _gram(self, fit: Fit, mode: int) -> np.ndarray:
        """The inner products, over the whole corner, of the components of `mode`."""
        overlaps = _overlaps(fit.factors, self.hidden)
        weighted = expanded(fit.core, [None if k == mode else each for k, each in enumerate(overlaps)])
        return overlaps[mode] * (unfolded(weighted, mode) @ unfolded(fit.core, mode).T)

    def _parts(self, fit: Fit, mode: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Batches of the corner's non-zeros, with each component's part of their predictions."""
        core = unfolded(fit.core, mode).T
        step = max(1, _BATCH // len(core))
        for start in range(0, len(self.entries.values), step):
            coords = self.entries.coords[:, start : start + step]
            rows = [factor[index] for factor, index in zip(fit.factors, coords, strict=True)]
            own = rows.pop(mode)
            others = functools.reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), rows)
            yield self.entries.values[start : start + step], own * (others @ core)
