"""The data of "Adaptive Granularity in Tensors": coarse slices, each scattered over many fine ones."""

from __future__ import annotations

import numpy as np

from tensorthaw import engine
from tensorthaw.axes import Steps
from tensorthaw.blocks import SparseBlock
from tensorthaw.errors import DataError, whole_number
from tensorthaw.partition import Partition
from tensorthaw.tensor import Tensor

_SIDE = 100
_WIDTH = 50
_DENSITY = 0.06
_RANK = 5
_FACTOR_DENSITY = 0.15  # with half of the components in a slice, this too fills about 6% of it


def sd1(*, seed: int = 0, low_rank: bool = False) -> tuple[Tensor, Partition]:
    """Draw the paper's SD1: a sparse 100 x 100 x 10 tensor, scattered over 500 slices.

    Parameters
    ----------
    seed : int
        The same seed gives the same data.
    low_rank : bool
        Whether the tensor has five sparse components, of which no two neighbouring slices have the same set.

    Returns
    -------
    Tensor, Partition
        The scattered tensor, and the windows that restore it.

    Examples
    --------
    >>> x, truth = tt.synthetic.sd1()
    >>> x.coarsen(truth).shape
    (100, 100, 10)
    """
    return scatter(_coarse(10, low_rank, seed), _WIDTH, seed=seed)


def sd2(*, seed: int = 0, low_rank: bool = False) -> tuple[Tensor, Partition]:
    """Draw the paper's SD2: a sparse 100 x 100 x 100 tensor, scattered over 5,000 slices.

    Parameters
    ----------
    seed : int
        The same seed gives the same data.
    low_rank : bool
        Whether the tensor has five sparse components, of which no two neighbouring slices have the same set.

    Returns
    -------
    Tensor, Partition
        The scattered tensor, and the windows that restore it.

    Examples
    --------
    >>> x, truth = tt.synthetic.sd2()
    >>> x.coarsen(truth).shape
    (100, 100, 100)
    """
    return scatter(_coarse(100, low_rank, seed), _WIDTH, seed=seed)


def scatter(x: Tensor, width: int, *, events: bool = False, seed: int = 0) -> tuple[Tensor, Partition]:
    """Make `width` slices of each slice of the last mode, and move each non-zero to one of them at random.

    Parameters
    ----------
    x : Tensor
        A tensor with no missing entries.
    width : int
        The number of slices that each one becomes.
    events : bool
        Whether values are counts, of which each event moves by itself.
    seed : int
        The same seed gives the same data.

    Returns
    -------
    Tensor, Partition
        The scattered tensor, and the windows that restore `x`.

    Examples
    --------
    >>> tt.synthetic.scatter(tt.open_tensor(np.ones((2, 3, 4))), 10)[0].shape
    (2, 3, 40)
    """
    width = whole_number("width", width)
    if x.summary.missing or (events and not x.summary.counts):
        raise DataError(
            "Missing entries can't be scattered. Fill them first."
            if x.summary.missing
            else "Only counts can be scattered event by event. Leave out events=True to move whole values."
        )
    block = x.block().to_sparse()
    copies = block.values.astype(np.int64) if events else 1
    coords = np.repeat(block.coords, copies, axis=1)
    values = np.ones(coords.shape[1]) if events else block.values
    coords[-1] = coords[-1] * width + engine.generator(seed, "scatter").integers(width, size=len(values))
    size = x.shape[-1] * width
    fine = SparseBlock.of(coords, values, (*x.shape[:-1], size))
    return Tensor.of(fine, [*x.axes[:-1], Steps(x.dims[-1], size)]), Partition.fixed(size, width)


def _coarse(slices: int, low_rank: bool, seed: int) -> Tensor:
    generator = engine.generator(seed, "paper", slices)

    def sparse(density: float, *shape: int) -> np.ndarray:
        return generator.random(shape) * (generator.random(shape) < density)

    if not low_rank:
        return Tensor.of(sparse(_DENSITY, _SIDE, _SIDE, slices))
    # Each slice's components are the bits of a number from 1 to 31, and a step never leads to the same one.
    sets = np.cumsum(generator.integers(1, 2**_RANK - 1, slices)) % (2**_RANK - 1) + 1
    weights = generator.uniform(0.5, 1.5, (slices, _RANK)) * (sets[:, None] >> np.arange(_RANK) & 1)
    rows, columns = sparse(_FACTOR_DENSITY, 2, _SIDE, _RANK)
    return Tensor.of(np.einsum("ir,jr,kr->ijk", rows, columns, weights))
