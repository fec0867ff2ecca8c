"""What a fit expects, of the past and of the future."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorthaw import engine
from tensorthaw.errors import ConfigError
from tensorthaw.formatting import describe
from tensorthaw.results.fit.base import FitBase

if TYPE_CHECKING:
    import xarray as xr


class Forecasts(FitBase):
    def expected(
        self, start: Any = None, end: Any = None, every: Any = None, by: str | Sequence[str] | None = ()
    ) -> xr.DataArray:
        """What the model expects, in the data's own units.

        Counts and amounts are summed over each step and over the modes that are not in `by`, and are never 0.
        Measurements are averaged. Beyond the data, the nearest window goes on with the cycles.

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

        analysis, course = self.analysis, self.analysis.course
        names = [by] if isinstance(by, str | int) else list(by or ())
        kept = [self._position(name) for name in names if not self._is_time(name)]
        if len(set(kept)) < len(kept):
            raise ConfigError(f"by is {by!r}, which names a mode twice.")
        coords = {self.modes[k]: self._labels(k) for k in kept}
        if course is None and all(it is None for it in (start, end, every)):
            values = np.ones((1, len(analysis.sizes)))
        else:
            moments = self._steps(start, end, every)
            edges = self._clock.positions(moments)
            values = self._course.sums(edges) / (1 if analysis.additive else np.diff(edges)[:, None])
            coords = {self._time_name: self._clock.shown(moments[:-1])} | coords
        shape = tuple(map(len, coords.values()))
        rows = math.prod(len(analysis.axes[k]) for k in kept)
        engine.check_memory(8 * rows * sum(values.shape), f"An array of {describe(shape)} expected values")
        for k, factor in enumerate(analysis.factors):
            if k not in kept:
                values = values * (factor.sum(axis=0) if analysis.additive else factor.mean(axis=0))
        cells = reduce(_khatri_rao, (analysis.factors[k] for k in kept), np.ones((1, values.shape[1])))
        return xr.DataArray((values @ cells.T).reshape(shape), coords, list(coords), name="expected")

    def _steps(self, start: Any, end: Any, every: Any) -> np.ndarray:
        clock = self._clock
        first, after = clock.starts(np.array([0, len(clock.axis)]))
        start = first if start is None else clock.read("start", start)
        end = after if end is None else clock.read("end", end)
        timed = clock.axis.has_dates or self.cycles or len(clock.axis) > 86_400
        if every is None and timed and clock.slice_seconds < 3600:
            every = "1h"
        return clock.steps(start, end, every)


def _khatri_rao(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first[:, None] * second).reshape(-1, first.shape[1])
