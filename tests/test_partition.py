import numpy as np
import pytest

import tensorthaw as tt

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("count", [5, 500])
@pytest.mark.parametrize("least", [-2, 0])
def test_few_slices_and_many_find_the_same_windows(count, least):
    edges, slices = [0, 1, 4, 9], np.random.default_rng(count).integers(least, 12, count)
    expected = [sum(edge <= index for edge in edges) - 1 for index in slices]
    assert tt.Partition(edges).window_of(slices).tolist() == expected
