"""The data over time: a timeline with its windows and findings, their tables, and the rhythm of the week."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tensorthaw.axes import Axis
from tensorthaw.formatting import counted
from tensorthaw.report.anomalies import who
from tensorthaw.report.charts.series import Bins, places, rounded
from tensorthaw.report.model.cards import profiles, series_of
from tensorthaw.report.model.changes import change_in_words
from tensorthaw.report.model.story import finding_in_words
from tensorthaw.report.model.subject import Finding, Subject
from tensorthaw.report.sections import Course, Figure, Period, Section, Table, Timeline
from tensorthaw.report.spans import spans_in_words, starts_in_words

_WINDOWS, _FINDINGS = 400, 50
_OPEN = 10  # rows of a table that show without a click
_CHANGED = 3


def timeline_section(subject: Subject) -> Section | None:
    if not (course := subject.analysis.course) or (subject.analysis.field and not subject.order):
        return None
    base, edges, layout = course.windows.base, course.windows.partition.edges, subject.layout
    steps = np.append(np.inf, np.abs(np.diff(course.activity, axis=0)).sum(axis=1))
    shown = np.sort(np.argsort(-steps, kind="stable")[:_WINDOWS])
    regimes, findings = course.regimes[shown].tolist(), (subject.findings or ())[:_FINDINGS]
    texts = spans_in_words(base, edges[shown], edges[shown + 1])
    texts = [f"Regime {regime}: {text}" for regime, text in zip(regimes, texts, strict=True)]
    windows = _periods(base, edges[shown], edges[shown + 1], regimes, texts)
    first, after = np.array([[it.first, it.after] for it in findings], np.int64).reshape(-1, 2).T
    texts = [f"{k}. {finding_in_words(subject, it)}" for k, it in enumerate(findings, 1)]
    marks = _periods(base, first, after, range(1, len(findings) + 1), texts) if findings else []
    detailed = len(layout.fine) > len(layout.bins) and not subject.analysis.field
    finer = _course(subject, layout.fine, "fine") if detailed else None
    blocks: list[Figure] = [
        Timeline(_course(subject, layout.bins, "bins"), finer, windows * (len(edges) > 2), marks[:_OPEN]),
        *_finding_tables(subject, findings, marks),
        *_window_table(subject, shown, windows),
        *profiles(subject),
    ]
    return Section("The timeline", [], blocks)


def _periods(
    base: Axis, first: np.ndarray, after: np.ndarray, groups: Sequence[int], texts: Sequence[str]
) -> list[Period]:
    return list(map(Period, places(base, first).tolist(), places(base, after).tolist(), groups, texts))


def _course(subject: Subject, bins: Bins, name: str) -> Course:
    if subject.analysis.field:
        return series_of(
            subject, k := subject.order[0], f"The series of {subject.tag(k)}, in standard deviations"
        )
    fitted = subject.fitted if bins is subject.layout.bins else subject.fitted_in(bins.partition.edges)
    expected = rounded(fitted @ subject.over_labels())
    if subject.counts:
        caption = f"{subject.quantity.capitalize()} by {bins.width}"
        return Course(caption, rounded(subject.counts[name], 6), scale=bins.scale, expected=expected)
    caption = f"The model's {'total' if subject.analysis.additive else 'mean'} by {bins.width}"
    return Course(caption, expected, scale=bins.scale, line=True)


def _ends(subject: Subject, first: np.ndarray, after: np.ndarray) -> tuple[list[str], list[tuple[str, str]]]:
    """The titles and the cells of two columns. An end is no part of its period, and a last label is."""
    course = subject.layout.course
    base, regular = course.windows.base, course.clock.regular
    texts = starts_in_words(base, np.append(first, after if regular else after - 1), offsets=True)
    if subject.zone == "UTC" and not course.clock.timezone:
        texts = [f"{it}Z" if "T" in it else it for it in texts]
    return ["start", "end" if regular else "last"], list(zip(texts, texts[len(first) :], strict=False))


def _finding_tables(subject: Subject, findings: Sequence[Finding], marks: list[Period]) -> Iterator[Table]:
    if not findings:
        return
    titles, ends = _ends(subject, *np.array([[it.first, it.after] for it in findings]).T)
    titles = ["#", *titles, "who", "observed", "expected", "score", "alert"]
    rows = [
        [k, *span, who(it.labels, 5), *_totals(it), round(it.score, 1), "yes" if it.alert else "no"]
        for k, (it, span) in enumerate(zip(findings, ends, strict=True), 1)
    ]
    yield Table("The findings, strongest first", titles, rows[:_OPEN], periods=marks[:_OPEN])
    if more := rows[_OPEN:]:
        left = len(subject.findings or ()) - len(findings)
        caption = counted(len(more), "more finding") + f", without the {left:,} weakest" * bool(left)
        yield Table(caption, titles, more, folded=True, periods=marks[_OPEN:])


def _totals(finding: Finding) -> list[float]:
    return [*rounded(np.array([finding.observed]), 6), *rounded(np.array([finding.expected]), 3)]


def _window_table(subject: Subject, shown: np.ndarray, periods: list[Period]) -> Iterator[Table]:
    analysis, course = subject.analysis, subject.layout.course
    if len(course.windows) < 2:
        return
    edges, model = course.windows.partition.edges, analysis.model
    titles, ends = _ends(subject, edges[shown], edges[shown + 1])
    totals = [[it] for it in rounded(subject.counts["windows"], 6)] if subject.counts else None

    def changes(window: int) -> str:
        before, after = course.activity[window - 1 : window + 1] if window else ((), ())
        return "; ".join(
            f"#{model.numbers[k]} {change_in_words(before[k], after[k], analysis.positive)}"
            for k in (course.changed(window - 1)[:_CHANGED] if window and model else ())
            if model
        )

    rows = [
        [*span, int(course.regimes[k]), *(totals[k] if totals else ()), changes(k)]
        for k, span in zip(shown.tolist(), ends, strict=True)
    ]
    titles += ["regime", *[subject.quantity] * bool(totals), "components that changed at its start"]
    caption = f"The {counted(len(course.windows), 'window')}"
    caption += f": the {len(shown)} that open with the largest changes" * (len(shown) < len(course.windows))
    yield Table(caption, titles, rows, folded=len(rows) > _OPEN, periods=periods)
