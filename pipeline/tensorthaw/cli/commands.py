"""What each command does. It returns its result twice: as JSON's values, and as lines for people."""

from __future__ import annotations

import dataclasses
import json
import tempfile
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tensorthaw.cli.arguments import flag
from tensorthaw.cli.terminal import align_columns, progress
from tensorthaw.errors import ConfigError
from tensorthaw.filesystem.location import absolute, shown
from tensorthaw.formatting import counted, size
from tensorthaw.ingest.options import EventOptions
from tensorthaw.jobs import cluster
from tensorthaw.jobs.outputs import stores
from tensorthaw.jobs.outputs.output import PAGE, Output
from tensorthaw.jobs.plain_yaml import YamlReader
from tensorthaw.jobs.planning import plan as planning
from tensorthaw.jobs.planning.compression import expect_compression
from tensorthaw.jobs.planning.costs import allot, check_fit, costs
from tensorthaw.jobs.record import plain
from tensorthaw.jobs.running import cleaning, run_log, runner
from tensorthaw.jobs.spec import draft, usual
from tensorthaw.jobs.spec.job import Job
from tensorthaw.jobs.spec.usual import DATA, EVENT_OPTIONS, TENSOR_OPTIONS
from tensorthaw.jobs.step import Changes, Step
from tensorthaw.jobs.steps import Compression, EventsInput, Ranks, Residual
from tensorthaw.jobs.steps.sources.events import StoredEvents
from tensorthaw.sizes import Cost

Reply = tuple[dict[str, Any], list[str]]


def thaw(arguments: Namespace) -> Reply:
    job = usual.thaw_job(arguments.input, arguments.out, _given(arguments, usual.THAW_OPTIONS), flag)
    return _run_reply(_run(job, arguments))


def score(arguments: Namespace) -> Reply:
    from tensorthaw.jobs.steps.uses import score_files

    settings = {
        "fit": arguments.model,
        "events": arguments.input,
        **_given(arguments, ["start", "end", "rows"]),
    }
    job = _job(
        arguments,
        arguments.out,
        {"events": arguments.input, "time": "time"},
        {"score": {"use": "score", **settings}},
    )
    place = cluster.choose(arguments.cluster)
    with progress(arguments.log_format), place.starting():
        place.join()
        digest = score_files(job.steps["score"], job.base, job.alerts, job.output)
    saved = shown(job.output).removeprefix(f"{Path.cwd()}/")
    result = digest | {"output": shown(job.output), "exit_code": job.alerts.exit_code * digest["alert"]}
    return result, [*digest["lines"], f"Results: {saved}"]


def ingest(arguments: Namespace) -> Reply:
    source = {"events": arguments.input, **_given(arguments, EVENT_OPTIONS)}
    with tempfile.TemporaryDirectory() as scratch:
        job = _job(arguments, scratch, source, {})
        stored = StoredEvents(**source, store=absolute(arguments.out))
        summary = _run(dataclasses.replace(job, steps={DATA: stored}), arguments, once=True)
    facts, store = summary["results"][DATA], shown(arguments.out)
    result = facts | {"store": store, "changes": summary["changes"].get(DATA)}
    return result, [*_lines(summary), f"The store is {store}"]


def estimate(arguments: Namespace) -> Reply:
    kinds: dict[str, type[Step]] = {"ranks": Residual, "max_ranks": Ranks, "target_error": Compression}
    if not (asked := [name for name in kinds if name in arguments]):
        raise ConfigError(f"One of {', '.join(map(flag, kinds))} is required.")
    kind = kinds[asked[0]]
    for key, other in kinds.items():
        for name in _given(arguments, other.model_fields.keys() - kind.model_fields.keys()):
            raise ConfigError(f"{flag(name)} goes with {flag(key)}.")
    source = usual.tensor_input(arguments.input, vars(arguments))
    steps = {kind.use: {"use": kind.use, "of": DATA, **_given(arguments, kind.model_fields)}}
    if arguments.out:
        steps["report"] = {"use": "report", "of": kind.use, "title": Path(shown(arguments.input[0])).name}
        summary, lines = _run_reply(_run(_job(arguments, arguments.out, source, steps), arguments))
        return summary["results"][kind.use], lines
    with tempfile.TemporaryDirectory() as scratch:
        summary = _run(_job(arguments, scratch, source, steps), arguments, once=True)
    return summary["results"][kind.use], _lines(summary)


