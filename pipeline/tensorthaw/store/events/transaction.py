"""Writing the next generation of an event store: data under new names first, the manifest last."""

from __future__ import annotations

import logging
import os
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from tensorthaw.errors import ConfigError, DataError, RetryableError, TensorthawError
from tensorthaw.filesystem.commit import encode_group
from tensorthaw.filesystem.files import Files
from tensorthaw.filesystem.location import Location, absolute, accessing, shown, with_retries
from tensorthaw.store import tasks
from tensorthaw.store.events.manifest import (
    FORMAT,
    KIND,
    Manifest,
    generations,
    manifest_key,
    marker,
    newest,
    newest_whole,
    spare_key,
)
from tensorthaw.store.events.writer import Writer

_log = logging.getLogger(__name__)
_GROUPS_A_SYNC, _KEYS_A_REMOVAL = 4, 32
_GROUPS = ("labels", "segments")
_FOLDERS = (*_GROUPS, "rejected", "staging", "manifests")
_OURS = re.compile(
    r"(?P<generation>\d{10})(-(?P<token>[0-9a-f]{12})-[0-9a-f]+(\.csv|\.tmp|\.json)?|\.json|\.bak)"
)
_IN_A_GROUP = re.compile(
    r"((label|common|edge|id|name|place|count|mode_\d+|time|value|share_\w+)/)?(zarr\.json|c/\d+)"
)


def _sync_groups(files: Files, groups: list[str]) -> None:
    files.sync([key for group in groups for key in files.sizes(group)])


def written_files(store: Location) -> list[str]:
    """The files in a store that transactions wrote, by their names alone: manifests first, the root last."""
    metadata = [*(f"{name}/zarr.json" for name in _GROUPS), "zarr.json"]
    present, ours = Files(store).sizes(), []
    for key in present:
        folder, name, inner = [*key.split("/", 2), "", ""][:3]
        if folder in _FOLDERS and _OURS.fullmatch(name) and (not inner or _IN_A_GROUP.fullmatch(inner)):
            ours.append(key)
    ours.sort(key=lambda key: (not key.startswith("manifests/"), key))
    return ours + [key for key in metadata if key in present]


