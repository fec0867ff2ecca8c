"""What a file's rows are to a stored content. The rules of docs/history.md, without I/O."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from tensorthaw.ingest.history.matching.samples import Recurrence, RowSample

FEW_ROWS = 10
"""So many may be lost from an end of a corrected file, or be alike at the start of two logs."""
ENOUGH_SAMPLES = 8
_LEAST_SAMPLES = 4
_MANY_SAMPLES = 24
_NEARLY_ALL = 0.9
_LATE_SHARE = 0.05


class Verdict(Enum):
    NEW = auto()
    PREFIX = auto()
    """It is the start of a known content, and adds nothing."""
    CORRECTION = auto()
    CONFLICT = auto()


class Relation(Enum):
    """Why a file is compared with a content of the store."""

    SAME_NAME = auto()
    """The file's name had that content, and no file has it now."""
    MOVED = auto()
    """The file's name had that content, and another file has it now."""
    LONGER = auto()
    """That content is longer and begins alike."""
    SAME_PARTITION = auto()
    """Its file has vanished from this one's partition."""


@dataclass(frozen=True, eq=False)
class ContentMatch:
    """A stored content beside a file's rows."""

    key: str
    relation: Relation
    new: RowSample
    old: RowSample
    found: Recurrence
    rolling: bool = False
    """Whether the stored content is known to be a rolling export."""

    def verdict(self, provisional: bool) -> Verdict:
        new, old, recurs = self.new, self.old, self.found.recurs
        if self.relation is Relation.LONGER:
            shared = old.positions < new.rows - (provisional and new.rows > 1)  # that row may read otherwise
            return Verdict.PREFIX if new.rows <= old.rows and recurs[shared].all() else Verdict.NEW
        covered = not (self._lacks_start or _lacks_end(new, old))
        if self.relation is not Relation.SAME_PARTITION and recurs.mean() > 0.5 and covered:
            distinct = 2 * len(np.unique(old.times)) > len(old.times) > 1  # else rows may be alike by chance
            return Verdict.CORRECTION if distinct or self.relation is Relation.SAME_NAME else Verdict.CONFLICT
        return Verdict.NEW if self.relation is Relation.MOVED or self._is_apart else Verdict.CONFLICT

    @property
    def has_rolled(self) -> bool:
        """Whether the file is a later window of the same export: it lacks the start, and has the rest."""
        inside = self.found.recurs[self.new.spans(self.old.times)]
        return (
            self.relation is Relation.SAME_NAME
            and self._lacks_start
            and not _lacks_end(self.new, self.old)
            and 2 * inside.sum() > len(inside)
        )

    @property
    def _lacks_start(self) -> bool:
        new, old = self.new, self.old
        gap = new.first - old.span[0]
        return gap > 0 and (self.rolling or runs_on(new, old) or _lacks(new, old, old.usual < new.first, gap))

    @property
    def _is_apart(self) -> bool:
        """Whether one ends before the other begins, but for a few late rows that repeat none of the old.

        They may meet at one time, as logs do at a rotation, and have rows of that time that are alike.
        """
        new, old = self.new, self.old
        (_, end), (start, _) = sorted([_central_span(old), _central_span(new)])
        touching = end == start and max(np.mean(old.times == end), np.mean(new.times == end)) < 0.5
        overlap = (old.times >= max(old.span[0], new.span[0])) & (old.times <= min(old.span[1], new.span[1]))
        meeting = old.span[1] == new.span[0] and len(old.times) > 1
        if 2 * self.found.recurs[~overlap].sum() >= new.rows:  # so many are the file's rows, and no strays
            return False
        return bool(end < start or touching) and not repeats(
            self.found[overlap], _LEAST_SAMPLES if meeting else 1
        )


