"""A text file, or a piece of one, as blocks of whole lines in UTF-8."""

from __future__ import annotations

import codecs
import operator
import sys
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import islice
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw import engine
from tensorthaw.configuration import limits
from tensorthaw.errors import DataError
from tensorthaw.ingest.readers import opening as text

S = TypeVar("S")
T = TypeVar("T")
Notes = list[tuple[int, str]] | None

MAX_LINE = 2**22
MAX_BLANK_LINES, MAX_BLANK_BYTES = 4_000_000, 2**27
"""In a row. A spreadsheet may save a million empty rows."""
BLANK = " \t\n\v\f,;|\x1a"
"""What a line without content is made of."""
SEARCHED = 2**16
"""How many of a file's characters may show its format."""
_HEAD, _SAMPLED = 2**19, 100
_MAX_HOLE = 2**30
_AT_ONCE = 4
_ENCODING = 'Set encoding: spreadsheets often save "cp1252", and "Unicode text" is "utf-16".'


class Block(NamedTuple):
    """Lines that each end in a line feed, whatever they ended in."""

    data: bytes
    line: int
    """How many lines of the file come before."""
    size: int
    """How many lines it has."""
    unended: bool = False
    """Whether it is only the file's last line, which has no line end there."""
    cut: bool = False
    """Whether that line stops inside a character."""

    @property
    def line_numbers(self) -> range:
        return range(self.line + 1, self.line + 1 + self.size)

    def bounds(self) -> np.ndarray:
        """Where each line starts, and where the last one ends."""
        return np.append(0, np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord("\n")) + 1)

    def filled(self, blank: str = BLANK) -> tuple[pa.Array, np.ndarray]:
        """The lines with content, line feed and all, and their numbers."""
        bounds = self.bounds().astype(np.int32)
        lines = pa.StringArray.from_buffers(self.size, pa.py_buffer(bounds), pa.py_buffer(self.data))
        is_blank = np.bincount(list(blank.encode()), minlength=256) > 0
        filled = ~is_blank.take(np.frombuffer(self.data, np.uint8).take(bounds[:-1]))
        if not filled.all():
            filled = pc.binary_length(pc.ascii_ltrim(lines, blank)).to_numpy() > 0
        return lines if filled.all() else lines.filter(filled), self.line + 1 + np.flatnonzero(filled)

    def after(self, line: int) -> Block:
        """Without the file's lines up to that one."""
        count = min(max(line - self.line, 0), self.size)
        rest = self.data.split(b"\n", count)[-1] if count else self.data
        return self._replace(data=rest, line=self.line + count, size=self.size - count)


