"""The stores in an output. They are too large to copy, so each is claimed and then written where it stays."""

from __future__ import annotations

import logging
from contextlib import suppress

from tensorthaw.errors import ConfigError, TensorthawError
from tensorthaw.filesystem.location import shown
from tensorthaw.formatting import counted
from tensorthaw.jobs.outputs.output import STORES, Output
from tensorthaw.jobs.record import Record
from tensorthaw.jobs.spec.job import Job
from tensorthaw.jobs.step import Step
from tensorthaw.jobs.steps import INPUTS, STEPS

log = logging.getLogger(__name__)

_DELETING = b"deleting"


def kind_of(store: str) -> type[Step]:
    """The kind of step that writes a store of that name. The store's own step may have left the job."""
    return next((kind for kind in (*INPUTS.values(), *STEPS.values()) if store in kind.stores), Step)


def claim(output: Output, name: str, store: str) -> None:
    """Mark a store as ours."""
    if store not in output.stores(name) and output.folder.sizes_in(f"{name}/{store}"):
        raise output.in_the_way(name, store)
    output.lock.check()
    output.folder.change([(f"{STORES}/{name}/{store}", b"")])


def release(output: Output, name: str, store: str) -> None:
    """Give up the claim to a store, if its folder is empty."""
    if not output.folder.sizes_in(f"{name}/{store}"):
        output.folder.prune(name)
        output.folder.remove([f"{STORES}/{name}/{store}"])


def delete(output: Output, name: str, store: str) -> None:
    """Delete a store of ours, but for anything else that has been put in it."""
    if store not in output.stores(name):
        return
    mark = f"{STORES}/{name}/{store}"
    if output.folder.kinds(name).get(store) == "directory":
        with suppress(TensorthawError):  # a full disk must not prevent what frees it
            output.folder.change([(mark, _DELETING)])
        files = [f"{name}/{store}/{file}" for file in kind_of(store).written(output.path(name, store))]
        # The last one says which the others are.
        output.folder.remove(files[:-1])
        output.folder.remove(files[-1:])
    release(output, name, store)
    if output.folder.get(mark) == _DELETING:
        output.folder.change([(mark, b"")])


def list_claims(output: Output) -> list[tuple[str, str]]:
    """The step and the name of each store of ours."""
    return [
        (name, it) for name in output.folder.names(STORES) for it in output.folder.names(f"{STORES}/{name}")
    ]


def finish_deleting(output: Output) -> None:
    """What a kill has left of a store that was being deleted is no store to go on with."""
    for name, store in list_claims(output):
        if output.folder.get(f"{STORES}/{name}/{store}") == _DELETING:
            delete(output, name, store)


def stored_bytes(output: Output, name: str, store: str) -> int:
    sizes = output.folder.sizes_in(f"{name}/{store}")
    return sum(sizes.get(file, 0) for file in kind_of(store).written(output.path(name, store)))


def damage(output: Output, record: Record) -> str | None:
    """What is missing from the store of that result, as far as a listing shows."""
    if not record.store:
        return None
    if not output.folder.names(f"{record.name}/{record.store}"):
        return record.store
    if file := kind_of(record.store).damage(output.path(record.name, record.store)):
        return f"{record.store}/{file}"
    if record.store_bytes not in (
        None,
        record.store_bytes and stored_bytes(output, record.name, record.store),
    ):
        return f"a file of {record.store}"
    return None


def ahead(output: Output) -> list[str]:
    """The inputs whose stores have changed since their results were published."""
    return [name for name, store in list_claims(output) if _is_ahead(output, name, store)]


def describe_ahead(name: str) -> str:
    return f'The store of "{name}" is ahead of the published results. The next good run brings them up to it.'


def describe_outdated(names: list[str]) -> str:
    return f"The data is ahead of what is published of {', '.join(names)}, which the last run didn't reach."


def _is_ahead(output: Output, name: str, store: str) -> bool:
    kind = kind_of(store)
    if not kind.keeps_history:
        return False
    if not (last := output.published(name)):
        return any(record.store == store for record in output.results(name))
    if last.store != store or damage(output, last):
        return False
    return kind.model_construct().stamp(output.path(name, store)) != last.stamp


def find_moved(job: Job, output: Output) -> dict[str, str]:
    """For each input to which the user has moved the store of another, that other's name."""
    found = {}
    for old, store in list_claims(output):
        if old not in job.steps and not output.folder.names(f"{old}/{store}"):
            for name in _without_store(job, output, store):
                if output.folder.names(f"{name}/{store}"):
                    found[name] = old
    return found


def adopt_moved(job: Job, output: Output) -> None:
    for name, old in find_moved(job, output).items():
        (store,) = job.steps[name].stores
        output.folder.change([(f"{STORES}/{name}/{store}", b"")])
        release(output, old, store)


def check_renamed(job: Job, output: Output, files: dict[str, list[str]]) -> None:
    """Refuse to start an input from its present files, if under its former name it had more events."""
    for old, store in list_claims(output):
        for name in _without_store(job, output, store):
            if name not in files or output.folder.names(f"{name}/{store}"):
                continue
            use, path = job.steps[name].use, output.path(old, store)
            records = output.results(old)
            if not records or records[0].basis["settings"].get(use) != job.settings(name)[use]:
                continue
            if not (count := kind_of(store).irreplaceable(path, files[name])):
                continue
            lack = (
                f'"{name}" would lack {counted(count, "event")} that only the store of "{old}" still holds.'
            )
            if old in job.steps:
                log.warning(lack)
                continue
            with job.locating_errors(name):
                raise ConfigError(
                    f"{lack} To go on with them, move {shown(path)} to {shown(output.path(name, store))}, "
                    f'or call the input "{old}" again. To start without them, move it out of the output.'
                )


def _without_store(job: Job, output: Output, store: str) -> list[str]:
    """The job's inputs that would keep their history in a store of that name, and have none yet."""
    keeping = (name for name, step in job.steps.items() if step.keeps_history and store in step.stores)
    return [name for name in keeping if store not in output.stores(name)]
