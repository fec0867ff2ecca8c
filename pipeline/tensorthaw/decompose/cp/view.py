"""A problem as one fit sees it: sums over its data and its observed cells, at once or by shared passes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import Block, DenseBlock, SparseBlock, Summary
from tensorthaw.blocks.memo import Memo
from tensorthaw.decompose.cp.compression import Compressed
from tensorthaw.decompose.cp.observed import Masked, ModularCells
from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.losses import CountLoss, Gaussian, Loss
from tensorthaw.decompose.operands.operand import Factors, Operand
from tensorthaw.decompose.operands.parts import Box, Parts
from tensorthaw.decompose.operands.passes import Pass, Passes, in_lockstep, serve_passes
from tensorthaw.tensor import Tensor

T = TypeVar("T")
Work = Callable[[Operand, Factors, slice], list[Any]]

_FACTOR_BYTES = 2**26  # of all the fits that share a pass: every worker gets a copy
_WORTH_THREADS = 2**19  # multiplications a product, below which threads only fight over the interpreter


def run(problem: Problem, steps: Passes[T], folds: ModularCells | None = None) -> T:
    """The result of a computation on `problem`, or on some of the `folds` of its cells."""
    exposure = problem.exposure.weights if problem.exposure else None
    prepare = functools.partial(_HeldBlock, problem.incomplete is not None, exposure, problem.loss, folds)
    every_cell = not isinstance(problem.loss, Gaussian | CountLoss)
    parts = Parts((problem.incomplete or problem.x).source, prepare, keep_from=1, every_cell=every_cell)
    with engine.serial_blas:
        return serve_passes(steps, parts.sums)


def run_together(problem: Problem, rank: int, computations: Iterable[Passes[T]]) -> Passes[list[T]]:
    """The results of fits of up to that rank: on threads if the data is one block, and in lockstep if not."""
    x = problem.x
    entries = problem.compression.core.data.size if problem.compression else x.nnz if x.sparse else x.size
    if problem.in_one_block and entries * rank >= _WORTH_THREADS:
        return engine.map_threads(functools.partial(run, problem), list(computations))
    return (yield from in_lockstep(computations, max(1, _FACTOR_BYTES // (8 * rank * sum(x.shape)))))


class View:
    """Partial products are remembered by the identity of their factors: never change a factor in place."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._memo = problem, Memo()
        self._operand = None
        if problem.in_one_block:
            self._operand = Operand(problem.x, exposure=problem.observed.cell_weights)
        if problem.compression:
            self._operand = Compressed(problem.compression)
        self._masked = self._operand is None and problem.incomplete is not None
        self._name = None if problem.cells is None else tuple(problem.cells.kept.tolist())
        self.whole_slices = self._operand is not None or problem.x.source.spans is not None
        self.classes = [
            np.arange(size) if self._masked else problem.observed.classes(mode)
            for mode, size in enumerate(problem.x.shape)
        ]

    def summed(self, work: Work, factors: Factors, modes: Sequence[int | None]) -> Passes[list[Any]]:
        """The results of a `Pass` whose work takes an operand."""
        if self._operand is not None:
            return work(self._operand, factors, slice(None))
        return (
            yield from self._request(
                lambda seen, *rest: work(Operand(*seen.data, exposure=seen.exposure), *rest), factors, modes
            )
        )

    def summary(self) -> Passes[Summary]:
        x = self._problem.x
        if self._name is not None:
            [x.summary] = yield from self._request(lambda seen, *_: [seen.summary()], [], [None])
        return x.summary

    def observed(self, moment: str, factors: Factors, mode: int) -> Passes[np.ndarray]:
        """The "grams" or "sums" of the observed cells, for each of the mode's `classes`."""
        if not self._masked:
            return getattr(self._problem.observed, moment)(factors, mode, self._memo)

        def work(seen: _BlockView, own: Factors, _: slice) -> list[np.ndarray]:
            assert seen.mask is not None
            return [getattr(seen.mask, moment)(own, mode, Memo())[seen.mask.classes(mode)]]

        return (yield from self._request(work, factors, [mode]))[0]

    def _request(self, work: Callable, factors: Factors, modes: Sequence[int | None]) -> Passes[list[Any]]:
        return (yield [Pass(work, factors, modes, self._name)])[0]


@dataclass(frozen=True)
class _BlockView:
    """What a fit sees of a block: the sum of `data`, and where entries are missing, a mask."""

    data: Sequence[Block]
    exposure: Callable[[], np.ndarray]
    mask: Masked | None = None

    def summary(self) -> Summary:
        return functools.reduce(operator.add, (block.summary() for block in self.data))


class _HeldBlock:
    """A block on its worker. Sparse entries are held once, by residue, however many folds use them."""

    def __init__(
        self,
        incomplete: bool,
        exposure: np.ndarray | None,
        loss: Loss,
        folds: ModularCells | None,
        block: Block,
        box: Box,
    ) -> None:
        weights, self._present = np.ones([1] * len(box)), None
        if exposure is not None:
            weights = exposure
            for k, (side, count, size) in enumerate(zip(box, block.shape, exposure.shape, strict=True)):
                if size > 1:  # an empty block has one cell, wherever its box lies
                    slices = side.start + np.arange(count) if isinstance(side, slice) else side
                    weights = weights.take(slices, k, mode="clip")
        if incomplete:
            self._present = ~np.isnan(data := block.to_dense())
            block, weights = DenseBlock.of(np.where(self._present, data, 0.0)), self._present * weights
        if folds is None:
            self._all = _BlockView([block], lambda: weights, _masked(weights) if incomplete else None)
            return
        self._colours = tuple(mode[side] for mode, side in zip(folds.residues, box, strict=True))
        self._layers: Sequence[Block] = [block]
        if isinstance(loss, CountLoss) or isinstance(block, SparseBlock):  # only the non-zeros are used
            entries = block.to_sparse()
            residue = functools.reduce(np.add, map(np.take, self._colours, entries.coords)) % len(folds.kept)
            self._layers = [entries.where(residue == c) for c in range(len(folds.kept))]

    def __call__(self, kept: Any) -> _BlockView:
        if kept is None:
            return self._all
        first, layers = self._layers[0], [it for it, on in zip(self._layers, kept, strict=False) if on]
        cells = ModularCells(self._colours, np.array(kept))
        if isinstance(first, SparseBlock) and self._present is None:
            return _BlockView(layers, cells.cell_weights)
        held = cells.cell_weights()
        data = [DenseBlock.of(first.data * held)] if isinstance(first, DenseBlock) else layers
        if self._present is None:
            return _BlockView(data, lambda: held)
        mask = _masked(self._present & held)
        return _BlockView(data, mask.cell_weights, mask)


def _masked(weights: np.ndarray) -> Masked:
    return Masked(Tensor.of(weights.astype(np.float64)))
