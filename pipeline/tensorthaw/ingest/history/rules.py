"""What a file is to the store. These rules do no I/O, and docs/history.md states them for users.

Bytes decide first. A file is known if the store has its content, and has grown if the store has a prefix of
that: `resumed_after` says where to go on reading it. Rows decide the rest, in `judge`.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import takewhile

import numpy as np

from tensorthaw.ingest.history.samples import RowSample
from tensorthaw.store.events.manifest import Content

_STRAY_SECONDS = 30 * 86_400
_STRAY_WIDTHS = 3
_TRIMMED_FROM = 10
_NEARLY_ALL = 0.9


class Verdict(Enum):
    PREFIX = auto()
    """It is the start of a known content, and adds nothing."""
    NEW = auto()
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
    VANISHED = auto()
    """Its file lay beside this one, and is gone."""
    VANISHED_FROM_PARTITION = auto()


@dataclass(frozen=True, eq=False)
class Comparison:
    """A stored content beside a file's rows."""

    key: str
    relation: Relation
    old: RowSample
    recurs: np.ndarray
    """Which of the sampled old rows the file has."""


def resumed_after(
    held: Sequence[str],
    contents: Mapping[str, Content],
    stale: Collection[str],
    length: int | None,
    whole_lines: int,
) -> list[str]:
    """Which of the contents that a file starts with, shortest first, need not be read again.

    The file has `length` bytes, and its last whole line ends after `whole_lines` of them.
    """
    kept = list(takewhile(lambda key: key not in stale, held))
    if kept and contents[kept[-1]].size == length:
        return kept
    # A line without its end is judged beside the lines before it, so it is never read alone.
    while kept and ((resume := contents[kept[-1]].resume) is None or resume[0] >= whole_lines):
        kept.pop()
    return kept


def judge(
    new: RowSample, comparisons: Sequence[Comparison], provisional: bool = False, cut: bool = False
) -> tuple[Verdict, list[str]]:
    """What a file with those rows is, and the keys of the contents concerned.

    A last line with no line end is `provisional` if it is among the rows, and else the file is `cut`.
    """
    verdicts = [(each, _verdict(new, each, provisional)) for each in comparisons]

    def keys(*wanted: Verdict) -> list[str]:
        return list(dict.fromkeys(each.key for each, verdict in verdicts if verdict in wanted))

    corrected, conflicting = keys(Verdict.CORRECTION), keys(Verdict.CONFLICT)
    shortened = [each.key for each in comparisons if each.relation is Relation.SAME_NAME]
    longer = [key for key in keys(Verdict.PREFIX) if cut or key not in shortened]
    if longer and (cut or not corrected):
        return Verdict.PREFIX, longer
    if conflicting:
        return Verdict.CONFLICT, keys(Verdict.CONFLICT, Verdict.CORRECTION)
    return (Verdict.CORRECTION, corrected) if corrected else (Verdict.NEW, [])


def _verdict(new: RowSample, each: Comparison, provisional: bool) -> Verdict:
    old, recurs = each.old, each.recurs
    distinctive = 2 * len(np.unique(old.times)) > len(old.times) > 1  # else other rows may be alike by chance
    if each.relation is Relation.LONGER:
        return Verdict.PREFIX if is_prefix(new, old, recurs, provisional) else Verdict.NEW
    if each.relation is Relation.VANISHED:  # other logs of the same time are the rule, so only rows tell
        return Verdict.CONFLICT if distinctive and recurs.mean() >= _NEARLY_ALL else Verdict.NEW
    if each.relation is not Relation.VANISHED_FROM_PARTITION and recurs.mean() > 0.5 and covers(new, old):
        return Verdict.CORRECTION if distinctive or each.relation is Relation.SAME_NAME else Verdict.CONFLICT
    if each.relation is Relation.MOVED or is_apart(new, old, recurs):
        return Verdict.NEW
    return Verdict.CONFLICT


def is_prefix(new: RowSample, old: RowSample, recurs: np.ndarray, provisional: bool) -> bool:
    """Whether the new rows are the first of the old ones. A provisional last row may read otherwise."""
    shared = old.positions < new.rows - (provisional and new.rows > 1)
    return new.rows <= old.rows and bool(recurs[shared].all())


def covers(new: RowSample, old: RowSample) -> bool:
    first, last = usual_span(old)
    return new.first <= first and last <= new.last


def is_apart(new: RowSample, old: RowSample, recurs: np.ndarray) -> bool:
    """Whether one ends before the other begins. They may meet in one second, as logs do at a rotation."""
    (_, end), (start, _) = sorted([usual_span(old), usual_span(new)])
    meeting = (old.times == old.last) & (old.last == new.first)
    repeated = recurs & ~_are_stray(old.times)
    if np.count_nonzero(meeting) == 1 < len(meeting):
        repeated &= ~meeting
    touching = end == start and max(np.mean(old.times == end), np.mean(new.times == end)) < 0.5
    return bool(end < start or touching) and not repeated.any()


def usual_span(sample: RowSample) -> tuple[int, int]:
    """The span of the times without stray dates, and without the few that a log has out of order."""
    times = np.sort(sample.times[~_are_stray(sample.times)])
    trimmed = len(times) >= _TRIMMED_FROM
    return int(times[int(trimmed)]), int(times[-1 - trimmed])


def _are_stray(times: np.ndarray) -> np.ndarray:
    """Which lie far outside the span of the middle four fifths."""
    outer = max(len(times) // 10, int(len(times) > 2))
    low, high = np.sort(times)[[outer, -1 - outer]].tolist()
    reach = max(_STRAY_WIDTHS * (high - low), _STRAY_SECONDS)
    return (times < low - reach) | (times > high + reach)
