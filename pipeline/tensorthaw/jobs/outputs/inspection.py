"""What a path holds: a store, a tensor file or a job's output."""

from __future__ import annotations

from typing import Any

from tensorthaw.errors import ConfigError, DataError
from tensorthaw.filesystem.location import shown
from tensorthaw.formatting import number
from tensorthaw.ingest.arrays import open_tensor
from tensorthaw.jobs.outputs import stores
from tensorthaw.jobs.outputs.output import RESULTS, SUMMARY, Output
from tensorthaw.jobs.record import plain
from tensorthaw.jobs.steps.sources.events import about
from tensorthaw.source import Source
from tensorthaw.store.events.read import describe, is_event_store


def inspect(*paths: str, verify: bool = False, **options: Any) -> dict[str, Any]:
    """Facts in JSON's types, with lines for people under "text". `verify` reads it all to find damage.

    Several paths are the files of one tensor, and `options` are those of `open_tensor`.
    """
    path, *more = paths
    if not more and _is_output(path):
        return _output(Output(path), verify)
    x = open_tensor(list(paths) if more else path, **options)
    has_events = not more and not path.startswith("package://") and is_event_store(path)
    stored = describe(path, verify) if has_events else {}
    facts, lines, _ = about(x)
    if stored:
        rows = ", ".join(f"{stored[f'rows_{kind}']:,} {kind}" for kind in ("read", "rejected", "filtered"))
        lines.append(f"It is generation {stored['generation']} of an event store. Its rows: {rows}.")
    elif x.source.chunks:
        lines.append(f"Its chunks are {' x '.join(map(number, x.source.chunks))}.")
    if verify:
        # The base class's pass reads every block, where a store would answer from its own statistics.
        values = Source.summary(x.source)
        facts |= {"nnz": values.nnz, "sum": values.total, "missing": values.missing}
        lines.append(
            f"All of it can be read: the sum is {number(values.total)}, with {values.missing:,} missing."
        )
    return plain({"kind": "tensor"} | facts | stored | {"verified": verify, "text": lines})


def _is_output(path: str) -> bool:
    try:
        output = Output(path)
        return output.owns(SUMMARY) or bool(output.folder.names(RESULTS))
    except (ConfigError, DataError):  # opening it as a tensor will tell if anything is wrong
        return False


def _output(output: Output, verify: bool) -> dict[str, Any]:
    if (summary := output.summary()) is None and output.owns(SUMMARY):
        raise DataError(f"{shown(output.path(SUMMARY))} is damaged. Run the job again.")
    lines = [] if summary else ["No results are published."]
    summary = summary or {"results": {}}
    lines += [line for facts in summary["results"].values() for line in facts["text"]]
    ahead = stores.ahead(output)
    if verify:
        _verify(output, list(summary["results"]), ahead)
        lines.append("Every file is there, at its recorded size.")
    lines += map(stores.describe_ahead, ahead)
    if outdated := summary.get("outdated"):
        lines.append(stores.describe_outdated(outdated))
    return summary | {"kind": "output", "verified": verify, "ahead": ahead, "text": lines}


def _verify(output: Output, published: list[str], ahead: list[str]) -> None:
    paths = {output.path(name, store) for name in ahead for store in output.stores(name)}
    for name in published:
        record = output.published(name)
        if not record or output.damage(record) or not output.shows(record):
            raise DataError(f"{shown(output.path(name))} has a missing or altered file. Run the job again.")
        if damage := stores.damage(output, record):
            raise DataError(f"{shown(output.path(name))}: {damage} is missing or altered. Run the job again.")
        if record.store:
            paths.add(output.path(name, record.store))
    for path in sorted(paths):
        inspect(path, verify=True)
