"""Times that people round: an event is far likelier at 14:30:00 than at 14:31:07, though nothing changed.

Windows around single round times would predict that well. So a round slice counts as longer instead.
"""

from __future__ import annotations

import numpy as np

from tensorthaw.axes import Calendar
from tensorthaw.granularity.sample import Sample

# In seconds, each a multiple of the one before. None is over an hour, so whole hours stay equally long.
_ROUND = (1, 60, 300, 900, 1800, 3600)
_PROBES = 8192
_HEAPED = 2.0  # times the events that chance puts on round times
_LEAST_HEAPS = 24  # fewer may be changes that happened to fall on round times


def lengths(sample: Sample, source: int, edges: np.ndarray) -> np.ndarray:
    """The share of a mode's length between each two of `edges`, with round times as long as they are busy."""
    axis = sample.axes[source]
    if sample.events and isinstance(axis, Calendar):
        tick = axis.resolution.nanoseconds
        steps = [1, *(n * 10**9 // tick for n in _ROUND if n * 10**9 > tick and n * 10**9 % tick == 0)]
        slices = _by_roundness(axis.first + np.array([0, len(axis)]), steps)[:, 0]
        if len(steps) > 1 and (events := _heaped(sample, source, axis.first, steps, slices)) is not None:
            return (events / events.sum() / np.maximum(slices, 1)) @ _by_roundness(axis.first + edges, steps)
    return np.diff(sample.offsets(source, edges))


def _by_roundness(edges: np.ndarray, steps: list[int]) -> np.ndarray:
    """For each step, the ticks between each two edges that are multiples of it and of no later step."""
    multiples = np.diff([(edges - 1) // step for step in steps])
    return -np.diff(multiples, axis=0, append=0)


def _heaped(
    sample: Sample, source: int, first: int, steps: list[int], slices: np.ndarray
) -> np.ndarray | None:
    """The events on the `slices` of each roundness, or None if round times are no busier than others."""
    stride = 1 + len(sample.entries) // _PROBES
    ticks = first + sample.occupied[source][sample.entries.codes[::stride, source]]
    values, on = sample.entries.values[::stride], [ticks % step == 0 for step in steps]
    heaped = (
        values[there].sum() > _HEAPED * values.sum() / step + _LEAST_HEAPS
        and len(np.unique(ticks[there])) >= _LEAST_HEAPS
        for step, there in zip(steps, on, strict=True)
    )
    if not any(heaped):
        return None
    # One event more keeps every slice from having no length.
    return np.bincount(np.sum(on, axis=0) - 1, values, len(steps)) + (slices > 0)
