"""The ways to sample a large tensor into memory: thin its entries, weigh them, or choose some of its slices.

Each gives the same sample however the tensor is cut into blocks.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import Block, SparseBlock
from tensorthaw.tensor import Tensor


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


def choose_slices(shape: Sequence[int], counts: Sequence[int], seed: int) -> list[np.ndarray]:
    """That many random slices of each mode, in order. Modes of one size and count get the same ones."""
    return [
        np.sort(engine.generator(seed, "sample", size).choice(size, count, replace=False))
        for size, count in zip(shape, counts, strict=True)
    ]


def take_slices(x: Tensor, slices: Sequence[np.ndarray]) -> Tensor:
    """The sub-tensor on a sorted set of slices a mode, without labels."""
    return Tensor.of(x.source.collect(lambda block, wanted: block.select(wanted), slices))