def compress(arguments: Namespace) -> Reply:
    source = usual.tensor_input(arguments.input, vars(arguments))
    steps = {"model": {"use": "tucker", "of": DATA, **_given(arguments, ["target_error", "ranks"])}}
    return _run_reply(_run(_job(arguments, arguments.out, source, steps), arguments))


def init(arguments: Namespace) -> Reply:
    target = Path(absolute(arguments.out)) if arguments.out else None
    events, tensor = _given(arguments, EVENT_OPTIONS), _given(arguments, TENSOR_OPTIONS)
    usual.refuse_event_options(arguments.input[0], events, flag)
    # These may be needed to read the sample, so they are checked ahead of it.
    EventOptions.of(modes=["mode"], time=["time"], **_given(arguments, ["encoding", "format", "separator"]))
    location = arguments.input if arguments.input[1:] else arguments.input[0]
    job = draft.draft(location, target.parent if target else None, **events, **tensor)
    (source,) = YamlReader("the draft").read(job)["inputs"].values()
    _job(arguments, "out", source, {})
    if target is None:
        return {"job": job, "path": None}, job.splitlines()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("x", encoding="utf-8") as file:
            file.write(job)
    except OSError as error:
        raise ConfigError(
            f"{arguments.out} can't be written: {error.strerror}. Choose another --out."
        ) from None
    return {"job": job, "path": str(target)}, [f"Wrote {arguments.out}. Check its settings, then run it."]


def run(arguments: Namespace) -> Reply:
    return _run_reply(_run(_read(arguments), arguments))


def plan(arguments: Namespace) -> Reply:
    job = _read(arguments)
    planned = planning.plan(job, planning.locate(job, arguments.until), force=arguments.force)
    output = Output(job.output)
    output.check({item.name for item in planned} - stores.find_moved(job, output).keys(), [])
    stores.check_renamed(job, output, {item.name: item.files for item in planned})
    prices = costs(job, planned, {item.name: item.result for item in planned if item.result})
    check_fit(job, prices, chosen := cluster.choose(arguments.cluster))
    ratios = expect_compression(job, {item.name: item for item in planned})
    rows = [["step", "use", "action", "reads a pass", "tasks", "peak memory", "because"]]
    result: dict[str, Any] = {"output": shown(job.output), "inputs": [], "steps": []}
    for item in planned:
        action, cost = "skip" if item.result else "run", prices.get(item.name, Cost())
        peak = allot(job, cost, chosen).peak_memory
        figures = size(cost.bytes_read), f"{cost.tasks:,}", size(peak)
        price = {"bytes_read": cost.bytes_read, "peak_memory": peak, "tasks": cost.tasks}
        rows.append([item.name, item.step.use, action, *figures, item.why])
        expected = {"compression": plain(ratios[item.name])} if item.name in ratios else {}
        result[job.place(item.name)[0]].append(_state(item) | {"action": action} | price | expected)
    return result, [*align_columns(rows), *(f"{name}: {it['text']}" for name, it in ratios.items())]


def status(arguments: Namespace) -> Reply:
    job = _read(arguments)
    output, planned = Output(job.output), planning.plan(job, planning.locate(job))
    result: dict[str, Any] = {"output": shown(job.output), "inputs": [], "steps": []}
    for item in planned:
        result[job.place(item.name)[0]].append(_state(item))
    summary = output.summary() or {}
    pages = [item.step.publishes for item in planned if item.step.publishes]
    shown_whole = bool(summary) and all(map(output.folder.read, pages))
    # A step that finished in a run that failed is still waiting to be published.
    result["up_to_date"] = shown_whole and all(
        item.result and output.published(item.name) == item.result and output.shows(item.result)
        for item in planned
    )
    rows = [[item.name, item.step.use, _state(item)["status"], item.why] for item in planned]
    lines = align_columns([["step", "use", "status", "because"], *rows])
    result["ahead"] = [name for name in stores.ahead(output) if name in job.steps]
    lines += map(stores.describe_ahead, result["ahead"])
    if outdated := [name for name in summary.get("outdated", ()) if name in job.steps]:
        lines.append(stores.describe_outdated(outdated))
    result["last_run"] = last = run_log.last_run(output)
    if last:
        lines += [
            f"The last run, of {last['started']}: {last['outcome']}.",
            *(last["error"] or "").splitlines(),
        ]
    return result, [*lines, f"{result['output']} is {'' if result['up_to_date'] else 'not '}up to date."]


