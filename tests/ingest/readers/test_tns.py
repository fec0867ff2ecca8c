import gc
import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorthaw as tt
from tensorthaw.ingest.readers import tns
from tensorthaw.ingest.readers.tns import read_tns
from tensorthaw.ingest.staging import pieces
from tests.oracles.events import cells, shrink


@pytest.mark.parametrize(
    ("name", "shape", "nnz", "total"),
    [
        ("splatt_plain_med.tns.gz", (2425, 10816, 29567), 100_000, 376_882),
        ("parti_plain_4d_3_16.tns", (3, 3, 3, 3), 16, 136),
        ("parti_header_3D_12031.tns", (100, 80, 60), 12_031, 24_000),
        ("splatt_comment_small.tns", (2, 3, 2), 6, 21),
        ("splatt_comment_zero_based.tns", (3, 3, 4, 3), 8, 25),
        ("pyttb_sptensor.tns", (5, 4, 3), 18, 171),
        ("pyttb_sptensor_0_based.tns", (5, 4, 3), 18, 171),
    ],
)
def test_dialects(shared, name, shape, nnz, total):
    x = read_tns(shared / "tns" / name)
    assert (x.shape, x.nnz, x.sum()) == (shape, nnz, total)


def test_the_amino_acids_equal_their_array(shared):
    x = read_tns(shared / "tns/genten_amino_0_based.tns.gz")
    np.testing.assert_allclose(x.block().to_dense(), np.load(shared / "amino.npy"), atol=1e-12)


@given(
    st.lists(st.tuples(*[st.integers(0, 2)] * 3, st.integers(-3, 3)), max_size=8),
    st.sampled_from(["", "3\n3 3 3\n", "3 {}\n3 3 3\n", "sptensor\n3\n3 3 3\n{}\n"]),
    st.sampled_from([0, 1]),
    st.sampled_from([" ", "\t", "   "]),
    st.sampled_from(["\n", "\r\n", "\r", " # note\n\n"]),
    st.sampled_from(["{}", "{:e}"]),
)
def test_any_spelling_gives_the_array(tmp_path_factory, entries, header, base, space, end, number):
    entries = [*entries, (0, 2, 2, 1), (2, 0, 0, 1)]
    expected = np.zeros((3, 3, 3))
    lines = "\ufeff% title\n" + header.format(len(entries))
    for *index, value in entries:
        expected[tuple(index)] += value
        lines += space.join(map(number.format, [*(k + base for k in index), value])) + "\n"
    path = tmp_path_factory.mktemp("tns") / "x.tns"
    path.write_bytes(lines.replace("\n", end).encode())
    np.testing.assert_array_equal(read_tns(path).block().to_dense(), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# nothing\n", "empty"),
        ("1 1 1\n\n1 2\n", "line 3"),
        ("1 1 1\n1 2 2,5\n", 'line 2: "1 2 2,5"'),
        ("1 1 1\n1 1.5 2\n", "line 2"),
        ("1 1 1\n1 -1 2\n", "line 2"),
        ("1 1 1\n1 1 nan\n", "line 2"),
        ("1,1,1\n1,2,2\n", "line 1"),
        ("sptensor\n2\n2 2\n3\n1 1 1\n", "header says 3"),
        ("sptensor\n2\n", "line 1"),
        ("2\n2 2\n1 3 1\n", "index 3 in mode 2"),
    ],
)
def test_faults_are_named(tmp_path, content, message):
    (tmp_path / "x.tns").write_text(content)
    with pytest.raises(tt.DataError, match=message):
        read_tns(tmp_path / "x.tns")


@pytest.fixture
def entries(monkeypatch):
    """Lines that repeat cells all through, and that make many blocks and pieces."""
    shrink(monkeypatch, 200)
    tt.config(text_block_bytes=500)
    monkeypatch.setattr(pieces, "RANGE", 2000)
    lines = [f"{i} {j} {k} {v}\n" for i, j, k, v in np.random.default_rng(0).integers(1, 7, size=(900, 4))]
    lines[400] = f"  {lines[400][:-1]} # note\n"
    return ["sptensor\n3\n6 6 6\n900\n", *lines]


@pytest.mark.parametrize(
    ("name", "head", "tail"),
    [("x.tns", "sptensor\n3\n9 9 9\n900\n", ""), ("x.tns.gz", "", "0 8 12 -2.5"), ("x.tns", "", "7 7 7 0\n")],
)
def test_a_file_larger_than_memory_opens_from_a_temporary_store(
    tmp_path, monkeypatch, entries, name, head, tail
):
    path, content = tmp_path / name, "".join([head, *entries[1:], tail]).encode()
    path.write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    expected = read_tns(path)
    monkeypatch.setattr(tns, "machine_memory", lambda: 1000)
    with tt.config(scratch=tmp_path / "scratch", block_entries=50, segment_entries=50):
        x = read_tns(path)
    assert len(x.source) > 1
    assert (x.shape, x.dims, x.summary, cells(x)) == (
        expected.shape,
        expected.dims,
        expected.summary,
        cells(expected),
    )
    del x
    gc.collect()
    assert not list((tmp_path / "scratch").iterdir())


def test_a_vector_larger_than_memory_opens_too(tmp_path, monkeypatch):
    (path := tmp_path / "x.tns").write_text("2 1.5\n5 2\n2 1\n")
    monkeypatch.setattr(tns, "machine_memory", lambda: 0)
    assert read_tns(path).load().todense().tolist() == [0, 2.5, 0, 0, 2]


@pytest.mark.parametrize(("last", "message"), [("", "header says 900"), ("1 1 x 1\n", "line 904")])
def test_faults_in_a_later_piece_are_named(tmp_path, monkeypatch, entries, last, message):
    (path := tmp_path / "x.tns").write_text("".join([*entries[:-1], last]))
    with pytest.raises(tt.DataError, match=message):
        read_tns(path)
    with pytest.raises(tt.DataError, match=message):
        tt.ingest_events(path, tmp_path / "s", modes=[0, 1], time=2, value=3)
    monkeypatch.setattr(tns, "machine_memory", lambda: 0)
    with pytest.raises(tt.DataError, match=message):
        read_tns(path)
