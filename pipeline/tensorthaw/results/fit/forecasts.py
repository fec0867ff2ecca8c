"""What a fit expects, of the past and of the future."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorthaw import engine
from tensorthaw.analysis.forecasting.grid import WEEK
from tensorthaw.axes import OTHER
from tensorthaw.errors import ConfigError, whole_number
from tensorthaw.formatting import describe, short
from tensorthaw.results.fit.base import FitBase
from tensorthaw.results.fit.fields import expected_field

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from tensorthaw.analysis.forecasting.forecast import Forecast

Modes = str | Sequence[str] | None


class Forecasts(FitBase):
    def expected(self, start: Any = None, end: Any = None, every: Any = None, by: Modes = ()) -> xr.DataArray:
        """What the model expects, in the data's own units.

        Counts and amounts are summed over each step and over the modes that are not in `by`, and are never 0.
        Measurements are averaged. A field's are its mean, its cycles and its patterns' level in each window.
        A log's future follows its recent events. Otherwise the nearest window goes on with the cycles.

        Parameters
        ----------
        start, end : str, datetime or number, optional
            The period, without its end; by default the data's. A time without a zone is on the data's clock.
            Where times are offsets from zero, they are numbers.
        every : str, timedelta or number, optional
            The length of a step, such as "1h", "1d" or "1mo". Steps count from `start`, and the last is cut
            at `end`. The default is a slice of the data, or an hour if those are shorter.
        by : str or sequence of str
            The modes to keep.

        Returns
        -------
        xarray.DataArray
            Over "time", by each step's start, and the modes `by`, with every label that they have.
        """
        import xarray as xr

        if self.analysis.field:
            steps, clock = self._steps(start, end, every), self._clock
            times = clock.shown(steps[:-1]).rename(self._time_name)
            return expected_field(self.analysis, clock, clock.positions(steps), times, self._named(by))
        values, coords = self._expected(start, end, every, by)
        return xr.DataArray(values, coords, list(coords), "expected")

    def _expected(self, start: Any, end: Any, every: Any = None, by: Modes = ()) -> tuple[np.ndarray, Any]:
        """The values and coordinates of `expected`, but for a field's. xarray is slow to import."""
        timeless = self.analysis.course is None and all(it is None for it in (start, end, every))
        moments, kept = None if timeless else self._steps(start, end, every), self._kept(by)
        every_label = self._with_every_label(*kept) if self.rare and kept else self
        coords = every_label._coords(moments, kept)
        edges = None if moments is None else self._clock.positions(moments)
        if self.log and edges is not None:
            values = self._forecast.sums(edges, kept, self._forecast.signs) * self.log.history.encoding.unit
        else:
            values = self._fitted(edges, kept)
        if every_label is not self:
            values = self._unpooled(values, every_label, edges, kept)
        return values.reshape(tuple(map(len, coords.values()))), coords

    def forecast(
        self, start: Any = None, end: Any = None, every: Any = None, by: Modes = (), level: float = 0.9
    ) -> xr.Dataset:
        """What a log's model expects, with prediction intervals.

        The intervals are calibrated on the errors that the same method would have made in the last weeks, for
        the same grouping and length of step.

        Parameters
        ----------
        start, end, every, by
            As for `expected`. The default is a week, a day a step, from the first midnight at or after the
            fit's `end`. A log that is not counted in days has seven steps of its own.
        level : float
            The share of the steps whose value the intervals should hold.

        Returns
        -------
        xarray.Dataset
            `expected`, `lower` and `upper`, each as `expected` gives it.

        Examples
        --------
        >>> x, _ = tt.synthetic.planted_cycles((12, 12), windows=2, rank=2, seed=0)
        >>> week = tt.thaw(x).forecast()
        >>> week.sizes["time"], bool(all(week.lower < week.expected))
        (7, True)
        """
        import xarray as xr

        arrays, coords = self._intervals(start, end, every, by, level)
        return xr.Dataset({name: (list(coords), it) for name, it in arrays.items()}, coords, {"level": level})

    def forecast_table(
        self, start: Any = None, end: Any = None, every: Any = None, by: Modes = (), level: float = 0.9
    ) -> pd.DataFrame:
        """`forecast` as a flat data frame, with a row for each step and group.

        Examples
        --------
        >>> x, _ = tt.synthetic.planted_cycles((12, 12), windows=2, rank=2, seed=0)
        >>> list(tt.thaw(x).forecast_table().columns)
        ['time', 'expected', 'lower', 'upper']
        """
        import pandas as pd

        arrays, coords = self._intervals(start, end, every, by, level)
        index = pd.MultiIndex.from_product(list(coords.values()), names=list(coords))
        return pd.DataFrame({name: it.ravel() for name, it in arrays.items()}, index).reset_index(
            allow_duplicates=True
        )

    def _intervals(
        self, start: Any, end: Any, every: Any, by: Modes, level: float
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """The variables and the coordinates of `forecast`."""
        from tensorthaw.analysis.forecasting.intervals import interval

        unit = self._log("forecast").history.encoding.unit
        if not (isinstance(level, float | np.floating) and 0 < level < 1):
            raise ConfigError(f"level is {level!r}, but must be a share between 0 and 1, such as 0.9.")
        moments, kept = self._ahead(start, end, every), self._kept(by)
        coords, edges = self._coords(moments, kept, arrays=8), self._clock.positions(moments)
        expected = self._forecast.sums(edges, kept, self._forecast.signs)
        arrays = expected, *interval(self._forecast, edges, kept, expected, level)
        shape, names = tuple(map(len, coords.values())), ("expected", "lower", "upper")
        return {name: it.reshape(shape) * unit for name, it in zip(names, arrays, strict=True)}, coords

    def partners(
        self,
        mode: str,
        label: Any,
        among: str | None = None,
        top: int = 10,
        start: Any = None,
        end: Any = None,
    ) -> pd.DataFrame:
        """The labels of another mode that a label is likeliest to have events with.

        Parameters
        ----------
        mode : str
            One of `modes`.
        label
            One of its labels.
        among : str, optional
            The partners' mode. By default it is the first other one.
        top : int
            The most partners to list. A label is not its own partner.
        start, end : str, datetime or number, optional
            The period; by default the week that `forecast` covers, or all of the data if it has no time.

        Returns
        -------
        pandas.DataFrame
            A row a partner, likeliest first, with the `expected` total and its `share` of the label's. Where
            values have signs, the order and the shares are by magnitude.

        Examples
        --------
        >>> x, _ = tt.synthetic.planted_cycles((12, 12), windows=2, rank=2, seed=0)
        >>> tt.thaw(x).partners(x.dims[0], x.axes[0][0], top=3).shape
        (3, 2)
        """
        import pandas as pd

        own, top = self._position(mode), whole_number("top", top)
        others = [
            k for k in range(len(self.modes)) if k != own and (among is None or k == self._position(among))
        ]
        if not others:
            raise ConfigError(
                f'Partners are of a mode other than "{mode}". The modes are: {", ".join(self.modes)}.'
            )
        texts, partners = (self.analysis.axes[k][:].astype(str) for k in (own, others[0]))
        chosen = np.asarray(self._labels(own).isin([label])) | (texts == str(label))
        if self.rare and not chosen.any():
            if self.log:
                start, end = self._clock.shown(self._ahead(start, end, None)[[0, -1]])
            return self._with_every_label(own).partners(mode, label, among, top, start, end)
        if not chosen.any():
            raise ConfigError(f'"{mode}" has no label {short(repr(label))} in this fit.')
        weights = {own: chosen.astype(float)}
        if self.log:
            edges = self._clock.positions(self._ahead(start, end, None)[[0, -1]])
            sizes, values = (
                self._forecast.sums(edges, others[:1], weights | signs)[0] * self.log.history.encoding.unit
                for signs in ({}, dict(self._forecast.signs))
            )
        else:
            timeless = self.analysis.course is None and start is None and end is None
            ends = None if timeless else self._clock.positions(self._steps(start, end, None)[[0, -1]])
            sizes = np.abs(values := self._fitted(ends, others[:1], weights)[0])
        itself = (partners == texts[chosen][0]) & np.array_equal(texts, partners)
        order = np.argsort(-sizes, kind="stable")
        order = order[~(itself | (partners == OTHER))[order]][:top]
        table = {"expected": values[order], "share": sizes[order] / sizes.sum().clip(1e-300)}
        return pd.DataFrame(table, self._labels(others[0])[order])

    @cached_property
    def _forecast(self) -> Forecast:
        from tensorthaw.analysis.forecasting.forecast import Forecast
        from tensorthaw.analysis.forecasting.incidents import alerts_of, incidents_among

        state, alerts = self._log("forecast"), alerts_of(self.baseline, self._clock.axis)
        return Forecast(self.analysis, state, incidents_among(alerts, state.history))

    def _fitted(
        self, edges: np.ndarray | None, kept: list[int], weights: dict[int, np.ndarray] | None = None
    ) -> np.ndarray:
        """As `Forecast.sums`, from the factors alone. Without time there are no `edges`, and one row."""
        from tensorthaw.analysis.forecasting.cells import contracted

        analysis, weights = self.analysis, weights or {}
        values = np.ones((1, len(analysis.sizes))) if edges is None else self._course.sums(edges)
        if not analysis.additive:
            summed = (len(it) for k, it in enumerate(analysis.axes) if k not in (*kept, *weights))
            values = values / math.prod(summed) / (1 if edges is None else np.diff(edges)[:, None])
        if not analysis.factors:
            return values.sum(axis=1, keepdims=True)
        return values @ contracted(analysis.factors, kept, weights, kept).T

    def _unpooled(
        self, values: np.ndarray, fit: Forecasts, edges: np.ndarray | None, kept: list[int]
    ) -> np.ndarray:
        """With the pools' `values` shared among the labels that `fit` has for them, as its model would."""
        axes, fitted = [self.analysis.axes[k] for k in kept], self._fitted(edges, kept)
        ratios = np.divide(values, fitted, out=np.ones_like(fitted), where=fitted != 0)
        ratios = ratios.reshape(-1, *map(len, axes))
        for at, (k, axis) in enumerate(zip(kept, axes, strict=True), 1):
            if self.rare and k in self.rare.modes:
                ratios = ratios.take(self.rare.places(k, axis), axis=at)
        return fit._fitted(edges, kept) * ratios.reshape(len(fitted), -1)

    def _named(self, by: Modes) -> list[str]:
        """The modes that `by` names, but for time."""
        names = [by] if isinstance(by, str | int) else list(by or ())
        return [name for name in names if not self._is_time(name)]

    def _kept(self, by: Modes) -> list[int]:
        kept = list(map(self._position, self._named(by)))
        if len(set(kept)) < len(kept):
            raise ConfigError(f"by is {by!r}, which names a mode twice.")
        return kept

    def _coords(self, moments: np.ndarray | None, kept: list[int], arrays: int = 1) -> dict[str, Any]:
        """Those of a result, if so many `arrays` of its size fit in memory."""
        coords = {} if moments is None else {self._time_name: self._clock.shown(moments[:-1])}
        steps, rows = (
            math.prod(map(len, coords.values())),
            math.prod(len(self.analysis.axes[k]) for k in kept),
        )
        coords |= {self.modes[k]: self._labels(k) for k in kept}
        shape = describe(tuple(map(len, coords.values())))
        engine.check_memory(
            8 * rows * (arrays * steps + 4 * len(self.analysis.sizes)), f"An array of {shape} expected values"
        )
        return coords

    def _steps(self, start: Any, end: Any, every: Any) -> np.ndarray:
        """The moments that cut a period, by default the data's, into steps."""
        clock = self._clock
        first, after = clock.starts(np.array([0, len(clock.axis)]))
        start = first if start is None else clock.read("start", start)
        if end is None and start >= after:
            raise ConfigError(f"start is past the data, which ends at {self.end}. Give end too.")
        end = after if end is None else clock.read("end", end)
        if every is None and (clock.timed or self.cycles) and clock.slice_seconds < 3600:
            every = "1h"
        return clock.steps(start, end, every)

    def _ahead(self, start: Any, end: Any, every: Any) -> np.ndarray:
        """As `_steps`, by default for the next seven periods of the log's history."""
        clock, grid = self._clock, self._log("forecast").history.grid
        daily = grid.ticks > 1
        start = (
            clock.starts(np.array([grid.size]))[0] if (asked := start) is None else clock.read("start", start)
        )
        if daily and asked is None:
            start = clock.midnight_from(start)
        first = int(clock.positions(np.array([start]))[0])
        week = clock.starts(first + round(grid.width * grid.ticks) * np.array([0, 1, WEEK, WEEK + 1]))
        step = "1d" if daily else None if grid.width == 1 else week[1] - week[0]
        end = clock.steps(start, week[-1], step)[WEEK] if end is None else clock.read("end", end)
        return clock.steps(start, end, step if every is None else every)
