import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorthaw as tt
from tensorthaw.axes import Calendar, Labels, Steps
from tensorthaw.blocks import SparseBlock
from tensorthaw.resolution import Resolution
from tests.oracles.cp import FORMS, stored

shapes = st.lists(st.integers(1, 7), min_size=2, max_size=4)
seeds = st.integers(0, 2**32)


@pytest.mark.parametrize("form", FORMS)
@given(shapes, seeds)
def test_operations_equal_numpy_s(form, shape, seed):
    generator = np.random.default_rng(seed)
    array = generator.integers(-1, 3, shape) * (generator.random(shape) < 0.5)
    x = stored(array, form)
    assert (x.nnz, x.sum(), x.norm()) == (np.count_nonzero(array), array.sum(), np.linalg.norm(array))
    indices = [generator.integers(-size, size, generator.integers(0, 6)) for size in shape]
    assert np.array_equal(x.gather(indices), array[np.ix_(*indices)])
    mode = int(generator.integers(len(shape)))
    partition = tt.Partition(np.unique([0, shape[mode], *generator.integers(0, shape[mode], 2)]))
    expected = np.moveaxis(np.moveaxis(array, mode, -1) @ partition.matrix().toarray().T, -1, mode)
    coarse = x.coarsen(partition, mode)
    assert np.array_equal(coarse.block().to_dense(), expected)
    assert coarse.nnz == np.count_nonzero(expected)


@pytest.mark.parametrize("form", ["dense", "dense blocks"])
def test_coarsening_never_reads_missing_as_zero(form):
    array = np.array([[1, np.nan, 3, np.nan, np.nan], [1, 1, 1, 2, 2]])
    coarse = stored(array, form).coarsen([0, 3, 5])
    assert np.array_equal(coarse.load(), [[6, np.nan], [3, 4]], equal_nan=True)


@given(st.sampled_from([3, 10**6, 10**12]), seeds)
def test_entries_are_sorted_and_summed_at_any_size(size, seed):
    generator = np.random.default_rng(seed)
    coords, values = generator.integers(0, 3, (3, 40)) * (size // 3), generator.integers(-2, 3, 40)
    cells = {}
    for (i, j, k), value in zip(coords.T.tolist(), values, strict=True):
        cells[k, i, j] = cells.get((k, i, j), 0) + value
    block = SparseBlock.of(coords, values, (size,) * 3)
    found = [
        ((k, i, j), value) for (i, j, k), value in zip(block.coords.T.tolist(), block.values, strict=True)
    ]
    assert found == sorted(cell for cell in cells.items() if cell[1])


def test_a_vast_tensor_has_lazy_labels_and_explains_why_it_cannot_load():
    time = Calendar("time", 315_360_000, 1_600_000_000, Resolution.parse("1s"))
    axes = [Steps("a", 10**6), Steps("b", 10**6), time]
    x = tt.Tensor.of(SparseBlock.of([[1], [2], [300_000_000]], [5], map(len, axes)), axes)
    assert x.coords["time"][-1] == np.datetime64(1_600_000_000 + 315_359_999, "s")
    assert x.gather([[1], [2, 3], [300_000_000]]).tolist() == [[[5], [0]]]
    assert x.coarsen([0, 10, len(time)]).coords["time"][1] == np.datetime64(1_600_000_010, "s")
    with pytest.raises(tt.BudgetError, match="2\\^63"):
        x.load()


def test_windows_of_windows_keep_their_labels_and_lengths():
    x = tt.Tensor.of(np.ones((2, 6)), [Labels("who", np.array(["a", "b"])), Steps("km", 6, 4, 0.5)])
    coarse = x.coarsen([0, 1, 3, 6]).coarsen([0, 2, 3], "km")
    assert coarse.to_xarray().sel(who="b").to_series().to_dict() == {2.0: 3, 3.5: 3}
    assert coarse.axes[1].lengths(np.arange(2)).tolist() == [3, 3]
    assert [axis.ordered for axis in coarse.axes] == [False, True]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.gather([[0], [0]]),
        lambda x: x.gather([[0], [0], [4]]),
        lambda x: x.gather([[0], [0.5], [0]]),
        lambda x: x.coarsen([0, 2, 5]),
        lambda x: x.coarsen([0, 4], mode="tiem"),
        lambda x: x.coarsen([0, 4], mode=3),
        *(
            lambda x, edges=edges: tt.Partition(edges)
            for edges in ([], [0], [1, 2], [0, 2, 2], [0, 1.5], ["0", "1"])
        ),
    ],
)
def test_bad_arguments_are_configuration_errors(call):
    with pytest.raises(tt.ConfigError):
        call(tt.Tensor.of(np.ones((2, 3, 4))))


def test_the_package_imports_nothing_heavy_until_it_is_used():
    program = "import sys, tensorthaw; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_every_public_name_exists_and_functions_pickle():
    assert all(getattr(tt, name) is not None for name in tt.__all__)
    assert pickle.loads(pickle.dumps(tt.cp)) is tt.cp
