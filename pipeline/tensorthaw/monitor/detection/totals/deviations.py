"""Findings of too much or too little in the totals."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tensorthaw import engine
from tensorthaw.monitor.detection import findings
from tensorthaw.monitor.detection.findings import Finding, best_run, strongest
from tensorthaw.monitor.detection.grid import HOUR, Grid
from tensorthaw.monitor.detection.totals.evidence import Tests
from tensorthaw.monitor.detection.totals.expectation import LEVEL_DAYS, expect
from tensorthaw.monitor.detection.totals.series import Series
from tensorthaw.monitor.detection.totals.table import Totals
from tensorthaw.monitor.detection.totals.windows import Windows

_REPORTED = 5.0  # evidence, and half of it for an outage
_MOST_RUNS = 40  # of each test
_TASK_BINS = 2**18  # of all its series
_SILENT = 0.95  # a deviation's size
_COMMON = 1 / 6  # of a log's time


def find(
    grid: Grid, series: Series, judged: Totals, past: Totals, hindsight: bool
) -> tuple[list[Finding], np.ndarray]:
    """The strongest deviations in `judged`, and each test's greatest evidence on each of its days.

    The last two arguments are those of `expect`. The greatest evidence goes by the past alone even with
    hindsight, since it calibrates the alerts of the days to come.
    """
    if not len(judged.days):
        return [], np.zeros((0, findings.TESTS))
    tasks, count = [], max(_TASK_BINS // past.covered.size, 16)
    for first in range(1, max(len(series), 2), count):
        columns = np.append(0, np.arange(first, min(first + count, len(series))))
        own = judged.of_series(columns)
        tasks.append((columns, own, own if past is judged else past.of_series(columns)))
    most = _MOST_RUNS // min(len(tasks), 3)
    parts, maxima = zip(*engine.map(_find, tasks, grid, series, hindsight, most), strict=True)
    found = strongest((it for own in parts for it in own), _MOST_RUNS)
    return _with_gaps(found, grid, float(past.covered.sum()) * grid.bin) if hindsight else found, np.max(
        maxima, axis=0
    )


def _find(
    task: tuple[np.ndarray, Totals, Totals], grid: Grid, series: Series, hindsight: bool, most: int
) -> tuple[list[Finding], np.ndarray]:
    """Of the whole, and the `most` of some parts. Every task needs the whole, and the first tells of it."""
    columns, totals, past = task
    expectation = expect(grid, totals, past, hindsight)
    observed, expected = (it.reshape(-1, 2, len(columns)) for it in (totals.sums, expectation.means))
    times, maxima = grid.bin_starts(totals.days).ravel(), np.zeros((len(totals.days), findings.TESTS))

    def outline(test: int, windows: Windows, evidence: np.ndarray, share: int = 1) -> Iterator[Finding]:
        for k, bins in windows.runs(evidence, (most if windows.series.any() else _MOST_RUNS) // share):
            column, ratio = windows.series[k], windows.ratios[k]
            n, mean = (it[bins, :, column].T.astype(float) for it in (observed, expected))
            run = _deviating_run(n[windows.measures[k]], mean[windows.measures[k]], ratio)
            start, last = times[bins][run][[0, -1]].tolist()
            amounts = float(n[1, run].sum()), float(mean[1, run].sum())
            if (amounts[0] > amounts[1]) == (ratio > 1):
                labels, grouped = series.labels(columns[column]), series.is_group(columns[column])
                yield Finding(
                    start, last + grid.bin, labels, *amounts, test, float(evidence[k]), 0.0, grouped
                )

    found: list[Finding] = []
    has_whole = len(columns) == 1 or columns[1] == 1
    for test, windows in _by_test(Tests(grid, totals, past, expectation), has_whole).items():
        np.maximum.at(maxima[:, test], (windows.stops - 1) // grid.bins_a_day, windows.evidence)
        least = _REPORTED / 2 if test in (findings.LOSS, findings.HOLE) else _REPORTED
        passing = windows.where(windows.in_hindsight > least)
        found += outline(test, passing, passing.in_hindsight)
        lasting = windows.where((windows.in_hindsight < least / 2) & (windows.evidence > 2 * least))
        found += (replace(it, lasting=True) for it in outline(test, lasting, lasting.evidence, share=3))
    return found, maxima


def _by_test(tests: Tests, has_whole: bool) -> dict[int, Windows]:
    windows = tests.deviations()
    part, excess = windows.series > 0, windows.ratios > 1
    flags = {findings.PART_DEFICIT: part & ~excess, findings.PART_EXCESS: part & excess}
    if has_whole:
        flags |= {findings.WHOLE_DEFICIT: ~part & ~excess, findings.WHOLE_EXCESS: ~part & excess}
    outages = {findings.LOSS: tests.losses(), findings.HOLE: tests.holes()} if has_whole else {}
    return {test: windows.where(own) for test, own in flags.items()} | outages


def _deviating_run(observed: np.ndarray, expected: np.ndarray, ratio: float) -> slice:
    """The bins in which the rate is likeliest to have been another, from a first guess at their `ratio`."""
    observed, excess = observed * (expected > 0), ratio > 1
    for _ in range(3):
        ratio = max(ratio, 1.01) if excess else min(max(ratio, 0.01), 0.99)
        run = best_run(observed * np.log(ratio) - expected * (ratio - 1))
        ratio = (observed[run].sum() + 0.5) / (expected[run].sum() + 0.5)
    return run


def _with_gaps(found: list[Finding], grid: Grid, span: float) -> list[Finding]:
    """With the states of the log marked as lasting, and with them whatever lies in a silent one."""
    states = [it for it in found if _is_state(it, found, grid, span)]
    gaps = [it for it in states if not any(it.labels) and _size(it) > _SILENT]

    def is_lasting(it: Finding) -> bool:
        return it in states or any(2 * it.overlap(gap) > it.length and it.excess < 0 for gap in gaps)

    return [replace(it, lasting=True) if is_lasting(it) else it for it in found]


def _is_state(it: Finding, found: list[Finding], grid: Grid, span: float) -> bool:
    """Whether it takes weeks, or with its like much of the log's `span`: a gap in collection, or a night."""
    if grid.lacks_day and it.length * grid.seconds > HOUR and _size(it) < _SILENT:
        return True  # a log of under a day can't tell its evening from a fall
    alike = sum(
        other.length
        for other in found
        if (other.test, other.labels) == (it.test, it.labels)
        and it.length / 2 <= other.length <= 3 * it.length
        and _size(other) >= 0.8 * _size(it)
    )
    return alike > _COMMON * span or it.length > LEVEL_DAYS * grid.day


def _size(it: Finding) -> float:
    """From 0 for what was expected to 1 for a silence."""
    return abs(it.excess) / (it.observed + it.expected)
