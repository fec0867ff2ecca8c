"""Stores of 10 GB and more that take no space, and whose smallest Tucker model is known.

Each is a field of a few million entries, interpolated by cosines. Those are orthonormal, so the store's
models are those of the field, with longer factors.
"""

import math

import numpy as np

import tensorthaw as tt
from tensorthaw.decompose.tucker.to_error import Projection, Target
from tensorthaw.decompose.tucker.truncation import parameters
from tensorthaw.dense_source import DenseSource
from tensorthaw.grid import touched
from tensorthaw.reconstruction import tucker_values


def _cosines(size, count):
    waves = np.cos(np.outer(np.arange(size) + 0.5, np.arange(count)) * np.pi / size)
    return waves / np.linalg.norm(waves, axis=0)


class Magnified(DenseSource):
    """A float32 store in `chunks`. `land` masks the last two modes, and is magnified too."""

    def __init__(self, field, shape, chunks, land=None):
        super().__init__(shape, np.dtype("f4"), chunks)
        self.chunks, self.field, self.land = tuple(chunks), field, land
        self.bases = [_cosines(n, m) @ _cosines(m, m).T for n, m in zip(shape, field.shape, strict=True)]

    def cost(self, indices):
        return touched(indices, self.chunks) * math.prod(self.chunks) * self.dtype.itemsize

    def take(self, indices):
        return self.pick(indices)

    def pick(self, indices):
        values = tucker_values(self.field, [it[at] for it, at in zip(self.bases, indices, strict=True)])
        if self.land is not None:
            modes = zip(indices[-2:], self.land.shape, self.shape[-2:], strict=True)
            values[..., self.land[np.ix_(*(at * m // n for at, m, n in modes))]] = np.nan
        return values.astype(self.dtype)

    def best_ratio(self, error):
        """Under a mask it is approximate: that of the ranks which the masked field itself needs."""
        if self.land is None:
            whole = Projection(self.field, self.bases, np.sum(self.field**2), 0.0)
            ranks = whole.smallest(Target(error)).core.shape
        else:
            ranks = tt.tucker(np.where(self.land, np.nan, self.field), target_error=error).ranks
        return math.prod(self.shape) / parameters(self.shape, ranks), ranks
