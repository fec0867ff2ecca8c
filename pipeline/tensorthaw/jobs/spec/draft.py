"""The usual job for some data: as `thaw` runs it, and as `init` writes it out."""

from __future__ import annotations

import glob
import os
import re
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorthaw.filesystem.location import absolute, is_url, shown
from tensorthaw.formatting import short, visible
from tensorthaw.ingest.options import SPARSE_FILES
from tensorthaw.jobs.plain_yaml import to_yaml
from tensorthaw.jobs.steps import EventsInput, TensorInput
from tensorthaw.jobs.steps.screening import TRAPS
from tensorthaw.jobs.steps.sources.tensor import TENSOR_OPTIONS

if TYPE_CHECKING:
    from tensorthaw.ingest.guessing.proposal import Guess

_OFFERED = ("resolution", "value", "timezone", "time_format", "start", "end", "shared_labels", "self_loops")
_LISTED_COLUMNS = 60


def is_tensor(location: str) -> bool:
    """Whether that holds a tensor, and not logs."""
    from tensorthaw.ingest.arrays.locations import holds_tensor

    return holds_tensor(location)


def usual_steps(of: str, levels: dict[str, Any] | None, model: dict[str, Any]) -> dict[str, Any]:
    """Granularity with the settings `levels`, unless those are None; CP with those of `model`; a report."""
    first = {} if levels is None else {"levels": {"use": "granularity", "of": of, **levels}}
    last = {"use": "cp", "of": "levels" if first else of, **model}
    return first | {"model": last, "report": {"use": "report", "of": "model"}}


def draft(location: str | list[str], home: Path | None, **options: Any) -> str:
    """A commented job for the data at `location`. Its paths start at the folder `home`, if that is known.

    `options` are settings of the input, which are then not guessed.
    """
    locations = [location] if isinstance(location, str) else location
    folders = [part for part in shown(locations[0]).split("/") if part and not glob.has_magic(part)]
    stem = re.sub(r"[^\w-]+", "_", "".join(folders[-1:]).split(".")[0]).strip("_-")
    name = stem[:40] if stem and stem.casefold() not in ("levels", "model", "report") else "data"
    paths = [_written(each, home, f"INPUT_URL{at or ''}") for at, each in enumerate(locations)]
    path = paths if paths[1:] else paths[0]
    if is_tensor(locations[0]) or options.keys() & set(TENSOR_OPTIONS):
        ordered = _has_time(TensorInput(tensor=location, **options))
        settings = _lines({"tensor": path, **options})
    else:
        from tensorthaw.ingest.guessing.proposal import guess

        found = guess(location, **options)
        ordered, settings = "time" in found.settings, [_line("events", path), *_event_settings(found, home)]
    if any("${env." in line for line in settings):
        settings[:0] = _comment(
            "A URL's password and query stay out of this file: set the variable to the URL."
        )
    steps = usual_steps(name, {"method": "auto"} if ordered else None, {"rank": "auto", "max_rank": 0})
    lines = [
        '# Check this job with "tensorthaw plan FILE", and run it with "tensorthaw run FILE".',
        "version: 1",
        f"{_line('output', f'out/{name}')}  # paths start at this file's folder",
        "seed: 0",
        "params: {max_rank: null}  # --set params.max_rank=16",
        "inputs:",
        f"  {to_yaml(name, inline=True)}:",
        *(f"    {line}" for line in settings),
        "steps:",
        *["  # method: auto, changepoints, fixed or icebreaker"] * ordered,
        *["  # cycle, width, min_width, max_windows and gaps shape the windows"] * ordered,
        f"  # {', '.join(TRAPS)}: false on the first step leaves that trap in the data",
        "  # rank: a number, auto (by held-out data) or autoten (by CORCONDIA)",
        *(f"  {line}".replace("max_rank: 0", 'max_rank: "${params.max_rank}"') for line in _lines(steps)),
    ]
    return "".join(f"{line}\n" for line in lines)


def _written(location: str, home: Path | None, variable: str) -> str:
    """A URL that may hold a secret is left to the environment."""
    if is_url(location):
        return location if shown(location) == location else f"${{env.{variable}}}"
    return os.path.relpath(absolute(location), home) if home else absolute(location)


def _has_time(source: TensorInput) -> bool:
    """A .tns file's modes have no labels to tell by, and to open it would be to read it."""
    from tensorthaw.axes import time_mode

    files = source.locate(Path.cwd())
    return not files[0].lower().endswith(SPARSE_FILES) and time_mode(source.open(files).axes) is not None


def _event_settings(found: Guess, home: Path | None) -> list[str]:
    settings = dict(found.settings)
    if "names" in settings:
        tables = {
            mode: {"table": at} if isinstance(at, str) else at for mode, at in settings["names"].items()
        }
        settings["names"] = {
            mode: at | {"table": _written(at["table"], home, "NAMES_URL")} for mode, at in tables.items()
        }
    listed = [f"{short(name)} ({count:,})" for name, count in found.labels.items()][:_LISTED_COLUMNS]
    columns = f"A guess. The columns, and their distinct values in {found.rows:,} rows: {', '.join(listed)}."
    lines = _comment(columns)
    for key, value in settings.items():
        lines.append(_line(key, value) + (f"  # {found.reasons[key]}" if key in found.reasons else ""))
    if found.doubt:
        lines += _comment(
            f"init can't tell how to read the times. Unless later rows do, the job stops: {found.doubt}"
        )
    for option in (option for option in _OFFERED if option not in found.settings):
        field = EventsInput.model_fields[option]
        lines += _comment(f"{_line(option, field.default)}  # {field.description}", width=200)
    return lines


def _line(key: str, value: Any) -> str:
    text = to_yaml(value, inline=True)
    return f"{key}: {{{text}}}" if isinstance(value, dict) and text[0] != "{" else f"{key}: {text}"


def _lines(settings: dict[str, Any]) -> list[str]:
    return [_line(key, value) for key, value in settings.items()]


def _comment(text: str, width: int = 100) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(visible(text), width)]
