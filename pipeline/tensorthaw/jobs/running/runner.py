"""Running a job: only the steps that need it, and nothing published until all have succeeded."""

from __future__ import annotations

import dataclasses
import errno
import gc
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tensorthaw.engine.cluster import explained as cluster_faults
from tensorthaw.errors import BudgetError, DataError, RetryableError
from tensorthaw.filesystem.location import Location, shown
from tensorthaw.jobs.cluster import Cluster
from tensorthaw.jobs.outputs import publishing, stores
from tensorthaw.jobs.outputs.output import SUMMARY, Output
from tensorthaw.jobs.outputs.owners import Owners
from tensorthaw.jobs.planning.plan import locate, plan
from tensorthaw.jobs.record import Record
from tensorthaw.jobs.running.results import RunResults
from tensorthaw.jobs.running.run_log import RunLog
from tensorthaw.jobs.spec import checks
from tensorthaw.jobs.spec.job import Job

log = logging.getLogger(__name__)
_ALLOCATIONS = 100_000


def run_job(
    path: Location,
    *,
    overrides: Iterable[str] = (),
    until: str | None = None,
    force: bool = False,
    allow_code: bool = False,
) -> dict[str, Any]:
    """Run the steps of a job file that are not up to date, on the current Dask client or else on threads.

    Parameters
    ----------
    path : path
        The job's YAML file. The paths in it start at its folder.
    overrides : iterable of str
        Settings to change, each as ``"key=value"``, such as ``"params.max_rank=12"``.
    until : str, optional
        Run only this step and those that it needs.
    force : bool
        Also run the steps that are up to date.
    allow_code : bool
        Let the job name Python functions.

    Returns
    -------
    dict
        What summary.json holds: each step's status under "inputs" and "steps", and its facts under "results".

    Examples
    --------
    >>> from pathlib import Path
    >>> np.save("x.npy", np.ones((3, 4, 5)))
    >>> _ = Path("job.yaml").write_text('''
    ... output: out
    ... inputs: {x: {tensor: x.npy}}
    ... steps: {model: {use: tucker, of: x, ranks: 1}}
    ... ''')
    >>> tt.run_job("job.yaml")["steps"]
    [{'name': 'model', 'status': 'ran'}]
    >>> tt.run_job("job.yaml")["steps"]
    [{'name': 'model', 'status': 'cached'}]
    """
    return run(Job.read(path, overrides, allow_code), Cluster(), until=until, force=force)


def run(
    job: Job, cluster: Cluster, *, until: str | None = None, force: bool = False, once: bool = False
) -> dict[str, Any]:
    """Run a checked job. With `once`, its output is a scratch folder that no later run will see."""
    output = Output(job.output)
    with translating_failures(), _collecting_seldom(), output.locked():
        run_log = RunLog(job, output)
        try:
            with translating_failures():
                stores.finish_deleting(output)
                stores.adopt_moved(job, output)
                files = locate(job, until)
                pages = {step.publishes: name for name in files if (step := job.steps[name]).publishes}
                output.check(files, [SUMMARY, *pages])
                stores.check_renamed(job, output, files)
                run_log.planned = plan(job, files, force=force, once=once)
                owners = Owners(job, output)
                owners.take(files.keys() - owners.others())
                owners.save()
                results = _complete(job, run_log, output, cluster, once)
                records = {item.name: results.records[item.name] for item in run_log.planned}
                paged = {page: records[name] for page, name in pages.items()}
                digests = _new_digests(output, records)
                facts = {name: it.facts for name, it in records.items()}
                earlier = _earlier_facts(job, output, records)
                if failures := checks.failures(job.checks, facts, results.tensor, earlier):
                    run_log.failed_checks = failures
                    raise _hold_back(output, records, paged, failures, digests)
                alert = any(it["alert"] for it in digests.values())
                told = {"alert": alert, "exit_code": job.alerts.exit_code * alert, "digests": digests}
                skipped = [name for name in job.steps if name not in files]
                summary = publishing.publish(
                    output,
                    owners,
                    [*records.values()],
                    paged,
                    run_log.facts() | told,
                    skipped,
                    copies=not once,
                )
        except BaseException as error:
            for name, changes in run_log.changes.items():
                error.add_note(f"{name}: {changes}.")
                if any(dataclasses.astuple(changes)) and not once:
                    error.add_note(stores.describe_ahead(name))
            run_log.save("failed" if isinstance(error, Exception) else "stopped", error)
            raise
        run_log.save("done")
    return summary


def _complete(job: Job, run_log: RunLog, output: Output, cluster: Cluster, once: bool) -> RunResults:
    """Run the steps that are due."""
    results = RunResults(job, run_log.planned, output, once)
    run_log.records, run_log.changes = results.records, results.changes
    for name in results.records:
        log.info("%s: cached", name)
    if len(results.records) < len(run_log.planned):
        from tensorthaw.jobs.running.execution import execute

        run_log.save("running")
        run_log.ran_on, run_log.worker_memory = execute(run_log.planned, results, cluster)
    return results


def _earlier_facts(job: Job, output: Output, records: dict[str, Record]) -> dict[str, dict[str, Any]]:
    """By step, those of the last result that has been checked, where that bears on a check.

    A result that is checked again, having failed or under another limit, doesn't count. A poor fit counts
    only if the model has once been published under this `min_fit`, or with such a fit.
    """
    limits, found = (output.summary() or {}).get("checks", {}), {}
    for name, record in records.items():
        limit = getattr(job.checks, check := "max_rejected" if "rows_read" in record.facts else "min_fit")
        if limit is None:
            continue
        held, published, same_limit = output.held(name), output.published(name), limits.get(check) == limit
        if check == "min_fit" and not (published and (same_limit or checks.fits(published.facts, limit))):
            continue
        if held and held.id != record.id:
            found[name] = held.facts
        elif published and (same_limit or published.id != record.id):
            found[name] = published.facts
    return found


def _new_digests(output: Output, records: dict[str, Record]) -> dict[str, dict[str, Any]]:
    """By step, the digests that no run has published, so that a rerun doesn't raise an alert again."""
    return {
        name: record.facts["digest"]
        for name, record in records.items()
        if record.facts.get("digest") and record.id != getattr(output.published(name), "id", None)
    }


def _hold_back(
    output: Output,
    records: dict[str, Record],
    pages: dict[str, Record],
    failures: list[str],
    digests: dict[str, dict[str, Any]],
) -> DataError:
    """The error for failed checks. It has the night's digest, which no later run will repeat."""
    reports = publishing.hold(output, list(records.values()), pages)
    failing = [it for name, it in records.items() if any(line.startswith(f'"{name}"') for line in failures)]
    where = [f"The report of this run is {page}" for page in reports] or [
        f'The results of "{it.name}" are in {shown(output.path(output.key(it)))}' for it in failing
    ]
    lines = [line for it in digests.values() if it["scored"] for line in it["lines"]]
    return DataError(
        "\n".join(["The results fail the job's checks, and are not published.", *failures, *lines, *where])
    )


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """A store has a few small records a file. Years of those would set off a search of the whole heap."""
    first, *later = gc.get_threshold()
    gc.set_threshold(first and max(first, _ALLOCATIONS), *later)
    try:
        yield
    finally:
        gc.set_threshold(first, *later)


@contextmanager
def translating_failures() -> Iterator[None]:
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
