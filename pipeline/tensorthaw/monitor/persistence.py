"""Which of a model's components are still there at finer and at coarser levels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorthaw import engine
from tensorthaw.decompose.cp.fit import cp
from tensorthaw.decompose.matching import best_matches
from tensorthaw.granularity.levels import Level, Search
from tensorthaw.model import CPModel
from tensorthaw.preprocess.sampling import thin_entries
from tensorthaw.tensor import Tensor

_LEVELS, _STEP = 4, 4
_FAMILIAR = ("1h", "1d", "1w", "1mo")
_MOST_WINDOWS = 2**18
_MOST_SPARSE, _MOST_DENSE = 2**19, 2**22
_MAX_ITER, _TOL = 60, 1e-5
_LOOSENING = 0.5  # of a column's mean, added to the start so that no loading is stuck at zero


def persistence(
    x: Tensor, search: Search, model: CPModel, *, nonnegative: bool, seed: int = 0
) -> list[tuple[Level, np.ndarray]]:
    """For the best level and a few near it, fine to coarse: each component's congruence with its match there.

    `x` is the searched tensor, and `model` is of its best level. Each refit starts near the model, and is
    compared in the modes that weren't searched. A large tensor is thinned in one pass, or if dense skipped.
    """
    kept = [k for k in range(x.ndim) if k not in search.best.partitions]
    levels = neighbours(search)
    if not levels or not kept or (not x.sparse and x.size > _MOST_DENSE):
        return []
    if x.sparse and (share := _MOST_SPARSE * 8 * (x.ndim + 1) / x.source.nbytes) < 1:
        x = thin_entries(x, share, seed)
    factors = {k: model.rows(k, np.arange(x.shape[k])) for k in kept}
    options = {name: getattr(model, name) for name in ("rank", "loss", "rates", "value_unit")}
    options |= {
        "transform": model.value_transform,
        "nonnegative": nonnegative,
        "max_iter": _MAX_ITER,
        "tol": _TOL,
    }
    found = engine.map(_matches, levels, x.resident(), factors, options, label="Refitting at other levels")
    rows = [*zip(levels, found, strict=True), (search.best, np.ones(model.rank))]
    return sorted(rows, key=lambda row: -row[0].cells)


def neighbours(search: Search) -> list[Level]:
    """The nearest rounds of IceBreaker++. Else levels about four times apart, the familiar widths first."""

    def steps(level: Level) -> float:
        distance = math.log(level.cells / search.best.cells, _STEP)
        return distance if level.method == "icebreaker" else round(distance)

    def preference(level: Level) -> tuple[bool, float, float]:
        return level.name not in _FAMILIAR, abs(steps(level)), level.heldout or 0.0

    chosen: dict[float, Level] = {}
    for level in sorted(search.levels, key=preference):
        # With one window, a tensor of three modes is a matrix, whose components aren't unique.
        if 1 < level.cells <= _MOST_WINDOWS and steps(level):
            chosen.setdefault(steps(level), level)
    return list(chosen.values())[:_LEVELS]


def _matches(level: Level, x: Tensor, factors: dict[int, np.ndarray], options: dict[str, Any]) -> np.ndarray:
    coarse = level.apply(x)
    start = [
        factors[k] + _LOOSENING * factors[k].mean(axis=0)
        if k in factors
        else np.ones((size, options["rank"]))
        for k, size in enumerate(coarse.shape)
    ]
    refit = cp(coarse, init=start, **options)
    return best_matches(list(factors.values()), [refit.rows(k, np.arange(x.shape[k])) for k in factors])
