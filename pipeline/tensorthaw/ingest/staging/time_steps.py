"""The step that data has of its own, in time and in an ordered mode."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tensorthaw.resolution import Resolution, wall_clock

SECOND = 10**6
_HOUR = 3600 * SECOND
_DAY = 24 * _HOUR
_MAX_FINE_SLICES = 10**9


@dataclass(frozen=True)
class _Spacing:
    """The coarsest grid that holds some integers, and the least and greatest of them."""

    step: int = 0
    ends: tuple[int, ...] = ()

    @classmethod
    def of(cls, numbers: np.ndarray) -> _Spacing:
        least = int(numbers.min())
        gaps = numbers - least
        # One division shows that the step of the first few holds for all, which is far quicker than a gcd.
        step = int(np.gcd.reduce(gaps[:1024]))
        if step != 1 and (not step or np.any(gaps // step * step != gaps)):
            step = int(np.gcd.reduce(gaps))
        return cls(step, (least, int(numbers.max())))

    def __add__(self, other: _Spacing) -> _Spacing:
        ends = self.ends + other.ends
        step = math.gcd(self.step, other.step, *(end - ends[0] for end in ends))
        return _Spacing(step, (min(ends), max(ends)) if ends else ())

    @property
    def span(self) -> int:
        return self.ends[1] - self.ends[0]


@dataclass(frozen=True)
class Grain:
    """Shows the coarsest step of time that keeps different times apart. Those of several runs add up."""

    instants: _Spacing = _Spacing()
    clock: _Spacing = _Spacing()
    months: _Spacing = _Spacing()
    days_of_month: frozenset[int] = frozenset()
    month_ends: bool = True

    @classmethod
    def of(cls, times: np.ndarray, timezone: str | None) -> Grain:
        """Of times in microseconds."""
        shown = wall_clock(times.view("M8[us]"), timezone)
        instants = _Spacing.of(times)
        clock = _Spacing.of(shown.view(np.int64)) if timezone else instants
        if clock.step % _DAY:
            return cls(instants, clock)
        days = np.unique(shown.astype("M8[D]"))
        months = days.astype("M8[M]")
        numbers = frozenset((days - months).view(np.int64).tolist())
        ends = bool(np.all((days + np.timedelta64(1, "D")).astype("M8[M]") != months))
        return cls(instants, clock, _Spacing.of(months.view(np.int64)), numbers, ends)

    def __add__(self, other: Grain) -> Grain:
        return Grain(
            self.instants + other.instants,
            self.clock + other.clock,
            self.months + other.months,
            self.days_of_month | other.days_of_month,
            self.month_ends and other.month_ends,
        )

    @property
    def anchor(self) -> int:
        """One of the times."""
        return self.instants.ends[0]

    def offset_step(self) -> int:
        """The step, if the times are offsets from zero."""
        return _plausible_step(self.instants, SECOND)

    def resolution(self) -> Resolution:
        if self._monthly:
            months = math.gcd(self.months.step, 12)
            return Resolution.parse({12: "1y", 3: "1q"}.get(months, f"{months}mo"))
        step = _plausible_step(self.clock, _DAY)
        if step <= _HOUR:  # only longer steps follow the wall clock
            step = min(step, _plausible_step(self.instants, _DAY))
        weeks, rest = divmod(step, 7 * _DAY)
        return Resolution.of_nanoseconds(1000 * step) if rest else Resolution(weeks, "w")

    def fits(self, step: Resolution | int) -> bool:
        """Whether a step that was found for some of the times does for all of them."""
        if not self.instants.step:
            return True
        if isinstance(step, Resolution) and step.in_months:
            return self._monthly and self.resolution().nanoseconds % step.nanoseconds == 0
        length = step if isinstance(step, int) else step.nanoseconds // 1000
        grid = self.clock if length > _HOUR else self.instants
        return grid.step % length == 0 or _plausible_step(grid, _DAY) % length == 0

    @property
    def _monthly(self) -> bool:
        same_day = len(self.days_of_month) == 1 or self.month_ends
        return self.clock.step > 0 and self.clock.step % _DAY == 0 and same_day


def _plausible_step(grid: _Spacing, longest: int) -> int:
    """The grid's step, unless it is an accident of having few times or of their last digits."""
    step = grid.step
    if step == grid.span:
        units = (_DAY, _HOUR, 60 * SECOND, SECOND, 1000, 1)
        step = next(unit for unit in units if unit <= longest and not any(end % unit for end in grid.ends))
    return SECOND if step < SECOND and grid.span // step > _MAX_FINE_SLICES else step


def fine_step(least: float, most: float, whole: bool) -> float:
    """The power of ten that cuts a range into 100 to 1,000 slices, but whole numbers no finer than 1."""
    power = math.floor(math.log10(most - least)) - 2 if most > least else 0
    return float(f"1e{max(power, 0) if whole else power}")


def ticks_of(numbers: np.ndarray, step: float) -> np.ndarray:
    """The slice of each number. One that misses an edge only by rounding, as 0.3 / 0.1 does, is on it."""
    ratios = numbers / step
    return np.floor(ratios + 4 * np.finfo(float).eps * np.abs(ratios)).astype(np.int64)
