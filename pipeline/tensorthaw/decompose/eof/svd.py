"""The truncated SVD of a dense tensor's unfolding, in few passes.

The singular vectors of the unfolding's held side are the eigenvectors of the Gram matrix over it. For a short
side, one pass forms that matrix. For a long one, each pass is a step of block Lanczos with a thick restart.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.cost import EOF_SPARE, eof_bytes
from tensorthaw.decompose.eof.unfolding import Spectrum, Unfolding
from tensorthaw.preprocess.chain import in_memory
from tensorthaw.tensor import Tensor

_LONGEST_GRAM = 1024
_LEAST_STEPS = 3  # from a random start, before which a weak component may not show
_RESOLVED = 1e-6  # of the first eigenvalue: single precision says nothing of smaller ones


@dataclass(frozen=True)
class _Effort:
    """The most passes and the tolerance, of the eigenvectors and of the filling of gaps."""

    steps: int
    residual: float
    fillings: int
    change: float


_IN_MEMORY, _STREAMED = _Effort(100, 1e-5, 100, 1e-4), _Effort(6, 1e-2, 4, 1e-2)


def leading_spectrum(
    x: Tensor, mode: int, most: int, choose: Callable[[Spectrum], int], seed: int = 0
) -> Spectrum:
    """Some more than `most` triplets, of which the first `choose(spectrum)` have converged.

    Gaps are filled from those, by regularised iterative PCA (Josse and Husson, 2012).
    """
    effort = _IN_MEMORY if x.small else _STREAMED
    unfolding = Unfolding(x if in_memory(x) else x.resident(), mode)
    width = min(most + EOF_SPARE, *unfolding.sizes)
    engine.check_memory(
        eof_bytes(unfolding.sizes[0], unfolding.sizes[1], most), f"Finding {most} patterns in {x}"
    )

    def as_asked(spectrum: Spectrum) -> Spectrum:
        return spectrum if unfolding.held == [mode] else spectrum.transposed()

    with engine.serial_blas:
        if unfolding.sizes[0] <= _LONGEST_GRAM and unfolding.whole_slabs:
            from scipy.linalg import eigh

            size = unfolding.sizes[0]
            start = eigh(unfolding.gram(), subset_by_index=(size - width, size - 1))[1]
            found = _triplets(*unfolding.multiply(start), start)
        else:
            found = _lanczos(unfolding, width, seed, lambda it: choose(as_asked(it)), effort)
        if 0 < found.observed < 1 and (rank := choose(as_asked(found))):
            found = _fill_gaps(unfolding, found, rank, effort)
    return as_asked(replace(found, passes=unfolding.passes))


def _rotation(images: np.ndarray) -> np.ndarray:
    """What turns a basis with those `images` into its Ritz vectors, the largest first."""
    return np.linalg.eigh(images.T @ images)[1][:, ::-1]


def _triplets(sums: Spectrum, images: np.ndarray, products: np.ndarray, basis: np.ndarray) -> Spectrum:
    """The best triplets within an orthonormal `basis` of the held side.

    With X the streamed side by the held, `images` are X `basis`, and `products` are X.T `images`.
    """
    rotation = _rotation(images)
    held, streamed = basis @ rotation, images @ rotation
    values = np.linalg.norm(streamed, axis=0)
    streamed /= np.where(values > 0, values, np.inf)
    # The products are half a step further, and zero where nothing is observed.
    if good := int(np.sum(values**2 > _RESOLVED * values[0] ** 2)):
        further = products @ (rotation[:, :good] / values[:good])
        turn = _rotation(further)
        further, streamed[:, :good] = further @ turn, streamed[:, :good] @ turn
        values[:good] = np.linalg.norm(further, axis=0)
        np.divide(further, values[:good], out=held[:, :good])
    return replace(sums, vectors=(held, streamed), values=values)


def _lanczos(
    unfolding: Unfolding, width: int, seed: int, choose: Callable[[Spectrum], int], effort: _Effort
) -> Spectrum:
    """Each step adds the residuals of the best `width` vectors to a basis of the best and some runners-up."""
    size = unfolding.sizes[0]
    basis = np.linalg.qr(engine.generator(seed, "eof").standard_normal((size, width)))[0]
    sums, images, products = unfolding.multiply(basis)
    for step in range(1, effort.steps + 1):
        rotation = _rotation(images)[:, : width + EOF_SPARE]
        whole = basis.shape[1] == size
        basis, images, products = (it @ rotation for it in (basis, images, products))
        found = _triplets(sums, images[:, :width], products[:, :width], basis[:, :width])
        eigenvalues = np.sum(images[:, :width] ** 2, axis=0)
        new = products[:, :width] - basis[:, :width] * eigenvalues
        allowed = effort.residual * eigenvalues + _RESOLVED * eigenvalues[0]
        close = np.all((np.linalg.norm(new, axis=0) <= allowed)[: choose(found)])
        if (close and step >= _LEAST_STEPS) or whole:
            return found
        if step < effort.steps:
            del found  # a long side has little room to spare
            new = _orthogonal_to(basis, new[:, : size - basis.shape[1]])
            _, more_images, more_products = unfolding.multiply(new)
            basis, images = np.hstack([basis, new]), np.hstack([images, more_images])
            products = np.hstack([products, more_products])
    return replace(found, converged=False)


def _orthogonal_to(basis: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Twice, since columns that were nearly in the basis are all rounding after once."""
    for _ in range(2):
        new = np.linalg.qr(new - basis @ (basis.T @ new))[0]
    return new


def _fill_gaps(unfolding: Unfolding, found: Spectrum, rank: int, effort: _Effort) -> Spectrum:
    """Each pass fills the gaps from the last triplets, less the noise in them, and takes a power step."""
    rows, columns = (int(it.sum()) for it in found.seen)
    values = found.values[:rank] / found.observed  # zeros in the gaps have shrunk them by that share
    for _ in range(effort.fillings):
        (held, streamed), before = found.vectors, found.values[:rank]
        noise = (
            max(found.total - before @ before, 0)
            / max((rows - rank) * (columns - rank), 1)
            * (rows + columns)
        )
        shrunk = values * (1 - noise / (before**2 + 1e-300)).clip(0)
        basis = np.linalg.qr(held)[0]
        filling = held[:, :rank] * shrunk, streamed[:, :rank]
        found = _triplets(*unfolding.multiply(basis, filling), basis)
        values = found.values[:rank]
        if np.all(np.abs(values - before) <= effort.change * before):
            return found
    return replace(found, converged=False)
