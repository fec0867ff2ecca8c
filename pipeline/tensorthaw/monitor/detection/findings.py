"""Findings, and merging them so that one incident is one finding."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

MOST_FINDINGS = 200
MOST_LABELS = 10_000

# The tests, each of which is calibrated by itself. The first are of bursts, and the others of totals.
BURST_TESTS, TESTS = 3, 9
OCCASIONS, AMOUNTS, REPEATS = range(BURST_TESTS)
WHOLE_DEFICIT, WHOLE_EXCESS, PART_DEFICIT, PART_EXCESS, LOSS, HOLE = range(BURST_TESTS, TESTS)


@dataclass(frozen=True)
class Finding:
    """Too much or too little from the time `start` to before `stop`.

    `labels` has, for each mode, the slices that are involved, or none for all. `evidence` is the statistic
    of the `test` that found it, and `score` puts those of all tests on one scale. `grouped` says that the
    labels are a component's. A `lasting` one is no incident, but the start of a new level or a gap.
    """

    start: int
    stop: int
    labels: tuple[tuple[int, ...], ...]
    observed: float
    expected: float
    test: int
    evidence: float
    score: float = 0.0
    grouped: bool = False
    lasting: bool = False

    @property
    def kind(self) -> str:
        sizes = [len(it) for it in self.labels]
        if self.grouped or not any(sizes):
            return "component" if self.grouped else "whole"
        if 1 not in sizes:
            return "block"
        return "cell" if len(sizes) > 1 and set(sizes) == {1} else "label"

    @property
    def is_burst(self) -> bool:
        return self.test < BURST_TESTS

    @property
    def length(self) -> int:
        return self.stop - self.start

    @property
    def excess(self) -> float:
        return self.observed - self.expected

    def overlap(self, other: Finding) -> int:
        """The time that they share, or if it is negative the time between them."""
        return min(self.stop, other.stop) - max(self.start, other.start)

    def shares_labels(self, other: Finding) -> bool:
        """Whether some cell is in both."""
        pairs = zip(self.labels, other.labels, strict=True)
        return all(not (own and theirs) or not set(own).isdisjoint(theirs) for own, theirs in pairs)

    def repeats(self, other: Finding) -> bool:
        """Whether the other one says the same of most of its time."""
        alike = self.excess * other.excess > 0 and self.labels == other.labels
        return alike and 2 * self.overlap(other) > self.length


def strongest(findings: Iterable[Finding], count: int) -> list[Finding]:
    """The first `count` of each test, in an order that doesn't depend on the given one."""
    ordered = sorted(findings, key=lambda it: (-it.evidence, it.start, it.labels))
    kinds = product(range(TESTS), (False, True))
    return [it for kind in kinds for it in [it for it in ordered if (it.test, it.lasting) == kind][:count]]


def by_score(findings: Iterable[Finding]) -> list[Finding]:
    """Those that are listed, strongest first."""
    return sorted(findings, key=lambda it: (-it.score, it.start))[:MOST_FINDINGS]


def best_run(gains: np.ndarray, costs: np.ndarray | float = 0.0) -> slice:
    """The run of neighbours with the largest sum of `gains`, less the rise of `costs` along it."""
    totals = np.cumsum(gains) - costs
    before = totals - gains
    last = int(np.argmax(totals - np.minimum.accumulate(before)))
    return slice(int(np.argmin(before[: last + 1])), last + 1)


def joined(findings: list[Finding], period: int) -> list[Finding]:
    """With those of one test joined that go on in the next period, or after a trickle in a silence."""
    done: list[Finding] = []
    for it in sorted(findings, key=lambda it: (it.start, it.stop, it.labels)):
        at = next((k for k in reversed(range(len(done))) if _continues(done[k], it, period)), None)
        if at is None:
            done.append(it)
        else:
            done[at] = _union(done[at], it)
    return done


def _continues(first: Finding, second: Finding, period: int) -> bool:
    if first.test != second.test or (pause := second.start - first.stop) < 0:
        return False
    length = max(it.length for it in (first, second))
    if not first.is_burst:
        return first.labels == second.labels and pause <= min(length / 4, period)
    parted = second.start // period > (first.stop - 1) // period
    if not (parted and pause <= period and first.shares_labels(second)):
        return False
    pairs = zip(map(set, first.labels), map(set, second.labels), strict=True)
    return pause <= min(length, period) / 2 or all(2 * len(a & b) > len(a | b) for a, b in pairs)


