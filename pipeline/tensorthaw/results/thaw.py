"""What `thaw` returns: a model to read in the data's own labels, times and units."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorthaw import engine
from tensorthaw.analysis.clock import Clock
from tensorthaw.analysis.course import TimeCourse
from tensorthaw.analysis.outcome import Analysis
from tensorthaw.errors import ConfigError, one_of
from tensorthaw.filesystem.folder import Folder
from tensorthaw.filesystem.location import Location, absolute, shown
from tensorthaw.formatting import counted, short
from tensorthaw.model import CPModel, describe
from tensorthaw.report import regimes
from tensorthaw.report.components import cards, describe_components
from tensorthaw.report.modelling import model_section
from tensorthaw.results import archive
from tensorthaw.viewable import Viewable

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False)
class Thaw(Viewable):
    """Components, each with its labels, its rate in each window of time, and its profile over the cycles.

    Components go by numbers from 1, which are those of the report and stay the same from night to night.
    Labels have the type that they came in, and times are on the clock that they came in.

    Attributes
    ----------
    analysis : Analysis
        The arrays behind the tables.
    label_types : mapping of str to str
        By mode, the type of labels that are held as text. Those of other modes are integers if they can be.
    zoned : bool
        Whether the times came with an offset from UTC.
    dense : bool
        Whether the data was a dense tensor.

    Examples
    --------
    >>> x, truth = tt.synthetic.planted_cycles((12, 12), windows=2, rank=2, seed=0)
    >>> fit = tt.thaw(x)
    >>> fit.rank, len(fit.windows)
    (2, 2)
    """

    analysis: Analysis
    label_types: Mapping[str, str] = field(default_factory=dict)
    zoned: bool = False
    dense: bool = False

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
        return self.analysis.course.cycles if self.analysis.course else ()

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
            One of `modes`, or "time".

        Returns
        -------
        pandas.DataFrame
            A row a label, in the mode's order, and a column a component, heaviest first. For counts and
            amounts, a column spreads the component's total over the labels; for measurements it has length 1.
            Of "time", a dense tensor has a row a slice, without its mean and cycles; a log has `activity`.
        """
        analysis, model = self.analysis, self.model
        if self._is_time(mode):
            course = self._course
            if course.residuals is None and not self.dense:
                return self.activity
            slices = np.arange(course.windows.partition.size)
            return self._table(course.anomalies(), self._times(slices).rename(mode))
        k = self._position(mode)
        rows = analysis.factors[k]
        if model:
            own = model.dims.index(mode)
            whole = len(rows) == model.shape[own]
            rows = model.rows(own, np.arange(len(rows))) if whole else model.loadings[own]
            rows = rows * (analysis.sizes / rows.sum(axis=0).clip(1e-300) if analysis.positive else 1)
        return self._table(rows, self._labels(k))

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
        if rank is None or rank == self.rank:
            numbers = np.array([*(self._numbers or [0]), 0])[self.analysis.groups[k]]
        elif found := [it for it in self.analysis.tree if it.rank == rank]:
            numbers = found[0].groups[k].astype(np.int64) + 1
        else:
            ranks = ", ".join(str(it.rank) for it in self.analysis.tree) or str(self.rank)
            raise ConfigError(f"rank is {rank!r}, but the ranks of this fit are: {ranks}.")
        return pd.Series(numbers, self._labels(k), name="group")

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

    def summary(self) -> str:
        """The components and the windows, as the command prints them."""
        return "\n".join([repr(self), *model_section(self.analysis).lines])

    def charts(self) -> list[Any]:
        """The report's figures that `plot` draws."""
        if self.model is None:
            return [it for it in regimes.cycle_figures(self.analysis) if it.kind == "course"]
        return cards(self.model, describe_components(self.model, self.analysis), self.analysis)

    def save(self, path: Location) -> None:
        """Write all of it, for `tensorthaw.load`.

        Parameters
        ----------
        path : path or URL
            A file that ends in ".npz", or else a folder, which gets the file "fit.npz".
        """
        folder, name = _split(path)
        Folder(folder).change([(name, self.encode())], drafts=".")

    def encode(self) -> bytes:
        types = list(self.label_types.items())
        return archive.encode(vars(self) | {"label_types": types})

    @classmethod
    def read(cls, path: Location) -> Thaw | None:
        """The fit that is saved in that folder or file, if one is."""
        folder, name = _split(path)
        if Path(folder).is_file() or (content := Folder(folder).get(name)) is None:
            return None
        saved = archive.decode(content, f"{shown(folder)}/{name}")
        return cls(label_types=dict(saved.pop("label_types")), **saved)

    def __repr__(self) -> str:
        modes = " x ".join(f"{len(axis):,} {short(axis.name)}" for axis in self.analysis.axes)
        parts = [
            f"{counted(self.rank, 'component') if self.rank else 'no structure'}{modes and f' in {modes}'}"
        ]
        if course := self.analysis.course:
            kinds = counted(len(set(course.regimes.tolist())), "regime")
            parts += [f"{counted(len(course.windows), 'window')} in {kinds}"]
            parts += [f"cycles: {', '.join(self.cycles) or 'none'}"]
        return f"Thaw({'; '.join(parts)})"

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

    def _is_time(self, mode: str) -> bool:
        course = self.analysis.course
        return mode not in self.modes and course is not None and mode in ("time", course.windows.name)

    def _position(self, mode: str | int) -> int:
        """A log without a header has modes called "0" and "1", which numbers name too."""
        return self.modes.index(one_of("mode", str(mode), self.modes))

    def _labels(self, mode: int) -> Any:
        from tensorthaw.results.labels import typed_index

        axis = self.analysis.axes[mode]
        return typed_index(np.asarray(axis), self.label_types.get(axis.name), axis.name)

    def _times(self, slices: np.ndarray) -> Any:
        return self._clock.shown(self._clock.starts(slices))

    def _steps(self, start: Any, end: Any, every: Any) -> np.ndarray:
        clock = self._clock
        first, after = clock.starts(np.array([0, len(clock.axis)]))
        start = first if start is None else clock.read("start", start)
        end = after if end is None else clock.read("end", end)
        timed = clock.axis.has_dates or self.cycles or len(clock.axis) > 86_400
        if every is None and timed and clock.slice_seconds < 3600:
            every = "1h"
        return clock.steps(start, end, every)

    def _activity(self) -> np.ndarray:
        return self._course.activity * (self._course.unit[0] if regimes.has_totals(self.analysis) else 1)

    def _table(self, values: np.ndarray, index: Any) -> pd.DataFrame:
        import pandas as pd

        columns = pd.Index([self._numbers[k] for k in self._order], np.int64, name="component")
        return pd.DataFrame(values[:, self._order], index, columns)


def _split(path: Location) -> tuple[str, str]:
    """The folder and the name of a fit's file."""
    folder, _, name = (location := absolute(path)).rpartition("/")
    return (folder or "/", name) if name.endswith(".npz") else (location, archive.FILE)


def _khatri_rao(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first[:, None] * second).reshape(-1, first.shape[1])
