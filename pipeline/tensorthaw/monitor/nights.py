"""Windows and models that go on from the last run's, so that one night's results compare with the next."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tensorthaw.axes import Calendar
from tensorthaw.decompose.cp.fit import cp
from tensorthaw.formatting import counted, short
from tensorthaw.granularity.levels import Search
from tensorthaw.jobs.record import Record
from tensorthaw.model import CPModel
from tensorthaw.monitor.continuation import continued
from tensorthaw.monitor.tracking import Comparison, carried, label_changes, matched
from tensorthaw.partition import Partition
from tensorthaw.preprocess.values import ValueScale
from tensorthaw.report.levels import totals
from tensorthaw.results.models import read_model, read_windows
from tensorthaw.results.searches import read_search
from tensorthaw.tensor import Tensor

Facts = dict[str, Any]

_GROWTH = 0.25  # of the data since a choice was made, after which it is made again
_REVISED = 0.1  # of the sums in the old windows, past which the past itself is other data
_MISFIT = 0.01  # the rise of the loss an entry, past which the rank is chosen again
_BETTER = 0.005  # the share of the loss that a fresh fit must save to replace the continued one
_DRIFTED = 0.05
_LISTED = 10


def _facts(previous: Path | None) -> Facts:
    record = previous and Record.read(previous)
    return record.facts if record else {}


def _grown(x: Tensor, entries: int) -> bool:
    return abs(x.nnz - entries) > _GROWTH * entries


def timeline(x: Tensor, search: Search, previous: Path | None, fresh: bool) -> Facts | None:
    """What the next run needs to go on from these windows, if it can: they must be of an event log's time."""
    time = x.axes[-1]
    alone = list(search.best.partitions) == [x.ndim - 1]
    if not (x.sparse and alone and isinstance(time, Calendar)) or search.method == "icebreaker":
        return None
    chosen = {"entries": x.nnz, "reason": search.reason} if fresh else _facts(previous)["timeline"]["chosen"]
    return {"kind": _kind(x, time), "first": time.first, "continued": not fresh, "chosen": chosen}


def _kind(x: Tensor, time: Calendar) -> list[Any]:
    return [*x.dims, str(time.resolution), time.timezone]


def continued_search(x: Tensor, previous: Path | None, seed: int) -> Search | None:
    """The last run's windows carried on over `x`, or None if they must be searched for anew."""
    last, time = _facts(previous).get("timeline"), x.axes[-1]
    if not (previous and last and x.sparse and isinstance(time, Calendar)):
        return None
    if last["kind"] != _kind(x, time) or _grown(x, last["chosen"]["entries"]):
        return None
    search, shift = read_search(previous), last["first"] - time.first
    edges = search.best.partition.edges + shift
    whole = (edges[:-1] >= 0) & (edges[1:] <= len(time))
    if not whole.any():
        return None
    pieces = Partition(np.unique([0, len(time), *edges.clip(0, len(time))]))
    now = totals(x, x.ndim - 1, pieces)[0][pieces.window_of(edges[:-1][whole])]
    before = read_windows(previous / "windows", "total")[whole]
    if np.abs(now - before).sum() > _REVISED * np.abs(before).sum():
        return None
    level = continued(x, search.best, shift, seed)
    reason = (
        "The windows go on from the last run's, and no boundary has moved. The scores are those of when they "
        f"were chosen: {last['chosen']['reason']}"
    )
    return dataclasses.replace(search, levels=(level,), best=level, reason=reason)


