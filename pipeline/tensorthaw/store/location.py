"""Paths and URLs: the file system behind one, and how to show one without its credentials."""

import errno
import itertools
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from tensorthaw.errors import BudgetError, ConfigError, DataError, RetryableError

T = TypeVar("T")
Location = str | os.PathLike[str]

PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
"""The seconds to wait before each further attempt."""
# A password may hold a slash, as AWS's do. What follows a host's colon is a port instead.
_SECRETS = re.compile(r"(?<=://)(?:[^/]*@|[^/:]*:(?!:|\d+/)[^@]*@)|\?.*")
# Their errors are no OSErrors, and are known by name because these libraries are optional.
_CLIENTS = ("botocore", "aiobotocore", "aiohttp")
_PASSING = re.compile(r"Connection|Timeout|HTTPClient|IncompleteRead|Payload|ResponseParser")


class PassingError(RetryableError):
    """A failure of the network or of a server, which `retried` tries again."""


def is_url(location: Location) -> bool:
    return "://" in os.fspath(location)


def shown(location: Location) -> str:
    """A path as it is; a URL without its user, password and query, any of which may be a secret."""
    text = os.fspath(location)
    return _SECRETS.sub("", text) if is_url(text) else text


def is_private(location: Location) -> bool:
    """Whether only this process can reach it."""
    return os.fspath(location).startswith("memory://")


def absolute(location: Location) -> str:
    """The same place, named so that a worker in another folder finds it."""
    return os.fspath(location) if is_url(location) else os.path.abspath(os.path.expanduser(location))


def locate(location: Location) -> tuple[Any, str]:
    """The fsspec file system that holds `location`, and the path within it."""
    import fsspec

    if not is_url(location):
        return fsspec.filesystem("file", auto_mkdir=True), absolute(location)
    try:
        options = {"auto_mkdir": True} if os.fspath(location).startswith("file://") else {}
        return fsspec.url_to_fs(os.fspath(location), **options)
    except (ImportError, ValueError) as error:
        raise ConfigError(f"{shown(location)} can't be opened: {_cause(error, location)}") from None


@contextmanager
def accessing(location: Location, verb: str) -> Iterator[None]:
    """A context in which a file system's failure becomes an error that says `location` can't be `verb`."""
    try:
        yield
    except Exception as error:
        if (ours := explained(error, location, verb)) is error:
            raise
        raise ours from None


def explained(error: Exception, location: Location, verb: str) -> Exception:
    """A file system's failure as an error of ours. Any other error stays as it is."""
    if not isinstance(error, OSError) and not type(error).__module__.startswith(_CLIENTS):
        return error
    message = f"{shown(location)} can't be {verb}: {_cause(error, location)}."
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return BudgetError(f"{message} Free some space.")
    return (PassingError if _is_passing(error) else DataError)(message)


def retried(call: Callable[[], T]) -> T:
    """The result of `call`, which is safe to repeat, once the failures that pass have passed."""
    attempts = itertools.count()
    while True:
        try:
            return call()
        except PassingError as error:
            time.sleep(pause_after(error, next(attempts)))


def read_retried(location: Location, call: Callable[[], T]) -> T:
    """`retried`, for a call that reads `location` and lets its file system's errors through."""
    return retried(accessing(location, "read")(call))


def pause_after(error: PassingError, attempt: int) -> float:
    """The seconds to wait after that attempt, counted from 0. After the last, the error stands."""
    if attempt == len(PAUSES):
        raise RetryableError(f"{error} That was attempt {attempt + 1}. Try again later.") from None
    return PAUSES[attempt]


def details(location: Location) -> dict[str, Any] | None:
    """What its file system now says of a file or folder, if there is one."""
    fs, path = locate(location)

    def attempt() -> dict[str, Any] | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            fs.invalidate_cache(path)
            return fs.info(path)
        return None

    return read_retried(location, attempt)


def _is_passing(error: Exception) -> bool:
    reply = getattr(error.__cause__, "response", None)  # s3fs keeps botocore's error as the cause
    status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(reply, dict) else None
    return (
        (status or getattr(error, "status", None)) in (408, 429, 500, 502, 503, 504)
        or getattr(error, "errno", None) == errno.EBUSY
        or any(_PASSING.search(kind.__name__) for kind in type(error).__mro__)
    )


def _cause(error: Exception, location: Location) -> str:
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    for secret in _SECRETS.findall(os.fspath(location)) if is_url(location) else ():
        # Libraries take what lies before a password's slash for the host, and quote it.
        text = text.replace(secret, "").replace(secret.partition("/")[0], "")
    return re.sub(r"\S+://\S+", lambda url: shown(url[0]), text).rstrip(".")
