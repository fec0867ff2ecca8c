import bz2
import gzip
import lzma
import random
import shutil
import subprocess

import pyarrow as pa
import pytest

import tensorthaw as tt
from tensorthaw.ingest.readers.opening import is_packed, unpacked
from tests.conftest import lacking

PARTS = [bytes(random.Random(seed).choices(b"abc,\n", k=3000)) for seed in range(3)]
PACKERS = {
    "gzip": gzip.compress,
    "bzip2": lambda data: bz2.compress(data, 1),
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}


def content_of(folder, packed):
    (folder / "log").write_bytes(packed)
    assert is_packed(packed[:10])
    with unpacked(folder / "log") as file:
        return file.read()


@pytest.mark.parametrize("padding", [b"", b"\0" * 8, b"\0" * 300_000], ids=len)
@pytest.mark.parametrize("kind", PACKERS)
def test_joined_and_padded_streams_are_read_whole(tmp_path, kind, padding):
    packed = b"".join(PACKERS[kind](part) + padding for part in [b"", *PARTS])
    assert content_of(tmp_path, packed) == b"".join(PARTS)
    with unpacked(tmp_path / "log") as file:
        for start in (7000, 10, 2995):
            file.seek(start)
            assert file.read(10) == b"".join(PARTS)[start : start + 10]


@pytest.mark.parametrize("kind", PACKERS)
def test_a_damaged_or_cut_stream_is_an_error(tmp_path, kind):
    first, second, third = map(PACKERS[kind], PARTS)
    harmed = [second[:cut] for cut in (1, 3, 9, 500, -1)] + [b"?" + second[1:] + third, b"garbage"]
    if kind in ("gzip", "bzip2", "xz"):  # Arrow writes the others without a checksum
        harmed += [second[:at] + bytes([second[at] ^ 16]) + second[at + 1 :] + third for at in (30, 400)]
    for rest in harmed:
        with pytest.raises(tt.DataError, match="damaged or cut short"):
            content_of(tmp_path, first + rest)


@pytest.mark.parametrize("command", ["bzip2 -3", "xz -0", "zstd -19", "zstd --long=30", "lz4 -9"])
def test_what_the_programs_write(tmp_path, command):
    if not shutil.which(command.split()[0]):
        lacking(command.split()[0])
    content = b"".join(PARTS) * 200
    packed = subprocess.run(command.split(), input=content, capture_output=True, check=True).stdout
    assert content_of(tmp_path, packed) == content
