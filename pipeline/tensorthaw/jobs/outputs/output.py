"""The output of a job, on a disk or at a URL. Only our own files are ever replaced.

A result is written once, to a folder under `.tensorthaw/results`, with its record last.
"""

from __future__ import annotations

import dataclasses
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tensorthaw.errors import ConfigError, TensorthawError
from tensorthaw.filesystem.commit import check_format
from tensorthaw.filesystem.folder import DRAFTS, STATE, Folder
from tensorthaw.filesystem.location import Location, absolute, accessing, shown
from tensorthaw.jobs.outputs.lock import LOCKS, Lock
from tensorthaw.jobs.record import FORMAT, RECORD, Record

SUMMARY, PAGE = "summary.json", "report.html"
RESULTS, STORES, JOURNALS, RUNS = (f"{STATE}/{it}" for it in ("results", "stores", "journals", "runs"))
OWNERS, HELD, FAILED = (f"{STATE}/{it}" for it in ("owners.json", "held", "failed"))
# How a file of ours at the top of the folder is known, by its first few hundred bytes.
_SIGNATURES = {SUMMARY: b'"generator": "tensorthaw"', PAGE: b'name="generator" content="tensorthaw"'}


class Output:
    def __init__(self, root: Location) -> None:
        self.root = absolute(root).rstrip("/") or "/"
        self.folder = Folder(self.root)
        self.lock = Lock(self.folder)
        self._scratch = Path(self.folder.root)

    def path(self, *names: str) -> str:
        return "/".join([self.root, *names])

    @contextmanager
    def locked(self, frees_space: bool = False) -> Iterator[None]:
        """Keep other runs out. Steps work in local folders, so a remote output gets a scratch copy."""
        if self.folder.local and os.path.lexists(self.folder.root) and not os.path.isdir(self.folder.root):
            raise self.in_the_way()
        made = self.folder.local and not os.path.exists(self.folder.root)
        self.summary()
        try:
            with self.lock.held(frees_space):
                self.folder.remove([DRAFTS])
                if not self.folder.local:
                    self._scratch = Path(tempfile.mkdtemp(prefix="tensorthaw-"))
                try:
                    yield
                except BaseException:
                    with suppress(TensorthawError):
                        self.folder.remove([OWNERS] * self.is_unused())
                    raise
                finally:
                    for key in (DRAFTS, RESULTS, STORES, JOURNALS, RUNS, HELD, FAILED):
                        self.folder.prune(key)
        finally:
            if self._scratch != Path(self.folder.root):
                shutil.rmtree(self._scratch, ignore_errors=True)
            if self.folder.local and set(self.folder.names(STATE)) <= {"locks"}:
                for key in (f"{LOCKS}/drafts", LOCKS, STATE, *[""] * made):
                    with suppress(OSError):  # it isn't empty
                        os.rmdir(f"{self.folder.root}/{key}")

    def owns(self, name: str) -> bool:
        """Whether that file at the top of the folder is there, and is ours."""
        return self._read_if_ours(name) is not None

    def _read_if_ours(self, name: str) -> bytes | None:
        content = self.folder.read(name)
        if content == b"" and self.folder.names(RESULTS):  # a power cut has emptied it
            return content
        return content if content and _SIGNATURES[name] in content[:512] else None

    def summary(self) -> dict[str, Any] | None:
        """That of the last good run, if it can be read. One of a newer format is an error."""
        try:
            summary = json.loads(self._read_if_ours(SUMMARY) or b"")
        except ValueError:
            return None
        check_format(summary, FORMAT, self.root)
        return summary

    def results(self, name: str) -> list[Record]:
        """The step's finished results, the latest first."""
        keys = [f"{RESULTS}/{name}/{id}/{name}/{RECORD}" for id in self.folder.names(f"{RESULTS}/{name}")]
        found = zip(keys, (Record.decode(data, name) for data in self.folder.get_all(keys)), strict=True)
        records = [record for key, record in found if record and key == f"{self.key(record)}/{RECORD}"]
        return sorted(records, key=lambda record: record.finished, reverse=True)

    def key(self, record: Record) -> str:
        return f"{RESULTS}/{record.name}/{record.id}/{record.name}"

    def damage(self, record: Record) -> str | None:
        return record.damage(self.path(self.key(record)))

    def published(self, name: str) -> Record | None:
        """The step's last good result. The summary of a run that stopped short of the step lacks it."""
        key = (self.summary() or {}).get("folders", {}).get(name)
        if not key and (copy := self.copy(name)) and copy.id:
            key = self.key(copy)
        return Record.decode(self.folder.read(f"{key}/{RECORD}"), name) if key else None

    def held(self, name: str) -> Record | None:
        """The step's result in the last run that failed its checks, unless one has been published since."""
        id = (self.folder.read(f"{HELD}/{name}") or b"").decode(errors="replace")
        return (
            Record.decode(self.folder.read(f"{self.key(Record(name, id))}/{RECORD}"), name)
            if id.isalnum()
            else None
        )

    def copy(self, name: str) -> Record | None:
        """The record in the folder that bears the step's name, if that folder is ours."""
        content = self.folder.read(f"{name}/{RECORD}")
        if content == b"" and (results := self.results(name)):  # a power cut has emptied it
            return Record(name, files={file: 0 for record in results for file in record.files})
        return Record.decode(content, name)

    def shows(self, record: Record) -> bool:
        """Whether the step's folder has a whole copy of that result."""
        copy = self.copy(record.name)
        return bool(copy and copy.id == record.id and not record.damage(self.path(record.name)))

    def fetch(self, record: Record) -> Path:
        """A local folder with that result."""
        key = self.key(record)
        if not (self._scratch / key).exists():
            files = list(self.folder.sizes_in(key))
            contents = self.folder.get_all([f"{key}/{file}" for file in files])
            draft = Folder(str(self._scratch / DRAFTS / secrets.token_hex(6)))
            draft.put(dict(zip(files, contents, strict=True)))
            (self._scratch / key).parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # another step has fetched it meanwhile
                os.rename(draft.root, self._scratch / key)
        return self._scratch / key

    def check(self, folders: Iterable[str], files: Iterable[str]) -> None:
        """Refuse to go on if anything of the user's stands where the job would write."""
        kinds = self.folder.kinds()
        for name in folders:
            if name in kinds and not self.copy(name) and (kinds[name] != "directory" or self.files(name)):
                raise self.in_the_way(name)
        for name in files:
            if name in kinds and not self.owns(name):
                raise self.in_the_way(name)

    @contextmanager
    def building(self, name: str) -> Iterator[tuple[str, Path]]:
        """A new result's id and its empty local folder. Unfinished and unpublished results make way."""
        self.lock.check()
        self.keep_only(name, self.published(name), self.copy(name), self.held(name))
        id = secrets.token_hex(6)
        folder = self._scratch / self.key(Record(name, id))
        try:
            with accessing(self.root, "written"):
                folder.mkdir(parents=True)
            yield id, folder
        except BaseException:
            with suppress(TensorthawError):
                self.folder.remove([f"{RESULTS}/{name}/{id}"])
            raise

    def seal(self, record: Record, durable: bool = True) -> Record:
        """Declare a result finished. Its record is written last, so a folder with one is whole."""
        key = self.key(record)
        record = dataclasses.replace(record, files=Folder(str(self._scratch)).sizes_in(key))
        self.lock.check()
        if durable:
            self.folder.sync_all(key)
        if not self.folder.local:
            self.folder.put({f"{key}/{it}": (self._scratch / key / it).read_bytes() for it in record.files})
            (self._scratch / key / RECORD).write_bytes(record.encode())
        self.folder.change([(f"{key}/{RECORD}", record.encode())])
        return Record.read(self._scratch / key) or record

    def is_unused(self) -> bool:
        """Whether no run has left anything."""
        return not any(self.folder.sizes_in(key) for key in (RESULTS, STORES, JOURNALS))

    def keep_only(self, name: str, *records: Record | None) -> None:
        """Delete the step's other results."""
        others = set(self.folder.names(f"{RESULTS}/{name}")) - {record.id for record in records if record}
        self.folder.remove([f"{RESULTS}/{name}/{id}" for id in others])

    def stores(self, name: str) -> set[str]:
        copy = self.copy(name)
        return {*self.folder.names(f"{STORES}/{name}"), *([copy.store] if copy and copy.store else [])}

    def files(self, name: str) -> dict[str, int]:
        return self.folder.sizes_in(name, without=self.stores(name))

    def in_the_way(self, *names: str) -> ConfigError:
        return ConfigError(
            f"{shown(self.path(*names))} is in the way, and tensorthaw didn't write it. "
            "Move it, or choose another output folder."
        )
