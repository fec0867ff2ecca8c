"""Where Tucker's sweeps start: near the truncated higher-order SVD, at a fraction of its cost."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorthaw.blocks import SparseBlock
from tensorthaw.blocks.unfoldings import multiplied
from tensorthaw.decompose.tucker.hooi import leading, unfolded
from tensorthaw.kernels.cells import entries
from tensorthaw.tensor import Tensor

_LEAST_FIBRES, _FIBRES_A_RANK = 400, 20
_SPARE_COLUMNS, _POWER_STEPS = 8, 6
_HEAVIEST = 2**20  # non-zeros that a sparse start looks at
_PERTURBATION = 0.05  # a random part's length. Without it, no sweep could find what a start has missed.


def fibre_energies(data: np.ndarray) -> np.ndarray:
    """The sum of squares of each fibre along the last mode."""
    fibres = data.reshape(-1, data.shape[-1])
    with np.errstate(over="ignore", invalid="ignore"):
        if fibres.dtype == np.float64:
            return np.vecdot(fibres, fibres)
        return np.einsum("ij,ij->i", fibres, fibres, dtype=np.float64)


def dense_start(
    data: np.ndarray, energies: np.ndarray, ranks: Sequence[int], generator: np.random.Generator
) -> list[np.ndarray]:
    """The sequentially truncated HOSVD. Its first and dearest factor comes from some of the fibres only."""
    last = data.ndim - 1
    fibres = _draw_fibres(data.reshape(-1, data.shape[last]), energies, ranks[last], generator)
    factors = [_principal_vectors(fibres.T, ranks[last], generator)]
    core = multiplied(data, factors[0], last)
    for mode in range(last):
        factors.insert(mode, _principal_vectors(unfolded(core, mode), ranks[mode], generator))
        core = multiplied(core, factors[mode], mode)
    return factors


def _draw_fibres(
    fibres: np.ndarray, energies: np.ndarray, rank: int, generator: np.random.Generator
) -> np.ndarray:
    """Fibres drawn by their energy, so that no heavy one is missed, and scaled to keep the Gram matrix."""
    # As many as make their Gram matrix cost a quarter of a pass.
    count = max(_LEAST_FIBRES, _FIBRES_A_RANK * rank, len(fibres) * rank // (2 * fibres.shape[1]))
    if len(fibres) <= 2 * count or not energies.any():
        return fibres[: 2 * count].astype(np.float64, copy=False)
    running = np.cumsum(energies)
    marks = (np.arange(count) + generator.random(count)) / count * running[-1]
    chosen = np.searchsorted(running, marks)
    return fibres[chosen] / np.sqrt(energies[chosen])[:, None]


def _principal_vectors(matrix: np.ndarray, rank: int, generator: np.random.Generator) -> np.ndarray:
    """`leading`, or where subspace iteration is cheaper, nearly so."""
    if min(matrix.shape) <= 2 * _POWER_STEPS * (rank + _SPARE_COLUMNS):
        return leading(matrix, rank)
    return _subspace_iteration(matrix, rank, generator)


def _subspace_iteration(matrix: np.ndarray, rank: int, generator: np.random.Generator) -> np.ndarray:
    """The same by subspace iteration, which asks only for products: the matrix may be SciPy's sparse one."""
    basis = generator.standard_normal((matrix.shape[0], min(rank + _SPARE_COLUMNS, matrix.shape[0])))
    for _ in range(_POWER_STEPS):
        basis = leading(matrix @ (matrix.T @ basis), basis.shape[1])
    return basis @ leading((matrix.T @ basis).T, rank)


def sparse_factor(block: SparseBlock, mode: int, rank: int, generator: np.random.Generator) -> np.ndarray:
    """Near the leading singular vectors of the block's unfolding, which is built on its occupied fibres."""
    from scipy.sparse import csc_array

    others = [k for k in range(len(block.shape)) if k != mode]
    order, starts = entries.sort_order([block.coords[k] for k in others], [block.shape[k] for k in others])
    columns = (block.values[order], block.coords[mode][order], np.append(starts, len(order)))
    return _subspace_iteration(csc_array(columns, shape=(block.shape[mode], len(starts))), rank, generator)


def heaviest(x: Tensor) -> SparseBlock:
    """The entries of a sparse tensor, or of a large one those of the largest magnitude."""
    return x.fold(_heaviest, lambda a, b: _heaviest(SparseBlock.join([a, b])))


def _heaviest(block: SparseBlock) -> SparseBlock:
    if len(block.values) <= _HEAVIEST:
        return block
    keep = np.zeros(len(block.values), bool)
    keep[np.argpartition(np.abs(block.values), -_HEAVIEST)[-_HEAVIEST:]] = True
    return block.where(keep)


def sparse_start(x: Tensor, ranks: Sequence[int], generator: np.random.Generator) -> list[np.ndarray]:
    """HOSVD factors. A sweep finds the last mode's before it needs it."""
    block = heaviest(x)
    factors = [sparse_factor(block, mode, rank, generator) for mode, rank in enumerate(ranks[:-1])]
    return [*(_perturb(factor, generator) for factor in factors), np.zeros((x.shape[-1], ranks[-1]))]


def _perturb(factor: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    return leading(
        factor + generator.normal(0, _PERTURBATION / math.sqrt(len(factor)), factor.shape), factor.shape[1]
    )
