"""Whether a tensor holds counts, amounts or measurements, and in which unit.

The answer follows the values alone. It is the same for a dense and a sparse tensor and in any order of
labels or modes, the unit scales with the data, and a few stray entries change neither.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import Block, SparseBlock
from tensorthaw.preprocess.transforms import Transform
from tensorthaw.tensor import Tensor

SAMPLE = 2**18
"""The values whose magnitudes are looked at."""
_QUANTILES = 200
_SMALL_QUANTILES = [10, 20, 30]  # of those: if one is a stray value, the others aren't
_MOST_STEPS = 50  # if even the small counts are larger, their noise is as good as normal
_WHOLE_SHARE = 0.9
_ROUNDING = 1e-5  # relative: that of float32, or of six printed digits
_MEAN_WITH_ONES = 1.75  # positive whole numbers with a lower mean are a quarter ones, so 1 is their step
_SPARSE_DENSITY = 0.55  # clear of one half, which two groups of equal size fill exactly


@dataclass(frozen=True)
class ValueScale(Transform):
    """The kind of a tensor's values, and the `unit` in which methods should see them.

    Counts are whole multiples of the unit, and amounts are other non-negative values among mostly zeros,
    such as the sums of payments. All else are measurements. Where the values have no common step, the unit
    is a typical non-zero magnitude.
    """

    name = "unit"
    kind: Literal["counts", "amounts", "measurements"]
    unit: float

    @property
    def poisson(self) -> bool:
        """Whether the values add up events, so that their variance grows with their mean."""
        return self.kind != "measurements"

    def in_units(self, values: np.ndarray) -> np.ndarray:
        """The values over the unit. Counts come out as exact whole numbers, but for stray ones."""
        ratios = np.divide(values, self.unit, dtype=np.float64)
        return np.where(_is_whole(ratios), np.rint(ratios), ratios) if self.kind == "counts" else ratios

    def apply(self, x: Tensor) -> Tensor:
        """`x` in this unit, converted as it is read."""
        return x if self.unit == 1 else x.apply(lambda values, _: self.in_units(values))

    def invert(self, values: np.ndarray) -> np.ndarray:
        return values * self.unit


_units: WeakKeyDictionary[Tensor, tuple[float, bool]] = WeakKeyDictionary()
"""By tensor, its unit, and whether that is a common step of the values."""


def value_scale(x: Tensor) -> ValueScale:
    """The kind and unit of the values of `x`, from its summary and at most one pass, once for each tensor."""
    summary = x.summary
    if summary.nnz == 0:
        return ValueScale("measurements", 1.0)
    if summary.counts and summary.total <= _MEAN_WITH_ONES * summary.nnz:
        return ValueScale("counts", 1.0)
    unit, stepped = _unit(x)
    if summary.minimum < 0:
        return ValueScale("measurements", unit)
    return ValueScale("counts" if stepped else "measurements" if is_gridded(x) else "amounts", unit)


def is_gridded(x: Tensor) -> bool:
    """Whether most of the observed cells hold a value, as those of measurements on a grid do."""
    return x.nnz > _SPARSE_DENSITY * (x.size - x.summary.missing)


def is_continuous(x: Tensor) -> bool:
    """Whether the values would be measurements whatever their signs."""
    return is_gridded(x) and not _unit(x)[1]


def _unit(x: Tensor) -> tuple[float, bool]:
    if x not in _units:
        note_magnitudes(x, x.fold(sample_magnitudes, list.__add__, SAMPLE / x.nnz))
    return _units[x]


def note_magnitudes(x: Tensor, samples: list[np.ndarray]) -> None:
    """Find the unit of `x` from the `sample_magnitudes` of its blocks."""
    sizes = np.sort(np.concatenate(samples))
    step = _common_step(sizes[(2 * np.arange(_QUANTILES) + 1) * len(sizes) // (2 * _QUANTILES)])
    _units[x] = step or _typical_magnitude(sizes), bool(step)


def sample_magnitudes(block: Block, share: float) -> list[np.ndarray]:
    """Of the non-zeros among about that share of the stored values."""
    values = block.values if isinstance(block, SparseBlock) else block.data.ravel(order="K")
    if share < 1 and len(values):
        generator = engine.generator(0, "magnitudes", *(side.start for side in block.box))
        values = values[generator.integers(len(values), size=generator.binomial(len(values), share))]
    sizes = np.abs(values[values != 0].astype(np.float64))
    return [sizes[~np.isnan(sizes)]]


def _common_step(quantiles: np.ndarray) -> float | None:
    """The largest number of which nearly all values are whole multiples, and the small ones low multiples."""
    steps = np.ravel(quantiles[_SMALL_QUANTILES, None] / np.arange(1, _MOST_STEPS + 1))
    with np.errstate(all="ignore"):
        ratios = quantiles / steps[:, None]
        telling = ratios < 0.1 / _ROUNDING  # larger ones are whole within their rounding, whatever the step
        fitting = np.sum(_is_whole(ratios) & telling, axis=1) >= _WHOLE_SHARE * telling.sum(axis=1).clip(1)
    return float(steps[fitting].max()) if fitting.any() else None


def _is_whole(ratios: np.ndarray) -> np.ndarray:
    return np.abs(ratios - np.rint(ratios)) <= _ROUNDING * ratios


def _typical_magnitude(sizes: np.ndarray) -> float:
    """The geometric mean of the middle half of sorted values: robust, and unlike a median, without jumps."""
    middle = sizes[len(sizes) // 4 : len(sizes) - len(sizes) // 4]
    return float(np.exp(np.log(middle).mean()))
