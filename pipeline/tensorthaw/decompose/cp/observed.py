"""Which cells a fit may see, as the sums over them that its updates need.

For one mode, the rows of a class see the same cells of the other modes. Let p be a cell's product of the
other factors' rows: least squares needs each class's sum of p p', and the Poisson loss its sum of p.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import DenseBlock, unfoldings
from tensorthaw.blocks.memo import Memo
from tensorthaw.decompose.operands.operand import LONG, Factors, Operand, broadcast_at
from tensorthaw.kernels.algebra import simd
from tensorthaw.kernels.algebra.dense import khatri_rao
from tensorthaw.tensor import Tensor

_PAIRS_A_PASS = 24
_PASSES_REMEMBERED = 10  # each keeps a partial product for the next mode, which takes memory
# From this rank on, and up to this share, it is quicker to take the missing cells' sums from all cells'.
_RANK_WORTH_A_LIST, _FEW_GAPS = 8, 0.15
_SEEN = 1e-4
_ONES = np.ones(2**12)


class Observed(Protocol):
    def classes(self, mode: int) -> np.ndarray:
        """The class of each row."""

    def grams(self, factors: Factors, mode: int, memo: Memo) -> np.ndarray:
        """Classes by width by width."""

    def sums(self, factors: Factors, mode: int, memo: Memo) -> np.ndarray:
        """Classes by width."""

    def cell_weights(self) -> np.ndarray:
        """An array that broadcasts over the tensor: each cell's exposure, or 0 if it isn't observed."""


def _gram(factor: np.ndarray) -> np.ndarray:
    if factor.size < LONG:
        return factor.T @ factor
    parts = unfoldings.pieces(len(factor), factor.size * 2 // LONG)
    return np.sum(engine.map_threads(lambda rows: factor[rows].T @ factor[rows], parts), axis=0)


def _column_sums(factor: np.ndarray) -> np.ndarray:
    return (_ONES[: len(factor)] if len(factor) <= len(_ONES) else np.ones(len(factor))) @ factor


class _Factorized(ABC):
    """Cells whose sums follow from a moment of each factor, with no pass over the cells."""

    @abstractmethod
    def _over(self, moment: Callable, factors: Factors, mode: int, memo: Memo) -> np.ndarray: ...

    def grams(self, factors: Factors, mode: int, memo: Memo) -> np.ndarray:
        return self._over(_gram, factors, mode, memo)

    def sums(self, factors: Factors, mode: int, memo: Memo) -> np.ndarray:
        return self._over(_column_sums, factors, mode, memo)


@dataclass(frozen=True)
class Everything(_Factorized):
    """Every cell. The sums then split into a product over the modes."""

    shape: tuple[int, ...]

    def classes(self, mode: int) -> np.ndarray:
        return np.zeros(self.shape[mode], np.int64)

    def cell_weights(self) -> np.ndarray:
        return np.ones([1] * len(self.shape))

    def _over(self, moment: Callable, factors: Factors, mode: int, memo: Memo) -> np.ndarray:
        parts = [
            memo.get((moment, k), (factor,), functools.partial(moment, factor))
            for k, factor in enumerate(factors)
            if k != mode
        ]
        return functools.reduce(np.multiply, parts)[None]


@dataclass(frozen=True)
class ModularCells(_Factorized):
    """Folds of cells: those whose slices' random residues add up, modulo the folds, to one that is `kept`.

    Every fibre has its share of them, zeros included, and yet the sums cost no more than `Everything`'s:
    they are a cyclic convolution of each mode's sums by residue.
    """

    residues: tuple[np.ndarray, ...]
    kept: np.ndarray

    @classmethod
    def of(cls, shape: Sequence[int], kept: np.ndarray, seed: int) -> ModularCells:
        # Modes of one size get the same residues, so that a symmetric tensor's twin cells stay together.
        residues = (engine.generator(seed, "colours", size).permutation(size) % len(kept) for size in shape)
        return cls(tuple(residues), kept)

    def holds(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        total = sum(residues[index] for residues, index in zip(self.residues, indices, strict=True))
        return self.kept[total % len(self.kept)]

    def classes(self, mode: int) -> np.ndarray:
        return self.residues[mode]

    def cell_weights(self) -> np.ndarray:
        return self.holds(np.indices(tuple(map(len, self.residues)), sparse=True))

    @functools.cached_property
    def _members(self) -> list[list[np.ndarray]]:
        return [[np.flatnonzero(residues == c) for c in range(len(self.kept))] for residues in self.residues]

    def _by_residue(self, moment: Callable, factor: np.ndarray, mode: int) -> np.ndarray:
        return np.array([moment(factor.take(rows, axis=0)) for rows in self._members[mode]])

    def _over(self, moment: Callable, factors: Factors, mode: int, memo: Memo) -> np.ndarray:
        residues = np.arange(len(self.kept))
        plus = (residues[:, None] + residues) % len(residues)
        # total[c]: the sum over the modes so far, given that the residues of the rest add up to c.
        total = self.kept.astype(float)
        for k, factor in enumerate(factors):
            if k != mode:
                parts = memo.get(
                    (moment, k), (factor,), functools.partial(self._by_residue, moment, factor, k)
                )
                total = np.einsum("cd...,d...->c...", total[plus], parts)
        return np.ascontiguousarray(total)


@dataclass(frozen=True)
class Masked:
    """The cells, each weighted by its entry of `mask`. Each row is a class of its own."""

    mask: Tensor

    def classes(self, mode: int) -> np.ndarray:
        return np.arange(self.mask.shape[mode])

    def cell_weights(self) -> np.ndarray:
        return self.mask.block().to_dense()

    def grams(self, factors: Factors, mode: int, memo: Memo) -> np.ndarray:
        rank = max(
            memo.get(("rank", k), (factor,), functools.partial(simd.rank, factor))
            for k, factor in enumerate(factors)
        )
        if rank >= _RANK_WORTH_A_LIST and self._gaps is not None:
            gaps, blind = self._gaps
            whole = Everything(gaps.shape).grams(factors, mode, memo)
            grams = whole - _row_grams(gaps, factors, rank, mode, memo)
            # A row that sees almost none of a component would be left with the rounding of that difference.
            if np.all(blind[mode][:, None] | (grams.diagonal(0, 1, 2) >= _SEEN * whole.diagonal(0, 1, 2))):
                grams[blind[mode]] = 0
                return grams
        return _row_grams(self.mask, factors, rank, mode, memo)

    def sums(self, factors: Factors, mode: int, memo: Memo) -> np.ndarray:
        return memo.get("mask", (), lambda: Operand(self.mask)).mttkrp(factors, mode)

    @functools.cached_property
    def _gaps(self) -> tuple[Tensor, list[np.ndarray]] | None:
        """If they are few, the missing cells as a sparse tensor, and each mode's rows that have no others."""
        if len(self.mask.source) > 1 or not self.mask.summary.integral or self.mask.summary.maximum != 1:
            return None
        missing = self.mask.block().to_dense() == 0
        if not 0 < np.count_nonzero(missing) <= _FEW_GAPS * missing.size:
            return None
        cells = DenseBlock.of(missing).to_sparse()
        rows = zip(cells.coords, missing.shape, strict=True)
        return Tensor.of(cells), [np.bincount(at, minlength=n) == missing.size // n for at, n in rows]


@dataclass(frozen=True)
class Exposure(_Factorized):
    """Every cell, weighted by an array that broadcasts over the tensor, and has as many modes.

    The sums are those over the coupled modes, along which it varies, times `Everything`'s over the rest.
    """

    weights: np.ndarray
    shape: tuple[int, ...]

    def at(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        return broadcast_at(self.weights, indices)

    def select(self, slices: Sequence[np.ndarray]) -> Exposure:
        """That of a sub-tensor."""
        kept = (at if size > 1 else [0] for at, size in zip(slices, self.weights.shape, strict=True))
        return Exposure(self.weights[np.ix_(*kept)], tuple(map(len, slices)))

    @functools.cached_property
    def coupled(self) -> list[int]:
        return [k for k, size in enumerate(self.weights.shape) if size > 1] or [int(np.argmin(self.shape))]

    @functools.cached_property
    def _unfoldings(self) -> dict[int, np.ndarray]:
        """For each coupled mode, the weights as a matrix of its slices by the other coupled modes' cells."""
        sizes = [size if k in self.coupled else 1 for k, size in enumerate(self.shape)]
        weights = np.broadcast_to(self.weights, sizes)
        return {k: np.moveaxis(weights, k, 0).reshape(sizes[k], -1).copy() for k in self.coupled}

    def classes(self, mode: int) -> np.ndarray:
        return np.arange(self.shape[mode]) * (mode in self.coupled)

    def cell_weights(self) -> np.ndarray:
        return self.weights

    def _over(self, moment: Callable, factors: Factors, mode: int, memo: Memo) -> np.ndarray:
        coupled = self.coupled
        own = mode if mode in coupled else coupled[0]
        weights, rows = self._unfoldings[own], [factors[k] for k in coupled if k != own]
        if moment is _gram:
            cells = khatri_rao(rows, factors[0].shape[1])
            total = np.stack([weights @ (cells * column[:, None]) for column in cells.T], axis=1)
            if own != mode:
                total = np.einsum("ir,irs,is->rs", factors[own], total, factors[own])[None]
        elif own == mode:
            total = weights @ khatri_rao(rows, factors[0].shape[1])
        else:
            tables = [factors[k] for k in coupled]
            total = memo.get("coupled", tables, lambda: self._sum_coupled(tables))
        for k, factor in enumerate(factors):
            if k != mode and k not in coupled:
                total = total * memo.get((moment, k), (factor,), functools.partial(moment, factor))
        return total

    def _sum_coupled(self, tables: Factors) -> np.ndarray:
        first, *rest = tables
        return _column_sums(first * (self._unfoldings[self.coupled[0]] @ khatri_rao(rest, first.shape[1])))[
            None
        ]


def _row_grams(cells: Tensor, factors: Factors, rank: int, mode: int, memo: Memo) -> np.ndarray:
    """Entry (r, s) is the cells' product with the factors whose one column is column r times column s."""
    pairs = _pairs(rank)
    grams = np.zeros((cells.shape[mode], *[factors[0].shape[1]] * 2))
    for turn, (r, s) in enumerate(pairs):
        paired = [
            memo.get(("pairs", rank, turn, k), (factor,), functools.partial(_paired, factor, r, s))
            for k, factor in enumerate(factors)
        ]
        own = "operand", cells.sparse, min(turn, _PASSES_REMEMBERED)
        operand = memo.get(own, (), lambda: Operand(cells))
        grams[:, r, s] = grams[:, s, r] = operand.mttkrp(paired, mode)[:, : len(r)]
    return grams


@functools.cache
def _pairs(rank: int) -> np.ndarray:
    """Passes by 2 by pairs of columns. Repeats fill the last pass, so that one kernel serves all."""
    pairs = np.transpose(np.triu_indices(rank))
    count = min(len(pairs), _PAIRS_A_PASS)
    return np.resize(pairs, (-(-len(pairs) // count), count, 2)).transpose(0, 2, 1)


def _paired(factor: np.ndarray, r: np.ndarray, s: np.ndarray) -> np.ndarray:
    return simd.padded(factor[:, r] * factor[:, s])
