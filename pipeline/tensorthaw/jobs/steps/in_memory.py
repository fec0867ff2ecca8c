"""Inputs that only Python can give: a data frame of events, and a tensor that is open already."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Self

from pydantic import PrivateAttr

from tensorthaw.errors import ConfigError
from tensorthaw.ingest.events import ingest
from tensorthaw.ingest.readers.dispatch import frame_columns
from tensorthaw.jobs.step import Context, Outcome, Step
from tensorthaw.jobs.steps import inputs
from tensorthaw.jobs.steps.tensor_input import TensorInput
from tensorthaw.results.labels import label_type
from tensorthaw.store.events.manifest import newest_whole
from tensorthaw.tensor import Tensor


class _InMemory(Step):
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


class FrameInput(_InMemory, inputs.EventsInput):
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
        ingested = ingest(table, store, options)
        rows = {name: getattr(ingested, name) for name in inputs._ROWS}
        outcome = inputs._outcome(ingested, rows, ["a data frame"])
        types = {it.name: label_type(it.type) for it in table.schema if it.name in options.modes}
        return Outcome(outcome.facts | {"label_types": types}, outcome.section, outcome.changes)


class ObjectInput(_InMemory, TensorInput):
    def open_raw(self, files: list[str]) -> Tensor:
        return self._data
