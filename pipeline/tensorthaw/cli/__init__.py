"""The command line. Results go to stdout, all else to stderr, and the exit code says what happened."""

from __future__ import annotations

import atexit
import gc
import itertools
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from tensorthaw import redaction
from tensorthaw.cli.arguments import parse
from tensorthaw.cli.terminal import print_error, print_result
from tensorthaw.errors import TensorthawError
from tensorthaw.jobs.running import shutdown

_STOPS = {signal.SIGINT: 130, signal.SIGTERM: 75}
_ALERTING = ("thaw", "run", "score")
_GRACE_SECONDS = 6
_CLOSING_SECONDS = 120


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code. Without `argv`, the command is this process's own."""
    words = list(sys.argv[1:] if argv is None else argv)
    stop = _Stop(words)
    if argv is None:
        # All work holds BLAS to one thread, so its other threads would only be started to spin.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        # Imports make objects by the hundred thousand, and to search them for garbage takes a tenth of a job.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        for number in _STOPS:
            signal.signal(number, stop.begin)
    with redaction.command(words):
        return _run(words, stop)


def _run(words: list[str], stop: _Stop) -> int:
    try:
        arguments = parse(words)
        from tensorthaw.cli import commands
        from tensorthaw.jobs.running.runner import translating_failures

        with translating_failures():
            result, lines = getattr(commands, arguments.command)(arguments)
        print_result(result if arguments.json else None, lines)
        return result["exit_code"] if arguments.command in _ALERTING else 0
    except BaseException as error:
        notes = getattr(error, "__notes__", [])
        if stop.code:  # whatever the interrupt has turned into on its way
            stop.end(*notes)
        if isinstance(error, TensorthawError):
            return _fail(words, type(error).__name__, "\n".join([str(error), *notes]), error.exit_code)
        if not isinstance(error, Exception):
            raise
        print_error(traceback.format_exc(), as_json=_logs_json(words))
        return _fail(words, type(error).__name__, f"This is a bug in tensorthaw: {error!r}", 1)


def _logs_json(words: list[str]) -> bool:
    """From the words themselves, as the failure may be that they can't be parsed."""
    return "--log-format=json" in words or ("--log-format", "json") in itertools.pairwise(words)


def _fail(words: list[str], kind: str, message: str, code: int) -> int:
    message = print_error(message, "error: ", as_json=_logs_json(words))
    if "--json" in words:
        with suppress(TensorthawError):  # stderr has the message
            print_result({"error": message, "kind": kind, "exit_code": code}, [])
    return code


class _Stop:
    """A signal unwinds the command, which checkpoints its steps, closes its cluster and unlocks its output.

    That gets only a few seconds. A thread may be deep in a fit, and Python drops an interrupt that lands in
    a finaliser. Outputs are safe at any moment, so the process can then just end. Only a cluster is waited
    for longer, since workers that are left behind cost money.
    """

    def __init__(self, words: list[str]) -> None:
        self.code = 0
        self._words = words
        self._ending = threading.Lock()

    def begin(self, number: int, _: object) -> NoReturn:
        if not self.code:
            self.code = _STOPS[signal.Signals(number)]
            threading.Thread(target=self._end_in_time, args=(number,), daemon=True).start()
        raise KeyboardInterrupt

    def _end_in_time(self, number: int) -> None:
        time.sleep(_GRACE_SECONDS)
        if shutdown.is_postponed():
            print_error("Waiting for the cluster to close.", as_json=_logs_json(self._words))
            if os.name == "posix":  # in case the first interrupt was dropped, or the checkpoints hang
                os.kill(os.getpid(), number)
            deadline = time.monotonic() + _CLOSING_SECONDS
            while shutdown.is_postponed() and time.monotonic() < deadline:
                time.sleep(0.1)
            if shutdown.is_postponed():
                self.end("Its cluster has not closed. Check whether workers are left.")
            time.sleep(_GRACE_SECONDS)
        self.end()

    def end(self, *notes: str) -> NoReturn:
        with self._ending:
            try:
                message = "\n".join(["The command was stopped. A job's finished steps are kept.", *notes])
                _fail(self._words, "Interrupted", message, self.code)
            finally:
                os._exit(self.code)
