"""The contents that a store has taken in, and which files still have them."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from tensorthaw.errors import DataError
from tensorthaw.formatting import counted
from tensorthaw.ingest import inputs
from tensorthaw.ingest.history import format_1
from tensorthaw.ingest.history.matching.samples import RowSample
from tensorthaw.ingest.inputs import Log
from tensorthaw.ingest.lake.input_file import InputFile
from tensorthaw.ingest.options import EventOptions
from tensorthaw.store.events.manifest import Manifest, Rows


class Ledger:
    """A manifest's record of its inputs. If its job's folder has moved to `folder`, names move with it."""

    def __init__(
        self, store: str, manifest: Manifest | None, folder: str | None = None, logs: Sequence[Log] = ()
    ) -> None:
        self.store, self.manifest = store, manifest
        self.parts = manifest.parts if manifest else {}
        old = manifest.origin.folder if manifest and manifest.origin else None
        if manifest and folder and manifest.format == 1:
            old = format_1.former_folder(list(manifest.inputs), folder, logs)

        def moved(name: str) -> str:
            inside = old and folder and name.startswith(old + os.sep)
            return f"{folder}{name.removeprefix(old or '')}" if inside else name

        self.inputs = dict(manifest.inputs) if manifest else {}
        self.contents = dict({} if manifest is None else manifest.contents or format_1.contents(manifest))
        if old and folder and old != folder:
            self.inputs = {moved(name): each for name, each in self.inputs.items()}
            self.contents = {
                key: it.model_copy(update={"name": moved(it.name), "table": it.table and moved(it.table)})
                for key, it in self.contents.items()
            }
        self.live = {key: self.parts[each.part] for key, each in self.contents.items() if each.part}
        """The parts of the contents that no correction has replaced."""
        grown = {self.contents[key].parent for key in self.live}
        self.latest = {key: self.contents[key] for key in self.live if key not in grown}
        """The live contents that no other extends."""
        self.named: dict[str, list[str]] = defaultdict(list)
        for key, content in self.latest.items():
            self.named[content.name].append(key)
            if content.options is None and (unpacked := format_1.unpacked_name(content.name)):
                self.named[unpacked].append(key)

    def chain(self, key: str | None) -> list[str]:
        """A content after those that it grew from."""
        keys = []
        while key in self.contents:
            keys.append(key)
            key = self.contents[key].parent
        return keys[::-1]

    def contents_named(self, name: str) -> list[str]:
        """The live contents that a name was the last to have, or has had last, but for rolled-out windows."""
        last = self.inputs.get(name)
        keys = [*self.named.get(name, ()), *([last.digest] if last and last.digest in self.live else [])]
        return [key for key in dict.fromkeys(keys) if self.contents[key].until is None]

    def sample(self, keys: Iterable[str]) -> RowSample | None:
        return RowSample.joined(
            [RowSample.decode(text) for key in keys if (text := self.contents[key].sample)]
        )

    def describe_events(self, keys: Iterable[str]) -> str:
        """In words, the events of some contents and of those that they grew from."""
        return counted(self.rows({key for last in keys for key in self.chain(last)}).kept, "event")

    def rows(self, keys: Iterable[str]) -> Rows:
        return sum((self.live[key].rows for key in keys if key in self.live), Rows())

    def find_starts(
        self, logs: Sequence[Log], options: EventOptions
    ) -> tuple[dict[str, list[str]], dict[str, Log]]:
        """By each identified log's key, the contents that it starts with; and a longer log that it begins."""
        distinct = {log.key: log for log in logs}
        prefixes = inputs.find_prefixes(list(distinct.values()), self.contents, self.store)
        older = format_1.find_starts(logs, self.contents, self.manifest, options) if self.manifest else {}
        held, longer = dict[str, list[str]](), dict[str, Log]()
        for log in sorted(distinct.values(), key=lambda log: log.length or 0):
            found = [*older.get(log.key, ()), *prefixes.get(log.key, ()), log.key]
            found = [key for key in found if key in self.contents]
            # A file that was read whole holds its start itself, though another file has the same.
            own = self.chain(next((key for key in reversed(found) if key in self.live), None))
            held[log.key] = [
                key for key in found if key in own or key not in self.live or not self.contents[key].size
            ]
            longer |= {key: log for key in prefixes.get(log.key, ()) if key in distinct}
        return held, longer

    def in_files(self, keys: Collection[str], options: EventOptions, files: Sequence[str] = ()) -> set[str]:
        """Those of the contents that are still in a file of their last name, or in one of `files`."""
        found, changed = set(), []
        for name in {*(self.contents[key].name for key in keys), *files}:
            if (log := existing_log(name, options)) is None:
                continue
            last = self.inputs.get(log.name)
            # Format 1 hashed a file with options that may not be at hand, so its name has to do.
            if last and (last.options is None or (log.stamp and last.stamp == log.stamp)):
                found.update(self.chain(last.digest))
            else:
                content = self.contents.get(last.digest) if last else None
                changed.append(replace(log, scope=content.scope) if content else log)
        if changed and not found.issuperset(keys):
            found.update(*self.find_starts(inputs.identify(changed, options, None), options)[0].values())
        return found.intersection(keys)


def existing_log(name: str, options: EventOptions) -> Log | None:
    """The file of that name, if there is one."""
    try:
        return inputs.file_log(name if isinstance(name, InputFile) else InputFile(name).refreshed(), options)
    except DataError:
        return None
