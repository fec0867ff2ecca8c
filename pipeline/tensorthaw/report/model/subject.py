"""A fitted model with all that is known of its data: what the parts of the report are made from."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.fields.field import EVERYWHERE
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.axes import Calendar, time_mode
from tensorthaw.monitor.detection.baseline import Baseline
from tensorthaw.monitor.detection.calibration import MONTH
from tensorthaw.partition import Partition
from tensorthaw.report.anomalies import named_labels
from tensorthaw.report.components import shares_of, short_name
from tensorthaw.report.model.counts import Counts, Layout, hours_of_week, label_weights
from tensorthaw.report.spans import zone_of

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_WEAKEST = 0.5  # of the scores that are shown


@dataclass(frozen=True)
class Finding:
    """An odd event in the original slices from `first` up to `after`.

    `labels` has for each mode the first of those involved, and their number, which is 0 for all.
    """

    first: int
    after: int
    labels: Mapping[str, tuple[Sequence[str], int]]
    observed: float
    expected: float
    score: float
    alert: bool
    lasting: bool = False


def findings_of(baseline: Baseline | None, analysis: Analysis) -> list[Finding] | None:
    """Those in the fitted data that are rarer than chance makes every few days, strongest first."""
    if baseline is None or analysis.course is None:
        return None
    time, unit = analysis.course.windows.base, baseline.unit
    origin, size = baseline.grid.start_of(time, 0), len(time)
    return [
        Finding(
            min(max(int(it.start) - origin, 0), size - 1),
            min(max(int(it.stop) - origin, 1), size),
            named_labels(it, analysis.axes),
            it.observed * unit,
            it.expected * unit,
            it.score,
            it.score >= math.log10(MONTH),
            it.lasting,
        )
        for it in baseline.findings
        if it.score >= _WEAKEST
    ]


def with_course(analysis: Analysis) -> Analysis:
    """A model of counts whose time is one more mode, with that as its course: one window, slice by slice."""
    time = time_mode(analysis.axes)
    if analysis.course or time is None or not (analysis.positive and analysis.additive):
        return analysis
    axis, others = analysis.axes[time], [k for k in range(len(analysis.axes)) if k != time]
    if not isinstance(axis, Calendar):
        return analysis
    factors = [it / it.sum(axis=0) for it in analysis.factors]
    values, windows = factors[time] * analysis.sizes, axis.coarsen(Partition([0, len(axis)]))
    mean = values.mean(axis=0, keepdims=True)
    return dataclasses.replace(
        analysis,
        axes=tuple(analysis.axes[k] for k in others),
        factors=tuple(factors[k] for k in others),
        course=TimeCourse(windows, mean, np.zeros(1, np.int64), np.zeros(0), residuals=values - mean),
    )


@dataclass(frozen=True, eq=False)
class Subject:
    """`counts` follow the `layout`, and are empty if the data has not been counted.

    `findings` are None if none were looked for. `quantity` says what the values are, and `zoned` that times
    came with an offset from UTC. `long_modes` has the number of labels of each mode
    whose rare ones are pooled. Unless it is `windowed`, time was not searched for cycles and changes.
    """

    layout: Layout
    counts: Counts
    findings: Sequence[Finding] | None = None
    quantity: str = "total"
    zoned: bool = False
    long_modes: Mapping[str, int] = dataclasses.field(default_factory=dict)
    windowed: bool = True

    @classmethod
    def of(
        cls, analysis: Analysis, findings: Sequence[Finding] | None = None, zoned: bool = False
    ) -> Subject:
        """Of the model alone."""
        return cls(Layout(analysis, (), ()), {}, findings, zoned=zoned)

    @property
    def analysis(self) -> Analysis:
        return self.layout.analysis

    @property
    def zone(self) -> str | None:
        """The name of the data's clock, if it has one."""
        course = self.analysis.course
        dated = course and course.windows.has_dates
        return (zone_of(course.windows) or ("UTC" if self.zoned else None)) if course and dated else None

    @cached_property
    def shares(self) -> np.ndarray | None:
        return shares_of(self.analysis)

    @cached_property
    def order(self) -> list[int]:
        """The components, heaviest first."""
        model = self.analysis.model
        return np.argsort(-self.analysis.sizes, kind="stable").tolist() if model else []

    @cached_property
    def names(self) -> list[str]:
        return [self.name(k) for k in range(len(self.order))]

    def name(self, component: int, labels: int = 3) -> str:
        model, field = self.analysis.model, self.analysis.field
        assert model
        if field and field.grid:
            place = field.name(model, component)
            return "much the same everywhere" if place == EVERYWHERE else f"strongest at {place}"
        return short_name(model, component, labels)

    @cached_property
    def series(self) -> np.ndarray:
        """A field's components in standard deviations, with a row a slice."""
        model, field = self.analysis.model, self.analysis.field
        assert model
        assert field
        return field.series(model)

    def labels_in(self, mode: int) -> int:
        """How many labels of a mode have data."""
        axis = self.analysis.axes[mode]
        own = int(np.count_nonzero(label_weights(self.analysis, mode))) or len(axis)
        return self.long_modes.get(axis.name, own)

    @property
    def noun(self) -> str:
        return "pattern" if self.analysis.field else "component"

    def tag(self, component: int) -> str:
        assert self.analysis.model
        return f"{self.noun} {self.analysis.model.numbers[component]} ({self.names[component]})"

    @cached_property
    def fitted(self) -> np.ndarray:
        """The model's value in each bin, a column a component: a sum if values add up, and else a mean."""
        return self.fitted_in(self.layout.bins.partition.edges)

    def fitted_in(self, edges: np.ndarray) -> np.ndarray:
        sums = self.layout.course.sums(edges.astype(float))
        return sums if self.analysis.additive else sums / np.diff(edges)[:, None]

    def over_labels(self, without: int | None = None) -> np.ndarray:
        """What takes each component's course to its sum, or mean, over the modes but one."""
        reduce = np.sum if self.analysis.additive else np.mean
        factors = [it for k, it in enumerate(self.analysis.factors) if k != without]
        return np.prod([np.ones(len(self.analysis.sizes)), *(reduce(it, axis=0) for it in factors)], axis=0)

    def week(self, component: int | None = None) -> np.ndarray | None:
        """Totals by day of the week and hour: the data's own, or else those that the model expects."""
        analysis, layout = self.analysis, self.layout
        if analysis.field or not (analysis.course and layout.weekly):
            return None
        if component is None and self.counts:
            return self.counts["week"].reshape(7, 24)
        if (weeks := self.counts.get("component_week")) is None and (weeks := self._expected_week) is None:
            return None
        return (weeks.sum(axis=1) if component is None else weeks[:, component]).reshape(7, 24)

    @cached_property
    def _expected_week(self) -> np.ndarray | None:
        course = self.layout.course
        if not (self.analysis.positive and course.residuals is None and {"day", "week"} & set(course.cycles)):
            return None
        size = course.windows.partition.size
        edges = np.unique(np.clip([0, *course.clock.phase_starts(0, size), size], 0, size))
        hours = hours_of_week(course, edges[:-1].astype(np.int64))
        return np.stack([np.bincount(hours, it, 168) for it in course.sums(edges.astype(float)).T], axis=1)

    @property
    def hours(self) -> list[str]:
        dated = self.layout.course.windows.has_dates
        return [f"{hour:02}:00" if dated else f"hour {hour}" for hour in range(24)]

    @property
    def days(self) -> list[str]:
        dated = self.layout.course.windows.has_dates
        return [name[:3] if dated else f"day {k}" for k, name in enumerate(WEEKDAYS)]
