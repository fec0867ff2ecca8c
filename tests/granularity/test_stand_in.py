import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.granularity import drawing
from tests.oracles import cp as oracle


@pytest.mark.parametrize("form", ["dense blocks", "sparse slabs"])
def test_a_large_tensor_s_levels_are_fitted_from_the_one_pass_and_about_as_well(form, monkeypatch):
    generator = np.random.default_rng(0)
    factors = [generator.random((48, 2)), generator.random((48, 2)), np.repeat(np.eye(2), 32, axis=0)]
    array = generator.poisson(0.5 * oracle.full(factors)).astype(float)
    exact = tt.search_granularity(oracle.stored(array, form.split()[0]), method="fixed")
    x, reads = oracle.stored(array, form), []
    monkeypatch.setattr(drawing, "STAND_IN_BYTES", x.source.nbytes // 4)
    found = tt.search_granularity(x.map(lambda block: (reads.append(1), block)[1]), method="fixed")
    assert found.best.partition == exact.best.partition
    assert found.best.fit == pytest.approx(exact.best.fit, abs=0.05)
    assert len(reads) <= 3 * len(x.source)  # the others are for the summary and the unit
