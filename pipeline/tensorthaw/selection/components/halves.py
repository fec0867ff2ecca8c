"""The small tensors on which the rank and the components are searched: all of the events, and two halves.

Summing a CP model over any classes of time leaves its label factors as they are. So the search uses a few
dozen classes, which are quick to fit and don't move with the windows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import SparseBlock
from tensorthaw.decompose.cp.solver import Solver
from tensorthaw.decompose.matching import congruences
from tensorthaw.kernels.cells.entries import distinct, positions
from tensorthaw.preprocess.sampling import thin_block
from tensorthaw.selection.components.rows import ENOUGH_A_ROW, Rows
from tensorthaw.selection.merging import Counts
from tensorthaw.tensor import Tensor

_STRETCHES, _STRETCHES_UNDER_CYCLE = 32, 8
_BLOCKS_A_STRETCH = 8
_FEWEST_BLOCKS = 8
_ENTRIES = 2**17


@dataclass(frozen=True, eq=False)
class Part:
    """Events as rows of labels by classes of time.

    A class's exposure is its number of events here. A likelihood is thus of the labels given the class, and
    a model of one half applies to the other whatever their totals.
    """

    block: SparseBlock

    @cached_property
    def totals(self) -> list[np.ndarray]:
        """For each mode, the events in each slice."""
        modes = zip(self.block.coords, self.block.shape, strict=True)
        return [np.bincount(index, self.block.values, size) for index, size in modes]

    @property
    def events(self) -> float:
        return float(self.totals[-1].sum())

    @cached_property
    def solver(self) -> Solver:
        return Solver.of(Tensor.of(self.block), loss="poisson", exposure=self.totals[-1])


@dataclass(frozen=True, eq=False)
class Halves:
    """The `whole` of the events, its two independent `parts`, and the `rows` of their label modes.

    Those modes are in an order that the data decides, and `modes` has their positions among the log's.
    """

    whole: Part
    parts: tuple[Part, Part]
    rows: tuple[Rows, ...]
    modes: tuple[int, ...]

    @classmethod
    def of(
        cls,
        labels: Sequence[np.ndarray],
        counts: np.ndarray,
        blocks: np.ndarray,
        phases: np.ndarray,
        most_rows: int,
        seed: int,
    ) -> Halves:
        """From each entry's labels, count, block of time, and coarse phase in a cycle (or 0).

        Whole blocks are dealt to the halves, so that no conversation is in both. With too few blocks,
        the events are dealt at random.
        """
        generator, masses = engine.generator(seed, "halves"), np.bincount(blocks, counts)
        used, first = np.count_nonzero(masses), counts * _thue_morse(len(masses))[blocks]
        if used >= _FEWEST_BLOCKS and _divides(first, counts):
            most = _STRETCHES_UNDER_CYCLE if phases.any() else _STRETCHES
            middles = (np.cumsum(masses) - masses / 2) / masses.sum()
            stretches = (middles * min(most, used // _BLOCKS_A_STRETCH) + 1e-9).astype(np.int64)[blocks]
        else:
            stretches, first = blocks, _random_half(counts, generator)
        if not _divides(first, counts):  # a handful of events, in which no structure can be significant
            first = counts / 2
        classes = stretches * (phases.max() + 1) + phases
        classes = positions(classes, distinct(classes, classes.max() + 1))
        found = engine.map_threads(lambda mode: Rows.of(mode, counts, most_rows), labels)
        modes = np.argsort([np.sum(np.bincount(places, counts) ** 2) for _, places in found], kind="stable")
        rows, places = zip(*(found[k] for k in modes), strict=True)
        coords = np.stack([*places, classes])
        shape = coords.max(axis=1) + 1
        sides = engine.map_threads(lambda own: _summed(coords, own, shape), [first, counts - first])
        limit = max(_ENTRIES, ENOUGH_A_ROW * sum(shape))
        while len((whole := SparseBlock.join(sides)).values) > limit:
            share = 0.9 * limit / len(whole.values)
            sides = [thin_block(side, share, int(generator.integers(2**32)), events=True) for side in sides]
        return cls(Part(whole), (Part(sides[0]), Part(sides[1])), rows, tuple(modes.tolist()))

    def by_mode(self, counts: Counts) -> list[tuple[Rows, np.ndarray]]:
        """Each label mode's rows and counts, in the log's order of modes."""
        return [(self.rows[k], counts[k]) for k in np.argsort(self.modes)]

    def congruences(self, ours: Counts, theirs: Counts) -> np.ndarray:
        """Between two sets of components, over the label modes. A row counts as spread over its members."""
        scales = [rows.members[:, None] ** -0.5 for rows in self.rows]
        return congruences(
            *([f * s for f, s in zip(model, scales, strict=False)] for model in (ours, theirs))
        )


def _summed(coords: np.ndarray, counts: np.ndarray, shape: Sequence[int]) -> SparseBlock:
    return SparseBlock.of(np.compress(counts > 0, coords, axis=1), counts[counts > 0], shape)


def _thue_morse(count: int) -> np.ndarray:
    """0, 1, 1, 0, 1, 0, 0, 1, ...: balanced within every pair, and in step with no cycle."""
    sides = np.zeros(1)
    while len(sides) < count:
        sides = np.append(sides, 1 - sides)
    return sides[:count]


def _divides(first: np.ndarray, counts: np.ndarray) -> bool:
    return bool(first.any() and (counts - first).any())


def _random_half(counts: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Whole numbers are split event by event. Any other value is one amount, and goes to one side."""
    whole = counts == np.rint(counts)
    sides = generator.integers(2, size=len(counts))
    return np.where(whole, generator.binomial((counts * whole).astype(np.int64), 0.5), counts * sides)
