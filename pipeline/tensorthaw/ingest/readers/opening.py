"""Opening an input as bytes, and quoting what it holds in messages."""

import gzip
import io
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import numpy as np
from isal import isal_zlib

from tensorthaw.errors import DataError
from tensorthaw.filesystem.location import Location, accessing, locate, shown
from tensorthaw.ingest.readers.decompression import DamagedStreamError, decompress, is_compressed

PARQUET = b"PAR1"
WORKBOOK = re.compile(r"\.(xls[xmb]?|ods)$", re.IGNORECASE)
_READ_AHEAD = 2**22  # an object store's own is far more than a task needs of a file's head
_ZIP = b"PK\3\4"
_DAMAGE: Any = (
    *(EOFError, DamagedStreamError, gzip.BadGzipFile, zlib.error, isal_zlib.error),
    *(lzma.LZMAError, zipfile.BadZipFile, NotImplementedError),
)


def quoted(value: object) -> str:
    """A user's text for a message: in quotes, short, and with no character that a terminal would obey."""
    text = str(value)
    text = text if len(text) <= 60 else f"{text[:57]}..."
    return '"' + "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text) + '"'


@contextmanager
def opened(location: Location) -> Iterator[IO[bytes]]:
    """The file's bytes as they are, with random access."""
    fs, path = locate(location)
    with accessing(location, "read"), ExitStack() as stack:
        file = stack.enter_context(fs.open(path, "rb", block_size=_READ_AHEAD))
        if "http" in fs.protocol and not _serves_ranges(file):
            download = stack.enter_context(tempfile.TemporaryFile())
            with fs.open(path, "rb", block_size=0) as stream:
                shutil.copyfileobj(stream, download, _READ_AHEAD)
            download.seek(0)
            yield download
        else:
            # S3 refuses any range of an empty object.
            yield io.BytesIO() if getattr(file, "size", None) == 0 else file


def _serves_ranges(file: Any) -> bool:
    """Whether an HTTP server does. One that ignores them need not say so."""
    if not file.size or file.size <= _READ_AHEAD:
        return False  # not worth asking
    try:
        file.seek(file.size - 1)
        file.read(1)
        file.seek(0)
    except ValueError:
        return False
    return True


def read_range(file: IO[bytes], start: int, size: int) -> np.ndarray:
    """Up to that many bytes. Unlike `bytes`, a large array gets huge pages, and so far fewer page faults."""
    data = np.empty(size, np.uint8)
    file.seek(start)
    return data[: file.readinto(data)]  # type: ignore[attr-defined]


def is_packed(magic: bytes) -> bool:
    """Whether a file with these first ten bytes is compressed or a zip archive."""
    return magic.startswith(_ZIP) or is_compressed(magic)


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
                yield stack.enter_context(decompress(file, magic)) if is_compressed(magic) else file
        except _DAMAGE as error:
            raise DataError(
                f"{shown(location)} can't be unpacked: {error}. Is it damaged or cut short?"
            ) from None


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
