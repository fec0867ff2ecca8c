"""`plan`'s figures against real runs. `python -m benchmarks accuracy.plan` does this on larger data."""

import json
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import tensorthaw as tt
from tensorthaw.jobs.cluster.base import Capacity, Cluster
from tensorthaw.jobs.planning.costs import allot, check_fit, costs
from tensorthaw.jobs.planning.plan import locate, plan
from tensorthaw.jobs.spec.job import Job
from tensorthaw.jobs.steps import Residual
from tensorthaw.sizes import ANY_STEP_BYTES, Cost, Size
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


class Four(Cluster):
    """Four workers of 2 GB."""

    def capacity(self):
        return Capacity(4, 2 * 10**9)


def test_kept_blocks_and_threads_are_counted_and_give_way_to_the_memory(monkeypatch):
    cost, mb = Cost(peak_memory=700 * 10**6, tasks=50, client=200 * 10**6, kept=2 * 10**9), 10**6

    def allotted(cluster, budget=None):
        peak, threads, kept = allot(SimpleNamespace(budget=SimpleNamespace(memory=budget)), cost, cluster)
        return peak // mb, threads, kept // mb

    monkeypatch.setattr(Cluster, "capacity", Four.capacity)
    assert allotted(Cluster()) == (4200, 4, 2000)
    assert allotted(Cluster(), 3000 * mb) == (2200, 4, 0)
    assert allotted(Cluster(), 1300 * mb) == (1200, 2, 0)
    assert allotted(Four())[::2] == (1000, 2000)
    assert allotted(Four(), 900 * mb)[::2] == (700, 0)


@pytest.mark.parametrize(("labels", "fits"), [(300, True), (10**6, False)])
def test_a_rank_too_high_for_the_labels_is_refused_before_the_log_is_read(tmp_path, labels, fits):
    tt.config(local_input_bytes=0)
    rng = np.random.default_rng(0)
    log = pd.DataFrame((labels ** rng.random((400_000, 3))).astype(int), columns=["a", "b", "time"])
    log.to_parquet(tmp_path / "log.parquet", compression=None, use_dictionary=False)
    inputs = {"x": {"events": "log.parquet", "modes": ["a", "b"], "time": "time"}}
    steps = {"levels": {"use": "granularity", "of": "x"}, "cp": {"use": "cp", "of": "levels", "rank": 300}}
    (tmp_path / "job.yaml").write_text(json.dumps({"output": "out", "inputs": inputs, "steps": steps}))
    job = Job.read(tmp_path / "job.yaml")
    with nullcontext() if fits else pytest.raises(tt.BudgetError, match="lower the step's rank"):
        check_fit(job, costs(job, plan(job, locate(job)), {}), Four())
