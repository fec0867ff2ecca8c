"""A tensor's size and a step's price, from metadata."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tensorthaw.configuration import limits, one_task_bytes
from tensorthaw.errors import ConfigError

if TYPE_CHECKING:
    from tensorthaw.tensor import Tensor

ANY_STEP_BYTES = 2**25
"""What a step holds whatever its data: its kernels, its results and the buffers that write them."""
_READING = 2  # further blocks of memory for a fold, which decodes one while it holds results of others
_PAGE = 4096
INDEXES = 1.02  # a store's checksums and indexes, beside its chunks


@dataclass(frozen=True)
class Size:
    """A tensor, as far as metadata tells. What is unknown until it is read is empty."""

    nbytes: int
    dims: tuple[str, ...] = ()
    shape: tuple[int, ...] | None = None
    sparse: bool = True
    chunks: tuple[int, ...] | None = None
    blocks: int = 1
    labels: tuple[int, ...] = ()
    """Without a `shape`: about how many labels each mode but time has, if the first rows tell."""
    windowed: bool = False
    """Whether a step before has cut its time into windows."""
    cells: int = 0
    """Those in one slice of time, if it is a dense map or matrix over time, whose patterns are EOFs."""

    @classmethod
    def of(cls, x: Tensor) -> Size:
        return cls(x.source.nbytes, x.dims, x.shape, x.sparse, x.source.chunks, len(x.source))

    @property
    def small(self) -> bool:
        """Whether one task works on all of it."""
        return self.blocks == 1 or self.nbytes <= one_task_bytes(self.is_long)

    @property
    def block(self) -> int:
        return -(-self.nbytes // self.blocks)

    @property
    def held(self) -> int:
        """The bytes of it that a task works on at a time. A guess errs low, so as to refuse no job."""
        return self.nbytes if self.small and self.shape else self.block

    @property
    def itemsize(self) -> float:
        """The bytes of an entry: of a sparse one, with its coordinates."""
        if self.sparse or not self.shape:
            return 8 * ((len(self.dims) or 3) + 1)
        return self.nbytes / max(math.prod(self.shape), 1)

    @property
    def rows(self) -> list[int]:
        """For each mode that is known, at most the slices that hold data."""
        return [min(side, self.nbytes // 32) for side in self.shape or self.labels]

    @property
    def label_rows(self) -> int:
        """The labels that a job models, in the sparse modes but the last. Aligned modes list each other's."""
        most, sides = limits().model_labels, self.rows[:-1] if self.shape else self.rows
        return sum(side if side <= most else min(side, most * 3 // 2) for side in sides) if self.sparse else 0

    @property
    def is_long(self) -> bool:
        """Whether a job pools the rare labels of a mode."""
        return (
            self.sparse
            and max(self.rows[:-1] if self.shape else self.rows, default=0) > limits().model_labels
        )

    def of_entries(self, count: int) -> int:
        """The bytes of a sample of up to that many entries."""
        return min(self.nbytes, int(count * self.itemsize))

    def a_pass(self, holding: float, client: float = 0, kept: int = 0) -> Cost:
        """The price of reading all of it, for a step whose tasks hold that many bytes. See `Cost`."""
        from tensorthaw.engine.work import MAX_TASKS

        batch = -(-self.blocks // MAX_TASKS)
        memory = ANY_STEP_BYTES + int(holding) + (0 if self.small else _READING * self.block)
        tasks = 1 if self.small else -(-self.blocks // batch)
        return Cost(self.nbytes, memory + int(client), tasks, int(client), 0 if self.small else kept)

    def a_gather(self, read: int, holding: float) -> Cost:
        """The price of reading that many of its bytes."""
        tasks = min(-(-read // (2 * self.block or 1)), self.a_pass(0).tasks)
        return Cost(read, ANY_STEP_BYTES + int(holding), tasks)

    def gathered(self, counts: Sequence[int]) -> int:
        """At most the bytes that a gather of that many indices a mode reads, once they are decoded."""
        if self.sparse or not self.shape:
            return self.nbytes
        counts = list(map(min, counts, self.shape))
        if not self.chunks:  # a file is read by pages, and a row may begin and end within one
            row = min(counts[-1] * _PAGE, self.shape[-1] * self.itemsize + 2 * _PAGE)
            return int(min(math.prod(counts[:-1]) * row, self.nbytes + _PAGE))
        sides = zip(counts, self.chunks, self.shape, strict=False)
        entries = math.prod(min(count, -(-side // chunk)) * chunk for count, chunk, side in sides)
        return int(INDEXES * self.itemsize * entries)

    def check(self, setting: str, values: object) -> None:
        """Refuse a list that doesn't have a value a mode."""
        if self.dims and isinstance(values, list) and len(values) not in (1, len(self.dims)):
            modes = f"{len(self.dims)} modes: {', '.join(self.dims)}"
            raise ConfigError(f"{setting} is {values}, but needs a number for each of the {modes}.")


@dataclass(frozen=True)
class Cost:
    """The bytes and the tasks of one pass of a step, and a bound on what it holds on one thread.

    Of that, only the calling process holds `client`. Beyond it, a step keeps blocks of `kept` bytes in all,
    if there is room for them.
    """

    bytes_read: int = 0
    peak_memory: int = 0
    tasks: int = 0
    client: int = 0
    kept: int = 0
