"""After the first pass: the labels, segments and parts of the next generation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tensorthaw.configuration import limits
from tensorthaw.filesystem.location import is_private
from tensorthaw.ingest.build import numbering, rare, shuffle
from tensorthaw.ingest.build.coding import Coder, Staged
from tensorthaw.ingest.history.period import PeriodFilter
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.staging.blobs import Blob
from tensorthaw.ingest.staging.reading import Reading
from tensorthaw.ingest.staging.rejected import write_rejected
from tensorthaw.ingest.staging.survey import Survey
from tensorthaw.store import tasks
from tensorthaw.store.events import chunks
from tensorthaw.store.events.compaction import Plan
from tensorthaw.store.events.entries import read_columns
from tensorthaw.store.events.manifest import Array, Manifest, Mode, Part
from tensorthaw.store.events.writer import Writer

T = TypeVar("T")


class Generation:
    """Making one writes what a survey has read, and takes out of `base` what is not `kept` of its parts.

    `pruning` says that some labels may have lost their last event.
    """

    def __init__(
        self,
        survey: Survey,
        options: EventOptions,
        base: Manifest | None,
        kept: dict[str, Part],
        writer: Writer,
        pruning: bool,
    ) -> None:
        self._readings, self._options, self._writer = survey.readings, options, writer
        self._modes = survey.modes()
        self._here = self._is_small(sum(reading.rows.read for reading in survey.readings))
        old = base.parts if base else {}
        first = max((part.number + 1 for part in old.values()), default=0)

        found = {
            name: self._labels_in(name, *survey.readings)
            for m in self._modes
            if (name := m.labels) is not None
        }
        stored = dict(base.labels) if base else {}
        stored |= {name: numbering.respell(stored[name], writer) for name in survey.respelled & stored.keys()}
        self.labels, self._places = numbering.number(found, stored, writer, self._here)
        coder = Coder(
            options, survey.unit, self._modes, {name: len(each) for name, each in self.labels.items()}
        )
        runs = [
            Staged(first + k, run, {mode: self._places[blob] for mode, blob in run.labels.items()})
            for k, reading in enumerate(survey.readings)
            for run in reading.runs
        ]
        dropped = {}
        for key, part in old.items():
            if part.extent and (left := kept[key].extent if key in kept else {}) != part.extent:
                start, last = part.extent["time"]
                dropped[part.number] = left["time"][1] + 1 if left else start, last
        plan = Plan.of(base.segments if base else [], [coder.sample(each.run) for each in runs], dropped)
        self.segments = plan.kept + shuffle.write(plan, runs, coder, writer, self._is_small(plan.entries))

        self._rules = {name: rule for name in self.labels if (rule := options.pooling(name))}
        window = PeriodFilter.of(self._modes[-1], options)
        parts, moved = kept | self._new_parts(coder, first), bool(base and base.period != window.period)
        changed = {key: part for key, part in parts.items() if moved or part is not old.get(key)}
        changed = window.apply(writer.store, self.segments, changed)
        self.parts = dict(sorted((parts | changed).items()))
        self._hiding = any(part.hidden for part in changed.values())
        self._shown = [part for part in self.parts.values() if part.events]
        jobs = [
            (self.labels[name], [part.tallies[name] for part in self._shown], rule)
            for name, rule in self._rules.items()
        ]
        self.choices = dict(zip(self._rules, self._run(rare.choose, jobs, "labels"), strict=True))
        self._in_use = self._labels_in_use(base, window, pruning or moved or self._hiding)
        self.modes = [self._sized(mode) for mode in self._modes] if self._shown else []

    def _is_small(self, entries: float) -> bool:
        return is_private(self._writer.store) or entries <= limits().segment_entries

    def _run(self, function: Callable[..., T], jobs: Sequence[Any], label: str) -> list[T]:
        return tasks.run(function, jobs, self._writer, label=label, here=self._here)

    def _labels_in(self, name: str, *readings: Reading) -> list[Blob]:
        modes = [mode.name for mode in self._modes if mode.labels == name]
        return [run.labels[mode] for reading in readings for run in reading.runs for mode in modes]

    def _new_parts(self, coder: Coder, first: int) -> dict[str, Part]:
        faulty = [(reading.log.name, reading.faults) for reading in self._readings if reading.faults]
        rejected = iter(self._run(write_rejected, faulty, "rejected"))
        counted = [
            (self.labels[name], [(blob, self._places[blob]) for blob in self._labels_in(name, each)])
            for each in self._readings
            for name in self._rules
        ]
        tallies = iter(self._run(rare.tally, counted, "labels"))
        return {
            reading.log.digest: Part(
                number=number,
                rows=reading.rows,
                extent=coder.extent(reading.runs) if reading.runs else {},
                rejected=next(rejected) if reading.faults else None,
                readings=reading.certain,
                tallies={name: next(tallies) for name in self._rules},
            )
            for number, reading in enumerate(self._readings, first)
        }

    def _labels_in_use(self, base: Manifest | None, window: PeriodFilter, pruning: bool) -> dict[str, Array]:
        """For each set that has labels without events and pools none, the places of the other labels."""
        store, used, modes = self._writer.store, {}, base.modes if base else self._modes
        for name, mode in {mode.labels: mode for mode in modes if mode.labels is not None}.items():
            if name not in self._rules and (pruning or mode.common):
                used[name] = np.zeros(len(self.labels[name]), bool)
                if mode.common and not pruning:
                    used[name][chunks.joined(store, mode.common)] = True
                for blob in () if self._hiding else self._labels_in(name, *self._readings):
                    used[name][numbering.read_places(store, [self._places[blob]])[0]] = True
        for segment in reversed(self.segments) if pruning else ():
            if all(flags.all() for flags in used.values()):
                break
            for columns in read_columns(store, segment, *window.ticks):
                for mode, column in zip(self._modes, columns, strict=False):
                    if mode.labels in used:
                        used[mode.labels][column] = True
        return {
            name: self._writer.add_index("common", np.flatnonzero(flags))
            for name, flags in used.items()
            if flags.any() and not flags.all()
        }

    def _sized(self, mode: Mode) -> Mode:
        if mode.labels is None:
            extents = [(mode.name == "time" and part.shown) or part.extent[mode.name] for part in self._shown]
            first, last = min(first for first, _ in extents), max(last for _, last in extents)
            return mode.model_copy(update={"first": first, "size": last + 1 - first})
        size, choice = len(self.labels[mode.labels]), self.choices.get(mode.labels)
        common = choice.common if choice and choice.common.length < size else self._in_use.get(mode.labels)
        return mode.model_copy(
            update={"size": size, "common": common, "pooled": bool(choice and choice.rare)}
        )
