"""Events whose pattern changes at known slices, and how well a partition finds those."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import SparseBlock
from tensorthaw.errors import MAX_REPEATS, ConfigError, one_of, whole_number
from tensorthaw.partition import Partition
from tensorthaw.tensor import Tensor

CHANGES = ("both", "mixture", "rate", "factors")
_MAX_EVENTS, _MAX_WINDOWS, _MAX_NODES = 10**9, 10**6, 10**5
_CONCENTRATION = 0.2  # of a component on its labels, as a Dirichlet parameter
_BURST_STEP = (
    0.5  # the chance that a burst's next event falls in a later slice, and again for each further one
)


def planted_regimes(
    shape: Sequence[int] = (100, 100),
    *,
    windows: int = 20,
    lengths: tuple[int, int] = (20, 500),
    rank: int = 5,
    rate: float = 5.0,
    change: str = "both",
    burst: float = 1.0,
    seed: int = 0,
) -> tuple[Tensor, Partition]:
    """Draw Poisson events from components whose activity changes at known slices.

    Parameters
    ----------
    shape : sequence of int
        The numbers of labels. Time is one more mode.
    windows : int
        The number of windows.
    lengths : (int, int)
        The shortest and the longest window, in slices.
    rank : int
        The number of components.
    rate : float
        About the number of events a slice, before bursts.
    change : {"both", "mixture", "rate", "factors"}
        What each window draws anew: the mixture of the components, the total rate, both, or their factors.
    burst : float
        The mean number of times that an event occurs in its cell, over the next few slices.
    seed : int
        The same seed gives the same data.

    Returns
    -------
    Tensor, Partition
        The counts, with time last, and the true windows.

    Examples
    --------
    >>> x, truth = tt.synthetic.planted_regimes((20, 30), windows=3, lengths=(50, 50))
    >>> x.shape, truth.edges.tolist()
    ((20, 30, 150), [0, 50, 100, 150])
    """
    one_of("change", change, CHANGES)
    generator = engine.generator(seed, "regimes")
    truth = draw_windows(windows, lengths, generator)
    check_events(rate, truth.size * max(burst, 1))
    factors = draw_factors(shape, whole_number("rank", rank, most=MAX_REPEATS), generator)
    mixture, parts = generator.dirichlet(np.ones(rank)), []
    for number, (first, length) in enumerate(zip(truth.edges, truth.lengths, strict=False)):
        if change in ("both", "mixture"):
            mixture = generator.dirichlet(np.full(rank, 0.5))
        if change == "factors":
            factors = draw_factors(shape, rank, generator)
        # Rates alone alternate between low and high, since two like ones in a row would be no change at all.
        level = {
            "both": generator.uniform(0.5, 1.5),
            "rate": generator.uniform(0.4, 0.7) + 0.9 * (number % 2),
        }
        counts = generator.poisson(rate * length * level.get(change, 1.0) * mixture)
        for component, count in enumerate(counts):
            labels = [generator.choice(len(factor), count, p=factor[:, component]) for factor in factors]
            parts.append(np.stack([*labels, first + generator.integers(length, size=count)]))
    return tensor_with_bursts(np.hstack(parts), (*shape, truth.size), burst, generator), truth


def no_change(
    shape: Sequence[int] = (100, 100),
    *,
    slices: int = 5000,
    rank: int = 5,
    rate: float = 5.0,
    burst: float = 1.0,
    seed: int = 0,
) -> tuple[Tensor, Partition]:
    """Draw one regime of `planted_regimes`.

    Parameters
    ----------
    shape : sequence of int
        The numbers of labels. Time is one more mode.
    slices : int
        The length of time.
    rank : int
        The number of components.
    rate : float
        About the number of events a slice, before bursts.
    burst : float
        The mean number of times that an event occurs in its cell, over the next few slices.
    seed : int
        The same seed gives the same data.

    Returns
    -------
    Tensor, Partition
        The counts, with time last, and the true windows.

    Examples
    --------
    >>> tt.synthetic.no_change((20, 30), slices=100)[1]
    Partition(1 windows of 100 slices)
    """
    return planted_regimes(
        shape,
        windows=1,
        lengths=(slices, slices),
        rank=rank,
        rate=rate,
        change="mixture",
        burst=burst,
        seed=seed,
    )


def block_regimes(
    nodes: int = 100,
    *,
    windows: int = 20,
    lengths: tuple[int, int] = (20, 500),
    groups: int = 4,
    rate: float = 5.0,
    moving: float = 0.5,
    seed: int = 0,
) -> tuple[Tensor, Partition]:
    """Draw links from a stochastic block model whose groups change at known slices.

    The total rate never changes. Nodes' activity and links' counts both follow power laws.

    Parameters
    ----------
    nodes : int
        The number of senders, who are also the recipients.
    windows : int
        The number of windows.
    lengths : (int, int)
        The shortest and the longest window, in slices.
    groups : int
        The number of groups, within which most links lie.
    rate : float
        The number of links a slice.
    moving : float
        The share of the nodes that draw their group anew in each window.
    seed : int
        The same seed gives the same data.

    Returns
    -------
    Tensor, Partition
        The counts, with time last, and the true windows.

    Examples
    --------
    >>> tt.synthetic.block_regimes(30, windows=2, lengths=(40, 40))[0].shape
    (30, 30, 80)
    """
    generator = engine.generator(seed, "blocks")
    truth = draw_windows(windows, lengths, generator)
    check_events(rate, truth.size)
    activity = 1 + generator.pareto(2.0, whole_number("nodes", nodes, 2, _MAX_NODES))
    group, parts = generator.integers(whole_number("groups", groups, most=MAX_REPEATS), size=nodes), []
    for first, length in zip(truth.edges, truth.lengths, strict=False):
        group = np.where(generator.random(nodes) < moving, generator.integers(groups, size=nodes), group)
        busy = activity * generator.gamma(2.0, size=groups)[group]
        chances = np.outer(busy, busy) * np.where(group[:, None] == group, 1.0, 0.05)
        count = generator.poisson(rate * length)
        links = np.divmod(generator.choice(nodes**2, count, p=chances.ravel() / chances.sum()), nodes)
        parts.append(np.stack([*links, first + generator.integers(length, size=count)]))
    coords = np.hstack(parts)
    counts = generator.zipf(2.5, coords.shape[1])
    return Tensor.of(SparseBlock.of(coords, counts, (nodes, nodes, truth.size))), truth


def checkerboard(
    shape: Sequence[int] = (120, 120, 200),
    *,
    windows: Sequence[int] = (4, 6, 4),
    events: int = 20_000,
    contrast: float = 0.6,
    seed: int = 0,
) -> tuple[Tensor, tuple[Partition, ...]]:
    """Draw events on a board of boxes of two rates, which no marginal shows.

    Parameters
    ----------
    shape : sequence of int
        The tensor's shape.
    windows : sequence of int
        Each mode's number of windows. They are uneven, and each colour covers half of the mode.
    events : int
        About the number of events.
    contrast : float
        The rates are 1 + `contrast` and 1 - `contrast` times the mean.
    seed : int
        The same seed gives the same data.

    Returns
    -------
    Tensor, tuple of Partition
        The counts, and each mode's true windows.

    Examples
    --------
    >>> [len(each) for each in tt.synthetic.checkerboard((40, 40), windows=(4, 2))[1]]
    [4, 2]
    """
    if len(windows) != len(shape) or not 0 <= contrast <= 1:
        raise ConfigError(
            "A checkerboard needs a number of windows for each mode, and a contrast from 0 to 1."
        )
    whole_number("events", events, 0, _MAX_EVENTS)
    generator = engine.generator(seed, "checkerboard")
    truths = tuple(_balanced_windows(*mode, generator) for mode in zip(shape, windows, strict=True))
    coords = generator.integers(0, np.array(shape)[:, None], (len(shape), generator.poisson(2 * events)))
    parity = sum(truth.window_of(index) for truth, index in zip(truths, coords, strict=True)) % 2
    kept = generator.random(coords.shape[1]) < (1 + contrast * (1 - 2 * parity)) / 2
    return tensor_with_bursts(coords[:, kept], tuple(shape), 1.0, generator), truths


def boundary_f1(found: Partition, truth: Partition, *, slices: int = 2, share: float = 0.0) -> float:
    """The F1 score of the boundaries found, each matched to at most one true one.

    Parameters
    ----------
    found, truth : Partition
        The windows to judge, and the true ones.
    slices : int
        A match lies within so many slices of the true boundary,
    share : float
        or within this share of its shorter window, if that is more.

    Returns
    -------
    float
        From 0 to 1.

    Examples
    --------
    >>> tt.synthetic.boundary_f1(tt.Partition([0, 11, 20, 30]), tt.Partition([0, 10, 25, 30]))
    0.5
    """
    guesses, lengths = found.edges[1:-1].tolist(), truth.lengths
    reaches = np.maximum(slices, share * np.minimum(lengths[:-1], lengths[1:]))
    if not guesses and len(truth) == 1:
        return 1.0
    hits, unused = 0, np.ones(len(guesses), bool)
    # Giving each true boundary, by its right end, the first free guess in reach matches as many as can be.
    for high, low in sorted(zip(truth.edges[1:-1] + reaches, truth.edges[1:-1] - reaches, strict=True)):
        first, end = (
            np.searchsorted(found.edges[1:-1], low),
            np.searchsorted(found.edges[1:-1], high, "right"),
        )
        free = np.flatnonzero(unused[first:end])
        if len(free):
            unused[first + free[0]], hits = False, hits + 1
    return 2 * hits / (len(guesses) + len(truth) - 1)


def check_events(rate: float, exposure: float) -> None:
    if not rate > 0:
        raise ConfigError(f"rate is {rate!r}, but must be above 0.")
    if rate * exposure > _MAX_EVENTS:
        raise ConfigError(
            f"That makes about {rate * exposure:,.0f} events, but the limit is {_MAX_EVENTS:,}. "
            "Lower rate or burst, or use write_logs, which writes to files."
        )


def draw_windows(count: int, lengths: tuple[int, int], generator: np.random.Generator) -> Partition:
    shortest = whole_number("The shortest length", lengths[0])
    longest = whole_number("The longest length", lengths[1], shortest)
    drawn = generator.integers(shortest, longest + 1, whole_number("windows", count, most=_MAX_WINDOWS))
    return Partition(np.append(0, np.cumsum(drawn)))


def _balanced_windows(size: int, count: int, generator: np.random.Generator) -> Partition:
    """Uneven windows, of which every other one together cover half of the slices."""
    if whole_number("windows", count, most=_MAX_WINDOWS) == 1:
        return Partition([0, size])
    lengths = np.empty(count, np.int64)
    for colour, total in enumerate([size // 2, whole_number("A side", size, 4 * count) - size // 2]):
        shares = np.cumsum(generator.uniform(1, 2, len(lengths[colour::2])))
        lengths[colour::2] = np.diff(np.round(total * shares / shares[-1]), prepend=0)
    return Partition(np.append(0, np.cumsum(lengths)))


def draw_factors(shape: Sequence[int], rank: int, generator: np.random.Generator) -> list[np.ndarray]:
    return [
        generator.dirichlet(np.full(whole_number("A size", n, most=_MAX_EVENTS), _CONCENTRATION), rank).T
        for n in shape
    ]


def tensor_with_bursts(
    coords: np.ndarray, shape: tuple[int, ...], burst: float, generator: np.random.Generator
) -> Tensor:
    """The counts of those events, each repeated to a geometric number with the mean `burst`."""
    if not burst >= 1:
        raise ConfigError(f"burst is {burst!r}, but must be at least 1.")
    if burst > 1:
        sizes = generator.geometric(np.full(coords.shape[1], 1 / burst))
        delays = np.cumsum(generator.geometric(1 - _BURST_STEP, sizes.sum()) - 1)
        coords = np.repeat(coords, sizes, axis=1)
        coords[-1] += delays - np.repeat(delays[np.cumsum(sizes) - sizes], sizes)
        coords = coords[:, coords[-1] < shape[-1]]
    return Tensor.of(SparseBlock.of(coords, np.ones(coords.shape[1]), shape))
