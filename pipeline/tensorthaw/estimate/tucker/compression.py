"""How far a tensor would compress to a given error, from a sample of a constant size."""

from __future__ import annotations

from dataclasses import dataclass

from tensorthaw.decompose.tucker.fit import fit_model, stored_type
from tensorthaw.decompose.tucker.to_error import WHOLE, projection_bytes
from tensorthaw.errors import DataError
from tensorthaw.estimate.costs import fibre_bytes
from tensorthaw.estimate.options import CompressionOptions
from tensorthaw.estimate.tucker.sampler import check_bytes
from tensorthaw.estimate.tucker.spectra import FEW_PLACES, Tails, model_size, read_spectra
from tensorthaw.formatting import describe, size
from tensorthaw.model import Estimate
from tensorthaw.model.tucker import statistics_bytes
from tensorthaw.tensor import Tensor

_SLACK = 1.4  # for the fibres' sampling error
# What lies outside a single pencil may raise the model's size and its squared error by this factor. It may
# lower the error as much, and the size by its root.
_DOUBT, _MOST_DOUBTS = 3.0, 10
_FEW = (
    "The chunks are large, so the sample lies in few places, and data that differs from place to place may "
    "be far off. Smaller chunks, or a larger sample_bytes, give a closer estimate."
)


@dataclass(frozen=True, kw_only=True, repr=False)
class CompressionEstimate(Estimate):
    """An `Estimate` of the data's size over that of the smallest Tucker model within an error.

    Attributes
    ----------
    ranks : tuple of int
        The ranks to expect.
    target_error : float
        The relative error that it is for.
    memory : int or None
        Of a tensor beyond memory: about the bytes that the calling process will hold to compress it.
    """

    ranks: tuple[int, ...]
    target_error: float
    memory: int | None = None

    def describe(self) -> str:
        """The estimate as a sentence."""
        start = f"At a relative error of {100 * self.target_error:g}%, expect"
        value, (low, high) = self.value, self.interval
        if high <= 1:
            return f"{start} no model to be smaller than the data."
        if value <= 1:
            return f"{start} no model to be smaller than the data, or at best {_rounded(high)} times smaller."
        span = f" ({_rounded(low)} to {_rounded(high)})" * (low < high)
        ranks = describe(self.ranks)
        model = f"{start} a model {_rounded(value)} times smaller{span}, of ranks near {ranks}."
        if not self.memory:
            return model
        return f"{model} To find it, the calling process will hold about {size(self.memory)}."

    def __repr__(self) -> str:
        low, high = map(_rounded, self.interval)
        return f"CompressionEstimate({_rounded(self.value)}, from {low} to {high}, ranks {self.ranks})"


def _rounded(ratio: float) -> str:
    return f"{float(f'{ratio:.2g}'):,.12g}" if ratio >= 2 else f"{ratio:.2f}"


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
        Read no more. By default, under 5% of a large store is read, and at most 2 GiB.
    seed : int
        Fixes the sample.

    Returns
    -------
    CompressionEstimate
        An `Estimate` of the ratio, which also has the `ranks`. Below 1, no model is smaller than the data.
        A tensor of a few million entries is just compressed, and the `method` is then "exact".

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
    max_bytes, (dtype, data_bytes) = check_bytes(max_bytes), stored_type(x)
    if x.size <= WHOLE and x.small and x.source.nbytes <= fibre_bytes(x.source.nbytes, max_bytes):
        model = fit_model(x, None, error, seed=seed)  # which takes less than a sample of as many entries
        read = x.size, x.source.nbytes, x.shape, "exact"
        return CompressionEstimate(
            model.compression, (model.compression,) * 2, *read, ranks=model.ranks, target_error=error
        )
    spectra = read_spectra(x, [1] * x.ndim, max_bytes, seed, error=error)
    allowed, kept = error**2 * spectra.mean_square, statistics_bytes(x.preprocessing)
    doubt = _DOUBT ** min(1 / spectra.places, _MOST_DOUBTS)
    cases = (spectra.tails, allowed), (spectra.high, allowed / doubt), (spectra.low, allowed * doubt)
    found = [_least_ranks(*case) for case in cases]
    sizes = [dtype.itemsize * float(model_size(x.shape, it)) for it in (*found, [1] * x.ndim, x.shape)]
    largest, smallest = _SLACK * doubt * max(sizes[:3]), min(sizes[:3]) / (_SLACK * doubt**0.5)
    ends = min(largest, sizes[4]), max(smallest, sizes[3])
    ratio, low, high = (data_bytes / (it + kept) for it in (sizes[0], *ends))
    read = spectra.entries_read, spectra.bytes_read, spectra.lengths, "fibres"
    notes = (_FEW,) * (spectra.places < FEW_PLACES)
    memory = None if x.small else projection_bytes(x.shape, found[0])
    return CompressionEstimate(
        ratio, (low, high), *read, notes, ranks=found[0], target_error=error, memory=memory
    )


def _least_ranks(tails: Tails, allowed: float) -> tuple[int, ...]:
    ranks = tails.path([len(signal) - 1 for signal in tails.signals], allowed)[-1]
    return tuple(map(int, ranks)) if tails.residual(ranks) <= allowed else tails.shape
