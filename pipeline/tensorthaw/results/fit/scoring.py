"""Scores of events, and findings, in the data's own labels, times and units."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorthaw.axes import Axis
from tensorthaw.errors import ConfigError
from tensorthaw.kernels.series.peaks import find_keys, keys_of, number_keys
from tensorthaw.monitor.detection.baseline import Baseline
from tensorthaw.monitor.detection.calibration import MONTH
from tensorthaw.monitor.detection.findings import Finding
from tensorthaw.report.anomalies import describe_finding, named_slices
from tensorthaw.resolution import Resolution
from tensorthaw.results.fit.base import FitBase

if TYPE_CHECKING:
    import pandas as pd


class Scoring(FitBase):
    def score(self, events: Any) -> np.ndarray:
        """A number for each row, higher being stranger, whether or not the fit has seen those rows.

        A row is strange if its labels are seldom active, if they seldom meet, or if they are far busier
        than usual at that time. So give all the events of a period together.

        Parameters
        ----------
        events : data frame, path, list of paths, event store or tensor
            With the columns of the fitted data. The rows of a store or a tensor are its non-zeros.

        Returns
        -------
        numpy.ndarray
            In the rows' order. A row that is filtered out or can't be read has 0, which is the lowest.

        Examples
        --------
        >>> x, _ = tt.synthetic.planted_cycles((12, 12), windows=2, rank=2, seed=0)
        >>> len(tt.thaw(x).score(x)) == x.nnz
        True
        """
        baseline = self._baseline
        with self._reading(events, rows=True) as new:
            if new.rows is None:
                return baseline.score(new)
            entries = keys_of(new.x.block().to_sparse().coords)
            at = find_keys(entries, number_keys(entries)[2], keys_of(new.rows.coords))
            scores = np.zeros(len(new.rows.kept), np.float32)
            scores[new.rows.kept] = np.append(baseline.score(new), 0)[at]  # values may cancel in their cell
        return scores

    def anomalies(
        self, events: Any = None, start: Any = None, end: Any = None, false_alarms: str | float = "1mo"
    ) -> pd.DataFrame:
        """Findings of too much or too little, strongest first. One incident is one finding.

        Parameters
        ----------
        events : data frame, path, list of paths, event store or tensor, optional
            New events, which may be none at all. Without this, the findings are those in the fitted data.
        start, end : str, datetime or number, optional
            The period that the events are all of, so that its silences count. By default it runs from the
            first event to the last, or if there are none for a day from the end of the fitted data.
        false_alarms : str or number
            The mean time between false alerts, such as "1w" or "1y"; or their number in a month.

        Returns
        -------
        pandas.DataFrame
            A row a finding, with its `start` and the `end` that is no part of it; for each mode, a list of
            the labels involved, which is empty for all; the `observed` and the `expected` total; its `score`,
            which is log10 of the days between findings as strong in ordinary data; whether it is an `alert`;
            its `kind`: "cell", "label", "block", "component" or "whole"; and a `description`.

        Examples
        --------
        >>> x, _ = tt.synthetic.planted_cycles((12, 12), windows=2, rank=2, seed=0)
        >>> first = tt.thaw(x).anomalies([]).iloc[0]
        >>> first["kind"], float(first["observed"]), bool(first["alert"])
        ('whole', 0.0, True)
        """
        baseline, threshold = self._baseline, math.log10(days_between_alarms(false_alarms))
        if events is None and (start is None or self._time_of("start", start) < baseline.reference.seen):
            first = -math.inf if start is None else self._time_of("start", start)
            after = math.inf if end is None else self._time_of("end", end)
            if not first < after:
                raise ConfigError(f"start is {start!r}, which is not before end, {end!r}.")
            found = [it for it in baseline.findings if it.start < after and first < it.stop]
            return self._findings(found, self.analysis.axes, threshold)
        with self._reading(events, start, end) as new:
            return self._findings(baseline.review(new), new.x.axes[:-1], threshold)

    @property
    def _baseline(self) -> Baseline:
        if self.baseline is None:
            cause = "it has no time"
            if self.analysis.course is not None:
                cause = "it is of gridded measurements, or of data with missing entries or stacked modes"
            raise ConfigError(
                f"This fit can't score events or find anomalies: {cause}. That needs a log of events, or a "
                "tensor of counts without missing entries, over time."
            )
        return self.baseline

    @property
    def _origin(self) -> int:
        """Where the fit's first slice lies on the baseline's grid."""
        return self._baseline.grid.start_of(self._clock.axis, 0)

    def _time_of(self, name: str, time: Any) -> float:
        return float(self._clock.positions(np.array([self._clock.read(name, time)]))[0]) + self._origin

    def _findings(self, found: Sequence[Finding], axes: Sequence[Axis], threshold: float) -> pd.DataFrame:
        import pandas as pd

        from tensorthaw.results.labels import typed_index

        def figures(name: str) -> np.ndarray:
            return np.array([getattr(it, name) for it in found], float)

        baseline, origin = self._baseline, self._origin
        edges = {
            name: self._times(figures(own).astype(np.int64) - origin)
            for name, own in (("start", "start"), ("end", "stop"))
        }
        rest = {
            "observed": figures("observed") * baseline.unit,
            "expected": figures("expected") * baseline.unit,
            "score": figures("score"),
            "alert": figures("score") >= threshold,
            "kind": pd.Series([it.kind for it in found], dtype=object),
            "description": pd.Series([describe_finding(it, baseline, axes) for it in found], dtype=object),
        }
        modes = {}
        for k, axis in enumerate(axes):
            kind, slices = self.label_types.get(axis.name), [named_slices(it, k, axis) for it in found]
            labels = typed_index(np.asarray(axis), kind, axis.name)
            name = f"{axis.name}_" if axis.name in edges or axis.name in rest else axis.name
            modes[name] = pd.Series([labels[own].tolist() for own in slices], dtype=object)
        return pd.DataFrame(edges | modes | rest)


def days_between_alarms(false_alarms: str | float) -> float:
    if isinstance(false_alarms, Real) and not isinstance(false_alarms, bool) and 0 < false_alarms < math.inf:
        return MONTH / float(false_alarms)
    try:
        if isinstance(false_alarms, str):
            return Resolution.parse(false_alarms).nanoseconds / 86_400e9
    except ConfigError:
        pass
    raise ConfigError(
        f'false_alarms is {false_alarms!r}, but must be the time between them, such as "1w" or "1mo", or '
        "their number in a month."
    )
