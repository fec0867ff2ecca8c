"""Anomalies in words, and as the rows of a table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorthaw.axes import Axis
from tensorthaw.formatting import number, short
from tensorthaw.monitor.detection.baseline import Baseline
from tensorthaw.monitor.detection.calibration import MONTH
from tensorthaw.monitor.detection.findings import MOST_LABELS, Finding
from tensorthaw.report.spans import names
from tensorthaw.store.events.read import OTHER

_NAMED, _LISTED = 3, 20  # labels of a mode, in a sentence and in a table


def named_slices(finding: Finding, mode: int, axis: Axis) -> np.ndarray:
    """The finding's slices of that mode, but for the one that pools rare labels."""
    slices = np.array(finding.labels[mode], np.int64)
    return slices[np.array([label != OTHER for label in axis.take(slices).tolist()], bool)]


def describe_finding(finding: Finding, baseline: Baseline, axes: Sequence[Axis]) -> str:
    """One sentence: when, who, and what was observed against what was expected."""
    who = []
    for k, axis in enumerate(axes):
        if len(slices := named_slices(finding, k, axis)):
            more = f" and {len(slices) - _NAMED:,}{'+' * (len(slices) == MOST_LABELS)} more"
            listed = ", ".join(names(axis, slices[:_NAMED]))
            who.append(f"{short(axis.name)} {listed}{more * (len(slices) > _NAMED)}")
    everyone = "rare labels" if any(finding.labels) else "everything"
    start, end = _span(finding, baseline)
    observed, expected = finding.observed * baseline.unit, float(f"{finding.expected * baseline.unit:.3g}")
    what = "too much" if finding.excess > 0 else "too little" if observed else "silence"
    figures = f"{number(observed)} against {number(expected) if expected >= 0.01 else 'under 0.01'} expected"
    return f"{start} to {end}, {what} in {' | '.join(who) or everyone}: {figures}."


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
