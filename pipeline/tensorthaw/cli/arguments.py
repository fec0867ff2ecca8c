"""The commands and their flags. A flag for a setting derives from the setting's own declaration."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from tensorthaw.cli import values
from tensorthaw.cli.terminal import print_result
from tensorthaw.errors import ConfigError, suggestion

if TYPE_CHECKING:
    from pydantic import BaseModel

_METAVARS = {
    "where": "COLUMN=VALUE",
    "aliases": "COLUMN=OTHER",
    "names": "MODE=FILE",
    "ordered": "MODE[=WIDTH]",
    "min_count": "N|MODE=N",
    "top": "N|MODE=N",
    "gaps": "START/END",
    "sel": "MODE=A..B",
    "anomalies": "CYCLE",
    "detrend": "degree=N",
    "weights": "area",
    "stack": "NAME=A,B",
    **dict.fromkeys(["centre", "scale", "nonnegative"], "MODE"),
}
_EVENT_GROUPS = {
    "the files' format": ("format", "pattern", "separator", "encoding", "decimal", "sheet", "max_rejected"),
    "times": ("resolution", "timezone", "time_format", "year"),
    "which rows": ("start", "end", "where"),
    "labels": ("names", "min_count", "top", "shared_labels", "undirected", "self_loops", "ordered"),
    "a store that has events already": ("append", "overwrite", "on_conflict"),
}
_ANY_INPUT = "Event files, folders, globs or URLs; or a store, or the files of one tensor."
_STRUCTURES = (
    "Lists and mappings have commas, and a mapping's flag may be repeated: --modes a,b --where kind=x,y "
    "--where 'size={min: 10}'. JSON will do too."
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f'{message}. See "{self.prog} --help".')

    def print_help(self, file: Any = None) -> None:
        print_result(None, self.format_help().splitlines())


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        from importlib import metadata

        print_result(None, [metadata.version("tensorthaw")])
        parser.exit()


class _Structure(argparse.Action):
    """A flag that takes a list or a mapping."""

    def __init__(self, *arguments: Any, shape: values.Shape, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._shape = shape

    def __call__(self, parser: Any, namespace: argparse.Namespace, text: Any, *_: Any) -> None:
        before = getattr(namespace, self.dest, None)
        value = values.read(flag(self.dest), self._shape, text, before) if isinstance(text, str) else text
        setattr(namespace, self.dest, value)


def parse(words: list[str]) -> argparse.Namespace:
    parser = _Parser(
        "tensorthaw",
        description="From event logs and large tensors to the right granularity, the right rank and a model.",
        epilog="Exit codes: 0 done, 1 a bug, 2 usage or configuration, 3 data or budget, 75 try again later.",
        allow_abbrev=False,
    )
    parser.add_argument("--json", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--version", action=_Version, nargs=0, help="Print the version.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    chosen = next((word for word in words if not word.startswith("-")), None)
    flags: list[str] = []
    for name, (add_flags, purpose) in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        # Declaring flags imports the schema, so only the chosen command does it.
        if name == chosen:
            add_flags(command)
            command.add_argument(
                "--json", action="store_true", default=argparse.SUPPRESS, help="Print one JSON object."
            )
            flags = [word.strip("[]") for word in command.format_usage().split() if "--" in word]
    arguments, extra = parser.parse_known_args(words)
    if extra:
        raise ConfigError(f'{chosen} doesn\'t take "{extra[0]}".{suggestion(extra[0].split("=")[0], flags)}')
    return arguments


def flag(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


def _add_settings(command: Any, model: type[BaseModel], *names: str) -> None:
    """A flag for each of those fields, or for all. One that isn't given is absent from the result."""
    for name in names or model.model_fields:
        field = model.model_fields[name]
        shape = values.Shape.of(field.annotation)
        implicit = field.is_required() or field.default_factory or field.default is None
        text = f"{field.description}{'' if implicit else f' Default: {str(field.default).lower()}.'}"
        options: dict[str, Any] = {"dest": name, "default": argparse.SUPPRESS}
        if shape.kinds == {bool}:
            options["action"] = argparse.BooleanOptionalAction
        elif shape.is_structure:
            metavar = _METAVARS.get(name, "A=1,B=2" if dict in shape.kinds else "A,B")
            options |= {"action": _Structure, "shape": shape, "metavar": metavar}
            options |= {"nargs": "?", "const": True} if bool in shape.kinds else {}
        elif shape.words or int in shape.kinds:
            options["metavar"] = "|".join(
                [*["N"] * (int in shape.kinds), *[name.upper()] * (str in shape.kinds), *shape.words]
            )
        command.add_argument(flag(name), help=text.replace("%", "%%"), **options)
        if "_" in name:
            command.add_argument(f"--{name}", help=argparse.SUPPRESS, **options)


