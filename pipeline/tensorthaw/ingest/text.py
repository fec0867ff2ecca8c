"""Opening an input, as bytes or as blocks of whole lines, and quoting what it holds in messages."""

import bz2
import io
import lzma
import operator
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from typing import IO, Any, TypeVar

import numpy as np
from isal import igzip, isal_zlib

from tensorthaw import engine
from tensorthaw.errors import DataError
from tensorthaw.store.location import Location, accessing, locate, shown

T = TypeVar("T")

MAX_LINE = 2**22
BLOCK = 2**20
PARQUET = b"PAR1"
WORKBOOK = re.compile(r"\.(xls[xmb]?|ods)$", re.IGNORECASE)
_AT_ONCE = 4
_ZIP = b"PK\3\4"
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": igzip.open, b"BZh91AY&SY": bz2.open, b"\xfd7zXZ\0": lzma.open}
_DAMAGE: Any = EOFError, zlib.error, isal_zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError


def quoted(value: object) -> str:
    """A user's text for a message: in quotes, short, and with no character that a terminal would obey."""
    text = str(value)
    text = text if len(text) <= 60 else f"{text[:57]}..."
    return '"' + "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text) + '"'


@contextmanager
def opened(location: Location) -> Iterator[IO[bytes]]:
    """The file's bytes as they are."""
    fs, path = locate(location)
    # An object store's own read-ahead is far more than a task needs of a file's head.
    with accessing(location, "read"), fs.open(path, "rb", block_size=_AT_ONCE * BLOCK) as file:
        yield file


def read_range(file: IO[bytes], start: int, size: int) -> np.ndarray:
    """Up to that many bytes. Unlike `bytes`, a large array gets huge pages, and so far fewer page faults."""
    data = np.empty(size, np.uint8)
    file.seek(start)
    return data[: file.readinto(data)]  # type: ignore[attr-defined]


def is_packed(magic: bytes) -> bool:
    return magic.startswith((_ZIP, *_UNPACKERS))


@contextmanager
def unpacked(location: Location) -> Iterator[IO[bytes]]:
    """The file's bytes, or those of the file that is compressed in it."""
    with opened(location) as file, ExitStack() as stack:
        magic = file.read(10)
        file.seek(0)
        try:
            if magic.startswith(_ZIP):
                archive = stack.enter_context(zipfile.ZipFile(file))
                yield stack.enter_context(archive.open(_only_member(archive, location)))
            else:
                unpack = next((call for start, call in _UNPACKERS.items() if magic.startswith(start)), None)
                yield stack.enter_context(unpack(file)) if unpack else file
        except _DAMAGE as error:
            raise DataError(f"{shown(location)} can't be unpacked: {error}. Is it cut short?") from None


def _only_member(archive: zipfile.ZipFile, location: Location) -> zipfile.ZipInfo:
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not member.filename.rpartition("/")[2].startswith(".")
    ]
    if len(members) != 1:
        names = ", ".join(quoted(member.filename) for member in members[:5])
        raise DataError(f"{shown(location)} holds {len(members)} files, not one: {names}. Unpack it first.")
    if members[0].flag_bits & 1:
        raise DataError(f"{shown(location)} needs a password. Unpack it first.")
    return members[0]


def blocks(file: IO[bytes], name: str, encoding: str | None, way_out: str) -> Iterator[str]:
    """The text in blocks of whole lines. Every line ends in a line feed, whatever it ended in."""
    text = io.TextIOWrapper(file, encoding or "utf-8")
    try:
        block = text.read(BLOCK).removeprefix("\ufeff")
        while block or (block := text.read(BLOCK)):
            rest = text.readline(MAX_LINE)
            if len(rest) == MAX_LINE:
                raise DataError(f"{name} has a line of over {MAX_LINE:,} characters. Is it a table?")
            block += rest
            yield block if block.endswith("\n") else block + "\n"
            block = ""
    except UnicodeError as error:
        near = ""
        if isinstance(error, UnicodeDecodeError):
            near = f" near {error.object[max(error.start - 20, 0) : error.end + 10]!r}"
        raise DataError(f"{name} is not {encoding or 'UTF-8'} text{near}. {way_out}") from None


def parsed(texts: Iterator[str], parse: Callable[[str], T]) -> Iterator[tuple[str, T]]:
    """Each block with what `parse` makes of it. A few are parsed side by side, while the next are read."""
    waiting = list(islice(texts, 1))
    while waiting:
        calls: list[Any] = [
            partial(list, islice(texts, _AT_ONCE)),
            *(partial(parse, text) for text in waiting),
        ]
        ahead, *results = engine.spread(operator.call, calls)
        yield from zip(waiting, results, strict=True)
        waiting = ahead
