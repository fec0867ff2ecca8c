"""How a fit's data was read and checked, so that new events can be treated alike."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorthaw.axes import Axis, Calendar, Steps, Windows
from tensorthaw.errors import ConfigError
from tensorthaw.ingest.options import SERIES, EventOptions
from tensorthaw.preprocess.screening import Screen
from tensorthaw.redaction import Secrets
from tensorthaw.resolution import wall_clock
from tensorthaw.store.events import chunks
from tensorthaw.store.events.manifest import Manifest, Mode, Part, Rows, newest
from tensorthaw.store.events.segments import Segments
from tensorthaw.tensor import Tensor

_VARIABLE = re.compile(r"\$\{env\.(\w+)\}")


LabelWeights = tuple[str, str, np.ndarray, np.ndarray, float]
"""A transform's name, a mode, labels, their values' factors, and that of other labels. 0 leaves one out."""


def label_weights(x: Tensor) -> tuple[LabelWeights, ...]:
    """The selections and scalings of single modes that have made `x`. New time is not selected from."""
    if not x.preprocessing:
        return ()
    from tensorthaw.preprocess.lazy.scaling import Scale, Weights
    from tensorthaw.preprocess.lazy.selection import Select

    found: list[LabelWeights] = []
    timeless = {axis.name: axis for k, axis in enumerate(x.axes) if k != x.time_mode}
    for step in x.preprocessing:
        if isinstance(step, Select):
            kept = [timeless[mode] for mode, *_ in step.choices if mode in timeless]
            found += [(step.name, it.name, it[:], np.ones(len(it)), 0.0) for it in (*kept, *step.dropped)]
        elif isinstance(step, Scale | Weights) and [it.name in timeless for it in step.axes] == [True]:
            factors = step.operation(undo=False)(1.0, step.table)
            found.append((step.name, step.axes[0].name, step.axes[0][:], factors, float(np.median(factors))))
    return tuple(found)


@dataclass(frozen=True, eq=False)
class Intake:
    """Plain values, with no path, URL or value from the environment among them.

    `options` is the JSON of the ingest options, and `readings` says how doubtful cells such as 03/04/2024
    were settled. `names` has a mode, its ids and their names. The modes `shared` have one list of labels.
    `unpooled` has a mode and the labels that it doesn't pool, if its list also has another mode's. The
    next three are what the data checks did, and `weights` what a tensor's preprocessing did.
    """

    options: str = "{}"
    readings: tuple[tuple[str, str], ...] = ()
    names: tuple[tuple[str, np.ndarray, np.ndarray], ...] = ()
    shared: tuple[str, ...] = ()
    unpooled: tuple[tuple[str, np.ndarray], ...] = ()
    diagonal: tuple[str, ...] = ()
    floor: float | None = None
    trim_dates: bool = True
    weights: tuple[LabelWeights, ...] = ()

    @classmethod
    def of(
        cls, x: Tensor, options: dict[str, Any] | None, taken: Tensor, screen: Screen, trim_dates: bool
    ) -> Intake:
        """Of a job's input `x`, which was ingested with `options` if it is a log.

        `taken` is `x` with its long modes pooled, which then had `screen`.
        """
        store, manifest = manifest_of(x)
        stored = manifest.settings if manifest and manifest.settings else {}
        # The fit's own labels say what is pooled.
        settings = {name: it for name, it in stored.items() if name not in ("min_count", "top")}
        given = options or (manifest and manifest.options) or settings
        parts, tables = (manifest.parts.values(), manifest.names) if manifest else ((), {})
        readings = {
            (key, it) for part in parts for key, it in part.readings.items() if not key.endswith("day")
        }
        readings |= {("last day", "") for part in parts if "last day" in part.readings}
        names = [
            (mode.name, chunks.joined(store, table.ids), chunks.joined(store, table.names))
            for mode in (manifest.modes if manifest else ())
            if (table := tables.get(mode.labels or ""))
        ]
        shared = settings.get("shared_labels")
        return cls(
            json.dumps(given),
            tuple(sorted(readings)),
            tuple(names),
            tuple(shared or (taken.dims[k] for k in screen.aligned or ())),
            tuple(
                (taken.dims[k], taken.axes[k][:])
                for k in screen.aligned or ()
                if taken.axes[k].pool is not None
            ),
            tuple(taken.dims[k] for k in screen.diagonal or ()),
            screen.floor,
            trim_dates,
        )

    def event_options(self, axes: Sequence[Axis], time: Axis | None) -> EventOptions:
        """For logs of a fit with those modes. Without options of its own, columns are named as the modes."""
        given: dict[str, Any] = json.loads(_VARIABLE.sub(_from_environment, self.options))
        timed = time or next((axis for axis in axes if axis.name == "time"), None)
        given.setdefault("modes", [axis.name for axis in axes if axis is not timed] or [SERIES])
        given.setdefault("time", [timed.name] if timed else [])
        return EventOptions.of(**given)

    def secrets(self) -> Secrets:
        """The values of the environment's variables that the options name."""
        secrets = Secrets()
        for variable in _VARIABLE.finditer(self.options):
            secrets.add(os.environ.get(variable[1], ""), variable[0])
        return secrets

    def like(self, options: EventOptions, axes: Sequence[Axis], time: Axis | None) -> Manifest:
        """A store with no events, whose modes and readings are the fitted data's."""
        by_name = {axis.name: axis.base if isinstance(axis, Windows) else axis for axis in axes}
        modes = [
            Mode(name=name, step=options.steps[name] or getattr(by_name.get(name), "step", 1))
            if name in options.steps
            else Mode(name=name, labels=options.shared[0] if name in options.shared else name)
            for name in options.modes
        ]
        time = time or by_name.get("time")
        readings = [it for it in self.readings if it[0] != "last day"]
        if isinstance(time, Calendar) and len(readings) < len(self.readings):
            # Times that lack their year are dated next to the fit's last ones.
            day = wall_clock(time.take(np.array([len(time) - 1])), time.timezone).astype("M8[D]")[0]
            readings.append(("last day", str(day)))
        parts = {
            str(k): Part(number=k, rows=Rows(), extent={}, rejected=None, readings={key: it}, tallies={})
            for k, (key, it) in enumerate(readings)
        }
        return Manifest(generation=0, modes=[*modes, _time_mode(time)], labels={}, segments=[], parts=parts)


def _from_environment(variable: re.Match[str]) -> str:
    """As the inside of a string of JSON."""
    if not (value := os.environ.get(variable[1])):
        raise ConfigError(
            f"The fit's job took a setting from the environment variable {variable[1]}, whose value the fit "
            "doesn't keep. Set it, to read new events alike."
        )
    return json.dumps(value)[1:-1]


def _time_mode(time: Axis | None) -> Mode:
    if time is None:
        return Mode(name="time")
    if isinstance(time, Calendar):
        return Mode(name="time", resolution=str(time.resolution), timezone=time.timezone)
    if time.has_dates:
        return Mode(name="time", resolution="1s")
    return Mode(name="time", step=time.step if isinstance(time, Steps) else 1)


def manifest_of(x: Tensor) -> tuple[str, Manifest | None]:
    """The event store that `x` was opened from and its manifest, if there is one."""
    source = x.source
    while hasattr(source, "base"):  # a selection, or a log without time, which hides a mode
        source = source.base
    return (source.store, newest(source.store)) if isinstance(source, Segments) else ("", None)
