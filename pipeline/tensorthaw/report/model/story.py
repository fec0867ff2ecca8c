"""What is in the data, in a few plain sentences: the groups, the rhythm, the changes and the odd events."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw.axes import Calendar
from tensorthaw.formatting import counted, total_in_words
from tensorthaw.report.anomalies import finding_sentence, who
from tensorthaw.report.components import busy_hours
from tensorthaw.report.model.changes import Change, change_in_words, lasting_changes, with_nearby_means
from tensorthaw.report.model.counts import hours_of_week
from tensorthaw.report.model.subject import WEEKDAYS, Finding, Subject
from tensorthaw.report.spans import mode_name, spans_in_words, start_in_words

_TOLD = 3  # of each kind
_NOTABLE, _DRASTIC = 1.15, 10  # the ratios from which a total has changed, and from which all else has too


@dataclass(frozen=True)
class Told:
    """Words that lead to some `items`: a list on the page, and one line elsewhere."""

    words: str
    items: Sequence[str] = ()

    def __str__(self) -> str:
        return f"{self.words} {'; '.join(self.items)}." if self.items else self.words


def story(subject: Subject) -> list[Told]:
    """The groups, the rhythm, the changes and the odd events, as far as there is something to say."""
    parts = (_groups, _rhythm, _changes, _odd_events) if subject.windowed else (_groups,)
    told = (tell(subject) for tell in parts)
    return [Told(it) if isinstance(it, str) else it for it in told if it]


def scope(subject: Subject) -> str:
    """What was modelled, and on which clock its times are."""
    analysis, told = subject.analysis, []
    if subject.counts:
        total = total_in_words(subject.counts["bins"].sum())
        told.append(f"{total} events" if subject.quantity == "events" else f"values that total {total}")
    if (base := analysis.course.windows.base if analysis.course else None) is not None:
        told += [f"over {mode_name(base.name)}"] * (base.role != "time")
        [span] = spans_in_words(base, [0], [len(base)], rough=True)
        told.append(f"from {span}," if " " in span else f"at {span},")
    if analysis.field and (grid := analysis.field.grid):
        told.append(f"on a grid of {' x '.join(f'{len(axis):,}' for axis in grid)} cells")
    elif sizes := [f"{subject.labels_in(k):,} of {mode_name(it.name)}" for k, it in enumerate(analysis.axes)]:
        sizes[0] = sizes[0].replace(" of ", f" {'labels' if subject.labels_in(0) > 1 else 'label'} of ", 1)
        told.append(f"with {_listed(sizes)}")
    clock = f" Times are on the clock of {subject.zone}." if subject.zone else ""
    if not clock and isinstance(base, Calendar) and base.resolution.nanoseconds < 86_400e9:
        clock = " The data names no time zone: times are as it writes them, or in UTC if they are epochs."
    return f"The model covers {'' if subject.counts else 'data '}{' '.join(told).rstrip(',')}.{clock}"


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _groups(subject: Subject) -> Told | str:
    analysis, model = subject.analysis, subject.analysis.model
    if model is None:
        return analysis.reason
    shares, field = subject.shares, analysis.field
    named = [
        subject.names[k] + ("" if shares is None else f" ({percent(shares[k])})")
        for k in subject.order[:_TOLD]
    ]
    modes = [mode_name(axis.name) for axis in model.axes if not axis.ordered][:3]
    kind = counted(model.rank, "group" if modes else "component") + f" of {' with '.join(modes)}" * bool(
        modes
    )
    sentences = re.split(r"(?<=\.) ", analysis.reason)
    cautions = "".join(f" {it}" for it in sentences if re.search("degenerate|not converged", it))
    if field:
        kind = f"{counted(model.rank, 'pattern')} in the variance that is left without {field.removed}"
    count = f"There {'is' if model.rank == 1 else 'are'} {kind}"
    if model.rank <= _TOLD and not cautions:
        return Told(f"{count}:", named)
    return Told(f"{count}.{cautions} The largest:", named)


def percent(share: float) -> str:
    return "under 0.1%" if share < 0.001 else f"{share:.1%}" if share < 0.095 else f"{share:.0%}"


def _rhythm(subject: Subject) -> str:
    if not (course := subject.analysis.course):
        return ""
    if subject.analysis.field:
        cycles = _listed([f"the {it}" for it in course.cycles])
        return f"The values have a cycle over {cycles}, which the patterns leave out." if cycles else ""
    if not course.cycles:
        return "The model has no daily, weekly or yearly cycle." if course.windows.has_dates else ""
    told, week = f"Activity follows {_listed([f'the {it}' for it in course.cycles])}", subject.week()
    details = []
    if week is not None and week.min() >= 0 and course.windows.has_dates:
        hours, days = week.sum(axis=0), _mean_days(subject, week)
        if {"day", "week"} & set(course.cycles) and subject.layout.has_hours:
            busy = busy_hours(hours)
            details += [f"it peaks at {hours.argmax():02}:00"] + [
                f"four fifths of it comes from {busy}"
            ] * bool(busy)
        if "week" in course.cycles and days.max() > 0:
            quiet, busiest = WEEKDAYS[days.argmin()], WEEKDAYS[days.argmax()]
            details.append(
                f"an average {quiet} has {percent(days.min() / days.max())} as much as a {busiest}"
            )
    elif not course.windows.has_dates:
        details.append("times count as seconds, so hours and days have no names")
    return f"{told}: {'; '.join(details)}." if details else f"{told}."


def _mean_days(subject: Subject, week: np.ndarray) -> np.ndarray:
    """The mean of each day of the week, since the data may have more of one than of another."""
    course = subject.layout.course
    size = course.windows.partition.size
    first = hours_of_week(course, np.zeros(1, np.int64))[0]
    weeks, rest = divmod(round(size * course.clock.slice_seconds / 3600), 168)
    hours = weeks + ((np.arange(168) - first) % 168 < rest)
    return week.sum(axis=1) / hours.reshape(7, 24).sum(axis=1).clip(1)


def _changes(subject: Subject) -> Told | str:
    analysis, course = subject.analysis, subject.analysis.course
    if not course:
        return ""
    mode = "Time" if course.windows.role == "time" else f"The mode {mode_name(course.windows.name)}"
    if len(course.windows) == 1:
        return f"{mode} is one window, without a lasting change."
    partition = course.windows.partition
    found = lasting_changes(course.activity, partition.lengths, _TOLD, analysis.positive)
    found = with_nearby_means(found, course.activity, partition.lengths)
    if course.windows.has_dates and course.clock.slice_seconds < 0:  # the newest slice comes first
        found = [Change(it.at, it.after, it.before) for it in reversed(found)]
    starts = partition.edges[[it.at for it in found]].tolist()
    told = [
        f"{start_in_words(course.windows.base, at)}{_day(subject, at)}, {_change(subject, it)}"
        for at, it in zip(starts, found, strict=True)
    ]
    regimes = counted(len(set(course.regimes.tolist())), "regime")
    largest = "The change" if len(partition) == 2 else "The largest lasting changes"
    return Told(f"{mode} falls into {counted(len(partition), 'window')} in {regimes}. {largest}:", told)


def _day(subject: Subject, at: int) -> str:
    """Millions of seconds are hard to read, so they get the number of their day."""
    course = subject.layout.course
    if course.windows.has_dates or not course.cycles:
        return ""
    return f" (day {int(course.clock.starts(np.array([at]))[0] // 86_400):,})"


def _change(subject: Subject, change: Change) -> str:
    """The total if it moved, and the component that moved most if it did more than follow."""
    before, after, positive = change.before, change.after, subject.analysis.positive
    if not positive:
        k = int(np.abs(after - before).argmax())
        what = subject.tag(k) if subject.names else "the level"
        spread = np.nanstd(subject.layout.course.anomalies()[:, k]) if subject.analysis.field else 0
        amount = f" by {abs(after[k] - before[k]) / spread:.1f} standard deviations" if spread else ""
        return f"{what} {change_in_words(before[k], after[k], positive=False)}{amount}"
    totals = before.sum(), after.sum()
    moved = max(totals) > _NOTABLE * min(totals)
    parts = [f"activity {change_in_words(*totals)}"] * bool(moved or len(before) == 1)
    if len(before) > 1 and _DRASTIC * min(totals) > max(totals):
        k = int(np.abs(np.sqrt(after) - np.sqrt(before)).argmax())
        shares = before[k] / totals[0], after[k] / totals[1]
        if not moved or max(shares) > _NOTABLE * min(shares):
            parts.append(f"{subject.tag(k)} {change_in_words(before[k], after[k])}")
    return " and ".join(parts)


def _odd_events(subject: Subject) -> Told | str:
    if subject.analysis.field and subject.order:
        return " ".join(_extremes(subject, k) for k in subject.order[:2])
    if (findings := subject.findings) is None:
        return ""
    alerts = [it for it in findings if it.alert]
    if not alerts:
        strongest = "".join(f" The oddest: {finding_in_words(subject, it)}." for it in findings[:1])
        return f"No event is odd enough for an alert.{strongest}"
    told = [finding_in_words(subject, it) for it in alerts[:_TOLD]]
    if len(alerts) <= _TOLD:
        return Told(f"{counted(len(alerts), 'odd event')} stand{'s' * (len(alerts) == 1)} out:", told)
    return Told(f"The oddest of {len(alerts):,} alerts:", told)


def _extremes(subject: Subject, component: int) -> str:
    series, base = subject.series[:, component], subject.layout.course.windows.base
    high, low = (
        f"{start_in_words(base, int(at))} ({series[at]:+.1f}"
        for at in (np.nanargmax(series), np.nanargmin(series))
    )
    number = subject.tag(component).partition(" (")[0].capitalize()
    return f"{number} is highest {high} standard deviations) and lowest {low})."


def finding_in_words(subject: Subject, finding: Finding) -> str:
    [when] = spans_in_words(subject.layout.course.windows.base, [finding.first], [finding.after])
    when += _day(subject, finding.first)
    return finding_sentence(when, who(finding.labels, 2), finding.observed, finding.expected, finding.lasting)
