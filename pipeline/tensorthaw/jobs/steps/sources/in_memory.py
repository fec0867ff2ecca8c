"""Inputs that only Python can give: a data frame of events, and a tensor that is open already."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pydantic import PrivateAttr

from tensorthaw.errors import ConfigError
from tensorthaw.ingest.events import ingest
from tensorthaw.ingest.inputs import list_logs, options_digest
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.readers.dispatch import frame_columns
from tensorthaw.jobs.step import Context, Outcome, Step
from tensorthaw.jobs.steps.sources import events
from tensorthaw.jobs.steps.sources.tensor import TensorInput
from tensorthaw.results.labels import label_type
from tensorthaw.store.events.manifest import Manifest, newest_whole
from tensorthaw.store.events.read import describe
from tensorthaw.tensor import Tensor


class _InMemory(Step):
    in_memory = True
    _data: Any = PrivateAttr()

    @classmethod
    def holding(cls, data: Any, like: Step) -> Self:
        """An input of `data`, with the settings of `like`."""
        step = cls.model_construct(like.model_fields_set, **dict(like))
        step._data = data
        return step

    def locate(self, base: Path) -> list[str]:
        return []

    def locate_new(self, base: Path, store: str) -> list[str]:
        return []


class FrameInput(_InMemory, events.EventsInput):
    def run(self, context: Context) -> Outcome:
        assert context.store
        store, (_, options) = context.store.path, self._logs_and_options(context)
        stored = newest_whole(store)
        if stored and stored.origin and not (options.overwrite or options.append):
            raise ConfigError(
                "The output holds the events of a job's files, which the data frame would replace. "
                "Choose another out, or set overwrite."
            )
        table = frame_columns(self._data, options.columns, "The data frame", options)
        if stored and (tail := _rows_after(table, stored, options)):
            table, options = tail, options.model_copy(update={"append": True})
        ingested = ingest(table if context.fit_only else _copied(table), store, options)
        described = describe(store)
        rows = {name: described[name] for name in events._ROWS}
        outcome = events._outcome(ingested, rows, ["a data frame"])
        types = {it.name: label_type(it.type) for it in table.schema if it.name in options.modes}
        # A frame that ends no later than the last is another try at it, and no new night.
        ends = [it.modes[-1].span.stop for it in (stored, newest_whole(store)) if it]
        afresh = not (options.append or ends[-1] > ends[0])
        return replace(outcome, facts=outcome.facts | {"label_types": types}, starts_afresh=afresh)


def _rows_after(table: pa.Table, stored: Manifest, options: EventOptions) -> pa.Table | None:
    """The rest of a table that begins with the frames that the store has taken in, if it does."""
    live = {key: stored.parts[it.part] for key, it in stored.contents.items() if it.part}
    if options.overwrite or {stored.contents[key].options for key in live} != {options_digest(options)}:
        return None
    for key in sorted(live, key=lambda key: live[key].number):
        count = live[key].rows.read
        if len(table) <= count or list_logs(_copied(table[:count]), options)[0].key != key:
            return None
        table = table[count:]
    return table


def _copied(table: pa.Table) -> pa.Table:
    """A frame is known by its bytes, and those of a slice may include its neighbours'."""
    return table.take(np.arange(len(table))).combine_chunks()


class ObjectInput(_InMemory, TensorInput):
    def run(self, context: Context) -> Outcome:
        return replace(super().run(context), starts_afresh=True)

    def open_raw(self, files: list[str]) -> Tensor:
        return self._data