@dataclass(frozen=True, eq=False)
class LastModel:
    """The CP step's last result, beside today's tensor. `steady` is false if its windows are new ones."""

    x: Tensor
    scale: ValueScale
    previous: Path | None
    steady: bool
    fitting: Facts

    @cached_property
    def facts(self) -> Facts:
        facts = _facts(self.previous)
        return facts if facts.get("lineage", {}).get("dims") == list(self.x.dims) else {}

    @cached_property
    def _old(self) -> CPModel | None:
        old = read_model(self.previous) if self.previous and self.facts.get("rank") else None
        return old if isinstance(old, CPModel) else None

    @property
    def options(self) -> Facts:
        options = {name: self.facts[name] for name in ("loss", "nonnegative", "transform", "rates")}
        return options | {"value_unit": self.facts.get("value_unit", 1.0 if self._poisson else None)}

    @property
    def _poisson(self) -> bool:
        return self.facts.get("loss") == "poisson"

    @cached_property
    def _old_scale(self) -> ValueScale | None:
        """The last run's, if today's is alike. A Poisson model saved with none is of plain counts."""
        last = self.facts.get("values", {"kind": "counts", "unit": 1.0} if self._poisson else None)
        if last is None:
            return None if self.scale.poisson else self.scale
        alike = last["kind"] == self.scale.kind and abs(self.scale.unit / last["unit"] - 1) <= _GROWTH
        return ValueScale(**last) if alike else None

    @property
    def steady_scale(self) -> ValueScale:
        """Today's scale. A typical amount moves a little every night, so that unit stays while near."""
        return self._old_scale if self._old_scale and self.scale.kind == "amounts" else self.scale

    @cached_property
    def _refitted(self) -> CPModel | None:
        if self._old is None or self._old_scale is None:
            return None
        if self.options["nonnegative"] is True and self.x.summary.minimum < 0:
            return None
        return cp(self.x, self._old.rank, init=carried(self._old, self.x), **self.options, **self.fitting)

    def continued(self) -> CPModel | None:
        """The last model fitted on to today's data, unless the rank and loss must be chosen again."""
        if not self.steady or self._old is None or _grown(self.x, self.facts["lineage"]["entries"]):
            return None
        model, loss = self._refitted, self.facts["lineage"]["loss"]  # None if it overflowed
        if model is None or loss is None or model.objective / self.x.nnz > (1 + _MISFIT) * loss:
            return None
        return model

    def preferred(self, fresh: CPModel, options: Facts) -> CPModel:
        """A fresh fit, or the last one carried on if it is as good: another optimum would look like news."""
        if self._old is None or self._old.rank != fresh.rank or options != self.options:
            return fresh
        model = self._refitted
        return model if model and model.objective <= (1 + _BETTER) * fresh.objective else fresh

    def compared(self, model: CPModel | None, continued: bool) -> tuple[CPModel | None, Facts, list[str]]:
        """The model with its components under their old numbers; the facts of that; and the same in words."""
        old, last = self._old, self.facts.get("lineage", {"highest": 0})
        change = Comparison((), old.numbers if old else (), {})
        if model and old:
            model, change = matched(model, old, last["highest"])
        elif model:
            change = Comparison(tuple(last["highest"] + number for number in model.numbers), (), {})
            model = model.reordered(range(model.rank), change.new)
        chosen = {"entries": self.x.nnz, "loss": model.objective / self.x.nnz if model else None}
        lineage = (last if continued else chosen) | {
            "dims": self.x.dims,
            "highest": max([last["highest"], *change.new]),
        }
        if not self.facts:
            return model, {"lineage": lineage, "since_last": None}, []
        since = {
            "continued": continued,
            "new": change.new,
            "gone": change.gone,
            "drifted": [number for number, drift in change.drift.items() if drift > _DRIFTED],
            "drift": [{"component": number, "drift": drift} for number, drift in change.drift.items()],
            "labels": _labels(old, model) if old and model else {},
        }
        return model, {"lineage": lineage, "since_last": since}, [_told(since)]


def _labels(old: CPModel, model: CPModel) -> Facts:
    """For each mode of labels, how many are new and how many have gone, with the first few of each."""
    return {
        axis.name: {
            kind: {"count": len(labels), "first": list(map(short, labels[:_LISTED]))}
            for kind, labels in zip(("new", "gone"), label_changes(old, model, mode), strict=True)
        }
        for mode, axis in enumerate(model.axes)
        if not axis.ordered
    }


def _told(since: Facts) -> str:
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
