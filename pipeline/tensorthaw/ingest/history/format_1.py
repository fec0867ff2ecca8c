"""Recognising the files of a store of format 1, which kept only a digest of each one's bytes as stored."""

from __future__ import annotations

import hashlib
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from tensorthaw.filesystem.location import details
from tensorthaw.ingest.build.numbering import stored_labels
from tensorthaw.ingest.history.matching.samples import RowSample, evenly_spaced, row_hashes
from tensorthaw.ingest.inputs import Log
from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.readers.columns import HEAD_ROWS
from tensorthaw.ingest.readers.opening import opened, unpacked
from tensorthaw.ingest.staging import pieces
from tensorthaw.resolution import Resolution
from tensorthaw.store.events.entries import Entries, read_entries
from tensorthaw.store.events.manifest import Content, Manifest, Mode, Part, digest

_CHOOSING_ROWS = {"time", "time_format", "decimal", "encoding", "sheet", "where"}
_CUT_LINES = 3
_LONGEST_CUT = 2**12


def contents(manifest: Manifest) -> dict[str, Content]:
    names = {each.digest: name for name, each in reversed(manifest.inputs.items())}
    return {key: Content(name=names[key], part=key) for key in manifest.parts}


def former_folder(names: Sequence[str], folder: str, logs: Sequence[Log]) -> str | None:
    """Where a job lay before its move to `folder`, going by a vanished file with a log's relative path."""
    if any(name.startswith(folder + os.sep) for name in names):
        return None
    for path in (log.name.removeprefix(folder) for log in logs if log.name.startswith(folder + os.sep)):
        if name := next((name for name in names if name.endswith(path)), None):
            return None if details(name) else name.removesuffix(path)
    return None


def unpacked_name(name: str) -> str | None:
    """An archive's digest says nothing of the file in it, which can only be told by its name and its rows."""
    stem, _, ending = name.rpartition(".")
    return stem if ending in ("gz", "bz2", "xz", "zip") else None


def find_starts(
    logs: Sequence[Log], contents: Mapping[str, Content], manifest: Manifest, options: EventOptions
) -> dict[str, list[str]]:
    """By a log's key, the contents of format 1 that it has or starts with."""
    old = {key: each.name for key, each in contents.items() if each.options is None and each.part}
    chosen = [
        options.model_dump(include=_CHOOSING_ROWS | period, exclude_defaults=True)
        for period in ({"start", "end"}, set[str]())[: 1 + bool(options.start or options.end)]
    ]

    def among_old(*candidates: object) -> list[str]:
        return [key for each in candidates for some in chosen if (key := digest([each, some])) in old]

    found: dict[str, list[str]] = {}
    for log in logs if old else ():
        stored = _stored_ranges(log) if log.is_file and log.size != log.length else None
        matches = among_old(list(log.ranges), stored) if log.is_file else among_old(log.ranges[0])
        found[log.key] = list(dict.fromkeys([*found.get(log.key, ()), *matches]))
    unmatched = old.keys() - {key for keys in found.values() for key in keys}
    for log in logs if unmatched else ():
        # After the first append, only a file's own and rotated names are worth a search.
        likely = [key for key in unmatched if manifest.format == 1 or log.name.startswith(old[key])]
        if likely and log.is_file and log.resume and not found[log.key]:
            counts = [manifest.parts[key].rows.read for key in likely]
            found[log.key] = [key for ranges in _likely_prefixes(log, counts) for key in among_old(ranges)]
    return found


def _stored_ranges(log: Log) -> list[str]:
    with opened(log.source) as file:
        return [hashlib.sha256(data).hexdigest() for data in iter(partial(file.read, pieces.RANGE), b"")]


def _likely_prefixes(log: Log, counts: Sequence[int]) -> Iterator[list[str]]:
    """The digests of the ranges of the prefixes that may have had so many rows.

    Titles, blank lines and quoted line ends make lines more than rows. A prefix may have ended mid-line.
    """
    total = log.resume[1] + 1 if log.resume else 0
    ending, cut = np.zeros(total + 1, bool), np.zeros(total + 1, bool)
    for count in counts:
        ending[count : count + HEAD_ROWS + count // 20] = cut[count : count + _CUT_LINES] = True
    ranges, content, filled = list[str](), hashlib.sha256(), 0
    with unpacked(log.source) as file:
        lines = io.TextIOWrapper(file, "latin-1", newline="")
        for number, text in zip(range(1, len(np.trim_zeros(ending, "b"))), lines, strict=False):
            line = text.encode("latin-1")
            steps = (
                [line[at : at + 1] for at in range(len(line))]
                if cut[number] and len(line) < _LONGEST_CUT
                else [line]
            )
            for step in steps:
                while filled + len(step) > pieces.RANGE:
                    content.update(step[: pieces.RANGE - filled])
                    ranges.append(content.hexdigest())
                    step, content, filled = step[pieces.RANGE - filled :], hashlib.sha256(), 0
                content.update(step)
                filled += len(step)
                if ending[number]:
                    yield [*ranges, content.hexdigest()]


def slice_seconds(time: Mode) -> int:
    """About how long a slice is, and at least a second."""
    seconds = Resolution.parse(time.resolution).nanoseconds // 10**9 if time.resolution else time.step
    return max(int(seconds or 1), 1)


def cell_sample(store: str, manifest: Manifest, part: Part) -> RowSample | None:
    """A sample of a part's cells, in place of one of its rows. Its times count `slice_seconds` a tick."""
    labels = {name: stored_labels(store, some) for name, some in manifest.labels.items()}
    samples = []
    for segment in manifest.segments:
        if segment.holds(part):
            entries = Entries.join(read_entries(store, segment, segment.first, segment.last + 1))
            if len(entries := entries[entries.parts == part.number]):
                picked = evenly_spaced(len(entries))
                *coords, ticks = entries[picked].coords
                columns = zip(manifest.modes, coords, strict=False)
                hashes = row_hashes(
                    len(picked), [(labels[m.labels], c) for m, c in columns if m.labels is not None]
                )
                times = ticks.astype(np.int64) * slice_seconds(manifest.modes[-1])
                samples.append(RowSample(len(entries), int(times[0]), int(times[-1]), picked, times, hashes))
    return RowSample.joined(samples)
