"""Anomalies in words, and as the rows of a table."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorthaw.axes import Axis
from tensorthaw.formatting import total_in_words
from tensorthaw.monitor.detection.baseline import Baseline
from tensorthaw.monitor.detection.calibration import MONTH
from tensorthaw.monitor.detection.findings import MOST_LABELS, Finding
from tensorthaw.report.spans import mode_name, names
from tensorthaw.store.events.read import OTHER

_NAMED, _LISTED = 3, 20  # labels of a mode, in a sentence and in a table


def named_slices(finding: Finding, mode: int, axis: Axis) -> np.ndarray:
    """The finding's slices of that mode, but for the one that pools rare labels."""
    slices = np.array(finding.labels[mode], np.int64)
    return slices[np.array([label != OTHER for label in axis.take(slices).tolist()], bool)]


def named_labels(finding: Finding, axes: Sequence[Axis]) -> dict[str, tuple[list[str], int]]:
    """For each mode, the first labels of the finding and their number, which is 0 for all."""
    named = {}
    for k, axis in enumerate(axes):
        slices = named_slices(finding, k, axis)
        pooled = finding.labels[k] and not len(slices)
        named[axis.name] = (["(rare labels)"], 1) if pooled else (names(axis, slices[:_LISTED]), len(slices))
    return named


def who(labels: Mapping[str, tuple[Sequence[str], int]], most: int) -> str:
    """Those of `named_labels` in words, or "all labels"."""
    parts = []
    for mode, (first, count) in labels.items():
        more = f" and {count - most:,}{'+' * (count == MOST_LABELS)} more" * (count > most)
        parts += [f"{', '.join(first[:most])}{more} ({mode_name(mode, quoted=False)})"] * bool(count)
    return " with ".join(parts) or "all labels"


def finding_sentence(when: str, labels: str, observed: float, expected: float, lasting: bool) -> str:
    what = "too much" if observed > expected else "too little" if observed else "silence"
    usual = "next to none" if expected < min(1, observed / 1000) else total_in_words(expected)
    cause = ", from a lasting change, a cycle or a gap in the data" * lasting
    return f"{when}, {what} in {labels}: {total_in_words(observed)} against {usual} expected{cause}"


def describe_finding(finding: Finding, baseline: Baseline, axes: Sequence[Axis]) -> str:
    """One sentence: when, who, and what was observed against what was expected."""
    when, labels = " to ".join(_span(finding, baseline)), who(named_labels(finding, axes), _NAMED)
    totals = finding.observed * baseline.unit, finding.expected * baseline.unit
    return f"{finding_sentence(when, labels, *totals, finding.lasting)}."


def anomaly_rows(baseline: Baseline, axes: Sequence[Axis]) -> list[dict[str, Any]]:
    """A row for each finding in the fitted data, with the first labels of each mode as text."""
    rows = []
    for it in baseline.findings:
        figures = {"observed": it.observed * baseline.unit, "expected": it.expected * baseline.unit}
        rest = figures | {"score": it.score, "alert": it.score >= math.log10(MONTH), "kind": it.kind}
        row = dict(zip(("start", "end"), _span(it, baseline), strict=True))
        for k, axis in enumerate(axes):
            slices = named_slices(it, k, axis)
            listed = "; ".join(names(axis, slices[:_LISTED])) + "; ..." * (len(slices) > _LISTED)
            row[f"{axis.name}_" if axis.name in row or axis.name in rest else axis.name] = listed
        rows.append(row | rest)
    return rows


def _span(finding: Finding, baseline: Baseline) -> list[str]:
    grid = baseline.grid
    slices = np.array([finding.start, finding.stop]) - grid.origin
    return names(grid.axis, slices if grid.is_regular else slices.clip(0, len(grid.axis) - 1))
