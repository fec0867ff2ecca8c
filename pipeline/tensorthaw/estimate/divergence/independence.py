"""A test of independence for two series whose neighbouring rows may be correlated.

Shifting one series against the other, cyclically, cuts it into two blocks and swaps them. That parts the
pairs and keeps each series' own correlations, so under independence no shift is special (Chwialkowski and
Gretton, 2014). The statistic is the sum of squared correlations between smooth features of the two.
"""

from __future__ import annotations

import numpy as np

_CENTRES = 48
_WIDTH = 0.35  # times the median distance
_FEATURES = (1, 3, 8, 20)
"""Few features see a smooth dependence best, and many are needed for a fine one."""


def shift_test(a: np.ndarray, b: np.ndarray) -> float:
    """The p-value of independence, from the squared distances of each row, in order, to some centres."""
    from scipy import fft

    # A centre of both would make its own row look dependent.
    first, second = _features(a[:, 0::2][:, :_CENTRES]), _features(b[:, 1::2][:, :_CENTRES])
    if not (first.size and second.size):
        return 1.0
    squares = fft.irfft(fft.rfft(first).conj()[:, None] * fft.rfft(second), len(a)) ** 2
    statistics = np.array([squares[:count, :count].sum(axis=(0, 1)) for count in _FEATURES])
    statistics -= statistics.mean(axis=1, keepdims=True)
    scores = (statistics / np.maximum(statistics.std(axis=1, keepdims=True), 1e-30)).max(axis=0)
    return float(np.mean(scores >= scores[0]))


def _features(squared: np.ndarray) -> np.ndarray:
    """The leading principal components of Gaussian kernels, a row each, with unit norms."""
    kernels = np.exp(np.maximum(squared * (-0.5 / _WIDTH**2), -50), dtype=np.float64)
    kernels -= kernels.mean(axis=0)
    values, vectors = np.linalg.eigh(kernels.T @ kernels)
    kept = np.flatnonzero(values > 1e-9 * max(values[-1], 1))[::-1][: _FEATURES[-1]]
    return ((vectors[:, kept] / np.sqrt(values[kept])).T @ kernels.T).astype(np.float32)


def variance_inflation(terms: np.ndarray) -> float:
    """The variance of the sum of a series, over what it would be if its terms were independent.

    Autocorrelations are summed in pairs for as long as those are positive (Geyer, 1992).
    """
    centred = terms - terms.mean()
    covariances = np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * len(terms))) ** 2)[: len(terms) // 2 * 2]
    if covariances[1] <= 2 * covariances[0] / np.sqrt(len(terms)):  # as independent terms would have
        return 1.0
    pairs = covariances.reshape(-1, 2).sum(axis=1)
    return float(2 * pairs[np.logical_and.accumulate(pairs > 0)].sum() / covariances[0] - 1)
