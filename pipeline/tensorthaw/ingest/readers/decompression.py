"""Compressed streams, known by their first bytes."""

import bz2
import io
import lzma
import re
import sys
from collections.abc import Callable
from typing import IO, Any

from isal import igzip

_READ = 2**17


class DamagedStreamError(Exception):
    """A decompressor refused its input."""


def _zstandard() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    # The default refuses what "zstd --long" writes.
    window = zstd.DecompressionParameter.window_log_max
    return zstd.ZstdDecompressor(options={window: window.bounds()[1]})


def _lz4() -> Any:
    from lz4 import frame

    return frame.LZ4FrameDecompressor()


_GZIP = b"\x1f\x8b"
_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.BZ2Decompressor,
    rb"\xfd7zXZ\0": lzma.LZMADecompressor,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _zstandard,  # the second is a skippable frame
    rb"\x04\x22\x4d\x18": _lz4,
}


def is_compressed(magic: bytes) -> bool:
    return magic.startswith(_GZIP) or any(re.match(start, magic) for start in _DECOMPRESSORS)


def decompress(file: IO[bytes], magic: bytes) -> Any:
    """The content of a file that `is_compressed`."""
    if magic.startswith(_GZIP):
        return igzip.open(file)
    decompressor = next(make for start, make in _DECOMPRESSORS.items() if re.match(start, magic))
    return io.BufferedReader(_Streams(file, decompressor))


class _Streams(io.RawIOBase):
    """All the streams in a file, end to end.

    `bz2.open` and `lzma.open` take a damaged later stream, or padding before one, for the end of the file.
    """

    def __init__(self, file: IO[bytes], make: Callable[[], Any]) -> None:
        self._file, self._make = file, make
        self._rewind()

    def _rewind(self) -> None:
        self._file.seek(0)
        self._decompressor, self._position = self._make(), 0
        self._unused = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            self.seek(sys.maxsize)
        target = offset if whence == io.SEEK_SET else self._position + offset
        if target < self._position:
            self._rewind()
        while self._position < target and self.read(min(target - self._position, 8 * _READ)):
            pass
        return self._position

    def readinto(self, buffer: Any) -> int:
        content = b""
        while len(buffer) and not content:
            data = b""
            if self._decompressor is None:
                while not (data := self._unused.lstrip(b"\0")):
                    self._unused = self._file.read(_READ)
                    if not self._unused:
                        return 0
                self._decompressor = self._make()
            elif self._decompressor.needs_input and not (data := self._file.read(_READ)):
                raise EOFError("it ends inside a stream")
            try:
                content = self._decompressor.decompress(data, len(buffer))
            except Exception as error:  # each library has its own kind
                raise DamagedStreamError(str(error)) from None
            if self._decompressor.eof:
                self._unused, self._decompressor = self._decompressor.unused_data or b"", None
        memoryview(buffer).cast("B")[: len(content)] = content
        self._position += len(content)
        return len(content)
