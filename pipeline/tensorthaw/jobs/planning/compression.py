"""The ratio that a job's compression is expected to reach, from a sample of its input."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from tensorthaw.errors import DataError
from tensorthaw.jobs.planning.plan import Planned
from tensorthaw.jobs.spec.job import Job
from tensorthaw.jobs.steps import Convert, TensorInput, Tucker
from tensorthaw.sizes import Size


def expect_compression(job: Job, planned: Mapping[str, Planned]) -> dict[str, dict[str, Any]]:
    """For each step that would compress a dense input: the estimate's fields, and as `text` a sentence."""
    found = {}
    for name, item in planned.items():
        if item.result or not isinstance(step := item.step, Tucker) or not step.target_error:
            continue
        source = planned[step.of]
        while isinstance(source.step, Convert):
            source = planned[source.step.of]
        if isinstance(source.step, TensorInput) and (size := source.step.size(source.files)).shape:
            found[name] = _estimate(source.step, source.files, size, step.target_error, job.seed)
    return found


def _estimate(source: TensorInput, files: list[str], size: Size, error: float, seed: int) -> dict[str, Any]:
    from tensorthaw.estimate.tucker.compression import estimate_compression

    if source.needs_statistics and not size.small:
        return {"text": 'The preprocessing takes a pass, so only "tensorthaw estimate" gives the ratio.'}
    try:
        estimate = estimate_compression(source.open(files), error, seed=seed)
    except DataError as problem:  # which needn't keep the data from being compressed
        return {"text": f"No sample gives the ratio. {problem}"}
    return asdict(estimate) | {"text": estimate.describe()}
