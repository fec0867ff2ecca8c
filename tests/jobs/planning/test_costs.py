"""`plan`'s figures against real runs. `python -m benchmarks accuracy.plan` does this on larger data."""

import sys

import pytest

import tensorthaw as tt
from tensorthaw.jobs.steps import Residual
from tensorthaw.sizes import ANY_STEP_BYTES, Size
from tests.oracles.costs import of_an_array, of_events, of_points, priced_and_real

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


@pytest.mark.parametrize(
    ("make", "sizes"),
    [(of_events, (2000, 30_000, 300_000)), (of_an_array, (20, 60, 130)), (of_points, (20, 100, 300))],
)
def test_a_price_bounds_what_a_step_takes_without_gross_excess(tmp_path, make, sizes):
    for size in sizes:
        (folder := tmp_path / str(size)).mkdir()
        for name, price, real in priced_and_real(make(folder, size)):
            if size == sizes[0]:  # this one loads the libraries and the kernels
                continue
            used = max(real.peak_memory, real.allocated)
            assert real.peak_memory <= price.peak_memory <= 5 * used + 2 * ANY_STEP_BYTES, name
            if real.bytes_read:
                assert real.bytes_read <= price.bytes_read <= 2 * real.bytes_read, name


def test_a_sample_of_a_vast_store_is_priced_by_its_slabs():
    store = tt.synthetic.VirtualStore((10**4,) * 3, (3, 3, 3), chunks=(16,) * 3)
    size = Size.of(x := tt.open_tensor(store))
    price = Residual(of="x", ranks=3).cost(size, [])
    read = tt.estimate_residual(x, (3, 3, 3)).bytes_read
    assert read <= price.bytes_read <= 2 * read


def test_a_pass_has_the_tasks_that_were_planned(tmp_path):
    tt.config(task_bytes=2**20)
    job = of_an_array(tmp_path, 200, {"tucker": {"use": "tucker", "of": "x", "ranks": 2, "max_iter": 1}})
    [(_, price, real)] = priced_and_real(job)
    assert (price.tasks, price.bytes_read) == (real.tasks, 4 * 200**3)
    assert real.tasks > 1
