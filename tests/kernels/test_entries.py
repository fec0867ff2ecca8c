import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorthaw.kernels.cells.entries import distinct, sort_order

pytestmark = pytest.mark.quick


@given(
    st.lists(st.sampled_from([1, 3, 1000, 2**20 + 1, 2**40, 2**63 - 1]), min_size=1, max_size=6),
    st.sampled_from([0, 1, 2, 300]),
    st.integers(0, 99),
)
def test_keys_of_any_width_are_in_the_order_of_their_tuples(sizes, count, seed):
    rng = np.random.default_rng(seed)
    columns = [rng.choice([0, min(1, size - 1), size // 2, size - 1], count) for size in sizes]
    rows = list(zip(*(column.tolist() for column in columns), strict=True))
    expected = sorted(range(count), key=rows.__getitem__)
    order, starts = sort_order(columns, sizes)
    assert order.tolist() == expected
    assert starts.tolist() == [k for k in range(count) if not k or rows[expected[k]] != rows[expected[k - 1]]]


def test_an_index_that_comes_last_is_among_the_distinct():
    indices = np.append(np.arange(200_000) % 5, 6).astype(np.int32)
    assert distinct(indices, 7).tolist() == [0, 1, 2, 3, 4, 6]
    assert distinct(indices[:-1], 5).tolist() == [0, 1, 2, 3, 4]
