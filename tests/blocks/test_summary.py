import numpy as np
import pytest

from tensorthaw.blocks import Summary

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i8", "?"])
@pytest.mark.parametrize("size", [0, 1, 256, 1000, 2**20 + 3])
def test_agrees_with_numpy(dtype, size):
    values = (3 * np.random.default_rng(size).standard_normal(size)).round(1).astype(dtype)
    if values.dtype.kind == "f":
        values[5::7] = np.nan
    seen = values[values == values].astype("f8")
    assert Summary.of(values[::-1]) == Summary(
        np.count_nonzero(seen),
        size - len(seen),
        pytest.approx(seen.sum()),
        pytest.approx(seen @ seen),
        seen.min(initial=np.inf),
        seen.max(initial=-np.inf),
        all(seen % 1 == 0),
    )


@pytest.mark.filterwarnings("error")
def test_infinities_show_in_the_extremes_and_the_input_stays_writable():
    summary = Summary.of(values := np.tile([np.inf, -np.inf, 1e200, 0], 64))
    assert (summary.minimum, summary.maximum, summary.sqnorm) == (-np.inf, np.inf, np.inf)
    assert values.flags.writeable


@pytest.mark.parametrize("last", [3, 0, -2, 0.5, 1e9 + 1, 1e200, np.nan, np.inf])
def test_counts_have_the_summary_of_any_values(last):
    values = np.append(1 + np.random.default_rng(0).poisson(2, 70_000), float(last))
    assert Summary.of_counts(values) == Summary.of(values)
