"""All that the command line prints. Whatever a label or a file name holds, it is shown as text."""

from __future__ import annotations

import json
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, TextIO

from tensorthaw import redaction
from tensorthaw.errors import DataError
from tensorthaw.formatting import visible

_QUIET_SECONDS = 5.0
Say = Callable[[str, str], None]
Advance = Callable[[str, int, int], None]


def _print(lines: Iterable[str], stream: TextIO | None) -> OSError | None:
    """The error, if the stream can't be written. What goes to it from then on is discarded."""
    if stream is None:  # the process was started with it closed
        return None
    text = "".join(f"{visible(line)}\n" for line in lines)
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), end="", file=stream, flush=True)
    except OSError as error:
        # Python would flush it again at the exit, and fail with an exit code of its own.
        with suppress(OSError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        return error
    return None


def print_result(result: dict[str, Any] | None, lines: Iterable[str]) -> None:
    """Print the result as JSON, or if there is none the lines."""
    error = _print(lines if result is None else [json.dumps(result, allow_nan=False)], sys.stdout)
    if error and not isinstance(error, BrokenPipeError):  # `| head` has seen enough
        raise DataError(f"The command has ended, but stdout can't be written: {error.strerror}.")


def print_error(message: str, prefix: str = "", *, as_json: bool = False) -> str:
    """Print a message on stderr without the credentials in it, and return it so."""
    message = redaction.current().redact(message)
    _print([_entry("error", message)] if as_json else f"{prefix}{message.rstrip()}".split("\n"), sys.stderr)
    return message


def _entry(level: str, message: str, **more: object) -> str:
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    return json.dumps({"time": time, "level": level, "message": message, **more})


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


@contextmanager
def progress(form: str | None = None) -> Iterator[None]:
    """Show steps, warnings and progress on stderr: as "plain" or "json" lines, or in a terminal with bars."""
    from tensorthaw import engine

    logger = logging.getLogger("tensorthaw")
    display = _bars() if form is None and sys.stderr and sys.stderr.isatty() else _lines(form == "json")
    with display as (say, advance), engine.watching(advance):
        handler = _Handler(say, redaction.current().redact)
        logger.addHandler(handler)
        jobs = logger.getChild("jobs")
        level = jobs.level
        jobs.setLevel(logging.INFO)
        try:
            yield
        finally:
            jobs.setLevel(level)
            logger.removeHandler(handler)


class _Handler(logging.Handler):
    def __init__(self, say: Say, redact: Callable[[str], str]) -> None:
        super().__init__()
        self._say, self._redact = say, redact

    def emit(self, record: logging.LogRecord) -> None:
        self._say(record.levelname.lower(), self._redact(record.getMessage()))


@contextmanager
def _lines(as_json: bool) -> Iterator[tuple[Say, Advance]]:
    last = time.monotonic()

    def say(level: str, line: str, **more: object) -> None:
        nonlocal last
        last = time.monotonic()
        _print([_entry(level, line.strip(), **more) if as_json else line], sys.stderr)

    def advance(label: str, done: int, total: int) -> None:
        if time.monotonic() - last >= _QUIET_SECONDS:
            say("info", f"  {label}: {done:,} of {total:,}", done=done, total=total)

    yield say, advance


@contextmanager
def _bars() -> Iterator[tuple[Say, Advance]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    columns = TextColumn("  {task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bars = Progress(*columns, TimeElapsedColumn(), console=console, transient=True, redirect_stdout=False)
    tasks: dict[str, Any] = {}
    turn = threading.Lock()  # steps run side by side

    def say(_: str, line: str) -> None:
        with turn:
            while tasks:
                bars.remove_task(tasks.popitem()[1])
            console.print(visible(line), soft_wrap=True)

    def advance(label: str, done: int, total: int) -> None:
        with turn:
            if label not in tasks:
                tasks[label] = bars.add_task(visible(label))
            bars.update(tasks[label], completed=done, total=total)
            if done >= total:
                bars.remove_task(tasks.pop(label))

    with bars:
        yield say, advance
