"""A few of a sparse tensor's entries, drawn by importance, on which least squares has nearly the same fits.

The sketch is the same however the tensor is cut between slices of its last mode.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import SparseBlock
from tensorthaw.kernels.cells.hashing import hash_cells, multipliers, uniform
from tensorthaw.kernels.jit import kernel
from tensorthaw.tensor import Tensor

_PILOT, _ROUNDS = 2**18, 5
_UNIFORM = 0.3  # of a sketch's entries are drawn with equal chances, which bounds every scale
_UNSEEN = 0.1  # of the mean slice's energy, for what the pilot missed
_PIECE = 2**20  # entries for a thread


def sketch_entries(x: Tensor, count: int, seed: int) -> Tensor:
    """About `count` non-zeros, scaled up so that the sketch's mean is the tensor.

    Least squares is ruled by large values in heavy slices, whose leverage is high, so those are likeliest.
    """
    odd = multipliers(engine.generator(seed, "sketch"), x.ndim)
    pilot = x.source.collect(_spaced_entries, max(x.nnz // _PILOT, 1), odd).to_sparse()
    values = np.abs(pilot.values) / (unit := math.sqrt(x.summary.sqnorm / x.nnz))
    energies = [np.bincount(at, values**2, n) for at, n in zip(pilot.coords, x.shape, strict=True)]
    first, *others = (np.sqrt(energy / energy.mean() + _UNSEEN) for energy in energies)
    importance = values * math.prod(map(np.take, [first, *others], pilot.coords))
    share, scale = count / x.nnz, 0.0
    for _ in range(_ROUNDS):  # chances end at 1, and what that frees goes to the other entries
        unsure = scale * importance < 1
        scale = max((1 - _UNIFORM) * share - 1 + unsure.mean(), 0) / (np.mean(importance * unsure) or 1)
    weights = np.concatenate([scale / unit * first, *others])
    return Tensor.of(x.source.collect(_sketch_block, odd, weights, _UNIFORM * share))


def _spaced_entries(block: SparseBlock, step: int, odd: np.ndarray) -> SparseBlock:
    """A systematic sample of each slice of the last mode, which reads no other entries."""
    slices = np.arange(block.box[-1].start, block.box[-1].stop + 1)
    starts = np.searchsorted(block.coords[-1], slices)
    firsts = starts[:-1] + (hash_cells(slices[None, :-1], odd) * step).astype(int)
    counts = -((firsts - starts[1:]) // step)
    taken = np.repeat(firsts - step * (np.cumsum(counts) - counts), counts) + step * np.arange(counts.sum())
    return SparseBlock(block.coords.take(taken, axis=1), block.values[taken], block.shape)


def _sketch_block(block: SparseBlock, odd: np.ndarray, weights: np.ndarray, least: float) -> SparseBlock:
    coords, values = (np.require(array, None, ["C", "W"]) for array in (block.coords, block.values))
    starts = tuple(itertools.accumulate(block.shape[:-1], initial=0))

    def piece(first: int) -> SparseBlock:
        last = min(first + _PIECE, len(values))
        cells, scaled = np.empty((last - first, len(coords)), np.int64), np.empty(last - first)
        count = _draw(first, last, coords, values, odd, weights, starts, least, cells, scaled)
        return SparseBlock(cells[:count].T.copy(), scaled[:count].copy(), block.shape)

    pieces = engine.map_threads(piece, range(0, len(values) or 1, _PIECE))
    cells = np.concatenate([it.coords for it in pieces], axis=1)
    return SparseBlock(cells, np.concatenate([it.values for it in pieces]), block.shape)


@kernel
def _draw(
    first: int, last: int, coords: np.ndarray, values: np.ndarray, odd: np.ndarray, weights: np.ndarray,
    starts: tuple, least: float, cells: np.ndarray, scaled: np.ndarray,
) -> int:  # fmt: skip
    """Fill `cells` with the entries drawn, and `scaled` with their values over their chances, and count them.

    A chance is `least`, plus the entry's magnitude times its slices' `weights`: mode k's from `starts[k]` on.
    """
    count, one, other = 0, odd[0], odd[1]
    for entry in range(np.uint64(first), np.uint64(last)):
        chance, mixed = abs(values[entry]), np.uint64(0)
        for mode in range(len(starts)):
            index = np.uint64(coords[mode, entry])
            chance *= weights[np.uint64(starts[mode]) + index]
            mixed += index * odd[2 + mode]
        if uniform(mixed, one, other) < chance + least:
            for mode in range(len(starts)):
                cells[count, mode] = coords[mode, entry]
            scaled[count] = values[entry] / min(chance + least, 1.0)
            count += 1
    return count
