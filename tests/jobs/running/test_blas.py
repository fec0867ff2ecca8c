import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

import tensorthaw as tt
from tensorthaw.jobs.running.results import RunResults


def test_a_whole_step_has_one_thread_of_blas_so_that_its_figures_are_the_same_anywhere(tmp_path, monkeypatch):
    def make(results, item, make=RunResults.make):
        seen[item.name] = {it["num_threads"] for it in threadpool_info() if it["user_api"] == "blas"}
        make(results, item)

    seen, job = {}, tmp_path / "job.yaml"
    monkeypatch.setattr(RunResults, "make", make)
    np.save(tmp_path / "x.npy", np.ones((3, 4, 5)))
    job.write_text(
        "output: out\ninputs: {x: {tensor: x.npy}}\nsteps: {model: {use: tucker, of: x, ranks: 1}}"
    )
    with threadpool_limits(2):
        tt.run_job(job)
    assert seen["model"] == {1}
