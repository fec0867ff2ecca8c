"""The command line. Results go to stdout, all else to stderr, and the exit code says what happened."""

from __future__ import annotations

import atexit
import gc
import itertools
import os
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from typing import NoReturn

from tensorthaw.cli.arguments import parse
from tensorthaw.cli.terminal import complain, reply
from tensorthaw.errors import TensorthawError

_STOPS = {signal.SIGINT: 130, signal.SIGTERM: 75}
_GRACE_SECONDS = 6


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code. Without `argv`, the command is this process's own."""
    words = list(sys.argv[1:] if argv is None else argv)
    stop = _Stop(words)
    if argv is None:
        _lighten()
        for number in _STOPS:
            signal.signal(number, stop.begin)
    try:
        arguments = parse(words)
        from tensorthaw.cli import commands
        from tensorthaw.jobs.runner import explained

        with explained():
            result, lines = getattr(commands, arguments.command)(arguments)
        reply(result if arguments.json else None, lines)
        return 0
    except BaseException as error:
        if stop.code:  # whatever the interrupt has turned into on its way
            stop.end()
        if isinstance(error, TensorthawError):
            return _fail(words, type(error).__name__, str(error), error.exit_code)
        if not isinstance(error, Exception):
            raise
        complain(traceback.format_exc(), as_json=_logs_json(words))
        return _fail(words, type(error).__name__, f"This is a bug in tensorthaw: {error!r}", 1)


def _lighten() -> None:
    """Spare the command's own process work that a short job would mostly consist of."""
    # All work holds BLAS to one thread, so its other threads would only be started to spin.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Imports make objects by the hundred thousand, and none of them is garbage, neither then nor at the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _logs_json(words: list[str]) -> bool:
    """From the words themselves, as the failure may be that they can't be parsed."""
    return "--log-format=json" in words or ("--log-format", "json") in itertools.pairwise(words)


def _fail(words: list[str], kind: str, message: str, code: int) -> int:
    message = complain(message, "error: ", as_json=_logs_json(words))
    if "--json" in words:
        reply({"error": message, "kind": kind, "exit_code": code}, [])
    return code


class _Stop:
    """A signal unwinds the command, which checkpoints its steps, closes its cluster and unlocks its output.

    That gets only a few seconds. A thread may be deep in a fit, and Python drops an interrupt that lands in
    a finaliser. Outputs are safe at any moment, so the process can then just end.
    """

    def __init__(self, words: list[str]) -> None:
        self.code = 0
        self._words = words
        self._ending = threading.Lock()

    def begin(self, number: int, _: object) -> NoReturn:
        self.code = _STOPS[signal.Signals(number)]
        deadline = threading.Timer(_GRACE_SECONDS, self.end)
        deadline.daemon = True
        deadline.start()
        raise KeyboardInterrupt

    def end(self) -> NoReturn:
        with self._ending:
            message = "The command was stopped. A job's finished steps are kept."
            os._exit(_fail(self._words, "Interrupted", message, self.code))
