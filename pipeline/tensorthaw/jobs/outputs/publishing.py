"""Making results the last good ones.

Once the whole job has succeeded, results are copied to the folders that bear their steps' names. Then one
write of summary.json commits them: it names the results, and those that it replaces are deleted only
afterwards. So at any moment the summary and what it names are one whole run, and nothing relies on renaming.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tensorthaw.filesystem.folder import Content
from tensorthaw.filesystem.location import shown
from tensorthaw.jobs.outputs import stores
from tensorthaw.jobs.outputs.output import FAILED, HELD, PAGE, SUMMARY, Output
from tensorthaw.jobs.outputs.owners import Owners
from tensorthaw.jobs.record import FORMAT, RECORD, Record, plain, to_json


def publish(
    output: Output,
    owners: Owners,
    records: list[Record],
    pages: Mapping[str, Record],
    facts: dict[str, Any],
    skipped: Iterable[str] = (),
    copies: bool = True,
) -> dict[str, Any]:
    """Make those results the last good ones, and return the summary. Their `pages` also go to the top.

    What was published of the `skipped` steps, which the run stopped short of, stays. Without `copies`, the
    results stay where the summary says, and no folder bears a step's name.
    """
    output.check([record.name for record in records], [SUMMARY, *pages])
    due = [record for record in records if copies and not output.shows(record)]
    changes: dict[str, Content] = {}
    marks: dict[str, Content] = {}
    for record in due:
        mark, files = _copy_changes(output, record)
        marks |= mark
        changes |= files
    for page, record in pages.items():
        if output.folder.get(page) != (content := output.folder.get(f"{output.key(record)}/{page}")):
            changes[page] = content
    earlier = list(filter(None, map(output.published, skipped)))
    if due and not pages and PAGE in owners.mine() and not any("page" in it.facts for it in earlier):
        changes[PAGE] = None  # the job has no report any more, and this one's results are gone
    shown_records = [*records, *earlier]
    summary = plain(
        {"generator": "tensorthaw", "format": FORMAT, "output": shown(output.root)}
        | facts
        | {"folders": {record.name: output.key(record) for record in shown_records}}
        | {"results": {record.name: record.facts for record in shown_records}}
        | {"outdated": _outdated_steps(shown_records)}
    )
    output.lock.check()
    owners.take([SUMMARY, *pages, *(record.name for record in due)])
    owners.save()
    ordered = [*marks.items(), *changes.items(), (SUMMARY, f"{to_json(summary)}\n".encode())]
    output.folder.change(ordered, loose=changes.keys() - {f"{record.name}/{RECORD}" for record in due})
    output.folder.remove([f"{HELD}/{it.name}" for it in records if it.name in output.folder.names(HELD)])
    for record in records:
        output.keep_only(record.name, record)
        for store in output.stores(record.name) - {record.store}:
            if not stores.kind_of(store).keeps_history:
                stores.delete(output, record.name, store)
    for record in due:
        output.folder.prune(record.name)
    return summary


def hold(output: Output, records: list[Record], pages: Mapping[str, Record]) -> list[str]:
    """Keep results that fail their checks, for the next run to go on from, and say where their `pages` are.

    Otherwise each later night would be compared with the same published one, and would fail as this one has.
    """
    output.lock.check()
    copies = {f"{FAILED}/{it.name}/{page}": output.fetch(it) / page for page, it in pages.items()}
    output.folder.change([*copies.items(), *((f"{HELD}/{it.name}", it.id.encode()) for it in records)])
    return [shown(output.path(key)) for key in copies]


def _outdated_steps(records: list[Record]) -> list[str]:
    """The steps whose results come from others than those beside them. Each follows those that it needs."""
    current: dict[str, str] = {}
    for record in records:
        if record.used.items() <= current.items():
            current[record.name] = record.id
    return [record.name for record in records if record.name not in current]


def _copy_changes(output: Output, record: Record) -> tuple[dict[str, Content], dict[str, Content]]:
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
