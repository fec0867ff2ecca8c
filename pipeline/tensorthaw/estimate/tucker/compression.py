"""How far a tensor would compress to a given error, from a sample of a constant size."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorthaw.errors import DataError
from tensorthaw.estimate.options import CompressionOptions
from tensorthaw.estimate.tucker.sampler import check_bytes
from tensorthaw.estimate.tucker.spectra import Tails, model_size, read_spectra
from tensorthaw.formatting import describe
from tensorthaw.model import Estimate
from tensorthaw.tensor import Tensor

_SLACK = 1.4  # for the fibres' sampling error


@dataclass(frozen=True, kw_only=True, repr=False)
class CompressionEstimate(Estimate):
    """An `Estimate` of the data's size over that of the smallest Tucker model within an error.

    Attributes
    ----------
    ranks : tuple of int
        The ranks to expect.
    target_error : float
        The relative error that it is for.
    """

    ranks: tuple[int, ...]
    target_error: float

    def describe(self) -> str:
        """The estimate as a sentence."""
        start = f"At a relative error of {100 * self.target_error:g}%, expect"
        if self.value <= 1:
            return f"{start} no model to be smaller than the data."
        value, low, high = (f"{float(f'{ratio:.2g}'):,.12g}" for ratio in (self.value, *self.interval))
        return (
            f"{start} a model {value} times smaller ({low} to {high}), of ranks near {describe(self.ranks)}."
        )


def estimate_compression(
    x: Tensor, target_error: float, *, max_bytes: int | None = None, seed: int = 0
) -> CompressionEstimate:
    """Estimate ``tucker(x, target_error=target_error).compression`` from a sample of each mode's fibres.

    Parameters
    ----------
    x : Tensor, array or path
        A dense tensor, as whatever `open_tensor` takes. NaN is missing.
    target_error : float
        A relative error, such as 0.01.
    max_bytes : int, optional
        Read no more. By default, under 5% of a large store is read, and at most a few gigabytes.
    seed : int
        Fixes the sample.

    Returns
    -------
    CompressionEstimate
        An `Estimate` of the ratio, which also has the `ranks`. Below 1, no model is smaller than the data.

    Examples
    --------
    >>> x = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).normal(size=(3, 60, 2)))
    >>> estimate = tt.estimate_compression(x, 0.01)
    >>> estimate.ranks, round(estimate.value)
    ((2, 2, 2), 587)
    """
    error = CompressionOptions.check(target_error=target_error).target_error
    if x.sparse or x.ndim < 2:
        raise DataError("Only a dense tensor of two modes or more can be sampled. Use search_ranks.")
    spectra = read_spectra(x, [1] * x.ndim, check_bytes(max_bytes), seed, error=error)
    allowed = error**2 * spectra.mean_square
    found = [_least_ranks(tails, allowed) for tails in (spectra.tails, spectra.high, spectra.low)]
    ratio, *ends = (float(x.size / model_size(x.shape, ranks)) for ranks in found)
    return CompressionEstimate(
        ratio,
        (min(ratio, *ends) / _SLACK, max(ratio, *ends) * _SLACK),
        spectra.entries_read,
        spectra.bytes_read,
        spectra.lengths,
        "fibres",
        ranks=found[0],
        target_error=error,
    )


def _least_ranks(tails: Tails, allowed: float) -> tuple[int, ...]:
    path = tails.path([len(signal) - 1 for signal in tails.signals])
    within = np.flatnonzero(tails.residual(path.T) <= allowed)
    return tuple(map(int, path[within[0]])) if len(within) else tails.shape
