"""IceBreaker's passes as tasks, side by side over time and over utilities, with the serial scan's edges.

After a cut, a scan depends only on where it cut. So each stretch of the mode is scanned on the guess that a
window opens at its start, and a little way into the next stretch. Where the true scan has cut at a slice at
which the next guess did, that guess is true from there on. Where not, a task resumes from the last true cut.
Only cuts leave a task.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw import engine
from tensorthaw.errors import BudgetError
from tensorthaw.granularity.icebreaker.slabs import Entries, Matrices, Slabs
from tensorthaw.granularity.icebreaker.utilities import Rules, Utility, measures_matrices, scan
from tensorthaw.kernels.scans.dense import DenseWindow
from tensorthaw.kernels.scans.window import GAVE_UP, Window
from tensorthaw.partition import Partition
from tensorthaw.tensor import Tensor

_OVERLAP, _LEAST_OVERLAP = 1 / 8, 32  # of the next slab's occupied slices, in which two scans may meet


@dataclass(frozen=True)
class Pass:
    """The windows, and the operations that were left of the limit."""

    partition: Partition
    left: int


@dataclass(frozen=True)
class _Start:
    """A scan from the slice `number`, with `work` to spend, that doesn't stop before the slab `goal`."""

    utility: Utility
    number: int
    work: int
    goal: int
    sure: bool


@dataclass(frozen=True, eq=False)
class _Run:
    """A scan's start and cuts, the work left at each and at its end, and the slab in which it stopped."""

    cuts: np.ndarray
    marks: np.ndarray
    left: int
    stop: int

    def after(self, true: _Run) -> _Run | None:
        """This guess from the last cut of `true` on, if it cut there too, with no more work to spend."""
        at = int(np.searchsorted(self.cuts, true.cuts[-1]))
        if at == len(self.cuts) or self.cuts[at] != true.cuts[-1] or self.marks[at] > true.marks[-1]:
            return None
        spare = int(true.marks[-1] - self.marks[at])
        return _Run(self.cuts[at:], self.marks[at:] + spare, self.left + spare, self.stop)


_Outcome = _Run | BudgetError | None
"""A sure scan ends in a run or a refusal; a guess in a run, or in nothing if it failed."""


def passes(
    x: Tensor, mode: int, utilities: Sequence[Utility], rules: Rules, label: str | None = None
) -> list[Pass | BudgetError]:
    """Each utility's pass along `mode`, or its refusal. Neither depends on the blocks."""
    entries, slabs = x.nnz, Slabs.of(x, mode)
    # A stretch reads one slab more than its own, so among many slabs it takes several.
    stride = math.isqrt(len(slabs) // 16) or 1
    if len(x.source) == 1 and engine.thread_count() == 1:
        stride = len(slabs)  # guesses would only be more work
    firsts, work = range(0, len(slabs), stride), rules.work(entries)
    shared = slabs, stride, rules, entries
    starts = [
        _Start(utility, int(slabs.spans[k]), work // len(firsts) if k else work, k + 1, sure=k == 0)
        for utility in utilities
        for k in firsts
    ]
    runs = iter(engine.map(_attempt, starts, *shared, label=label))
    guesses = [{k: next(runs) for k in firsts} for _ in utilities]
    chains = [[own.pop(0)] for own in guesses]
    while resumed := {
        k: start
        for k, utility in enumerate(utilities)
        if (start := _stitched(chains[k], guesses[k], utility, len(slabs)))
    }:
        runs = iter(engine.map(_attempt, resumed.values(), *shared, label=label and f"{label}: stitching"))
        for k in resumed:
            chains[k].append(next(runs))
    return [_joined(chain, x.shape[mode]) for chain in chains]


def _stitched(
    chain: list[_Outcome], guesses: dict[int, _Outcome], utility: Utility, slabs: int
) -> _Start | None:
    """Extend a chain of true runs by the guesses that it meets. Returns where a scan has to resume it."""
    while isinstance(true := chain[-1], _Run) and true.stop < slabs:
        guess = guesses.pop(true.stop)
        if not isinstance(guess, _Run) or not (met := guess.after(true)):
            return _Start(utility, int(true.cuts[-1]), int(true.marks[-1]), true.stop + 1, sure=True)
        chain.append(met)
    return None


def _joined(chain: list[_Outcome], size: int) -> Pass | BudgetError:
    if isinstance(chain[-1], BudgetError):
        return chain[-1]
    runs = [run for run in chain if isinstance(run, _Run)]
    return Pass(Partition(np.concatenate([[0], *(run.cuts[1:] for run in runs), [size]])), runs[-1].left)


def _attempt(start: _Start, slabs: Slabs, stride: int, rules: Rules, entries: int) -> _Outcome:
    try:
        return _run(start, slabs, stride, rules, entries)
    except BudgetError as refusal:
        return refusal if start.sure else None
    except Exception:
        # A user's utility may fail on a window that the true scan never forms. Any other fault comes again.
        if start.sure:
            raise
        return None


def _run(start: _Start, slabs: Slabs, stride: int, rules: Rules, entries: int) -> _Run:
    """Scan into the next stretch. A sure scan goes on until it has cut, so that no window is begun often."""
    shape = list(slabs.source.shape)
    length = shape.pop(slabs.mode)
    full = slabs.full and measures_matrices(start.utility)
    window = DenseWindow(shape, start.work, length) if full else Window(shape, start.work, length, entries)
    cuts, marks, stop = [np.array([start.number])], [np.array([start.work])], len(slabs)
    for part, stretch in _parts(slabs, start, stride, full):
        if len(part.numbers):
            if isinstance(window, Window):
                held = window.size + len(part[-1])
                what = f"Scanning a window and slices of {held:,} non-zeros"
                engine.check_memory(held * (24 * len(shape) + 88), what)
            window.move_to(*part)
            scan(window, start.utility, rules)
            if (cut := window.marks != GAVE_UP).any():
                cuts.append(part.numbers[cut])
                marks.append(window.marks[cut])
        if window.budget[0] == GAVE_UP:
            raise BudgetError(
                f'Under the "{start.utility}" utility, the window from slice {cuts[-1][-1]:,} grows too '
                f"large to measure at every slice within the limit of {rules.work(entries):.2g} operations. "
                'Use "frobenius" or "infinity", whose cost follows the events, or raise limit.'
            )
        if stretch and (len(cuts) > 1 or not start.sure):
            stop = stretch
            break
    return _Run(np.concatenate(cuts), np.concatenate(marks), int(window.budget[0]), stop)


def _parts(
    slabs: Slabs, start: _Start, stride: int, full: bool
) -> Iterator[tuple[Entries | Matrices, int | None]]:
    """The slices from `start` on. A part that opens a later stretch is short, and comes with its slab."""
    for index in range(slabs.holding(start.number), len(slabs)):
        part = slabs.matrices(index, start.number) if full else slabs.entries(index, start.number)
        if index >= start.goal and index % stride == 0:
            count = len(part.numbers)
            opening, part = part.split(min(max(int(_OVERLAP * count), _LEAST_OVERLAP), count))
            yield opening, index
        yield part, None