def _union(first: Finding, second: Finding) -> Finding:
    labels = tuple(
        tuple(dict.fromkeys(own + theirs))[:MOST_LABELS] if own and theirs else ()
        for own, theirs in zip(first.labels, second.labels, strict=True)
    )
    start, stop = min(first.start, second.start), max(first.stop, second.stop)
    stronger = max(first, second, key=lambda it: it.score)
    observed, expected = first.observed + second.observed, first.expected + second.expected
    return replace(stronger, start=start, stop=stop, labels=labels, observed=observed, expected=expected)


def merged(findings: list[Finding]) -> list[Finding]:
    """One finding an incident, strongest first.

    Narrow findings are taken first. A wider one goes if they account for most of it, and else it takes the
    place of those in it that are no news beside it. What stays has the highest score of what it stands for.
    """
    kept: list[Finding] = []
    for it in sorted(findings, key=_precedence):
        near = [k for k, old in enumerate(kept) if it.overlap(old) > 0 and it.excess * old.excess > 0]
        inside = [k for k in near if it.shares_labels(kept[k])]
        main = max(inside, key=lambda k: abs(kept[k].excess), default=None)
        if main is not None and _accounts_for([kept[main], *(kept[k] for k in inside if k != main)], it):
            kept[main] = replace(kept[main], score=max(kept[main].score, it.score))
        elif (twin := next((k for k in near if _is_twin(kept[k], it)), None)) is not None:
            kept[twin] = _union(kept[twin], it)
        else:
            gone = [k for k in inside if _is_part(kept[k], it)]
            score = max([it.score, *(kept[k].score - 0.5 * any(kept[k].labels) for k in gone)])
            kept = [old for k, old in enumerate(kept) if k not in gone] + [replace(it, score=score)]
    return by_score(kept)


_BREADTH = {"cell": 1, "label": 2, "block": 2, "component": 3, "whole": 4}


def _precedence(finding: Finding) -> tuple[float, ...]:
    """An outage with a trickle of events comes before the silences in it."""
    outage = finding.length if finding.observed < 0.1 * finding.expected else 0
    return not finding.is_burst, _BREADTH[finding.kind], -outage, -finding.score, finding.start


def _accounts_for(inside: list[Finding], wide: Finding) -> bool:
    """Whether most of the wide one's deviation is that of those `inside`, and the rest is near ordinary.

    The first of them is the largest. Other bursts add to it, since they are of other events.
    """
    narrow = inside[0]
    rest = abs(wide.excess) - abs(narrow.excess) - sum(it.excess for it in inside[1:] if it.is_burst)
    if rest > (0.2 if wide.is_burst else 0.6 if narrow.is_burst else 0.4) * abs(wide.excess):
        return False
    if wide.excess > 0 or narrow.kind == wide.kind:
        return True
    if wide.kind == "whole" and wide.observed < 0.05 * wide.expected and narrow.score < wide.score + 1:
        return False
    if wide.kind == "whole" and narrow.expected > 0.9 * wide.expected:
        return narrow.length > 2 * wide.length
    return rest <= 0.5 * max(wide.expected - narrow.expected, 0)


def _is_twin(old: Finding, new: Finding) -> bool:
    """Whether both are cells, or labels of one mode, that deviate at the same time and about as strongly."""
    same_modes = list(map(bool, old.labels)) == list(map(bool, new.labels))
    if old.is_burst or old.grouped or new.grouped or not same_modes:
        return False
    together = max(old.stop, new.stop) - min(old.start, new.start)
    return any(old.labels) and old.overlap(new) >= 0.7 * together and new.evidence >= old.evidence / 4


def _is_part(narrow: Finding, wide: Finding) -> bool:
    """Whether most of the narrow one lies in the wide one's time, and it is not far the more extreme."""
    if (shared := wide.overlap(narrow)) < 0.5 * narrow.length:
        return wide.excess < 0 and wide.score > narrow.score and shared > 0.5 * wide.length
    if not any(narrow.labels):
        return True
    if wide.excess < 0 or wide.is_burst:
        return narrow.score < wide.score + 1 or wide.observed < 0.25 * wide.expected
    return narrow.observed * wide.expected < 4 * wide.observed * narrow.expected