class Transaction:
    """Reads the store's state when made. Entered, it may write; left without a commit, it undoes that.

    With `mend`, a damaged manifest gives way to the latest whole one. A `claimed` folder is known to be ours.
    """

    def __init__(self, store: Location, mend: bool = False, claimed: bool = False) -> None:
        self.store = absolute(store)
        self._files = Files(self.store)
        self._existed = self._files.local and os.path.exists(self._files.root)
        self._marked = marker(self.store) is not None
        self.generation = max(generations(self.store), default=0) + 1
        self.restored = False
        """Whether the newest manifest was damaged."""
        try:
            self.base = newest(self.store)
        except DataError:
            if not mend:
                raise
            self.base, self.restored = newest_whole(self.store), True
        if not (self._marked or claimed or self.base) and self._is_occupied():
            raise ConfigError(f"{shown(store)} exists and is not an event store. Choose another path.")
        self.writer = Writer(self.store, self.generation, secrets.token_hex(6))
        self._may_be_committed = self._overtaken = False

    def _is_occupied(self) -> bool:
        # A writer that was killed in its first write leaves an empty zarr.json and nothing else, and an
        # object store may list a folder as an empty file in itself.
        harmless = (f"{self._files.root}/zarr.json", f"{self._files.root}/")
        return any(entry["size"] or entry["name"] not in harmless for entry in self._files.listing())

    def __enter__(self) -> Transaction:
        if self.base is None or not self._marked:
            try:
                self._files.put({"zarr.json": encode_group({"kind": KIND, "format": FORMAT})})
                self._files.put({f"{name}/zarr.json": encode_group() for name in _GROUPS})
            except BaseException as error:
                self.__exit__(type(error), error)
                raise
        return self

    def __exit__(self, _: object, error: BaseException | None, *__: object) -> None:
        if self._may_be_committed:
            return
        # After an interruption or a transient failure, the same call can resume from what is staged.
        refused = isinstance(error, TensorthawError) and not isinstance(error, RetryableError)
        resumable = error is not None and not refused and not self._overtaken
        with suppress(TensorthawError):  # the error that brought us here says more
            ours = [key for key, name in self._our_keys() if name["token"] == self.writer.token]
            staged = {key for key in ours if key.startswith("staging/") and not key.endswith(".tmp")}
            self._files.remove([key for key in ours if not (resumable and key in staged)])
            if self.base is None and not resumable and not self._our_keys():
                self._files.remove([f"{name}/zarr.json" for name in _GROUPS])
                self._files.remove(["zarr.json"])
                self._remove_folders(*_FOLDERS, *([] if self._existed else [""]))
            self._remove_folders("staging")

    def commit(self, manifest: Manifest) -> None:
        """Make `manifest` the store's, unless another writer has been quicker."""
        data, key = manifest.encode(), manifest_key(self.generation)
        self._sync(manifest)
        create = partial(self._create, key, data)
        if max(generations(self.store), default=0) >= self.generation or not with_retries(create):
            self._overtaken = True
            raise RetryableError(f"Another run changed {shown(self.store)} meanwhile. Run this one again.")
        try:
            self._files.sync([key])  # before anything that an older manifest needs is deleted
            self._files.put({spare_key(self.generation): data})
            self._collect(manifest)
        except TensorthawError as error:
            _log.warning(
                "%s keeps files that are no longer needed until its next write. %s", shown(self.store), error
            )

    def _sync(self, manifest: Manifest) -> None:
        """Make durable the local files that `manifest` needs and that no earlier commit has."""
        if not self._files.local:
            return
        own = f"/{self.generation:010}-"
        groups = {array.path.rpartition("/")[0] for array in manifest.arrays if own in array.path}
        self._in_tasks(_sync_groups, sorted(groups), _GROUPS_A_SYNC, "sync")
        keys = [file.path for file in manifest.rejected if own in file.path]
        if self.base is None or not self._marked:
            keys += ["zarr.json", *(f"{name}/zarr.json" for name in _GROUPS)]
        self._files.sync(keys)

    def _in_tasks(
        self, function: Callable[[Files, list[str]], None], keys: list[str], size: int, label: str
    ) -> None:
        """Call `function` on the keys. A disk takes its time for each, so tasks take `size` each of many."""
        if not self._files.local or len(keys) <= 2 * size:
            function(self._files, keys)
        else:
            batches = [keys[at : at + size] for at in range(0, len(keys), size)]
            tasks.run(partial(function, self._files), batches, label=label, here=False)

    def _create(self, key: str, data: bytes) -> bool:
        """The conditional write: whether `key` now holds `data`."""
        path, doubtful = f"{self._files.root}/{key}", self._may_be_committed
        self._may_be_committed = True
        try:
            with accessing(self.store, "written"):
                if not (self._files.local and self._link(path, data)):
                    self._files.fs.pipe_file(path, data, mode="create")
        except TensorthawError as error:
            # An object store may have taken the write and lost the answer, or may yet take it.
            if (found := self._files.get(key)) is None:
                self._may_be_committed = doubtful or isinstance(error, RetryableError)
                raise
            self._may_be_committed = found == data
        return self._may_be_committed

    def _link(self, path: str, data: bytes) -> bool:
        """A hard link makes a local file appear whole, or fails. False if the disk has no hard links."""
        draft = f"{self.writer.name('manifests')}.tmp"
        self._files.put({draft: data}, durable=True)
        try:
            os.link(f"{self._files.root}/{draft}", path)
        except OSError as error:
            if isinstance(error, FileExistsError):
                raise
            return False
        return True

    def _collect(self, manifest: Manifest) -> None:
        """Delete what neither this generation nor the one before uses; readers may have that one open.

        Files named for a generation up to this one can never be committed later, so a killed run's go too.
        """
        kept = [manifest, self.base] if self.base else [manifest]
        used = {"/".join(path.split("/")[:2]) for each in kept for path in each.paths}
        used.update([spare_key(manifest.generation), *(manifest_key(each.generation) for each in kept)])
        old = (key for key, name in self._our_keys() if int(name["generation"]) <= self.generation)
        self._in_tasks(Files.remove, [key for key in old if key not in used], _KEYS_A_REMOVAL, "clean")
        self._remove_folders("staging")

    def _our_keys(self) -> list[tuple[str, re.Match[str]]]:
        """The keys in the store whose names only a transaction gives, each with its name taken apart."""
        names = ((folder, _OURS.fullmatch(name)) for folder in _FOLDERS for name in self._files.names(folder))
        return [(f"{folder}/{name[0]}", name) for folder, name in names if name]

    def _remove_folders(self, *folders: str) -> None:
        for folder in folders if self._files.local else ():
            with suppress(OSError):  # absent, or not empty
                os.rmdir(f"{self._files.root}/{folder}")
