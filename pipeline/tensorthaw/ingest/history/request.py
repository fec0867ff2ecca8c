"""What an ingest is asked to do, and whether that suits the settings of the store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorthaw.errors import ConfigError
from tensorthaw.filesystem.location import Location, shown
from tensorthaw.ingest.inputs import Log, options_digest
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.staging.survey import time_mode
from tensorthaw.resolution import Resolution
from tensorthaw.store.events.manifest import Manifest, Mode, Origin, digest

_SHAPING = {"modes", "value", "timezone", "undirected", "self_loops", "min_count", "top"}


@dataclass(frozen=True)
class Feed:
    """A job's standing input: its paths and patterns, which start at `folder`."""

    patterns: Sequence[str]
    folder: str
    forced: bool = False
    """Whether to read every file again."""
    masks: Mapping[str, Any] = field(default_factory=dict)
    """What may be recorded of the options that come from the environment."""

    @property
    def origin(self) -> Origin:
        return Origin(folder=self.folder, input=digest(sorted(map(shown, self.patterns))))


@dataclass(frozen=True)
class Request:
    """What one ingest is asked to do."""

    logs: Sequence[Log]
    options: EventOptions
    feed: Feed | None = None
    anew: str | None = None
    """Why the store must be made anew, if it must."""
    damage: dict[str, str] = field(default_factory=dict)
    """By the key of each part that a damaged file of the store has spoilt, that file."""
    mending: bool = False
    """Whether any file of the store is damaged, so that what derives from its parts is made again."""

    keeps_later_rows: bool = False
    """Whether rows after `end` are stored and hidden, as their file may be gone by the time that it moves."""

    @property
    def forgets(self) -> bool:
        """Whether the store is to hold just these logs, even any that a correction had replaced."""
        return self.options.overwrite or not (self.feed or self.options.append)


def make_request(
    stored: Manifest | None, logs: list[Log], options: EventOptions, feed: Feed | None, store: Location
) -> Request:
    """What is asked of a store that may hold other events, or have other settings."""
    if stored is None:
        return Request(logs, options, feed)
    if stored.settings is None and not options.overwrite:
        way_out = (
            ", which takes no events. Choose another path"
            if options.append
            else ". Set overwrite to replace it"
        )
        raise ConfigError(f"{shown(store)} holds a saved tensor{way_out}.")
    if stored.settings is None or not (feed or options.append):
        return Request(logs, options, feed, anew="The ingest is no append")
    change = _changed_setting(stored, options, strictly=feed is not None and not options.append)
    if change and not feed:
        raise ConfigError(f"{change} in {shown(store)}. Append with the same.")
    return Request(logs, options, feed, anew=change)


def shaping_options(options: EventOptions) -> dict[str, Any]:
    """The options that shape the tensor, as a manifest keeps them."""
    return options.model_dump(include=_SHAPING) | {
        "shared_labels": options.shared,
        "ordered": sorted(options.steps),
    }


def _changed_setting(stored: Manifest, options: EventOptions, strictly: bool) -> str | None:
    """In words, the first setting that differs from the store's.

    `strictly`, a resolution can't be left out, and all files must be read with the same options.
    """
    old, (*modes, time) = stored.settings or {}, stored.modes
    compared = [(name, value, old.get(name)) for name, value in shaping_options(options).items()]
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
