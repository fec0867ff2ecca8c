"""Incremental runs: when windows and a model go on from the last run's, so that their results compare."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorthaw.axes import Calendar, Steps
from tensorthaw.formatting import counted, short
from tensorthaw.granularity.levels import Search
from tensorthaw.model import CPModel
from tensorthaw.monitor.continuation import extend_level
from tensorthaw.monitor.new_events import FAR_SECONDS
from tensorthaw.monitor.tracking import Comparison, compare, label_changes
from tensorthaw.partition import Partition
from tensorthaw.preprocess.pooling import pools_of
from tensorthaw.preprocess.screening import Screen
from tensorthaw.preprocess.totals import window_totals
from tensorthaw.preprocess.values import ValueScale
from tensorthaw.tensor import Tensor

Facts = dict[str, Any]

_GROWTH = 0.25  # of the data since a choice was made, after which it is made again
_REVISED = 0.1  # of the sums in the old windows, past which the past itself is other data
_MISFIT = 0.01  # the rise of the loss an entry, past which the rank is chosen again
_DRIFTED = 0.05
_LISTED = 10


def _kind(x: Tensor) -> list[Any] | None:
    """What must stay the same for windows to go on, or None if `x` is not a log on a regular axis."""
    time = x.axes[-1]
    if not (x.sparse and x.time_mode == x.ndim - 1 and isinstance(time, Calendar | Steps)):
        return None
    return (
        [*x.dims, str(time.resolution), time.timezone] if isinstance(time, Calendar) else [*x.dims, time.step]
    )


def first_tick(x: Tensor) -> int:
    """That of the last mode, which is a regular axis of time."""
    time = x.axes[-1]
    assert isinstance(time, Calendar | Steps)
    return time.first


@dataclass(frozen=True, eq=False)
class LastWindows:
    """An earlier search, with the data's sum in each of its windows and the `state` that it left."""

    search: Search
    totals: np.ndarray
    state: Facts

    def extend(self, x: Tensor, seed: int = 0, **options: Any) -> Search | None:
        """Those windows over all of `x`, or None if they must be searched for anew.

        `options` are those of the search, for the new time.
        """
        if self.state["kind"] != _kind(x) or has_outgrown(x.nnz, self.state["chosen"]["entries"]):
            return None
        best, shift = self.search.best, self.state["first"] - first_tick(x)
        edges, size = best.partition.edges + shift, x.shape[best.mode]
        whole = (edges[:-1] >= 0) & (edges[1:] <= size)
        if not whole.any():
            return None
        pieces = Partition(np.unique([0, size, *edges.clip(0, size)]))
        now = window_totals(x, best.mode, pieces)[0][pieces.window_of(edges[:-1][whole])]
        if np.abs(now - self.totals[whole]).sum() > _REVISED * np.abs(self.totals[whole]).sum():
            return None
        level = extend_level(x, best, shift, self.state.get("unsearched", 0), seed, **options)
        if len(level.partition) > options.get("max_windows", np.inf):
            return None
        reason = (
            "The windows go on from the last run's, and no boundary has moved. The scores are those of when "
            f"they were chosen: {self.state['chosen']['reason']}"
        )
        return dataclasses.replace(self.search, levels=(level,), best=level, reason=reason)

    def carry(self, added: Tensor, **options: Any) -> LastWindows | None:
        """The same windows up to the end of the `added` events, which are all that is read.

        New time is cut at a fixed width, or else joins the last window. None if the events begin before the
        windows do.
        """
        best, size = self.search.best, self.search.best.partition.size
        slices = added.occupied[-1] + first_tick(added) - self.state["first"]
        if isinstance(time := added.axes[-1], Calendar):
            reach = max(FAR_SECONDS * 1e9 / time.resolution.nanoseconds, size)
            slices = slices[(slices > -reach) & (slices < size + reach)]
        if len(slices) and slices[0] < 0:
            return None
        start, stop = self.state["first"] - first_tick(added), max([size, *(slices[-1:] + 1).tolist()])
        if start < 0 or start + stop > len(time):
            return None
        added = Screen(span=(start, start + stop)).apply(added)
        level = extend_level(added, best, 0, None, **options)
        if len(level.partition) > options.get("max_windows", np.inf):
            return None
        totals = window_totals(added, level.mode, level.partition)[0]
        totals = totals + np.bincount(
            level.partition.window_of(best.partition.edges[:-1]), self.totals, len(totals)
        )
        state = self.state | {"continued": True, "unsearched": self.state.get("unsearched", 0) + stop - size}
        return LastWindows(dataclasses.replace(self.search, levels=(level,), best=level), totals, state)


def has_outgrown(events: int, chosen_on: int) -> bool:
    """Whether choices that were made on so many events or entries should be made again."""
    return abs(events - chosen_on) > _GROWTH * chosen_on


