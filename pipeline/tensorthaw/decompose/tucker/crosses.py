"""A model of a whole tensor from a sub-tensor, the hub, and from some long fibres through it in each mode."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorthaw.configuration import limits
from tensorthaw.decompose.tucker.fibres import stratified
from tensorthaw.decompose.tucker.hooi import Fit, expanded, sqnorm, unfolded
from tensorthaw.decompose.tucker.survey import Indices, Survey
from tensorthaw.grid import grown

_SAMPLE_ENTRIES = 2**15, 2**21  # at least and at most, whatever the limit on a task
_INDICES_A_RANK, _FIBRES_A_RANK = 4, 30
_RIDGE = 1e-9
_NORMAL_ENTRIES = 2**22


def draw_crosses(shape: Sequence[int], ranks: Sequence[int], generator: np.random.Generator) -> list[Indices]:
    """The hub, and then for each mode some of the hub's fibres at their whole length."""
    least, most = _SAMPLE_ENTRIES
    entries = min(max(limits().task_bytes // 8, least), most)
    hub = [
        stratified(size, max(count, _INDICES_A_RANK * rank), generator)
        for size, count, rank in zip(shape, grown([1] * len(shape), shape, entries), ranks, strict=True)
    ]
    samples: list[Indices] = [hub]
    for mode, size in enumerate(shape):
        sides = [1 if k == mode else len(it) for k, it in enumerate(hub)]
        counts = grown([1] * len(shape), sides, max(entries // size, _FIBRES_A_RANK * ranks[mode]))
        cross = [it[stratified(len(it), count, generator)] for it, count in zip(hub, counts, strict=True)]
        samples.append([*cross[:mode], np.arange(size), *cross[mode + 1 :]])
    return samples


def extended(fit: Fit, survey: Survey) -> Fit:
    """The hub's model, with each factor's rows fitted to that mode's fibres. `survey` has read them all."""
    (hub, *crosses), factors, turns = survey.indices, [], []
    for mode, (cross, data) in enumerate(zip(crosses, survey.samples[1:], strict=True)):
        rows = [
            None if k == mode else it[np.searchsorted(hub[k], cross[k])] for k, it in enumerate(fit.factors)
        ]
        components = unfolded(expanded(fit.core, rows), mode)
        factor, turn = np.linalg.qr(_solve_rows(unfolded(data, mode), components))
        factors.append(factor)
        turns.append(turn)
    return Fit(expanded(fit.core, turns), factors)


def _solve_rows(data: np.ndarray, components: np.ndarray) -> np.ndarray:
    """Each row's least-squares loadings, on its observed entries."""
    rank, step = len(components), max(_NORMAL_ENTRIES // components.size, 1)
    ridge, rows = (_RIDGE * sqnorm(components) / rank or 1.0) * np.eye(rank), []
    for part in np.split(data, range(step, len(data), step)):
        normal = (components * ~np.isnan(part)[:, None]) @ components.T + ridge
        rows.append(np.linalg.solve(normal, (np.nan_to_num(part) @ components.T)[..., None])[..., 0])
    return np.vstack(rows)
