"""A random share of a log's events, which has the components of the whole."""

from __future__ import annotations

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import Block, SparseBlock
from tensorthaw.tensor import Tensor


def thin_events(block: SparseBlock, share: float, generator: np.random.Generator) -> SparseBlock:
    """That `share` of each count, rounded up or down at random so that its mean is kept.

    To keep or drop whole cells would make steady counts look like bursts.
    """
    values = np.floor(block.values * share + generator.random(len(block.values)))
    return SparseBlock(block.coords, values, block.shape).where(values > 0)


def sample_events(x: Tensor, entries: int, seed: int) -> SparseBlock:
    """The counts `x` in memory: all if they have at most so many `entries`, else about as many events."""
    share = 1.0 if x.nnz <= entries else min(entries / x.sum(), 1.0)
    sample = x.source.collect(_thinned, share, seed)
    assert isinstance(sample, SparseBlock)
    return sample


def _thinned(block: Block, share: float, seed: int) -> SparseBlock:
    generator = engine.generator(seed, "thinning", *(side.start for side in block.box))
    return block.to_sparse() if share == 1 else thin_events(block.to_sparse(), share, generator)
