import hashlib

import pytest

from tensorthaw.filesystem import changes

pytestmark = pytest.mark.quick


def test_a_tag_outranks_times_and_a_size_alone_shows_nothing():
    entry = {"type": "file", "size": 3}
    assert changes.change_mark(entry) is None
    assert changes.change_mark(entry | {"mtime": 1.5, "created": 2.5}) == "3 1.5 2.5"
    assert changes.change_mark(entry | {"ETag": "x", "LastModified": "today"}) == "3 x"


def test_a_file_is_hashed_by_range_as_far_as_it_was_listed(tmp_path):
    content = bytes(changes.RANGE) + b"listed, and appended since"
    (tmp_path / "log").write_bytes(content)
    assert changes.range_digests(str(tmp_path / "log"), changes.RANGE + 6) == {
        (0, changes.RANGE): hashlib.sha256(bytes(changes.RANGE)).hexdigest(),
        (changes.RANGE, 6): hashlib.sha256(b"listed").hexdigest(),
    }