def clean(arguments: Namespace) -> Reply:
    job = Job.read(arguments.job, arguments.set)
    cleaned, place = cleaning.clean(job, drop_events=arguments.drop_events), shown(job.output)
    lines = [f"Removed {', '.join(cleaned.removed) or 'nothing'} from {place}"]
    lines += [
        f"Kept {name}: its store has {counted(count, 'event')} that no file holds any more. "
        "To remove it too, add --drop-events."
        for name, count in cleaned.kept.items()
    ]
    if cleaned.others:
        lines.append(f"Kept {', '.join(cleaned.others)}, which another job wrote.")
    return {"output": place, **plain(cleaned)}, lines


def schema(_: Namespace) -> Reply:
    from tensorthaw.jobs.spec.json_schema import json_schema

    result = json_schema()
    return result, json.dumps(result, indent=2).splitlines()


def inspect(arguments: Namespace) -> Reply:
    from tensorthaw.jobs.outputs import inspection

    source = _job(arguments, "out", {"tensor": arguments.path[0], **_given(arguments, TENSOR_OPTIONS)}, {})
    with progress():
        options = source.steps[DATA].given(*_given(arguments, TENSOR_OPTIONS))
        facts = inspection.inspect(*arguments.path, verify=arguments.verify, **options)
    return facts, facts["text"]


def _read(arguments: Namespace) -> Job:
    return Job.read(arguments.job, arguments.set, arguments.allow_code)


def _given(arguments: Namespace, names: Iterable[str]) -> dict[str, Any]:
    return usual.pick(vars(arguments), names)


def _job(arguments: Namespace, output: str, source: dict[str, Any], steps: dict[str, Any]) -> Job:
    return usual.job_of(output, source, steps, vars(arguments), flag)


def _run(job: Job, arguments: Namespace, once: bool = False) -> dict[str, Any]:
    place = cluster.choose(getattr(arguments, "cluster", None))
    if any(isinstance(step, EventsInput) for step in job.steps.values()):
        import pyarrow

        pyarrow.enable_signal_handlers(False)  # they can swallow a Ctrl-C that comes during a short read
    with progress(arguments.log_format):
        return runner.run(job, place, once=once, **_given(arguments, ["until", "force"]))


def _lines(summary: dict[str, Any]) -> list[str]:
    """What the steps of this run have found. A report's lines replace those of the steps it tells of."""
    lines: list[str] = []
    results = {name: summary["results"][name] for name in _steps_of_the_run(summary)}
    told = {name for facts in results.values() for name in facts.get("tells_of", ())}
    for name, facts in sorted(results.items(), key=lambda it: "tells_of" not in it[1]):
        lines += [] if name in told else facts["text"]
    changes = (it for name in results if (it := summary["changes"].get(name)))
    return [*lines, *(f"This run: {Changes(**it)}." for it in changes)]


def _steps_of_the_run(summary: dict[str, Any]) -> list[str]:
    """After --until, the summary also holds what earlier runs published of the later steps."""
    return [name for name in summary["results"] if name in summary["settings"]]


def _run_reply(summary: dict[str, Any]) -> Reply:
    output = summary["output"].removeprefix(f"{Path.cwd()}/")
    paged = any("page" in summary["results"][name] for name in _steps_of_the_run(summary))
    return summary, [
        *_lines(summary),
        *_digest_lines(summary),
        f"Results: {output}",
        *[f"Report: {output}/{PAGE}"] * paged,
    ]


def _digest_lines(summary: dict[str, Any]) -> list[str]:
    """Those of the models, which come last as they are the news. A score step's are among its own lines."""
    digests = {
        name: it for name, it in summary["digests"].items() if summary["settings"][name]["use"] == "cp"
    }
    later = {name for name, it in digests.items() if it["scored"] or summary["results"][name]["since_last"]}
    told = {name: it["lines"] for name, it in digests.items() if name in later}
    return [
        line for name, lines in told.items() for line in ["", *[f"{name}:"] * (len(told) > 1), *lines, ""]
    ]


def _state(item: planning.Planned) -> dict[str, str]:
    return {
        "name": item.name,
        "use": item.step.use,
        "status": "cached" if item.result else "due",
        "why": item.why,
    }
