"""Sampling a tensor within a budget of bytes: choosing the design, reading it, and counting what was read."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence

import numpy as np

from tensorthaw import engine
from tensorthaw.blocks import Summary
from tensorthaw.configuration import limits
from tensorthaw.decompose.tucker.hooi import MAX_ITER
from tensorthaw.errors import BudgetError, ConfigError, whole_number
from tensorthaw.estimate.costs import LEAST_SLABS, least_shape, sample_shape, shape_for_ranks
from tensorthaw.estimate.tucker.design import Design, ModeSample
from tensorthaw.formatting import describe
from tensorthaw.tensor import Tensor

_MAX_ENTRIES, _GROWN_ENTRIES = 2**26, 2**25
_OTHER_PASSES = 6  # at most, for the summary, the occupied slices and the start
_WHOLE_BYTES = 2**30  # a dense tensor that no sample can represent is read whole up to this size


class Sampler:
    """Draws `replicates` samples at a time, each within `samples` if given, and all within `max_bytes`."""

    def __init__(
        self,
        x: Tensor,
        ranks: Sequence[int],
        samples: int | None,
        max_bytes: int | None,
        seed: int,
        replicates: int = 1,
        plain: bool = False,
    ) -> None:
        self.x, self.ranks, self.seed, self.plain = x, tuple(ranks), seed, plain
        self.samples, self.replicates = samples, replicates
        self.max_bytes = check_bytes(max_bytes)
        self.entries_read = self.bytes_read = self._rounds = 0
        self.notes: list[str] = []
        self._chunks = (1,) * x.ndim if plain else x.source.chunks or (1,) * x.ndim

    @property
    def statistics(self) -> Summary | None:
        """Of the whole tensor, if they are known without more reading than a sample takes."""
        return self.x.summary if self.x.sparse else getattr(self.x.source, "statistics", None)

    @property
    def needs_fibres(self) -> bool:
        """Whether the ranks are too high for a sub-tensor of the default size."""
        return not self.x.sparse and self.samples is None and not shape_for_ranks(self.x.shape, self.ranks)

    def first(self) -> Design:
        """The design to start with. A given size is kept or refused, and the default suits the ranks."""
        least, sizes = least_shape(self.x.shape, self.ranks), sample_shape(self.x.shape, self.samples)
        if self.samples is None:
            usual, sizes = sizes, shape_for_ranks(self.x.shape, self.ranks) or least
            if sizes != usual:
                self.notes.append(f"The sample was enlarged to {describe(sizes)} for these ranks.")
        elif self.samples < max(least):
            raise ConfigError(
                f"samples is {self.samples}, too few for the ranks {describe(self.ranks)}: the model would "
                f"fit the sample's accidents. Give at least {max(least)}, leave it out, or lower the ranks."
            )
        if math.prod(sizes) > _MAX_ENTRIES:
            raise BudgetError(
                f"A sample of {describe(sizes)} is over the limit of {_MAX_ENTRIES:,} entries. "
                "Leave out samples and method, or lower the ranks."
            )
        slabs = bisect.bisect_right(
            range(1, max(sizes) + 1), False, key=lambda n: self._reads_too_much(sizes, n)
        )
        design = self._design(sizes, max(slabs, LEAST_SLABS))
        if self.samples is None and design.by_slabs:
            more = sample_shape(self.x.shape, None, in_slabs=True)
            room = [(n - 1) * side + 1 for n, side in zip(design.slabs, design.sides, strict=True)]
            design = Design.of(
                self.x.shape, list(map(max, sizes, map(min, more, room))), self._chunks, design.slabs
            )
        return design if self._allows(design) else self._within_budget(design, least)

    def _within_budget(self, wanted: Design, least: Sequence[int]) -> Design:
        slabs = max(wanted.slabs)
        while True:
            slabs = max(slabs * 9 // 10, LEAST_SLABS)
            room = [(slabs - 1) * side + 1 for side in self._chunks]
            design = self._design(list(map(max, least, map(min, wanted.sizes, room))), slabs)
            if self._allows(design):
                self.notes.append(f"max_bytes cut the sample to {describe(design.sizes)}, in fewer chunks.")
                return design
            if slabs == LEAST_SLABS:
                cost = self._cost(self._next_draws(design))
                raise self._over_budget(f"The least sample for the ranks {describe(self.ranks)}", cost)

    def larger(self, design: Design, factor: float) -> Design | None:
        """Up to `factor` times the indices and slabs a mode, or None if the limits leave no room for more."""
        while self.samples is None and factor > 1.1:
            sizes = [min(n, math.ceil(s * factor)) for n, s in zip(design.shape, design.sizes, strict=True)]
            larger = Design.of(
                design.shape, sizes, self._chunks, [math.ceil(n * factor) for n in design.slabs]
            )
            if math.prod(sizes) <= _GROWN_ENTRIES and self._allows(larger):
                return larger
            factor **= 0.8
        return None

    def with_slabs(self, design: Design, slabs: Sequence[int]) -> Design | None:
        """As many indices in that many slabs a mode; None if none are asked for, or the limits forbid it."""
        wider = Design.of(design.shape, design.sizes, self._chunks, list(map(max, slabs, design.slabs)))
        if self.samples is not None or not any(slabs) or not self._allows(wider):
            return None
        self.notes.append("Neighbouring slices were alike, so more slabs were read.")
        return wider

    def read(self, design: Design) -> list[tuple[np.ndarray, list[ModeSample]]]:
        """Each replicate's entries, in float64, and how they were drawn."""
        draws = self._next_draws(design)
        self.bytes_read += self._cost(draws)
        self.entries_read += len(draws) * math.prod(design.sizes)
        self._rounds += 1
        gathered = (self.x.gather([draw.indices for draw in one]) for one in draws)
        return [
            (np.ascontiguousarray(data, np.float64), one) for data, one in zip(gathered, draws, strict=True)
        ]

    def may_read_whole(self) -> bool:
        """Whether a dense tensor is small enough, and the limits wide enough, to do without a sample."""
        small = self.samples is None and self.x.source.nbytes <= _WHOLE_BYTES
        return small and self._affords(self._whole_cost())

    def whole(self, reason: str = "No sample represents a sparse tensor") -> Tensor:
        """All of the tensor, which from now on counts as read: in memory, if it is small enough."""
        self.notes.append(f"{reason}, so all of the tensor was fitted.")
        cost = self._whole_cost()
        if not self.x.sparse:
            self.entries_read, self.bytes_read = self.entries_read + self.x.size, self.bytes_read + cost
            return Tensor.of(self.x.block(), self.x.axes)
        # What doesn't fit in memory is read again in every pass, however many the fit may take.
        worst = cost if self.x.small else cost * (_OTHER_PASSES + self.x.ndim * MAX_ITER)
        if not self._affords(worst):
            raise self._over_budget(f"{reason}, and exact work on it", worst)
        x = self.x.resident()
        self.entries_read, self.bytes_read = x.nnz, cost
        return x

    def count_passes(self, sweeps: int) -> None:
        """Count what a fit of that many sweeps to `whole()` has read again."""
        if self.x.sparse and not self.x.small:
            self.bytes_read *= _OTHER_PASSES + self.x.ndim * sweeps

    def _whole_cost(self) -> int:
        source = self.x.source
        return source.nbytes if self.x.sparse else source.cost(list(map(np.arange, self.x.shape)))

    def _design(self, sizes: Sequence[int], slabs: int) -> Design:
        return Design.of(self.x.shape, sizes, self._chunks, [slabs] * self.x.ndim)

    def _reads_too_much(self, sizes: Sequence[int], slabs: int) -> bool:
        modes = zip(self._design(sizes, slabs).slabs, self.x.shape, self._chunks, strict=True)
        chunks = math.prod(min(count, -(-size // side)) for count, size, side in modes)
        nbytes = chunks * math.prod(self._chunks) * self.x.source.nbytes // self.x.size
        return chunks > limits().sample_chunks and nbytes > limits().sample_bytes

    def _next_draws(self, design: Design) -> list[list[ModeSample]]:
        draw = design.draw_independently if self.plain else design.draw
        count = 1 if design.whole else self.replicates
        return [draw(engine.generator(self.seed, "sample", self._rounds, k)) for k in range(count)]

    def _cost(self, draws: Sequence[Sequence[ModeSample]]) -> int:
        return sum(self.x.source.cost([np.unique(draw.indices) for draw in one]) for one in draws)

    def _allows(self, design: Design) -> bool:
        """Priced by the very indices that `read` would take next."""
        return self.max_bytes is None or self._affords(self._cost(self._next_draws(design)))

    def _affords(self, cost: int) -> bool:
        return self.max_bytes is None or self.bytes_read + cost <= self.max_bytes

    def _over_budget(self, what: str, cost: int) -> BudgetError:
        advice = "" if self.x.sparse else ", or convert the store to smaller chunks"
        return BudgetError(
            f"{what} may read {cost:,} bytes, but max_bytes is {self.max_bytes:,}. Raise it{advice}."
        )


def check_bytes(value: object) -> int | None:
    """People write a gigabyte as 1e9."""
    if value is None:
        return None
    return whole_number(
        "max_bytes", int(value) if isinstance(value, float) and math.isfinite(value) else value, 0
    )
