"""The settings of a log's input, as far as a sample of its rows tells them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorthaw.errors import DataError
from tensorthaw.filesystem.location import shown
from tensorthaw.ingest.guessing.first_rows import SampledColumn, sample
from tensorthaw.ingest.guessing.mode_columns import likely_modes, link_settings
from tensorthaw.ingest.guessing.time_columns import TimeGuess, is_clock, time_guesses
from tensorthaw.ingest.paths import Paths, expand
from tensorthaw.ingest.readers.opening import quoted
from tensorthaw.options import as_list

_LISTED_COLUMNS = 30
_VALUE_NAMES = ("n", "count", "counts", "value")
_READING = ("encoding", "sheet", "format", "pattern", "separator")
_REASONS = {
    "resolution": "many of the times are rounded to this",
    "shared_labels": "the two columns name the same things",
    "undirected": "each link has its lower id first",
    "value": "a row seems to stand for this much",
}


@dataclass(frozen=True)
class Guess:
    settings: dict[str, Any]
    reasons: dict[str, str]
    """For the settings that need one."""
    labels: dict[str, int]
    """The number of distinct values in each column of the sample, which has `rows` rows."""
    rows: int
    doubt: str | None
    """Why the times may be read in more than one way."""


def guess(paths: Paths, **given: Any) -> Guess:
    """The options of `EventOptions` that are `given` are kept, and used to read the sample."""
    files = expand(paths)
    columns = sample(files, **{option: given[option] for option in _READING if option in given})
    try:
        settings, doubt = _guess_settings(columns, given)
    except _UndecidedError as undecided:
        what, way_out = undecided.args
        listed = ", ".join(quoted(column.name) for column in columns[:_LISTED_COLUMNS])
        listed += ", ..." if columns[_LISTED_COLUMNS:] else ""
        shared = " A column that only some files have, by that name, needs aliases." if files[1:] else ""
        raise DataError(
            f"{shown(files[0])}: init can't tell {what}. {way_out} The columns are {listed}.{shared}"
        ) from None
    reasons = {option: _REASONS[option] for option in settings.keys() - given.keys() if option in _REASONS}
    labels = {column.name: column.distinct for column in columns}
    return Guess(settings | given, reasons, labels, len(columns[0].cells), doubt)


class _UndecidedError(Exception):
    """With what can't be told, and the way out."""


def _guess_settings(columns: list[SampledColumn], given: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    times = time_guesses(columns, given.get("time_format"))
    time = _chosen_time(times, given)
    taken = {column.name for each in times for column in each.columns if each.is_calendar or each is time}
    taken |= {*as_list(given.get("time", [])), given.get("value", "")}
    rest = [column for column in columns if column.name not in taken and not is_clock(column)]
    values = [column for column in rest if column.name.lower() in _VALUE_NAMES and column.numeric][:1]
    settings: dict[str, Any] = {"modes": given.get("modes")}
    if "modes" not in given:
        rest = [column for column in rest if column not in values]
        modes = likely_modes(rest)
        if time and time.is_regular and _are_readings(rest, modes):
            if not values and "value" not in given:
                raise _UndecidedError(
                    "which columns are modes",
                    "With one row at each step of time, it seems to hold readings and not events. Name one "
                    "column with --value, or reshape it to a row for each time and column.",
                )
            modes = []
        settings["modes"] = [column.name for column in modes]
        if not given.keys() & {"shared_labels", "undirected", "ordered"}:
            settings |= link_settings(modes)
    if time:
        names = [column.name for column in time.columns]
        settings["time"] = names if names[1:] else names[0]
        settings |= {"resolution": time.rounded} if time.rounded else {}
    if values and values[0].name not in as_list(settings["modes"]):
        settings["value"] = values[0].name
    return settings, time.doubt if time else None


def _chosen_time(times: list[TimeGuess], given: dict[str, Any]) -> TimeGuess | None:
    if "time" in given:
        names = as_list(given["time"])
        return next((each for each in times if [column.name for column in each.columns] == names), None)
    modes = as_list(given.get("modes", []))
    times = [each for each in times if not any(column.name in modes for column in each.columns)]
    if not times:
        if modes[1:]:
            return None
        way_out = "Name it with --time or, if the log has none, name two columns with --modes."
        raise _UndecidedError("which column is the time", way_out)
    if times[1:] and not times[0].is_spelled and times[0].columns[0].nameless and times[1].is_calendar:
        either = " or ".join(quoted(each.columns[0].name) for each in times[:2])
        raise _UndecidedError(f"whether {either} is the time", "Name it with --time.")
    return times[0]


def _are_readings(columns: Sequence[SampledColumn], modes: Sequence[SampledColumn]) -> bool:
    """Whether the columns are quantities, of which some only happen to take few values."""
    count = sum(column.numeric for column in columns)
    return all(column.numeric for column in modes) and count > (2 if modes else 0)
