"""The usual job for some data: as `thaw` runs it, and as `init` writes it out."""

from __future__ import annotations

import os
import re
import textwrap
from pathlib import Path
from typing import Any

from tensorthaw.jobs.plain_yaml import to_yaml
from tensorthaw.jobs.steps import CP, EventsInput, TensorInput
from tensorthaw.jobs.steps.screening import TRAPS
from tensorthaw.jobs.steps.tensor_input import SPARSE_FILES
from tensorthaw.report.text import short, visible
from tensorthaw.store.location import absolute, is_url, shown

_TENSOR_FILES = (*SPARSE_FILES, ".npy", ".nc", ".nc3", ".nc4", ".cdf", ".netcdf", ".zarr")
_STORE_MARKS = ("zarr.json", ".zarray", ".zgroup")
_OFFERED = ("resolution", "value", "timezone", "time_format", "start", "end", "shared_labels", "self_loops")
_LISTED_COLUMNS = 60


def is_tensor(location: str) -> bool:
    """Whether that is a store or a tensor file, and not a log."""
    if shown(location).lower().rstrip("/").endswith(_TENSOR_FILES):
        return True
    return any(os.path.exists(os.path.join(location, mark)) for mark in _STORE_MARKS)


def has_order(source: TensorInput) -> bool:
    """Whether the tensor has a mode that windows could be made of."""
    files = source.locate(Path.cwd())
    return files[0].lower().endswith(SPARSE_FILES) or any(axis.ordered for axis in source.open(files).axes)


def usual_steps(of: str, levels: dict[str, Any] | None, model: dict[str, Any]) -> dict[str, Any]:
    """Granularity with the settings `levels`, unless those are None; CP with those of `model`; a report."""
    first = {} if levels is None else {"levels": {"use": "granularity", "of": of, **levels}}
    last = {"use": "cp", "of": "levels" if first else of, **model}
    return first | {"model": last, "report": {"use": "report", "of": "model"}}


def draft(location: str, home: Path | None, **options: Any) -> str:
    """A commented job for the data at `location`. Its path starts at the folder `home`, if that is known."""
    stem = re.sub(r"[^\w-]+", "_", os.path.basename(shown(location).rstrip("/")).split(".")[0]).strip("_-")
    name = stem[:40] if stem and stem.casefold() not in ("levels", "model", "report") else "data"
    path = shown(location) if is_url(location) else absolute(location)
    path = os.path.relpath(path, home) if home and not is_url(path) else path
    if is_tensor(location):
        source = TensorInput(tensor=location, variable=options.get("variable"))
        ordered, settings = has_order(source), [_line("tensor", path), *_lines(source.given("variable"))]
    else:
        reading = {key: value for key, value in options.items() if key != "variable"}
        ordered, settings = True, [_line("events", path), *_event_settings(location, reading)]
    steps = usual_steps(name, {"method": "auto"} if ordered else None, {"rank": "auto", "max_rank": 0})
    lines = [
        '# Check this job with "tensorthaw plan FILE", and run it with "tensorthaw run FILE".',
        "version: 1",
        f"{_line('output', f'out/{name}')}  # paths start at this file's folder",
        "seed: 0",
        f"params: {{max_rank: {CP.model_fields['max_rank'].default}}}  # --set params.max_rank=16",
        "inputs:",
        f"  {to_yaml(name, inline=True)}:",
        *(f"    {line}" for line in settings),
        "steps:",
        *["  # method: auto, changepoints, fixed or icebreaker"] * ordered,
        f"  # {', '.join(TRAPS)}: false on the first step leaves that trap in the data",
        "  # rank: a number, auto (by held-out cells) or autoten (by CORCONDIA)",
        *(f"  {line}".replace("max_rank: 0", 'max_rank: "${params.max_rank}"') for line in _lines(steps)),
    ]
    return "".join(f"{line}\n" for line in lines)


def _event_settings(location: str, reading: dict[str, Any]) -> list[str]:
    from tensorthaw.ingest.paths import expand
    from tensorthaw.jobs.columns import guess

    found = guess(expand(location)[0], **reading)
    listed = [f"{short(name)} ({count:,})" for name, count in found.labels.items()][:_LISTED_COLUMNS]
    columns = f"A guess. The columns, and their distinct values in {found.rows:,} rows: {', '.join(listed)}."
    time = found.time if len(found.time) > 1 else found.time[0]
    lines = [*_comment(columns), *_lines({"modes": found.modes, "time": time, **reading})]
    if found.doubt:
        lines += _comment(f"Unless later rows settle it, the job will stop, since {found.doubt}")
    if found.rounded:
        lines.append(f"resolution: {found.rounded}  # many of the times are rounded to this")
    for option in _OFFERED[bool(found.rounded) :]:
        field = EventsInput.model_fields[option]
        lines += _comment(f"{_line(option, field.default)}  # {field.description}", width=200)
    return lines


def _line(key: str, value: Any) -> str:
    return f"{key}: {to_yaml(value, inline=True)}"


def _lines(settings: dict[str, Any]) -> list[str]:
    return [_line(key, value) for key, value in settings.items()]


def _comment(text: str, width: int = 100) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(visible(text), width)]