def _add_tensor_settings(command: _Parser, preprocessing: bool = True) -> None:
    from tensorthaw.jobs.steps.sources.tensor import TENSOR_OPTIONS, TensorInput
    from tensorthaw.preprocess.options import Preprocessing

    _add_settings(command.add_argument_group("for stores and tensor files"), TensorInput, *TENSOR_OPTIONS)
    if preprocessing:
        _add_settings(command.add_argument_group("preprocessing of a tensor, in this order"), Preprocessing)


def _add_event_settings(command: _Parser, *without: str) -> None:
    from tensorthaw.ingest.options import EventOptions

    names = [name for name in EventOptions.model_fields if name not in without]
    groups = {title: [name for name in listed if name in names] for title, listed in _EVENT_GROUPS.items()}
    others = [name for name in names if not any(name in listed for listed in groups.values())]
    for title, listed in ({"for event files": others} | groups).items():
        if listed:
            _add_settings(command.add_argument_group(title), EventOptions, *listed)
    command.epilog = _STRUCTURES


def _thaw(command: _Parser) -> None:
    from tensorthaw.jobs.spec.usual import LEVEL_OPTIONS, MODEL_OPTIONS
    from tensorthaw.jobs.steps import CP, Granularity
    from tensorthaw.jobs.steps.screening import TRAPS

    command.add_argument("input", nargs="+", metavar="INPUT", help=_ANY_INPUT)
    command.add_argument("--out", required=True, metavar="DIR", help="The folder or URL for the results.")
    _add_event_settings(command)
    _add_tensor_settings(command)
    _add_settings(command.add_argument_group("data checks"), CP, *TRAPS)
    _add_settings(command.add_argument_group("granularity"), Granularity, *LEVEL_OPTIONS)
    _add_settings(command.add_argument_group("model"), CP, *MODEL_OPTIONS)
    _add_alerts(command.add_argument_group("when the log has grown"), "every")
    _add_seed(command)
    _add_cluster(command)
    _add_force(command)


def _score(command: _Parser) -> None:
    from tensorthaw.jobs.steps import Score

    command.add_argument("model", metavar="MODEL", help="A saved fit, or the output folder of thaw or a job.")
    command.add_argument(
        "input", nargs="+", metavar="FILE", help="Event files, folders, globs or URLs; or a store."
    )
    command.add_argument(
        "--out", default="findings", metavar="DIR", help="The folder or URL to save in. Default: findings."
    )
    _add_settings(command, Score, "start", "end", "rows")
    _add_alerts(command)
    _add_cluster(command)


def _add_alerts(command: Any, *more: str) -> None:
    from tensorthaw.jobs.alerts import Alerts

    _add_settings(command, Alerts, "false_alarms", *more)
    purpose = Alerts.model_fields["exit_code"].description
    command.add_argument(
        "--alert-exit-code", metavar="N", default=argparse.SUPPRESS, help=f"{purpose} Default: 0."
    )


def _ingest(command: _Parser) -> None:
    command.add_argument("input", nargs="+", metavar="FILE", help="Event files, folders, globs or URLs.")
    command.add_argument("--out", required=True, metavar="STORE", help="The store to write: a path or a URL.")
    _add_event_settings(command)
    _add_cluster(command)


