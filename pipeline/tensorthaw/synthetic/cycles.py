"""An event log with a known truth: regimes of planted components, under daily and weekly cycles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.axes import Calendar, Steps
from tensorthaw.errors import MAX_REPEATS, one_of, whole_number
from tensorthaw.partition import Partition
from tensorthaw.resolution import Resolution
from tensorthaw.synthetic.regimes import check_events, draw_factors, draw_windows, tensor_with_bursts
from tensorthaw.tensor import Tensor

_MONDAY = 473_352  # the first hour of 2024, as a tick


@dataclass(frozen=True, eq=False)
class PlantedCycles:
    """What `planted_cycles` drew. Before bursts, the mean count of a cell in an hour is the sum over the
    components of its labels' `factors`, times the hour of the week's `profiles`, times its window's `rates`.

    `regimes` has a number for each window, and windows of one regime have the same rates.
    """

    windows: Partition
    regimes: tuple[int, ...]
    factors: tuple[np.ndarray, ...]
    profiles: np.ndarray
    rates: np.ndarray


def planted_cycles(
    shape: Sequence[int] = (100, 100),
    *,
    windows: int = 8,
    days: tuple[int, int] = (7, 28),
    rank: int = 5,
    rate: float = 20.0,
    cycles: Sequence[str] = ("day", "week"),
    regimes: int | None = None,
    burst: float = 1.0,
    seed: int = 0,
) -> tuple[Tensor, PlantedCycles]:
    """Draw Poisson events by the hour, from components that each have their own rhythm.

    Parameters
    ----------
    shape : sequence of int
        The numbers of labels. Time is one more mode, which starts on a Monday at midnight.
    windows : int
        The number of windows, in each of which every component has a steady level.
    days : (int, int)
        The shortest and the longest window. A window may start at any hour.
    rank : int
        The number of components.
    rate : float
        About the number of events an hour, before bursts.
    cycles : sequence of str
        With "day", each component peaks at its own hour. With "week", each has its own level at weekends.
    regimes : int, optional
        The number of different levels, through which the windows go in turn. By default none returns.
    burst : float
        The mean number of times that an event occurs in its cell, over the next few hours.
    seed : int
        The same seed gives the same events.

    Returns
    -------
    Tensor, PlantedCycles
        The counts, and the truth.

    Examples
    --------
    >>> x, truth = tt.synthetic.planted_cycles((20, 30), windows=3, regimes=2)
    >>> x.dims[-1], truth.regimes
    ('time', (0, 1, 0))
    """
    for cycle in cycles:
        one_of("A cycle", cycle, ("day", "week"))
    generator, rank = engine.generator(seed, "cycles"), whole_number("rank", rank, most=MAX_REPEATS)
    truth = draw_windows(windows, (24 * days[0], 24 * days[1]), generator)
    check_events(rate, truth.size * max(burst, 1))
    factors, hours = draw_factors(shape, rank, generator), np.arange(168)[:, None]
    peaks, weekends = generator.uniform(8, 20, rank), generator.uniform(0.15, 1.5, rank)
    profiles = np.exp(1.5 * np.cos((hours - peaks) * np.pi / 12) * ("day" in cycles))
    profiles *= np.where((hours >= 120) & ("week" in cycles), weekends, 1)
    profiles /= profiles.mean(axis=0)
    kinds = np.arange(len(truth)) % whole_number("regimes", regimes or len(truth))
    rates = (generator.gamma(1.5, 1 / 1.5, (len(truth), rank)) * rate / rank)[kinds]
    slices = np.arange(truth.size)
    counts, parts = generator.poisson(profiles[slices % 168] * rates[truth.window_of(slices)]), []
    for component, own in enumerate(counts.T):
        labels = [generator.choice(len(factor), own.sum(), p=factor[:, component]) for factor in factors]
        parts.append(np.stack([*labels, np.repeat(slices, own)]))
    x = tensor_with_bursts(np.hstack(parts), (*shape, truth.size), burst, generator)
    time = Calendar("time", truth.size, _MONDAY, Resolution(1, "h"))
    axes = [*(Steps(name, size) for name, size in zip(x.dims, shape, strict=False)), time]
    return Tensor(x.source, axes), PlantedCycles(
        truth, tuple(kinds.tolist()), tuple(factors), profiles, rates
    )
