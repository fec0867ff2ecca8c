"""What the reader of a file format is given, and what it must provide."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO

from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.readers.columns import Batch, Wanted
from tensorthaw.ingest.readers.text.lines import Text
from tensorthaw.ingest.staging.pieces import Piece


@dataclass(frozen=True)
class OpenFile:
    """A piece of a file that is to be read: as decompressed `content`, or as `text`."""

    name: str
    """Its path or URL as messages show it, with any ending of compression or rotation, as in a.log.1.gz."""
    content: IO[bytes]
    magic: bytes
    """Its first four bytes."""
    text: Text
    piece: Piece
    wanted: Wanted
    options: EventOptions


@dataclass(frozen=True)
class Format:
    """A kind of file. `dispatch.FORMATS` lists them all."""

    recognizes: Callable[[OpenFile], object]
    """True if the file's name or its start shows it to be of this kind."""
    read: Callable[[OpenFile], Iterator[Batch]]
    """Yields the columns that `Wanted.places` finds."""
    names: tuple[str, ...] = ()
    """The values of the option `format` that choose it."""
    is_cuttable: Callable[[OpenFile], bool] = lambda _: False
    """Whether a piece can be read without going through all that comes before it."""
    binary: bool = False
    """If so, no option overrides what `recognizes` says."""
    tolerant: bool = False
    """Whether a line that isn't UTF-8 is only a broken row. A server logs whatever its clients send."""
