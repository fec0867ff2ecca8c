"""Making results the last good ones, and removing them again.

Once the whole job has succeeded, results are copied to the folders that bear their steps' names. Then one
write of summary.json commits them: it names the results, and those that it replaces are deleted only
afterwards. So at any moment the summary and what it names are one whole run, and nothing relies on renaming.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorthaw.jobs.folder import Content
from tensorthaw.jobs.lock import LOCKS
from tensorthaw.jobs.output import JOURNALS, PAGE, RESULTS, RUNS, STORES, SUMMARY, Output
from tensorthaw.jobs.record import FORMAT, RECORD, Record, plain, to_json
from tensorthaw.store.location import shown


def publish(
    output: Output, records: list[Record], pages: Mapping[str, Record], facts: dict[str, Any]
) -> dict[str, Any]:
    """Make those results the last good ones, and return the summary. Their `pages` also go to the top."""
    output.check([record.name for record in records], [SUMMARY, *pages])
    due = [record for record in records if not output.shows(record)]
    changes: dict[str, Content] = {}
    marks: dict[str, Content] = {}
    for record in due:
        mark, files = _copying(output, record)
        marks |= mark
        changes |= files
    for page, record in pages.items():
        if output.folder.get(page) != (content := output.folder.get(f"{output.key(record)}/{page}")):
            changes[page] = content
    if due and not pages and output.owns(PAGE):
        changes[PAGE] = None  # it would describe results that are gone
    summary = plain(
        {"generator": "tensorthaw", "format": FORMAT, "output": shown(output.root)}
        | facts
        | {"folders": {record.name: output.key(record) for record in records}}
        | {"results": {record.name: record.facts for record in records}}
    )
    output.lock.check()
    output.folder.change([*marks.items(), *changes.items(), (SUMMARY, f"{to_json(summary)}\n".encode())])
    for record in records:
        output.keep_only(record.name, record)
        for store in output.stores(record.name) - {record.store}:
            output.drop(record.name, store)
    for record in due:
        output.folder.prune(record.name)
    return summary


def clean(output: Output) -> list[str]:
    """Remove all that we wrote, and list it."""
    if not output.folder.kinds():
        return []
    with output.locked():
        removed = [name for name in (SUMMARY, PAGE) if output.owns(name)]
        output.folder.change([(name, None) for name in removed])
        for name in sorted({*output.folder.kinds(), *output.folder.names(STORES)}):
            copy, stores = output.copy(name), output.stores(name)
            if not copy and not stores:
                continue
            for store in stores:
                output.drop(name, store)
            files = output.files(name).keys() - {RECORD}
            ours = files & (copy.files.keys() if copy else set())
            # Without a mark, the next run would find a stranger's folder.
            mark = [(f"{name}/{RECORD}", Record(name).encode() if files - ours else None)] * bool(copy)
            output.folder.change([*((f"{name}/{file}", None) for file in ours), *mark])
            output.folder.prune(name)
            removed += [name] * bool(ours or stores or (copy and copy.id))
        output.folder.remove([RESULTS, JOURNALS, RUNS, f"{LOCKS}/drafts"])
    return removed


def _copying(output: Output, record: Record) -> tuple[dict[str, Content], dict[str, Content]]:
    """The changes that copy a result to its step's folder, after those that announce it."""
    name, source = record.name, output.fetch(record)
    copy, present = output.copy(name), output.files(name).keys() - {RECORD}
    old = copy.files if copy else {}
    strangers = present - old.keys()
    for file in strangers:
        if any(Path(file).is_relative_to(it) or Path(it).is_relative_to(file) for it in record.files):
            raise output.in_the_way(name, file)
    if output.folder.local and not strangers and not output.stores(name):
        return {}, {name: source}
    files: dict[str, Content] = dict.fromkeys(present - strangers)
    files |= {file: source / file for file in [*record.files, RECORD]}
    mark = Record(name, files=old | record.files).encode()
    marks: dict[str, Content] = {f"{name}/{RECORD}": mark} if len(files) > 1 else {}
    return marks, {f"{name}/{file}": content for file, content in files.items()}