def judge(
    comparisons: Sequence[ContentMatch], provisional: bool, cut: bool
) -> tuple[Verdict, list[ContentMatch]]:
    """What a file is, and to which of the contents.

    A last line with no line end is `provisional` if it is among the rows, and else the file is `cut`.
    """
    verdicts = [(each, each.verdict(provisional)) for each in comparisons]
    prefixes, corrected, conflicting = (
        [each for each, verdict in verdicts if verdict is wanted]
        for wanted in (Verdict.PREFIX, Verdict.CORRECTION, Verdict.CONFLICT)
    )
    shortened = {each.key for each in comparisons if each.relation is Relation.SAME_NAME}
    longer = [each for each in prefixes if cut or each.key not in shortened]
    if longer and (cut or not corrected):
        return Verdict.PREFIX, longer
    if conflicting:
        return Verdict.CONFLICT, conflicting + corrected
    return (Verdict.CORRECTION, corrected) if corrected else (Verdict.NEW, [])


def repeats(found: Recurrence, least: int, share: float = _NEARLY_ALL) -> bool:
    """Whether that share of at least so many sampled rows recurs, and twice as often as by chance."""
    return len(found.recurs) >= least and found.recurs.mean() >= max(share, 2 * found.chance)


def is_rewritten(found: Recurrence, gone: bool) -> bool:
    """Whether other files have a content's rows. If its own is gone, the rest of them may be yet to come."""
    return repeats(found, _LEAST_SAMPLES) or (
        gone and not found.chance and repeats(found, ENOUGH_SAMPLES, 1 / 3)
    )


def has_stretch(
    new: RowSample, old: RowSample, found: Recurrence, alike: bool, count: Callable[[int], int]
) -> bool:
    """Whether a file has a content's rows of its own span, or its first rows. `alike`: the bytes begin so.

    `found` is of the content's `probes_with_edges`, and `count` gives the file's rows at a second.
    """
    (first, last), times = new.span, old.probes_with_edges[0][0]
    even, inside = found[np.arange(len(old.times))], found[(times >= first) & (times <= last)]
    start, least = even[np.logical_and.accumulate(even.recurs)], 1 if alike else ENOUGH_SAMPLES
    if repeats(inside, ENOUGH_SAMPLES) or repeats(start, least):
        return True
    # In a busy log of dates most rows recur by chance, but not all, and not in just the same number.
    if len(inside.recurs) < _MANY_SAMPLES or not inside.recurs.all() or inside.chance > _NEARLY_ALL:
        return False
    ends = [it for it in zip((old.first, old.last), old.ties, strict=True) if first <= it[0] <= last]
    return bool(ends) and all(rows >= _MANY_SAMPLES and count(second) == rows for second, rows in ends)


def is_extract(one: RowSample, other: RowSample) -> bool:
    """Whether one has too few rows, or too short a span, to stand for the other."""
    lacks_start = _lacks(one, other, other.usual < one.first, one.first - other.span[0])
    return one.rows < _NEARLY_ALL * other.rows or lacks_start or _lacks_end(one, other)


def runs_on(new: RowSample, old: RowSample) -> bool:
    """Whether the new rows begin later than the old ones, and end later too."""
    return old.span[0] < new.span[0] and old.span[1] < new.span[1]


def _lacks_end(new: RowSample, old: RowSample) -> bool:
    return _lacks(new, old, old.usual > new.last, old.span[1] - new.last)


def _lacks(new: RowSample, old: RowSample, outside: np.ndarray, gap: int) -> bool:
    """Whether over a few old rows lie beyond one end of the new, by the sample or by the gap in time."""
    sampled = (np.count_nonzero(outside) - 1) * old.rows / len(old.times)
    timed = min(old.rows - new.rows, old.rows * gap / max(old.span[1] - old.span[0], 1))
    return max(sampled, timed) > min(FEW_ROWS, old.rows // 10)


def _central_span(sample: RowSample) -> tuple[int, int]:
    """The span without the few rows that a log has out of order."""
    late = max(int(_LATE_SHARE * len(sample.usual)), len(sample.usual) >= FEW_ROWS)
    return int(sample.usual[int(late)]), int(sample.usual[-1 - late])
