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
from tensorthaw.decompose.cp.observed import Lattice, Masked
from tensorthaw.decompose.cp.problem import Problem
from tensorthaw.decompose.operands.operand import Factors, Operand
from tensorthaw.decompose.operands.parts import Box, Parts
from tensorthaw.decompose.operands.passes import Pass, Steps, served, together
from tensorthaw.tensor import Tensor

T = TypeVar("T")
Work = Callable[[Operand, Factors, slice], list[Any]]

_FACTOR_BYTES = 2**26  # of all the fits that share a pass: every worker gets a copy
_WORTH_THREADS = 2**19  # multiplications a product, below which threads only fight over the interpreter


def run(problem: Problem, steps: Steps[T], colours: Lattice | None = None) -> T:
    """The result of a computation on `problem`, or on its cells of some of the `colours`."""
    gappy = problem.gappy is not None
    prepare = functools.partial(_Piece, gappy, problem.loss == "poisson", colours)
    with engine.serial_blas:
        return served(steps, Parts((problem.gappy or problem.x).source, prepare, keep_from=1).sums)


def side_by_side(problem: Problem, rank: int, computations: Iterable[Steps[T]]) -> Steps[list[T]]:
    """The results of fits of up to that rank: on threads if the data is at hand, and in lockstep if not."""
    x = problem.x
    entries = problem.compression.core.data.size if problem.compression else x.nnz if x.sparse else x.size
    if problem.at_hand and entries * rank >= _WORTH_THREADS:
        return engine.spread(functools.partial(run, problem), list(computations))
    return (yield from together(computations, max(1, _FACTOR_BYTES // (8 * rank * sum(x.shape)))))


class View:
    """Partial products are remembered by the identity of their factors: never change a factor in place."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._memo = problem, Memo()
        self._operand = Operand(problem.x) if problem.at_hand else None
        if problem.compression:
            self._operand = Compressed(problem.compression)
        self._masked = self._operand is None and problem.gappy is not None
        self._name = None if problem.cells is None else tuple(problem.cells.kept.tolist())
        self.whole_slices = self._operand is not None or problem.x.source.spans is not None
        self.classes = [
            np.arange(size) if self._masked else problem.observed.classes(mode)
            for mode, size in enumerate(problem.x.shape)
        ]

    def summed(self, work: Work, factors: Factors, modes: Sequence[int | None]) -> Steps[list[Any]]:
        """The results of a `Pass` whose work takes an operand."""
        if self._operand is not None:
            return work(self._operand, factors, slice(None))
        return (yield from self._asked(lambda seen, *rest: work(Operand(*seen.data), *rest), factors, modes))

    def summary(self) -> Steps[Summary]:
        x = self._problem.x
        if self._name is not None:
            [x.summary] = yield from self._asked(lambda seen, *_: [seen.summary()], [], [None])
        return x.summary

    def observed(self, moment: str, factors: Factors, mode: int) -> Steps[np.ndarray]:
        """The "grams" or "sums" of the observed cells, for each of the mode's `classes`."""
        if not self._masked:
            return getattr(self._problem.observed, moment)(factors, mode, self._memo)

        def work(seen: _Seen, own: Factors, _: slice) -> list[np.ndarray]:
            assert seen.mask is not None
            return [getattr(seen.mask, moment)(own, mode, Memo())[seen.mask.classes(mode)]]

        return (yield from self._asked(work, factors, [mode]))[0]

    def _asked(self, work: Callable, factors: Factors, modes: Sequence[int | None]) -> Steps[list[Any]]:
        return (yield [Pass(work, factors, modes, self._name)])[0]


@dataclass(frozen=True)
class _Seen:
    """What a fit sees of a block: the sum of `data`, and where entries are missing, a mask."""

    data: Sequence[Block]
    mask: Masked | None = None

    def summary(self) -> Summary:
        return functools.reduce(operator.add, (block.summary() for block in self.data))


class _Piece:
    """A block on its worker. Sparse entries are held once, by colour, however many folds use them."""

    def __init__(self, gappy: bool, poisson: bool, colours: Lattice | None, block: Block, box: Box) -> None:
        self._there = None
        if gappy:
            self._there = ~np.isnan(data := block.to_dense())
            block = DenseBlock.of(np.where(self._there, data, 0.0))
        if colours is None:
            self._all = _Seen([block], _masked(self._there))
            return
        self._colours = tuple(mode[side] for mode, side in zip(colours.colours, box, strict=True))
        self._layers: Sequence[Block] = [block]
        if poisson or isinstance(block, SparseBlock):  # the Poisson loss works on the non-zeros in any case
            entries = block.to_sparse()
            colour = functools.reduce(np.add, map(np.take, self._colours, entries.coords)) % len(colours.kept)
            self._layers = [entries.where(colour == c) for c in range(len(colours.kept))]

    def __call__(self, kept: Any) -> _Seen:
        if kept is None:
            return self._all
        first, layers = self._layers[0], [it for it, on in zip(self._layers, kept, strict=False) if on]
        if isinstance(first, SparseBlock) and self._there is None:
            return _Seen(layers)
        held = Lattice(self._colours, np.array(kept)).holds(np.indices(first.shape, sparse=True))
        data = [DenseBlock.of(first.data * held)] if isinstance(first, DenseBlock) else layers
        return _Seen(data, None if self._there is None else _masked(self._there & held))


def _masked(there: np.ndarray | None) -> Masked | None:
    return None if there is None else Masked(Tensor.of(there.astype(np.float64)))
