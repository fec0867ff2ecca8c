"""Taking new events into a fit, and telling what they changed."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from tensorthaw.formatting import counted, short
from tensorthaw.results.fit.base import FitBase

_DRIFTED = 0.05
_NOTHING = 1e-3  # of the rate on the other side of a change
_LISTED, _NAMED = 10, 3


class Updates(FitBase):
    def update(self, events: Any = None, start: Any = None, end: Any = None) -> Self:
        """A fit that has taken in new events, at a cost that follows them. This one stays as it is.

        Components keep their numbers, old boundaries stay, and new labels get loadings. A pattern or a
        change that has lasted three days becomes a component or a window, which `news` announces. Late
        events count in their own time. Now and then, as the log grows, the components are searched for again
        on a bounded sample, and may split or merge.

        Parameters
        ----------
        events : data frame, path, list of paths or tensor, optional
            With the columns of the fitted data, and not yet given to this fit. There may be none.
        start, end : str, datetime or number, optional
            The period that the events are all of, so that its silences count. By default it runs from the
            first event to the last. Time between the fit's `end` and a given `start` is left unobserved.
            Events from before `start` count as late, and those from `end` on are left out.

        Returns
        -------
        Thaw

        Examples
        --------
        >>> x, _ = tt.synthetic.planted_cycles((12, 12), windows=2, rank=2, seed=0)
        >>> fit = tt.thaw(x)
        >>> later = fit.update(None, end=fit.end + np.timedelta64(1, "D"))
        >>> (later.end - fit.end).days, later.rank
        (1, 2)
        """
        from tensorthaw.analysis.updating.period import taken_period
        from tensorthaw.analysis.updating.update import update

        state = self._log("update")
        with self._reading(events, start, end, revise=partial(taken_period, self.analysis, state)) as new:
            baseline = self.baseline and self.baseline.advance(new)
            updated = update(self.analysis, state, new, baseline)
        return replace(
            self, analysis=updated.analysis, log=updated.state, last_update=updated.news, baseline=baseline
        )

    @property
    def changes(self) -> dict[str, Any] | None:
        """What the last `update` changed, as plain values, or None if there was none.

        `new`, `gone` and `drifted` list components, and `drift` has each lasting one's, from 0 to 1.
        `searched` says that those changes come from a new search of the whole log. `labels` has the
        `count` and the `first` ten of each mode's `new` ones. `windows` and `regimes` list the new ones'
        numbers, and `late` is the total of the events from before the fit's end.
        """
        if (news := self.last_update) is None:
            return None
        drift = dict(zip(self._numbers, news.drift.tolist(), strict=False))
        labels = {
            axis.name: {
                "new": {"count": len(axis) - known, "first": list(map(short, axis[known : known + _LISTED]))},
                "gone": {"count": 0, "first": []},
            }
            for axis, known in zip(self.analysis.axes, news.known, strict=True)
        }
        return {
            "continued": True,
            "searched": news.searched,
            "new": list(news.new),
            "gone": list(news.gone),
            "drifted": [number for number, it in drift.items() if it > _DRIFTED],
            "drift": [{"component": number, "drift": it} for number, it in drift.items()],
            "labels": labels,
            "windows": list(news.windows),
            "regimes": list(news.regimes),
            "late": news.late,
        }

    @property
    def news(self) -> tuple[str, ...]:
        """What the last `update` changed, a sentence for each thing."""
        from tensorthaw.report.components import describe_components

        if (news := self.last_update) is None or (changes := self.changes) is None:
            return ()
        rows = describe_components(self.model, self.analysis) if self.model and news.new else []
        lines = [
            f"The log has grown, and a new search finds {counted(self.rank, 'component')}."
        ] * news.searched
        lines += [
            f"New component {it['component']}: {it['name']}." for it in rows if it["component"] in news.new
        ]
        lines += [f"Component {number} has gone: others have its events." for number in news.gone]
        if news.unplaced:
            lines.append("The recent events show a pattern that no component has. Fit again to give it one.")
        lines += map(self._announce, news.windows if self._log("news").width is None else ())
        if drifted := ", ".join(map(str, changes["drifted"])):
            lines.append(
                f"Components {drifted} have drifted."
                if "," in drifted
                else f"Component {drifted} has drifted."
            )
        for mode, labels in changes["labels"].items():
            if count := labels["new"]["count"]:
                named = ", ".join(labels["new"]["first"][:_NAMED]) + ", ..." * (count > _NAMED)
                lines.append(f"{counted(count, 'new label')} of {short(mode)} ({named}).")
        if news.late:
            lines.append(f"Late events, with a total of {news.late:,.10g}, were counted in their own time.")
        return tuple(lines)

    def _announce(self, window: int) -> str:
        """What changed at the start of that window."""
        course, state = self._course, self._log("news")
        slices, unit = course.unit
        around = slice(window - 1, window + 1)
        rates = state.counts[around] / state.exposure[around].clip(1e-300) * state.history.encoding.unit
        regime, start = course.regimes[window], self._times(course.windows.partition.edges[[window]])[0]
        what = f"Back in regime {regime}" if regime in course.regimes[:window] else f"New regime {regime}"
        told = [f"the total goes {_from_to(rates.sum(axis=1) * slices)} {unit}"]
        for k in course.changed(window - 1)[:1] if self.rank > 1 and not state.stand_in else ():
            told.append(f"component {self._numbers[k]} {_from_to(rates[:, k] * slices)}")
        when = f"{start:%Y-%m-%d %H:%M}" if course.windows.has_dates else start
        return f"{what} from {when}: {', and '.join(told)}."


def _from_to(values: np.ndarray) -> str:
    values = np.where(values < _NOTHING * values.max(), 0, values)
    return "from {:,.10g} to {:,.10g}".format(*(float(f"{it:.3g}") for it in values))