def _estimate(command: _Parser) -> None:
    from tensorthaw.jobs.steps import Ranks, Residual

    command.add_argument("input", nargs="+", metavar="STORE", help="A store, or the files of one tensor.")
    either = command.add_mutually_exclusive_group()
    _add_settings(either, Residual, "ranks")
    _add_settings(either, Ranks, "max_ranks")
    _add_settings(command, Residual, "samples", "max_bytes")
    _add_settings(command.add_argument_group("with --ranks"), Residual, "method", "tolerance", "replicates")
    _add_settings(command.add_argument_group("alone, or with --max-ranks"), Ranks, "target_error")
    command.add_argument("--error", dest="target_error", default=argparse.SUPPRESS, help=argparse.SUPPRESS)
    _add_tensor_settings(command)
    command.add_argument("--out", metavar="DIR", help="A folder for the results. Default: only print them.")
    _add_seed(command)
    _add_cluster(command)


def _compress(command: _Parser) -> None:
    from tensorthaw.jobs.steps import Tucker

    command.add_argument("input", nargs="+", metavar="INPUT", help="A store, or the files of one tensor.")
    command.add_argument("--out", required=True, metavar="DIR", help="The folder or URL for the model.")
    either = command.add_mutually_exclusive_group(required=True)
    either.add_argument(
        "--error",
        "--target-error",
        dest="target_error",
        default=argparse.SUPPRESS,
        metavar="SHARE",
        help=Tucker.model_fields["target_error"].description,
    )
    _add_settings(either, Tucker, "ranks")
    _add_tensor_settings(command)
    _add_seed(command)
    _add_cluster(command)
    _add_force(command)


def _init(command: _Parser) -> None:
    command.add_argument("input", nargs="+", metavar="INPUT", help=_ANY_INPUT)
    command.add_argument("--out", metavar="JOB", help="A new file for the job. Default: print it.")
    _add_event_settings(command, "append", "overwrite")
    _add_tensor_settings(command)
    command.description = f"{command.description} A setting that you give is written down, and not guessed."


def _job(command: _Parser) -> None:
    command.add_argument("job", metavar="JOB", help="A job file.")
    command.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="Such as params.max_rank=12."
    )


def _clean(command: _Parser) -> None:
    _job(command)
    command.add_argument(
        "--drop-events",
        action="store_true",
        help="Also remove a store with events that no file holds any more.",
    )


def _status(command: _Parser) -> None:
    _job(command)
    command.add_argument("--allow-code", action="store_true", help="Let the job name Python functions.")


def _run(command: _Parser) -> None:
    _status(command)
    command.add_argument("--until", metavar="STEP", help="Only that step, and those that it needs.")
    _add_force(command)
    _add_cluster(command)


def _inspect(command: _Parser) -> None:
    command.add_argument(
        "path", nargs="+", metavar="PATH", help="A store, an output folder, or the files of one tensor."
    )
    command.add_argument("--verify", action="store_true", help="Also read all of it, to find damage.")
    _add_tensor_settings(command, preprocessing=False)


def _add_seed(command: _Parser) -> None:
    command.add_argument("--seed", default=argparse.SUPPRESS, help="The same seed gives the same result.")


def _add_force(command: _Parser) -> None:
    command.add_argument("--force", action="store_true", help="Also run the steps that are up to date.")


def _add_cluster(command: _Parser) -> None:
    command.add_argument(
        "--cluster",
        metavar="FILE|ADDRESS",
        help='"threads" (the default), "local" for a worker a core, a Dask scheduler or a cluster file.',
    )
    command.add_argument(
        "--log-format", choices=["plain", "json"], help="Of stderr. Default: bars in a terminal, else plain."
    )


_COMMANDS: dict[str, tuple[Callable[[_Parser], None], str]] = {
    "thaw": (_thaw, "Find the granularity and the rank, fit a model and report it."),
    "score": (_score, "Print and save what a fit finds odd in new events."),
    "ingest": (_ingest, "Turn event logs into a store."),
    "estimate": (_estimate, "Estimate a Tucker model's error, ranks or size from a sample."),
    "compress": (_compress, "Write the smallest Tucker model of a tensor within an error."),
    "init": (_init, "Draft a job file from the data."),
    "plan": (_run, "Check a job, and show what would run, why and at what cost."),
    "run": (_run, "Run a job."),
    "status": (_status, "Show which of a job's results are up to date."),
    "clean": (_clean, "Remove what a job has written, and nothing else."),
    "inspect": (_inspect, "Describe a store, a tensor file or an output folder."),
    "schema": (lambda _: None, "Print a JSON Schema of the job file, for editors."),
}
