"""Computations that share their passes over the data.

Each is a generator. It yields the passes that it needs next and is sent their results, so whoever runs
several can serve them all from one read of each block. One whose data is a single block never yields.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


@dataclass(frozen=True)
class Pass:
    """The sums over the blocks of `work(the block's view, its rows of the factors, its slices of time)`.

    Each result has a row for every slice of the mode in `modes`, or if that is None, is anything that adds.
    """

    work: Callable[[Any, Sequence[np.ndarray], slice], list[Any]]
    factors: Sequence[np.ndarray]
    modes: Sequence[int | None]
    view: Hashable = None


Passes = Generator[list[Pass], list[list[Any]], T]


def in_lockstep(computations: Iterable[Passes[T]], most: int) -> Passes[list[T]]:
    """All their results. Up to `most` advance in lockstep, and the next begins when one ends."""
    waiting = enumerate(computations)
    results: dict[int, T] = {}
    asking: list[tuple[int, Passes[T], list[Pass]]] = []

    def advance(k: int, steps: Passes[T], sums: Any) -> None:
        try:
            asking.append((k, steps, steps.send(sums)))
        except StopIteration as end:
            results[k] = end.value

    while True:
        while len(asking) < most and (following := next(waiting, None)):
            advance(*following, None)
        if not asking:
            return [results[k] for k in range(len(results))]
        asked, asking = asking, []
        sums = iter((yield [request for *_, passes in asked for request in passes]))
        for k, steps, passes in asked:
            advance(k, steps, [next(sums) for _ in passes])


def serve_passes(steps: Passes[T], serve: Callable[[list[Pass]], list[list[Any]]]) -> T:
    """The computation's result, with `serve` making the passes that it asks for."""
    sums: Any = None
    while True:
        try:
            passes = steps.send(sums)
        except StopIteration as end:
            return end.value
        sums = serve(passes)