class Text:
    """The bytes from `start` to `stop` of a file, which follow `line` lines. Its head is the file's own."""

    def __init__(
        self,
        file: IO[bytes],
        name: str,
        encoding: str | None = None,
        start: int = 0,
        stop: int | None = None,
        line: int = 0,
        way_out: str = _ENCODING,
    ) -> None:
        self.name, self.start, self.stop, self.line = name, start, stop, line
        self.undecoded: Notes = None
        """If it is a list, lines that aren't UTF-8 are blanked and noted here, and zero bytes dropped."""
        self._file, self._encoding, self._way_out = file, encoding or "UTF-8", way_out

    @cached_property
    def opening(self) -> str:
        """The file's first characters, however long its lines are."""
        return self._start[1].decode(self._encoding, "replace").removeprefix("\ufeff")

    @cached_property
    def _start(self) -> tuple[int, bytes]:
        """How many zeros the file starts with, as a log may that was cut while open, and the next bytes."""
        self._file.seek(0)
        hole, data = 0, self._file.read(_HEAD)
        if not data.startswith(bytes(4)):  # UTF-32 has up to three
            return 0, data
        while data and data == bytes(len(data)) and hole < _MAX_HOLE:
            hole, data = hole + len(data), self._file.read(_HEAD)
        rest = data.lstrip(b"\0") or data
        return hole + len(data) - len(rest), rest + self._file.read(_HEAD - len(rest))

    @cached_property
    def sample(self) -> list[str]:
        """The lines with content among the first few, which show the file's format."""
        lines = self.opening[:SEARCHED].splitlines()[:_SAMPLED]
        return [line for line in lines if line.strip()]

    @cached_property
    def head(self) -> list[Block]:
        """The file's first blocks."""
        if "\0ustar" in self.opening[:263]:
            raise DataError(f"{self.name} is a tar archive. Unpack it first.")
        if "\0" in self.opening[:4]:
            raise DataError(
                f'{self.name} is not text in this encoding. If it is UTF-16, set encoding to "utf-16" or '
                '"utf-16-le". If it is packed in another way, unpack it; and if it is no log, leave it out.'
            )
        head, size = [], 0
        for block in self._blocks(0, None, 0):
            head.append(block)
            if (size := size + len(block.data)) >= _HEAD:
                break
        return head

    def first_lines(self, count: int) -> list[str]:
        data = b"".join(block.data for block in self.head if not block.cut)
        return [line.decode() for line in data.split(b"\n", count)[:-1]]

    def is_blank(self) -> bool:
        """Whether the whole file has no content."""
        return not self.opening.lstrip(BLANK + "\r") and all(map(_is_blank, self._blocks(0, None, 0)))

    def blocks(self, after: int = 0) -> Iterator[Block]:
        """The piece, without the file's lines up to `after`."""
        blocks = (
            block.after(after) for block in self._blocks(self.start, self.stop, self.line, self.undecoded)
        )
        return (block for block in blocks if block.size)

    def blocks_before(self) -> Iterator[Block]:
        return self._blocks(0, self.start, 0, None if self.undecoded is None else [])

    def chunks(self, start: int, stop: int | None) -> Iterator[bytes]:
        """Those bytes of the file, in UTF-8 that is not yet checked, and cut anywhere."""
        decoder = codecs.getincrementaldecoder(self._encoding)()
        recode = not codecs.lookup(self._encoding).name.startswith("utf-8")
        start = max(start, self._start[0])
        try:
            if recode and start:
                self._file.seek(0)
                decoder.decode(self._file.read(4))  # a byte order mark holds for the whole file
                decoder.setstate((b"", decoder.getstate()[1]))
            self._file.seek(start)
            left = sys.maxsize if stop is None else max(stop - start, 0)
            while left and (chunk := self._file.read(min(limits().text_block_bytes, left))):
                left -= len(chunk)
                yield decoder.decode(chunk).encode() if recode else chunk
        except UnicodeError as error:
            raise self._undecodable(error) from None
        if decoder.getstate()[0]:
            yield "é".encode()[:1]  # half a character stays one

    def checked(self, data: bytes) -> bytes:
        """If it is UTF-8. Files that were joined end to end have byte order marks inside."""
        if data.isascii():
            return data
        try:
            marked = "\ufeff" in data.decode()
        except UnicodeError as error:
            raise self._undecodable(error) from None
        bom = codecs.BOM_UTF8
        return data.removeprefix(bom).replace(b"\n" + bom, b"\n") if marked else data

    def _blocks(self, start: int, stop: int | None, line: int, undecoded: Notes = None) -> Iterator[Block]:
        rest, blank_lines, blank_bytes = b"", 0, 0
        for chunk in self.chunks(start, stop):
            data = chunk if undecoded is None else chunk.replace(b"\0", b"")
            if b"\n" not in data:
                data, rest = rest + data, b""
            end = data.rfind(b"\n") + 1
            end = data.rfind(b"\r", end, -1) + 1 or end  # a last return may be half a line end
            data, rest = b"".join((rest, memoryview(data)[:end])), data[end:]
            if len(rest) > MAX_LINE:
                raise DataError(f"{self.name} has a line of over {MAX_LINE:,} bytes. Is it a table?")
            if not data:
                continue
            block = self._block(data, line, undecoded)
            blank_lines, blank_bytes = (
                (blank_lines + block.size, blank_bytes + len(data)) if _is_blank(block) else (0, 0)
            )
            if blank_lines > MAX_BLANK_LINES or blank_bytes > MAX_BLANK_BYTES:
                raise DataError(
                    f"{self.name}, row {line:,}: the limit is {MAX_BLANK_LINES:,} blank lines in a row, or "
                    f"{MAX_BLANK_BYTES >> 20} MiB of them. Remove them."
                )
            line += block.size
            yield block
        if rest.endswith(b"\r"):
            yield self._block(rest, line, undecoded)
        elif rest:
            whole = codecs.utf_8_decode(rest, "replace", False)[1]
            block = self._block(rest[:whole] + b"\n", line, undecoded)
            yield block._replace(unended=True, cut=whole < len(rest))

    def _block(self, data: bytes, line: int, undecoded: Notes) -> Block:
        if b"\r" in data:
            data = _with_line_feeds(data)
        try:
            data = self.checked(data)
        except DataError:
            if undecoded is None:
                raise
            lines = data.split(b"\n")
            for at, each in enumerate(lines):
                if (shown := each.decode(errors="replace")).encode() != each:
                    undecoded.append((line + at + 1, f"{text.quoted(shown)} is not UTF-8. {self._way_out}"))
                    lines[at] = b""
            data = self.checked(b"\n".join(lines))
        return Block(data, line, int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))))

    def _undecodable(self, error: UnicodeError) -> DataError:
        near = ""
        if isinstance(error, UnicodeDecodeError):
            near = f" near {error.object[max(error.start - 20, 0) : error.end + 10]!r}"
        return DataError(f"{self.name} is not {self._encoding} text{near}. {self._way_out}")


def _with_line_feeds(data: bytes) -> bytes:
    codes = np.frombuffer(data, np.uint8)
    returns = np.flatnonzero(codes == ord("\r"))
    if (codes.take(returns + 1, mode="clip") == ord("\n")).all():
        return data.replace(b"\r", b"")  # several times as quick as a search for two bytes
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _is_blank(block: Block) -> bool:
    blank = BLANK.encode()
    return not block.data[:64].strip(blank) and not block.data.translate(None, blank)


def parse_ahead(blocks: Iterator[S], parse: Callable[[S], T]) -> Iterator[tuple[S, T]]:
    """Each block with what `parse` makes of it. A few are parsed side by side, while the next are read."""
    waiting = list(islice(blocks, 1))
    while waiting:
        calls: list[Any] = [
            partial(list, islice(blocks, _AT_ONCE)),
            *(partial(parse, block) for block in waiting),
        ]
        ahead, *results = engine.map_threads(operator.call, calls)
        yield from zip(waiting, results, strict=True)
        waiting = ahead
