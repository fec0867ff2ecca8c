import dataclasses
import json

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.axes import Calendar, Labels, Steps
from tensorthaw.blocks import SparseBlock
from tensorthaw.preprocess.records import transform_from_record, transform_to_record
from tensorthaw.preprocess.screening import Screen
from tensorthaw.preprocess.transforms import Binary, Log1p
from tensorthaw.preprocess.values import ValueScale
from tensorthaw.resolution import Resolution

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    "transform", [Log1p(0.5), Binary(), ValueScale("counts", 2.0), Screen((1, 4), ceiling=3)]
)
def test_a_transform_comes_back_from_its_record(transform):
    assert transform_from_record(json.loads(json.dumps(transform_to_record(transform)))) == transform


@pytest.mark.parametrize("transform", [Log1p(0.5), ValueScale("amounts", 7.0)])
def test_a_transform_is_undone(transform):
    values = np.array([[0, -3.5, np.nan], [1e6, 2, 1e-9]])
    np.testing.assert_allclose(transform.invert(transform.apply(tt.Tensor.of(values)).load()), values)


def test_a_model_predicts_in_the_unit_of_the_data():
    values, scale = 6 * np.expm1(np.outer([1.0, 0, 2], [0.5, 1, 3])), ValueScale("amounts", 3.0)
    model = tt.cp(scale.apply(tt.Tensor.of(values)), 1, transform="log1p", value_unit=2)
    model = dataclasses.replace(model, preprocessing=(scale,))
    assert model.transforms == (scale, Log1p(2))
    np.testing.assert_allclose(model.predict(np.ogrid[:3, :3]), values)
    assert model.predict([-1, -2]) == pytest.approx(values[2, 1])
    for cells in ([0], [0, 3], [0.5, 1], [[0, 1], [0, 1, 2]]):
        with pytest.raises(tt.ConfigError):
            model.predict(cells)


def test_a_model_of_rates_predicts_each_window_s_sum():
    x = tt.Tensor.of(np.outer([1.0, 2], np.full(10, 3.0))).coarsen([0, 1, 4, 10])
    for options in ({}, {"loss": "poisson"}, {"transform": "log1p"}):
        np.testing.assert_allclose(tt.cp(x, 1, rates=True, **options).predict(np.ogrid[:2, :3]), x.load())


@pytest.mark.parametrize("mode", [0, 1, 2])
def test_stray_dates_are_left_out_wherever_time_stands(mode):
    generator = np.random.default_rng(0)
    coords, axes = list(generator.integers(9, size=(2, 500))), [Steps("a", 9), Steps("b", 9)]
    coords.insert(mode, np.r_[0, generator.integers(19_000, 19_100, 499)])
    axes.insert(mode, Calendar("when", size=19_100, first=0, resolution=Resolution(1, "d")))
    screened = tt.screen(tt.Tensor.of(SparseBlock.of(coords, np.ones(500), tuple(map(len, axes))), axes))
    assert [trap.setting for trap in screened.traps] == ["trim_dates"]
    assert (screened.x.sum(), screened.x.shape[mode], screened.x.block().coords[mode].min()) == (499, 100, 0)


def test_two_modes_of_the_same_things_are_checked_when_time_comes_first():
    generator, names = np.random.default_rng(0), np.array([f"person {k}" for k in range(13)])
    values = generator.poisson(0.5, (20, 12, 12)).astype(float)
    values[:, np.arange(1, 12), np.arange(11)] = 30
    days = Calendar("day", size=20, first=0, resolution=Resolution(1, "d"))
    x = tt.Tensor.of(values, [days, Labels("from", names[:12]), Labels("to", names[1:])])
    screened = tt.screen(x)
    assert {trap.setting for trap in screened.traps} == {"drop_diagonal", "align_modes"}
    found = screened.x.block().to_dense()
    assert found.sum() == values.sum() - 20 * 11 * 30
    assert list(screened.x.coords["from"]) == list(screened.x.coords["to"]) == [*names[1:], names[0]]
    assert np.array_equal(found[:, 12, :12], values[:, 0])
