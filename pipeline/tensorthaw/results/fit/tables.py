"""A fit as tables to read: its windows, components, loadings and groups."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tensorthaw.axes import Stacked
from tensorthaw.errors import ConfigError
from tensorthaw.preprocess.lazy.geography import unstacked
from tensorthaw.report import regimes
from tensorthaw.report.components import describe_components
from tensorthaw.results.fit.base import FitBase
from tensorthaw.results.fit.fields import labelled_pattern, part_loadings

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


class Tables(FitBase):
    @property
    def windows(self) -> pd.DataFrame:
        """A row a window: its `start`, the `end` that is no part of it, and the `regime` of alike windows."""
        import pandas as pd

        if (course := self.analysis.course) is None:
            return pd.DataFrame(columns=["start", "end", "regime"]).rename_axis("window")
        edges = self._times(course.windows.partition.edges)
        columns = {"start": edges[:-1], "end": edges[1:], "regime": course.regimes}
        return pd.DataFrame(columns).rename_axis("window")

    @property
    def boundaries(self) -> pd.DataFrame:
        """A row for the start of each window but the first, with what changed there.

        `at` is its time, and `strength` the log-likelihood that merging its two windows would lose.
        `components` lists those that changed, the most changed first, and `before` and `after` their
        activities, as `activity` has them.
        """
        import pandas as pd

        names = ["at", "strength", "components", "before", "after"]
        if (course := self.analysis.course) is None:
            return pd.DataFrame(columns=names)
        times, activity, rows = self._times(course.windows.partition.edges[1:-1]), self._activity(), []
        for k, strength in enumerate(course.strengths):
            changed = course.changed(k) if self.model else []
            numbers = [self._numbers[at] for at in changed]
            rows.append([strength, numbers, *activity[k : k + 2, changed].tolist()])
        table = pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="window"), names[1:])
        return table.assign(at=times)[names]

    @property
    def activity(self) -> pd.DataFrame:
        """A row a window, by its start, and a column a component: its level without the cycles.

        For counts and amounts that is a total a day; or an hour, if the data spans three days or less; or a
        slice, if slices are longer than a day or are on no clock.
        """
        starts = self._times(self._course.windows.partition.edges[:-1])
        return self._table(self._activity(), starts.rename("start"))

    @property
    def profiles(self) -> dict[str, pd.DataFrame]:
        """By name, such as "hour_of_week", a row a phase and a column a component. Weeks start on Monday.

        For counts and amounts it multiplies the activity, and for measurements it is added.
        """
        import pandas as pd

        course = self.analysis.course
        pairs = zip(course.phases, course.profiles, strict=True) if course else ()
        return {cycle.name: self._table(it, pd.Index(cycle[:], name=cycle.name)) for cycle, it in pairs}

    @property
    def components(self) -> pd.DataFrame:
        """A row a component, heaviest first: its `name`, `weight`, `share`, `replication` and `stability`."""
        import pandas as pd

        rows = describe_components(self.model, self.analysis) if self.model else []
        names = ["component", "name", "weight", "share", "replication", "stability"]
        table = pd.DataFrame([rows[k] for k in self._order], columns=names).set_index("component")
        return table.astype(dict.fromkeys(names[2:], float))

    @property
    def replication(self) -> pd.Series:
        """For each component, its congruence between independent halves of time, or NaN if not measured."""
        return self.components["replication"]

    @property
    def tree(self) -> pd.DataFrame:
        """A row for each component at each coarser and finer rank. Its `parent` is in the rank before."""
        import pandas as pd

        names = ["rank", "component", "parent", "share", "replication", "name"]
        table = pd.DataFrame(regimes.tree(self.analysis), columns=names).astype({"parent": "Int64"})
        return table.set_index(names[:2])

    def loadings(self, mode: str) -> pd.DataFrame:
        """How much each label has of each component.

        Parameters
        ----------
        mode : str
            One of `modes`, or "time". For a part of a stacked mode, such as "lat" of "space", a column is the
            profile along it that best fits the pattern.

        Returns
        -------
        pandas.DataFrame
            A row a label, in the mode's order, and a column a component, heaviest first. For counts and
            amounts, a column spreads the component's total over the labels; for measurements it has length 1.
            Of "time", a dense tensor has a row a slice, without its mean and cycles; a log has `activity`.
        """
        import pandas as pd

        analysis, model = self.analysis, self.model
        if self._is_time(mode):
            course = self._course
            if course.residuals is None and not self.dense:
                return self.activity
            slices = np.arange(course.windows.partition.size)
            return self._table(course.anomalies(), self._times(slices).rename(mode))
        for axis, factor in zip(analysis.axes, analysis.factors, strict=True):
            if isinstance(axis, Stacked) and mode in (it.name for it in unstacked([axis])):
                part, rows = part_loadings(axis, mode, factor)
                return self._table(rows, pd.Index(part[:], name=mode))
        k = self._position(mode)
        if self.rare:
            return self._with_every_label(k).loadings(mode)
        rows = analysis.factors[k]
        if model:
            own = model.dims.index(mode)
            whole = len(rows) == model.shape[own]
            rows = model.rows(own, np.arange(len(rows))) if whole else model.loadings[own]
            rows = rows * (analysis.sizes / rows.sum(axis=0).clip(1e-300) if analysis.positive else 1)
        return self._table(rows, self._labels(k))

    def pattern(self, component: int) -> xr.DataArray:
        """A component of a field, as a labelled map.

        Parameters
        ----------
        component : int
            Its number, as in the columns of `loadings`.

        Returns
        -------
        xarray.DataArray
            The anomalies when its series is one standard deviation up, over the data's modes but for time.
            Weights and scaling are undone, and cells without data are NaN. The attributes have its `share`
            of the variance, and the data's `units`.
        """
        if (field := self.analysis.field) is None:
            raise ConfigError("Only a fit of measurements over time has patterns. This one has loadings.")
        if not self.model or component not in self._numbers:
            numbers = ", ".join(map(str, self._numbers)) or "none"
            raise ConfigError(f"component is {component!r}, but the components of this fit are: {numbers}.")
        return labelled_pattern(field, self.model, self._numbers.index(component))

    def groups(self, mode: str, rank: int | None = None) -> pd.Series:
        """Each label's group.

        Parameters
        ----------
        mode : str
            One of `modes`.
        rank : int, optional
            Another rank of the `tree`, for coarser or finer groups.

        Returns
        -------
        pandas.Series
            For each label, the number of the component that it belongs to most. It is 0 for a label that is
            in none, as all are without structure.
        """
        import pandas as pd

        k = self._position(mode)
        if self.rare:
            return self._with_every_label(k).groups(mode, rank)
        if rank is None or rank == self.rank:
            numbers = np.array([*(self._numbers or [0]), 0])[self.analysis.groups[k]]
        elif found := [it for it in self.analysis.tree if it.rank == rank]:
            numbers = found[0].groups[k].astype(np.int64) + 1
        else:
            ranks = ", ".join(str(it.rank) for it in self.analysis.tree) or str(self.rank)
            raise ConfigError(f"rank is {rank!r}, but the ranks of this fit are: {ranks}.")
        return pd.Series(numbers, self._labels(k), name="group")

    def _activity(self) -> np.ndarray:
        return self._course.activity * (self._course.unit[0] if regimes.has_totals(self.analysis) else 1)

    def _table(self, values: np.ndarray, index: Any) -> pd.DataFrame:
        import pandas as pd

        columns = pd.Index([self._numbers[k] for k in self._order], np.int64, name="component")
        return pd.DataFrame(values[:, self._order], index, columns)
