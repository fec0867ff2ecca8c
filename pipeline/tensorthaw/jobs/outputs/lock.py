"""One run at a time on an output, wherever that is.

A run writes a claim of its own and then looks for others. Of two that overlap, the later to look sees the
other, so this needs no rename and no conditional write: only listings that are up to date.
"""

from __future__ import annotations

import json
import os
import random
import secrets
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from typing import Any

import psutil

from tensorthaw.configuration import limits
from tensorthaw.errors import BudgetError, DataError, RetryableError, TensorthawError
from tensorthaw.filesystem.folder import STATE, Folder
from tensorthaw.filesystem.location import shown

LOCKS = f"{STATE}/locks"
_RENEWALS = 6  # in a lease
_ATTEMPTS = 4
_CLOCK_SLACK = 2.0
_RETRY_SECONDS = 0.05
_held: set[str] = set()
"""The keys of this process's claims. Any other that names this process is one that it failed to remove."""


class Lock:
    def __init__(self, folder: Folder) -> None:
        self._folder, self._key = folder, f"{LOCKS}/{secrets.token_hex(6)}.json"
        self._claimed = False

    @contextmanager
    def held(self, frees_space: bool = False) -> Iterator[None]:
        """A holder that `frees_space` starts even if its claim can't be written, and claims once it can."""
        ended = threading.Event()
        renewing = threading.Thread(target=copy_context().run, args=(self._renew, ended), daemon=True)
        try:
            _held.add(self._key)
            self._acquire(frees_space)
            renewing.start()
            yield
        finally:
            ended.set()
            if renewing.is_alive():
                renewing.join()
            _held.discard(self._key)
            with suppress(TensorthawError):  # it lapses by itself
                try:
                    self._folder.remove([self._key])
                except DataError:  # an empty claim holds nothing, although this process lives on
                    self._folder.put({self._key: b"{}"})

    def check(self) -> None:
        """Stop a run that was away for so long that another took over."""
        if self._folder.get(self._key) is None:
            raise RetryableError(f"Another run has taken over {shown(self._folder.location)}. Run it again.")

    def _acquire(self, frees_space: bool) -> None:
        for attempt in range(_ATTEMPTS):
            if attempt:  # two that start together both step back
                self._folder.remove([self._key])
                time.sleep(random.uniform(0, 0.2))
            with suppress(*[BudgetError, DataError] * frees_space):
                self._claim()
            others = self._others()
            if not (holder := next((it for key, it in others.items() if _is_alive(key, it)), {})):
                self._folder.remove(list(others))
                return
        raise RetryableError(
            f"Another run is using {shown(self._folder.location)}: process {holder['pid']} on "
            f"{holder['host']}. Try again when it has ended. If it was killed, its lock lapses within "
            f"{max(holder['expires'] - time.time(), 0):.0f} s."
        )

    def _others(self) -> dict[str, dict[str, Any]]:
        keys = {f"{LOCKS}/{name}" for name in self._folder.names(LOCKS) if name.endswith(".json")}
        others: dict[str, dict[str, Any]] = {key: {} for key in keys - {self._key}}
        for key, data in zip(others, self._folder.get_all(list(others)), strict=True):
            with suppress(ValueError):  # a power cut can leave a file empty
                others[key] = json.loads(data or b"")
        return others

    def _claim(self) -> None:
        claim = {"host": socket.gethostname(), "pid": os.getpid(), **_process_table()}
        times = {"started": psutil.Process().create_time(), "expires": time.time() + limits().lease_seconds}
        self._folder.change([(self._key, json.dumps(claim | times).encode())], drafts=f"{LOCKS}/drafts")
        self._claimed = True

    def _renew(self, ended: threading.Event) -> None:
        while not ended.wait(limits().lease_seconds / _RENEWALS if self._claimed else _RETRY_SECONDS):
            with suppress(TensorthawError):
                if self._claimed:
                    self.check()
                self._claim()


def _process_table() -> dict[str, str]:
    """Where a process id has its meaning. Machines may share a name, and containers a kernel."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return {"machine": boot, "space": os.readlink("/proc/self/ns/pid")}
    except OSError:
        return {"machine": f"{uuid.getnode():x}-{psutil.boot_time():.0f}", "space": ""}


def _is_alive(key: str, claim: dict[str, Any]) -> bool:
    if not claim:
        return False
    if claim["host"] == socket.gethostname() and _process_table().items() <= claim.items():
        if claim["pid"] == os.getpid():
            return key in _held
        try:
            process = psutil.Process(claim["pid"])
            same = abs(process.create_time() - claim["started"]) < _CLOCK_SLACK
            return same and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False
        except psutil.AccessDenied:
            pass
    return claim["expires"] > time.time()
