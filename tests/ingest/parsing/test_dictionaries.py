from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorthaw.ingest.parsing.dictionaries import dictionary_encode
from tensorthaw.kernels.text import hashing


def factorized(texts):
    data = np.frombuffer(b"".join(texts) + b"x" * hashing.PADDING, np.uint8)
    return hashing.factorize(data, np.frombuffer(np.cumsum([0, *map(len, texts)]).tobytes(), np.int64))


@given(st.lists(st.lists(st.sampled_from([b"", b"\0", b"a", b"b", b"1234567"]), max_size=5).map(b"".join)))
def test_texts_are_numbered_as_a_dict_would(texts):
    codes, kept, ends = factorized(texts)
    different = list(dict.fromkeys(texts))
    assert [kept[start:stop].tobytes() for start, stop in pairwise(ends)] == different
    assert codes.tolist() == list(map(different.index, texts))


def test_texts_with_one_hash_stay_apart(monkeypatch):
    seeds = iter([0, 1])  # under the first, the length doesn't count
    monkeypatch.setattr(hashing.secrets, "randbits", lambda _: next(seeds))
    assert factorized([b"a", b"\0a", b"a"])[0].tolist() == [0, 1, 0]
    assert list(seeds) == []


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_a_long_column_is_encoded_as_arrow_encodes_it(kind, monkeypatch):
    monkeypatch.setattr(hashing, "_FIRST_SLOTS", 2**10)
    numbers = np.random.default_rng(0).integers(50_000, size=200_000)
    texts = pa.array([f"{k}é" * (k % 5) for k in numbers], kind)
    column = pa.chunked_array([texts[7:1000], texts[:0], texts[1000:]])
    expected = pc.dictionary_encode(column).combine_chunks()
    assert dictionary_encode(column) == (expected.dictionary, expected.indices)
