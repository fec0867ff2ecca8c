import numpy as np
import pandas as pd
import pytest

import tensorthaw as tt

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("given", "labels"),
    [
        ("250..260", [250, 255, 260]),
        ("0.3..0.1", [0.3, 0.2, 0.1]),
        ("1..2", [1, 1.5, 2]),
        ("2001-11..2002-01", pd.date_range("2001-11", periods=3, freq="MS")),
        ("2001-01-01T00..2001-01-01T12", pd.date_range("2001", periods=3, freq="6h")),
        (["tyr", "trp", "phe"], ["tyr", "trp", "phe"]),
        (["007", "008", "010"], ["007", "008", "010"]),
        (["1.5", "2", "4"], [1.5, 2, 4]),
    ],
)
def test_a_bare_array_takes_names_and_labels(given, labels):
    x = tt.open_tensor(np.ones((2, 3)), dims="a, b", coords={"b": given})
    assert x.dims == ("a", "b")
    np.testing.assert_array_equal(x.coords["b"], labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": ["a", "a"]}, "a name of its own"),
        ({"coords": {"mode_1": [1, 2]}}, '2 labels for "mode_1", which has 3'),
        ({"coords": {"mode_1": "a..b"}}, "numbers or dates"),
        ({"coords": {"mode_1": "2001-01..2001-02"}}, "step evenly"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(tt.ConfigError, match=message):
        tt.open_tensor(np.ones((2, 3)), **options)
