"""Incremental runs: when windows and a model go on from the last run's, so that their results compare."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorthaw.axes import Calendar
from tensorthaw.formatting import counted, short
from tensorthaw.granularity.levels import Search
from tensorthaw.model import CPModel
from tensorthaw.monitor.continuation import extend_level
from tensorthaw.monitor.tracking import Comparison, compare, label_changes
from tensorthaw.partition import Partition
from tensorthaw.preprocess.totals import window_totals
from tensorthaw.preprocess.values import ValueScale
from tensorthaw.tensor import Tensor

Facts = dict[str, Any]

_GROWTH = 0.25  # of the data since a choice was made, after which it is made again
_REVISED = 0.1  # of the sums in the old windows, past which the past itself is other data
_MISFIT = 0.01  # the rise of the loss an entry, past which the rank is chosen again
_DRIFTED = 0.05
_LISTED = 10


def _has_grown(x: Tensor, entries: int) -> bool:
    return abs(x.nnz - entries) > _GROWTH * entries


def _kind(x: Tensor) -> list[Any] | None:
    """What must stay the same for windows to go on, or None if `x` is not an event log on a calendar."""
    time = x.axes[-1]
    if not (x.sparse and x.time_mode == x.ndim - 1 and isinstance(time, Calendar)):
        return None
    return [*x.dims, str(time.resolution), time.timezone]


def _first_tick(x: Tensor) -> int:
    time = x.axes[-1]
    assert isinstance(time, Calendar)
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
        if self.state["kind"] != _kind(x) or _has_grown(x, self.state["chosen"]["entries"]):
            return None
        best, shift = self.search.best, self.state["first"] - _first_tick(x)
        edges, size = best.partition.edges + shift, x.shape[best.mode]
        whole = (edges[:-1] >= 0) & (edges[1:] <= size)
        if not whole.any():
            return None
        pieces = Partition(np.unique([0, size, *edges.clip(0, size)]))
        now = window_totals(x, best.mode, pieces)[0][pieces.window_of(edges[:-1][whole])]
        if np.abs(now - self.totals[whole]).sum() > _REVISED * np.abs(self.totals[whole]).sum():
            return None
        level = extend_level(x, best, shift, seed, **options)
        if len(level.partition) > options.get("max_windows", np.inf):
            return None
        reason = (
            "The windows go on from the last run's, and no boundary has moved. The scores are those of when "
            f"they were chosen: {self.state['chosen']['reason']}"
        )
        return dataclasses.replace(self.search, levels=(level,), best=level, reason=reason)


def windows_state(x: Tensor, search: Search, extended: LastWindows | None) -> Facts | None:
    """What the next run needs to go on from these windows, if it can."""
    if (
        not (kind := _kind(x))
        or list(search.best.partitions) != [x.time_mode]
        or search.method == "icebreaker"
    ):
        return None
    chosen = extended.state["chosen"] if extended else {"entries": x.nnz, "reason": search.reason}
    return {"kind": kind, "first": _first_tick(x), "continued": extended is not None, "chosen": chosen}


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
        return not _has_grown(x, self.facts["lineage"]["entries"])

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
        if not axis.ordered
    }


def describe_changes(since: Facts) -> str:
    """The fact `since_last`, in words."""
    parts = [
        f"{what} {'components' if numbers[1:] else 'component'} {', '.join(map(str, numbers))}"
        for what in ("new", "gone", "drifted")
        if (numbers := since[what])
    ] or ["no component is new, has gone or has drifted"]
    parts += [
        f"{counted(it['count'], 'label')} of {short(dim)} {kind}"
        # A label may have been erased on request, so the report doesn't name it again.
        + (f" ({', '.join(it['first'][:3])})" if kind == "new" else "")
        for dim, kinds in since["labels"].items()
        for kind, it in kinds.items()
        if it["count"]
    ]
    return f"Since the last run: {'; '.join(parts)}."
