import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.granularity import level_fits


def readings():
    generator = np.random.default_rng(0)
    data = np.einsum("ir,jr,kr->ijk", *(generator.random((size, 2)) for size in (8, 9, 64)))
    data += 0.05 * generator.standard_normal(data.shape)
    return tt.Tensor.of(np.where(generator.random(data.shape) < 0.1, np.nan, data)), -1


def events():
    return tt.synthetic.planted_regimes((20, 20), windows=5, lengths=(40, 80), rank=2, rate=30, seed=1)[0], -1


def board():
    return tt.synthetic.checkerboard((30, 30, 8), windows=(3, 4, 1), events=4000)[0], [0, 1]


@pytest.mark.parametrize("make", [readings, events, board])
def test_each_level_has_the_tensor_and_nearly_the_fit_that_it_would_get_alone(make):
    x, mode = make()
    levels = tt.search_granularity(x, mode=mode, rank=2).levels
    for level, coarse in zip(levels, level_fits._coarsened(levels, x), strict=True):
        alone = level.apply(x)
        assert np.allclose(*(each.block().to_sparse().values for each in (coarse, alone)), equal_nan=True)
        assert level.fit == pytest.approx(tt.cp(alone, 2, rates=True, max_iter=100, tol=1e-5).fit, abs=0.03)


@pytest.mark.parametrize("method", ["fixed", "icebreaker"])
def test_corcondia_picks_the_highest_even_if_all_are_shown_as_zero(method, monkeypatch):
    monkeypatch.setattr("tensorthaw.granularity.rounds.corcondia", lambda x, _: -1e3 / x.shape[-1])
    options = {"utilities": "frobenius", "restarts": 1, "max_iter": 5} if method == "icebreaker" else {}
    found = tt.search_granularity(events()[0], method=method, quality="corcondia", rank=2, **options)
    assert len(found.levels) > 1
    assert {level.corcondia for level in found.levels} == {0}
    assert found.best is found.levels[0]
