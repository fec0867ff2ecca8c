"""A folder on a disk or in an object store, in which no file is ever seen half-written."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Collection, Container, Sequence
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path

from tensorthaw.filesystem.files import Files
from tensorthaw.filesystem.location import accessing

STATE = ".tensorthaw"
DRAFTS = f"{STATE}/drafts"

Content = bytes | Path | None
"""A file's bytes, a local file or folder to copy, or None to delete the file."""
_LINKED_BYTES = 2**17
_BATCH = 32


class Folder(Files):
    def sizes_in(self, key: str, without: Collection[str | None] = ()) -> dict[str, int]:
        """The size of each file and link below `key`, but for those names in it. Links are not followed."""
        top = f"{self.root}/{key}".rstrip("/")
        found = {}
        for entry in self.listing(key):
            name = entry["name"].rstrip("/").removeprefix(f"{top}/")
            if name in without or name == top:
                continue
            if entry["type"] != "directory" or entry.get("islink"):
                found[name] = entry["size"]
            else:
                inner = f"{key}/{name}".lstrip("/")
                below = self.sizes_in(inner) if self.local else self._objects_in(inner)
                found |= {f"{name}/{file}": size for file, size in below.items()}
        return found

    def _objects_in(self, key: str) -> dict[str, int]:
        """An object store has no links, and lists every depth in one request."""
        sizes = self.sizes(key).items()
        return {it[len(key) + 1 :]: size for it, size in sizes if it.startswith(f"{key}/") and it[-1] != "/"}

    def kinds(self, key: str = "") -> dict[str, str]:
        """What stands in a folder, by name: a "file", a "directory" or a "link"."""
        return {
            entry["name"].rstrip("/").rpartition("/")[2]: "link" if entry.get("islink") else entry["type"]
            for entry in self.listing(key)
        }

    def read(self, key: str) -> bytes | None:
        """A file's content; or None if it is absent, is a folder, or is reached by a link."""
        if self.local and not _is_plain_file(self.root, key):
            return None
        return self.get(key)

    def change(
        self, contents: Sequence[tuple[str, Content]], drafts: str = DRAFTS, loose: Container[str] = ()
    ) -> None:
        """Make those changes in their order. Only on a disk can a whole folder be a content.

        An object store's writes are whole by themselves. On a disk all are drafted before the first takes
        effect, so that a lack of space changes nothing, and each is durable before the next takes effect.
        Neighbours whose keys are `loose` need no order among themselves, which saves round trips.
        """
        if not self.local:
            for together, run in groupby(contents, lambda change: change[0] in loose):
                while batch := dict(islice(run, _BATCH if together else 1)):
                    self.remove([key for key, content in batch.items() if content is None])
                    new = {key: content for key, content in batch.items() if content is not None}
                    self.put(
                        {key: it.read_bytes() if isinstance(it, Path) else it for key, it in new.items()}
                    )
            return
        scratch = Path(self.root, drafts, secrets.token_hex(6))
        try:
            with accessing(self.location, "written"):
                scratch.mkdir(parents=True)
                for number, (_, content) in enumerate(contents):
                    _draft(content, scratch / str(number))
                self.sync_all(f"{drafts}/{scratch.name}")
                for number, (key, _) in enumerate(contents):
                    _move_into_place(scratch / str(number), Path(self.root, key))
                    self.sync([key], contents=False)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def sync_all(self, key: str) -> None:
        """Make a file, or all those in a folder, last through a power cut."""
        if self.local:
            paths = filter(Path.is_file, [Path(self.root, key), *Path(self.root, key).rglob("*")])
            self.sync([path.relative_to(self.root).as_posix() for path in paths])

    def prune(self, key: str) -> None:
        """Remove the empty folders from `key` down. An object store has none."""
        for folder, _, _ in os.walk(Path(self.root, key), topdown=False) if self.local else ():
            with suppress(OSError):
                os.rmdir(folder)


def _is_plain_file(root: str, key: str) -> bool:
    """Keys have forward slashes everywhere, while Windows gives paths back with its own, in any case."""
    path = os.path.join(os.path.realpath(root), *key.split("/"))
    return os.path.normcase(os.path.realpath(path)) == os.path.normcase(path) and os.path.isfile(path)


def _draft(content: Content, draft: Path) -> None:
    if isinstance(content, bytes):
        draft.write_bytes(content)
    elif content and content.is_dir():
        # Not `copytree`, whose errors have lost their numbers.
        draft.mkdir()
        for part in content.iterdir():
            _draft(part, draft / part.name)
    elif content and not _link_chunk(content, draft):
        shutil.copyfile(content, draft)


def _link_chunk(file: Path, link: Path) -> bool:
    """A Zarr array's large chunks are never changed in place, and a second copy would undo a compression."""
    if (
        file.stat().st_size >= _LINKED_BYTES
        and "c" in file.parts
        and any(it.suffix == ".zarr" for it in file.parents)
    ):
        with suppress(OSError):  # not every file system has hard links
            os.link(file, link)
    return link.exists()


def _move_into_place(draft: Path, path: Path) -> None:
    if not draft.exists():
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if draft.is_dir() and path.exists():
        path.rename(draft.with_suffix(".old"))
    draft.replace(path)
