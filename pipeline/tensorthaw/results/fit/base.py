"""What the parts of `Thaw` share: its fields, and the way from positions to the user's labels and times."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tensorthaw.analysis.clock import Clock
from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.forecasting.state import LogState
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.analysis.updating.news import News
from tensorthaw.axes import Stacked
from tensorthaw.errors import ConfigError, one_of
from tensorthaw.model import CPModel
from tensorthaw.monitor.detection.baseline import Baseline
from tensorthaw.monitor.new_events import NewEvents
from tensorthaw.results.intake import Intake
from tensorthaw.results.rare import RareLabels

if TYPE_CHECKING:
    from tensorthaw.results.new_events import Revision


@dataclass(frozen=True, eq=False, repr=False)
class FitBase:
    analysis: Analysis
    label_types: Mapping[str, str] = field(default_factory=dict)
    zoned: bool = False
    dense: bool = False
    intake: Intake | None = None
    log: LogState | None = None
    last_update: News | None = None
    baseline: Baseline | None = None
    rare: RareLabels | None = None

    @property
    def model(self) -> CPModel | None:
        """The CP model that the report shows, or None if the data has no structure."""
        return self.analysis.model

    @property
    def rank(self) -> int:
        """The number of components, which is 0 if the data has no structure."""
        return self.model.rank if self.model else 0

    @property
    def reason(self) -> str:
        """Why the rank is what it is."""
        return self.analysis.reason

    @property
    def modes(self) -> tuple[str, ...]:
        """The names of the modes but for time."""
        return tuple(axis.name for axis in self.analysis.axes)

    @property
    def cycles(self) -> tuple[str, ...]:
        """The cycles in the model, among "day", "week" and "year"."""
        course = ((self.log and self.log.stand_in) or self.analysis).course
        return course.cycles if course else ()

    @property
    def end(self) -> Any:
        """The time up to which the fit has seen data, on the clock that the times came in."""
        return self._times([self._course.windows.partition.size])[0]

    def _log(self, use: str) -> LogState:
        if self.log:
            return self.log
        if self.analysis.course is None:
            why = "This one is of data without time: fit it with time set."
        elif self.analysis.field or not self.analysis.additive:
            why = (
                "This one is of measurements. expected(start, end) looks ahead, without intervals, and "
                f'model.transform(new, mode="{self.analysis.course.windows.name}") gives the loadings of new '
                "slices. To learn from those, fit all of the data again."
            )
        else:
            why = (
                "This one has missing entries, or windows along another mode too. Fit all of the data again."
            )
        raise ConfigError(f"{use} needs a fit of events over time. {why}")

    @property
    def _course(self) -> TimeCourse:
        if self.analysis.course is None:
            raise ConfigError("The data has no time. Set time for a log, or mode for a tensor.")
        return self.analysis.course

    @property
    def _clock(self) -> Clock:
        return Clock(self._course.windows.base, self.zoned)

    @property
    def _time_name(self) -> str:
        windows = self._course.windows
        return "time" if windows.role == "time" and "time" not in self.modes else windows.name

    @property
    def _numbers(self) -> tuple[int, ...]:
        return self.model.numbers if self.model else ()

    @property
    def _order(self) -> list[int]:
        return np.argsort(-self.analysis.sizes, kind="stable").tolist()[: self.rank]

    def _reading(
        self,
        events: Any,
        start: Any = None,
        end: Any = None,
        rows: bool = False,
        revise: Revision | None = None,
    ) -> AbstractContextManager[NewEvents]:
        from tensorthaw.results.new_events import reading

        clock = self._clock if self.analysis.course else None
        return reading(self.intake, self.analysis.axes, clock, events, start, end, rows, revise)

    def _with_every_label(self, *modes: int) -> Self:
        """The fit with the rare labels of those modes read from their store, in place of their pools.

        It has only the model: what else a fit keeps is of the heavy labels and the pools.
        """
        analysis = reduce(self.rare.widened, modes, self.analysis) if self.rare else self.analysis
        return replace(self, analysis=analysis, log=None, baseline=None, rare=None)

    def _is_time(self, mode: str) -> bool:
        course = self.analysis.course
        return mode not in self.modes and course is not None and mode in ("time", course.windows.name)

    def _position(self, mode: str | int) -> int:
        """A log without a header has modes called "0" and "1", which numbers name too."""
        return self.modes.index(one_of("mode", str(mode), self.modes))

    def _labels(self, mode: int) -> Any:
        from tensorthaw.results.labels import typed_index

        axis = self.analysis.axes[mode]
        if isinstance(axis, Stacked):
            return axis.index()
        return typed_index(np.asarray(axis), self.label_types.get(axis.name), axis.name)

    def _times(self, slices: Any) -> Any:
        return self._clock.shown(self._clock.starts(np.asarray(slices)))
