"""The residual with its interval at rising ranks, from one more reading of a sample."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tensorthaw.blocks import Block
from tensorthaw.errors import BudgetError, TensorthawError
from tensorthaw.estimate.tucker.residual import ResidualEstimate, estimate_residual
from tensorthaw.source import Source
from tensorthaw.tensor import Tensor

_POINTS = 6


def rank_path(
    x: Tensor, limits: Sequence[int], stop: Sequence[int], *, samples: int, max_bytes: int, seed: int
) -> list[ResidualEstimate]:
    """Estimates at ranks that rise through `stop` to `limits`. Any that needs a new sample is left out."""
    tops = np.unique([*np.geomspace(1, max(limits), _POINTS).round().astype(int), max(stop)]).tolist()
    path = [tuple(min(top, most) for most in (stop if top <= max(stop) else limits)) for top in tops]
    once, found = Tensor(_ReadOnce(x.source), x.axes), []
    for ranks in path:
        with suppress(TensorthawError):
            found.append(estimate_residual(once, ranks, samples=samples, max_bytes=max_bytes, seed=seed))
    return found


class _ReadOnce(Source):
    """Keeps the first gather from a source, and refuses any other."""

    def __init__(self, base: Source) -> None:
        self._base, self.statistics = base, getattr(base, "statistics", None)
        self._kept: tuple[Sequence[np.ndarray], np.ndarray] | None = None
        self.shape, self.sparse, self.nbytes, self.chunks = base.shape, base.sparse, base.nbytes, base.chunks

    def __len__(self) -> int:
        return 1

    def read(self, index: int) -> Block:
        raise BudgetError("Only a sample may be read.")

    def take(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        self._kept = self._kept or (indices, self._base.take(indices))
        if not all(map(np.array_equal, indices, self._kept[0])):
            raise BudgetError("Only one sample may be read.")
        return self._kept[1]

    def cost(self, indices: Sequence[np.ndarray]) -> int:
        return self._base.cost(indices)
