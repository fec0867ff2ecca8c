import numpy as np
import pytest

import tensorthaw as tt


@pytest.mark.parametrize("missing", [0, 0.2])
def test_a_change_in_the_last_cells_of_a_wide_field_is_found_wherever_time_stands(missing):
    rng = np.random.default_rng(0)
    field = rng.standard_normal((120, 50, 60))
    field[70:, -5:] += 1
    field[rng.random(field.shape) < missing] = np.nan
    field[:, :, :7] = np.nan
    for mode in (0, 2):
        search = tt.search_granularity(np.ascontiguousarray(np.moveaxis(field, 0, mode)), mode=mode)
        assert search.best.partition.edges.tolist() == [0, 70, 120]
