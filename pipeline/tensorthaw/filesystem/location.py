"""Paths and URLs: the file system behind one, and how to show one without its credentials."""

import errno
import itertools
import logging
import math
import os
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from tensorthaw.configuration import limits
from tensorthaw.errors import BudgetError, ConfigError, DataError, RetryableError, TensorthawError
from tensorthaw.redaction import Secrets, parse_url

log = logging.getLogger(__name__)

T = TypeVar("T")
Location = str | os.PathLike[str]

_CONCURRENT_REQUESTS = 32
_TIMEOUTS = 3
"""The attempts at a request that gets no answer at all, as each takes long."""
# Their errors are no OSErrors, and are known by name because these libraries are optional.
_CLIENTS = ("botocore", "aiobotocore", "aiohttp", "gcsfs", "google.", "grpc", "requests", "azure.")
_TRANSIENT = re.compile(
    r"Connection|Timeout|HTTPClient|IncompleteRead|Payload|ResponseParser|ChunkedEncoding|Checksum"
    r"|ServiceRequest|ServiceResponse|TransportError"
)
_TRANSIENT_STATUSES = (408, 409, 429, 500, 502, 503, 504)
_TRANSIENT_ERRNOS = (errno.EBUSY, errno.ESTALE, errno.EAGAIN)
_impatient_until = -math.inf
"""Once an outage has been waited out in vain, each request that cleans up after it mustn't wait again."""


class TransientError(RetryableError):
    """A failure of the network or of a server, which `with_retries` tries again."""


class UnreachableError(TransientError):
    """A request whose connection failed."""


class NoAnswerError(UnreachableError):
    """A request that timed out."""


def is_url(location: Location) -> bool:
    return "://" in os.fspath(location)


def shown(location: Location) -> str:
    """A path as it is; a URL without its user, password and query, any of which may be a secret."""
    text = os.fspath(location)
    return parse_url(text).public if is_url(text) else text


def is_private(location: Location) -> bool:
    """Whether only this process can reach it."""
    return os.fspath(location).startswith("memory://")


def absolute(location: Location) -> str:
    """The same place, named so that a worker in another folder finds it."""
    if not is_url(location):
        return os.path.abspath(os.path.expanduser(location))
    url = os.fspath(location)
    # Left as they are, a password's signs would be read as part of the URL, or as a glob.
    for user in parse_url(url).users if url.startswith(("http://", "https://")) else ():
        url = url.replace(user, ":".join(quote(part, "%") for part in user.split(":", 1)), 1)
    return url


def locate(location: Location) -> tuple[Any, str]:
    """The fsspec file system that holds `location`, and the path within it."""
    import fsspec

    if not is_url(location):
        return fsspec.filesystem("file", auto_mkdir=True), absolute(location)
    url = absolute(location)
    if url.startswith("http") and max("".join(map(unquote, parse_url(url).users)), default="") > "\xff":
        raise ConfigError(f"{shown(url)}: the user and password of an HTTP URL must be in Latin-1.")
    try:
        if url.startswith(("s3://", "s3a://")):
            return _locate_s3(url)
        return fsspec.url_to_fs(url, **({"auto_mkdir": True} if url.startswith("file://") else {}))
    except (ImportError, ValueError) as error:
        raise ConfigError(f"{shown(location)} can't be opened: {_cause(error, location)}") from None


def locate_folder(location: Location) -> tuple[Any, str]:
    """`locate`, with a path to which keys can be appended although the URL has a query."""
    fs, path = locate(location)
    if path.startswith(("http://", "https://")) and shown(path) != path:
        from tensorthaw.filesystem.http import SignedFolder

        return SignedFolder(path), shown(path).rstrip("/")
    return fs, path


def _locate_s3(url: str) -> tuple[Any, str]:
    """With `with_retries` as the only retries. Those of s3fs and botocore multiply, to minutes of silence."""
    import fsspec

    configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
    once = {} if "AWS_MAX_ATTEMPTS" in os.environ else {"retries": {"total_max_attempts": 1}}
    fs, path = fsspec.url_to_fs(url, config_kwargs=once | configured)
    fs.retries = 1
    return fs, path


@contextmanager
def accessing(location: Location, verb: str) -> Iterator[None]:
    """A context in which a file system's failure becomes an error that says `location` can't be `verb`."""
    try:
        yield
    except Exception as error:
        if (ours := translate_error(error, location, verb)) is error:
            raise
        raise ours from None


