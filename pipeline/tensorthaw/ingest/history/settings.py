"""The settings that all events of one store must share."""

from typing import Any

from tensorthaw.ingest.inputs import options_digest
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.staging.survey import time_mode
from tensorthaw.resolution import Resolution
from tensorthaw.store.events.manifest import Manifest, Mode

_SHAPING = {"modes", "value", "timezone", "undirected", "self_loops", "min_count", "top"}


def shaping(options: EventOptions) -> dict[str, Any]:
    """The options that shape the tensor, as a manifest keeps them."""
    return options.model_dump(include=_SHAPING) | {
        "shared_labels": options.shared,
        "ordered": sorted(options.steps),
    }


def changed(stored: Manifest, options: EventOptions, strictly: bool) -> str | None:
    """In words, the first setting that differs from the store's.

    `strictly`, a resolution can't be left out, and all files must be read with the same options.
    """
    old, (*modes, time) = stored.settings or {}, stored.modes
    compared = [(name, value, old.get(name)) for name, value in shaping(options).items()]
    if options.timezone == time.timezone:  # a data frame may have brought its own
        compared = [each for each in compared if each[0] != "timezone"]
    compared += [(f"The step of {m.name}", options.steps.get(m.name) or m.step, m.step) for m in modes]
    for name, value, before in compared:
        if value != before:
            return f"{name} is {value!r}, but was {before!r}"
    if bool(options.time) == time.is_timeless:
        return f"time is {options.time or None}, but was {'not ' * time.is_timeless}set"
    if options.resolution:
        offsets = time.resolution is None or options.resolution.isdecimal()
        differs = _length(time_mode(options.resolution, options.timezone, offsets)) != _length(time)
    else:
        differs = strictly and stored.anchor is None and not time.is_timeless
    if differs:
        return f"resolution is {options.resolution!r}, but was {time.width!r}"
    read_with = {content.options for content in stored.contents.values() if content.part} - {None}
    if strictly and read_with and options_digest(options) not in read_with:
        return "A setting that chooses or reads the rows has changed"
    return None


def _length(time: Mode) -> float | None:
    return Resolution.parse(time.resolution).nanoseconds if time.resolution else time.step