def windows_state(x: Tensor, search: Search, extended: LastWindows | None) -> Facts | None:
    """What the next run needs to go on from these windows, if it can."""
    if (
        not (kind := _kind(x))
        or list(search.best.partitions) != [x.time_mode]
        or search.method == "icebreaker"
    ):
        return None
    chosen = extended.state["chosen"] if extended else {"entries": x.nnz, "reason": search.reason}
    return {"kind": kind, "first": first_tick(x), "continued": extended is not None, "chosen": chosen}


@dataclass(frozen=True, eq=False)
class LastModel:
    """An earlier model of the same modes, with the facts of its fit. By default there was none."""

    model: CPModel | None = None
    facts: Facts = field(default_factory=dict)

    @property
    def settings(self) -> Facts:
        return {
            name: self.facts[name] for name in ("loss", "nonnegative", "transform", "value_unit", "rates")
        }

    def _has_scale(self, scale: ValueScale) -> bool:
        last = self.facts.get("values")
        return bool(last and last["kind"] == scale.kind and abs(scale.unit / last["unit"] - 1) <= _GROWTH)

    def steady_scale(self, scale: ValueScale) -> ValueScale:
        """Today's scale. A typical amount moves a little every night, so that unit stays while near."""
        return (
            ValueScale(**self.facts["values"])
            if scale.kind == "amounts" and self._has_scale(scale)
            else scale
        )

    def can_start(self, x: Tensor, scale: ValueScale) -> bool:
        """Whether a fit of `x` can start from this model."""
        if self.model is None or not self._has_scale(scale):
            return False
        return not (self.facts["nonnegative"] is True and x.summary.minimum < 0)

    def is_recent(self, x: Tensor) -> bool:
        """Whether the rank was chosen on about as much data."""
        return not has_outgrown(x.nnz, self.facts["lineage"]["entries"])

    def still_fits(self, x: Tensor, refitted: CPModel, least: float = 0.0) -> bool:
        """Whether the loss an entry has hardly risen, relative to the larger of itself and `least`."""
        loss = self.facts["lineage"]["loss"]  # None if it overflowed
        return loss is not None and refitted.objective / x.nnz <= loss + _MISFIT * max(loss, least)

    def compare(self, x: Tensor, model: CPModel | None, continued: bool) -> tuple[Comparison, Facts]:
        """Today's components beside these, and the facts `lineage` and `since_last`."""
        old, last = self.model, self.facts.get("lineage", {"highest": 0})
        if model and old:
            change = compare(model, old, last["highest"])
        else:
            order = tuple(range(model.rank if model else 0))
            change = Comparison(
                order, tuple(last["highest"] + 1 + k for k in order), old.numbers if old else (), {}
            )
        chosen = {"entries": x.nnz, "loss": model.objective / x.nnz if model else None}
        lineage = (last if continued else chosen) | {
            "dims": x.dims,
            "highest": max([last["highest"], *change.new]),
        }
        since = {
            "continued": continued,
            "new": change.new,
            "gone": change.gone,
            "drifted": [number for number, drift in change.drift.items() if drift > _DRIFTED],
            "drift": [{"component": number, "drift": drift} for number, drift in change.drift.items()],
            "labels": _label_changes(old, model) if old and model else {},
        }
        return change, {"lineage": lineage, "since_last": since if self.facts else None}


def _label_changes(old: CPModel, model: CPModel) -> Facts:
    """For each mode of labels, how many are new and how many have gone, with the first few of each."""
    return {
        axis.name: {
            kind: {"count": len(labels), "first": list(map(short, labels[:_LISTED]))}
            for kind, labels in zip(("new", "gone"), label_changes(old, model, mode), strict=True)
        }
        for mode, axis in enumerate(model.axes)
        if not axis.ordered and mode not in pools_of(model.axes, long=True)
    }


def describe_changes(since: Facts) -> str:
    """The fact `since_last`, in words."""
    steady = not (since["new"] or since["gone"] or since["drifted"])
    parts = ["no component is new, has gone or has drifted"] * steady + list_changes(since)
    return f"Since the last run: {'; '.join(parts)}."


def list_changes(since: Facts) -> list[str]:
    """A phrase for each thing that has changed."""
    parts = [
        f"{what} {'components' if numbers[1:] else 'component'} {', '.join(map(str, numbers))}"
        for what in ("new", "gone", "drifted")
        if (numbers := since[what])
    ]
    return (
        parts
        + [
            f"{counted(it['count'], 'label')} of {short(dim)} {kind}"
            # A label may have been erased on request, so the report doesn't name it again.
            + (f" ({', '.join(it['first'][:3])})" if kind == "new" else "")
            for dim, kinds in since["labels"].items()
            for kind, it in kinds.items()
            if it["count"]
        ]
    )
