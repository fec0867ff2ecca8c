"""Stand-ins for a dense tensor's unfoldings, with few columns and nearly the same Gram matrices."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tensorthaw import engine
from tensorthaw.configuration import limits
from tensorthaw.decompose.tucker.hooi import unfolded
from tensorthaw.decompose.tucker.projection import project
from tensorthaw.dense_source import DenseSource
from tensorthaw.grid import Box, grown, ranges
from tensorthaw.tensor import Tensor

_SHARE, _MOST_SHARE = 0.02, 0.25  # of a store that one mode's pencils read: as a rule, and at most
_LEAST_PENCILS, _USUAL_PENCILS, _MOST_PENCILS = 4, 8, 64
_LEAST_FIBRES = 64  # of a pencil
_LONGEST = 2**17  # slices of a mode, beyond which even those would be too much for a task

Condense = Callable[[np.ndarray, int, np.random.Generator], np.ndarray]


def draw_fibres(data: np.ndarray, mode: int, count: int, generator: np.random.Generator) -> np.ndarray:
    """One fibre from each of `count` equal strata of an array in memory, as columns."""
    cube = data.reshape(math.prod(data.shape[:mode]), data.shape[mode], -1)
    before, after = np.divmod(stratified(data.size // data.shape[mode], count, generator), cube.shape[2])
    return cube[before, :, after].T.astype(np.float64)


def stratified(size: int, count: int, generator: np.random.Generator) -> np.ndarray:
    if count >= size:
        return np.arange(size)
    edges = np.arange(count + 1) * size // count
    return generator.integers(edges[:-1], edges[1:])


class Pencils:
    """A store's fibres, from boxes that run the whole length of one mode and are a chunk or a few across.

    `counts` has the number of boxes for each mode that a small share of the store can give enough of.
    Together they hold up to `wanted` fibres, or more if the chunks are large.
    """

    def __init__(self, x: Tensor, wanted: int) -> None:
        self._source, self._sides, self.counts = x.source, dict[int, list[int]](), dict[int, int]()
        if not isinstance(x.source, DenseSource):
            return
        unit = list(map(min, x.source.chunks or x.source.tiles, x.shape))
        for k, size in enumerate(x.shape):
            fibres = max(min(wanted, _SHARE * x.size / size) / _MOST_PENCILS, _LEAST_FIBRES)
            across = grown(_put(unit, k, 1), _put(x.shape, k, 1), fibres)
            self._sides[k] = _put(list(map(min, across, x.shape)), k, size)
            share = self.share(k)
            if _LEAST_PENCILS * share <= _MOST_SHARE and size <= _LONGEST:
                usual = min(_USUAL_PENCILS, int(_MOST_SHARE / share))
                self.counts[k] = min(max(int(_SHARE / share), usual), _MOST_PENCILS)

    def share(self, mode: int) -> float:
        """Of the store that one pencil holds."""
        return math.prod(self._sides[mode]) / math.prod(self._source.shape) if self._sides else 1.0

    def draw(
        self, fibres: dict[int, int], generator: np.random.Generator, condense: Condense | None = None
    ) -> dict[int, np.ndarray]:
        """About so many fibres of those modes. `condense(fibres, mode, generator)` runs on each pencil's."""
        boxes: dict[tuple[tuple[int, int], ...], dict[int, int]] = {}
        seed, shape = int(generator.integers(2**32)), self._source.shape
        for k, wanted in fibres.items():
            # A Latin hypercube. Modes that lie within one chunk get the same boxes, which are read once.
            random, count = engine.generator(seed, "pencils"), self.counts[k]
            points = [(random.permutation(count) + random.random()) / count * size for size in shape]
            for point in zip(*points, strict=True):
                starts = [int(at // side) * side for at, side in zip(point, self._sides[k], strict=True)]
                ends = map(min, np.add(starts, self._sides[k]).tolist(), shape)
                boxes.setdefault(tuple(zip(starts, ends, strict=True)), {})[k] = -(-wanted // count)
        drawn = engine.map(_read_pencil, boxes.items(), self._source, seed, condense)
        return {k: np.hstack([it[k] for it in drawn if k in it]) for k in fibres}


def _put(values: Sequence[int], mode: int, value: int) -> list[int]:
    return [*values[:mode], value, *values[mode + 1 :]]


def _read_pencil(
    task: tuple[Iterable[tuple[int, int]], dict[int, int]],
    source: DenseSource,
    seed: int,
    condense: Condense | None,
) -> dict[int, np.ndarray]:
    box: Box = tuple(slice(*ends) for ends in task[0])
    sides, generator = [it.stop - it.start for it in box], engine.generator(seed, *(it.start for it in box))
    room = 2 * limits().block_bytes // source.dtype.itemsize
    whole, drawn = source.box(box) if math.prod(sides) <= room else None, {}
    for k, wanted in task[1].items():
        values = whole
        if values is None:
            counts = grown([1] * len(box), _put(sides, k, 1), max(room // sides[k], _LEAST_FIBRES))
            grid = zip(ranges(box), _put(counts, k, sides[k]), strict=True)
            values = source.pick([index[stratified(len(index), count, generator)] for index, count in grid])
        fibres = draw_fibres(np.ascontiguousarray(values), k, wanted, generator)
        drawn[k] = condense(fibres, k, generator) if condense else fibres
    return drawn


def sketch(
    x: Tensor,
    modes: Sequence[int],
    columns: int,
    known: Sequence[np.ndarray | None],
    generator: np.random.Generator,
) -> dict[int, np.ndarray]:
    """From one pass, which misses nothing: `x` times a random matrix in all other modes, for each of `modes`.

    The leading `known` directions of a mode are kept exactly, and only the rest of it is mixed at random.
    """
    width = 2
    while width < max(x.shape) and any(
        math.prod(min(width, size) for j, size in enumerate(x.shape) if j != k) < columns for k in modes
    ):
        width += 1
    mixers = [
        None if size <= width else _mixer(size, width, own, generator)
        for size, own in zip(x.shape, known, strict=True)
    ]
    return {k: unfolded(it, k) for k, it in zip(modes, project(x, mixers, modes)[1], strict=True)}


def _mixer(size: int, width: int, known: np.ndarray | None, generator: np.random.Generator) -> np.ndarray:
    """A matrix whose product with its transpose is the identity in expectation."""
    kept = 0 if known is None else min(known.shape[1], width // 2)
    mixer = completed(np.zeros((size, 0)) if known is None else known[:, :kept], width, generator)
    mixer[:, kept:] *= math.sqrt((size - kept) / (width - kept))
    return mixer


def completed(vectors: np.ndarray, width: int, generator: np.random.Generator) -> np.ndarray:
    """Orthonormal columns: the span of `vectors`, and then random ones."""
    random = generator.standard_normal((len(vectors), width - vectors.shape[1]))
    return np.linalg.qr(np.hstack([vectors, random]))[0]
