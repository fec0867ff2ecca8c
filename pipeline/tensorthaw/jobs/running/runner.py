"""Running a job: only the steps that need it, and nothing published until all have succeeded."""

from __future__ import annotations

import dataclasses
import errno
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tensorthaw.engine.cluster import explained as cluster_faults
from tensorthaw.errors import BudgetError, DataError, RetryableError
from tensorthaw.filesystem.location import Location
from tensorthaw.jobs.cluster import Cluster
from tensorthaw.jobs.outputs import publishing, stores
from tensorthaw.jobs.outputs.output import SUMMARY, Output
from tensorthaw.jobs.outputs.owners import Owners
from tensorthaw.jobs.planning.plan import locate, plan
from tensorthaw.jobs.record import Record
from tensorthaw.jobs.running.results import Results
from tensorthaw.jobs.running.run_log import Run
from tensorthaw.jobs.spec import checks
from tensorthaw.jobs.spec.job import Job

log = logging.getLogger(__name__)


def run_job(
    path: Location,
    *,
    overrides: Iterable[str] = (),
    until: str | None = None,
    force: bool = False,
    allow_code: bool = False,
) -> dict[str, Any]:
    """Run a job file on the current Dask client, or else on threads, and return what summary.json holds.

    `overrides` are such as "params.max_rank=12". `until` names the last step, and `force` ignores results.
    Only with `allow_code` may the job name Python functions.
    """
    return run(Job.read(path, overrides, allow_code), Cluster(), until=until, force=force)


def run(
    job: Job, cluster: Cluster, *, until: str | None = None, force: bool = False, once: bool = False
) -> dict[str, Any]:
    """Run a checked job. With `once`, its output is a scratch folder that no later run will see."""
    output = Output(job.output)
    with explained(), output.locked():
        this = Run(job, output)
        try:
            with explained():
                stores.finish_deleting(output)
                stores.adopt_moved(job, output)
                files = locate(job, until)
                pages = {step.publishes: name for name in files if (step := job.steps[name]).publishes}
                output.check(files, [SUMMARY, *pages])
                stores.check_renamed(job, output, files)
                this.planned = plan(job, files, force=force, once=once)
                owners = Owners(job, output)
                owners.take(files.keys() - owners.others())
                owners.save()
                records = _complete(job, this, output, cluster)
                paged = {page: records[name] for page, name in pages.items()}
                skipped = [name for name in job.steps if name not in files]
                summary = publishing.publish(
                    output, owners, [*records.values()], paged, this.facts(), skipped
                )
        except BaseException as error:
            for name, changes in this.changes.items():
                error.add_note(f"{name}: {changes}.")
                if any(dataclasses.astuple(changes)) and not once:
                    error.add_note(stores.describe_ahead(name))
            this.save("failed" if isinstance(error, Exception) else "stopped", error)
            raise
        this.save("done")
    return summary


def _complete(job: Job, this: Run, output: Output, cluster: Cluster) -> dict[str, Record]:
    """Run the steps that are due, and check the results."""
    results = Results(job, this.planned, output)
    this.records, this.changes = results.records, results.changes
    for name in results.records:
        log.info("%s: cached", name)
    if len(results.records) < len(this.planned):
        from tensorthaw.jobs.running.execution import execute

        this.save("running")
        this.ran_on, this.worker_memory = execute(this.planned, results, cluster)
    records = {item.name: results.records[item.name] for item in this.planned}
    this.failed_checks = checks.failures(
        job.checks, {name: it.facts for name, it in records.items()}, results.tensor
    )
    if this.failed_checks:
        raise DataError(
            "\n".join(["The results fail the job's checks, and are not published.", *this.failed_checks])
        )
    return records


@contextmanager
def explained() -> Iterator[None]:
    """Turn failures of the machine or the cluster, which are no bugs of ours, into errors with a way out."""
    try:
        with cluster_faults():
            yield
    except MemoryError:
        raise BudgetError(
            "This machine ran out of memory. Use a coarser resolution or a lower rank."
        ) from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise BudgetError(f"{error}. Free some space, and run it again.") from error
        if isinstance(error, ConnectionError | TimeoutError):
            raise RetryableError(f"{error}. Finished steps are kept: run the job again.") from error
        raise DataError(str(error)) from error
