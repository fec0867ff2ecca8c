"""The ways to sample a large tensor into memory: thin its entries, weigh them, or choose some of its slices.

Each gives the same sample however the tensor is cut into blocks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import Block, SparseBlock
from tensorthaw.kernels import hashing
from tensorthaw.tensor import Tensor

_PILOT, _ROUNDS = 2**19, 5
_UNIFORM = 0.3  # of a sketch's entries are drawn with equal chances, which bounds every scale
_UNSEEN = 0.1  # of the mean slice's energy, for what the pilot missed


def thin_entries(x: Tensor, share: float, seed: int, *, events: bool = False) -> Tensor:
    """A random `share` of the non-zeros, each drawn by a hash of its cell, as a sparse tensor.

    With `events`, it is that share of each count, rounded up or down so that its mean is kept: to keep or
    drop whole cells would make steady counts look like bursts.
    """
    return Tensor.of(x.source.collect(thin_block, share, seed, events), x.axes)


def thin_block(block: Block, share: float, seed: int, events: bool = False) -> SparseBlock:
    """One block's part of `thin_entries`, for a pass that does other work too."""
    entries = block.to_sparse()
    if share >= 1:
        return entries
    draws = entries.uniforms(engine.generator(seed, "thinning"))
    if events:
        kept = draws < entries.values * share
        return entries.where(kept).apply(lambda values, _: np.ceil(values * share - draws[kept]))
    return entries.where(draws < share)


def sketch_entries(x: Tensor, count: int, seed: int) -> Tensor:
    """About `count` non-zeros of a sparse tensor, scaled up so that the sketch's mean is the tensor.

    Least squares is ruled by large values in heavy slices, whose leverage is high, so those are likeliest.
    """

    def drawn(name: str, weights: Sequence[np.ndarray], least: float) -> SparseBlock:
        odd = hashing.multipliers(engine.generator(seed, name), x.ndim)
        return x.source.collect(_sketch_block, odd, tuple(weights), least).to_sparse()

    pilot = drawn("pilot", list(map(np.zeros, x.shape)), chance := min(_PILOT / x.nnz, 1.0))
    energies = [np.bincount(at, pilot.values**2, n) for at, n in zip(pilot.coords, x.shape, strict=True)]
    first, *others = (np.sqrt(energy / energy.mean() + _UNSEEN) for energy in energies)
    importance = np.abs(pilot.values) * chance * math.prod(map(np.take, [first, *others], pilot.coords))
    share, scale = count / x.nnz, 0.0
    for _ in range(_ROUNDS):  # chances end at 1, and what that frees goes to the other entries
        unsure = scale * importance < 1
        scale = max((1 - _UNIFORM) * share - 1 + unsure.mean(), 0) / (np.mean(importance * unsure) or 1)
    return Tensor.of(drawn("sketch", [scale * first, *others], _UNIFORM * share))


def _sketch_block(block: SparseBlock, odd: np.ndarray, weights: tuple, least: float) -> SparseBlock:
    coords, values = (np.require(array, None, ["C", "W"]) for array in (block.coords, block.values))
    taken, chances = np.empty(len(values), np.int64), np.empty(len(values))
    taken = taken[: hashing.draw_entries(coords, values, odd, weights, least, taken, chances)]
    return SparseBlock(coords.take(taken, axis=1), values[taken] / chances[: len(taken)], block.shape)


def choose_slices(shape: Sequence[int], counts: Sequence[int], seed: int) -> list[np.ndarray]:
    """That many random slices of each mode, in order. Modes of one size and count get the same ones."""
    return [
        np.sort(engine.generator(seed, "sample", size).choice(size, count, replace=False))
        for size, count in zip(shape, counts, strict=True)
    ]


def take_slices(x: Tensor, slices: Sequence[np.ndarray]) -> Tensor:
    """The sub-tensor on a sorted set of slices a mode, without labels."""
    return Tensor.of(x.source.collect(lambda block, wanted: block.select(wanted), slices))