def translate_error(error: Exception, location: Location, verb: str) -> Exception:
    """A file system's failure as an error of ours. Any other error stays as it is."""
    # adlfs wraps Azure's errors in a ValueError or a RuntimeError, and s3fs wraps botocore's in an OSError.
    chain = [error, *([error.__cause__] if error.__cause__ else [])]
    foreign = any(type(each).__module__.startswith(_CLIENTS) for each in chain)
    if isinstance(error, TensorthawError) or not (foreign or isinstance(error, OSError)):
        return error
    message = f"{shown(location)} can't be {verb}: {_cause(error, location)}."
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return BudgetError(f"{message} Free some space.")
    if any("Timeout" in type(each).__name__ for each in chain):
        return NoAnswerError(message)
    if any("Connection" in kind.__name__ for each in chain for kind in type(each).__mro__):
        return UnreachableError(message)
    transient = any(map(_is_transient, chain)) and not isinstance(error, FileExistsError)
    return (TransientError if transient else DataError)(message)


def with_retries(call: Callable[[], T]) -> T:
    """The result of `call`, which is safe to repeat, and is repeated after a transient failure."""
    attempts, began = itertools.count(), time.monotonic()
    while True:
        try:
            return call()
        except TransientError as error:
            time.sleep(_retry_delay(error, next(attempts), began, set()))


def read_with_retries(location: Location, call: Callable[[], T]) -> T:
    """`with_retries`, for a call that reads `location` and lets its file system's errors through."""
    return with_retries(accessing(location, "read")(call))


async def gather_with_retries(requests: Sequence[Callable[[], Awaitable[T]]]) -> list[T]:
    """The replies to concurrent requests, each retried by itself.

    After a failure no further request starts. Those under way end first, so that none writes afterwards.
    """
    import asyncio

    replies: list[Any] = [None] * len(requests)
    errors: dict[int, Exception] = {}
    turns, warned = iter(enumerate(requests)), set[int]()

    async def work() -> None:
        for turn, request in turns:
            attempts, began = itertools.count(), time.monotonic()
            try:
                while not errors:
                    try:
                        replies[turn] = await request()
                        break
                    except TransientError as error:
                        await asyncio.sleep(_retry_delay(error, next(attempts), began, warned))
            except Exception as error:
                errors[turn] = error

    await asyncio.gather(*(work() for _ in requests[:_CONCURRENT_REQUESTS]))
    if errors:
        raise errors[min(errors)]
    return replies


def _retry_delay(error: TransientError, attempt: int, began: float, warned: set[int]) -> float:
    """The seconds to wait after that attempt, counted from 0. After the last, the error stands.

    A server that can't be reached is tried until `outage_seconds` after the first attempt `began`.
    A long wait is logged. `warned` has the attempts for which a batch has done that.
    """
    global _impatient_until
    timed_out, pauses, now = isinstance(error, NoAnswerError), limits().retry_pauses, time.monotonic()
    exhausted = attempt >= len(pauses) or (timed_out and attempt + 1 >= _TIMEOUTS)
    patience = limits().outage_seconds if isinstance(error, UnreachableError) else 0
    if exhausted and not _impatient_until <= now < began + patience:
        if patience and now >= _impatient_until:
            _impatient_until = now + patience
        raise RetryableError(f"{error} That was attempt {attempt + 1}. Try again later.") from None
    if (timed_out or attempt == len(pauses)) and attempt not in warned:
        warned.add(attempt)
        log.warning("%s Trying again.", error)
    return pauses[min(attempt, len(pauses) - 1)] if pauses else 1.0


def details(location: Location, strict: bool = False) -> dict[str, Any] | None:
    """What its file system now says of a file or folder, if there is one.

    Web servers often refuse to show a folder whose files they serve, so that is an error only if `strict`.
    """
    fs, path = locate(location)

    def attempt() -> dict[str, Any] | None:
        try:
            fs.invalidate_cache(path)
            return fs.info(path)
        except (FileNotFoundError, NotADirectoryError) as error:
            # Over HTTP, fsspec calls any failure "not found".
            status = getattr(error.__cause__, "status", None)
            if error.__cause__ and (status in _TRANSIENT_STATUSES or (strict and status in (401, 403))):
                raise error.__cause__ from None
        return None

    return read_with_retries(location, attempt)


def _is_transient(error: BaseException) -> bool:
    reply = getattr(error, "response", None)
    statuses = [
        next((getattr(error, it) for it in ("status", "status_code", "code") if hasattr(error, it)), None)
    ]
    if isinstance(reply, dict):
        statuses.append(reply.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    return (
        any(status in _TRANSIENT_STATUSES for status in statuses)
        or getattr(error, "errno", None) in _TRANSIENT_ERRNOS
        or any(_TRANSIENT.search(kind.__name__) for kind in type(error).__mro__)
    )


def _cause(error: Exception, location: Location) -> str:
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    text = Secrets([os.fspath(location)]).redact(text)
    # A library may also quote a URL of its own, such as a redirect's or a signed one. It has escaped that.
    return re.sub(r"\S+://\S+", lambda url: shown(url[0]), text).rstrip(".")
