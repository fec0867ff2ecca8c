"""Keeping secrets out of messages and results.

A secret is known from where it enters: it is the value of `${env.NAME}`, or the user, password or query of a
URL that arrives as one whole value. So nothing has to guess where in a text a URL ends.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

_SHORTEST = 6  # a shorter value would be found all over a text, so it is masked only in quotes
_LONGEST_ESCAPE = 10
_HIDDEN = "***"
_CHAINED = re.compile(r"::(?=[a-z][a-z0-9+.-]*://)")
_WITHOUT_PORTS = ("s3", "s3a", "gs", "gcs", "memory")


class Url(NamedTuple):
    """A URL, taken apart."""

    public: str
    users: list[str]
    """The "user:password" of each URL in a chain that has one."""
    queries: list[str]


def parse_url(url: str) -> Url:
    """Split off the credentials. A password may hold any character, escaped or not."""
    public, users, queries = [], [], list[str]()
    for link in _CHAINED.split(url):
        scheme, mark, rest = link.partition("://")
        if end := _user_end(scheme, rest):
            users.append(rest[: end - 1])
        # Over HTTP a fragment is no part of the path, and may hold a token too.
        place, *query = re.split(
            "[?#]" if scheme.endswith(("http", "https")) else "[?]", rest[end:], maxsplit=1
        )
        public.append(scheme + mark + place)
        queries += filter(None, query)
    return Url("::".join(public), users, queries)


def _user_end(scheme: str, rest: str) -> int:
    """The length of "user:password@". A colon starts a password, unless a port follows it."""
    port = "" if scheme in _WITHOUT_PORTS else r"(?!\d+[/?#])"
    if not re.match(rf"[^/?#]*@|[^/?#:\[]*:{port}.*@", rest, re.DOTALL):
        return 0
    query = rest.find("?", rest.index("@"))
    return rest.rindex("@", 0, len(rest) if query < 0 else query) + 1


def without_credentials(settings: Any) -> Any:
    """Plain values, with each URL among them stripped of its user, password and query."""
    if isinstance(settings, dict):
        return {without_credentials(key): without_credentials(item) for key, item in settings.items()}
    if isinstance(settings, list):
        return [without_credentials(item) for item in settings]
    return parse_url(settings).public if isinstance(settings, str) and "://" in settings else settings


def shortened(value: object, length: int = 80) -> str:
    """`repr(value)` for a message. The dots tell `Secrets.redact` that a secret may have been cut."""
    text = repr(value)
    return text if len(text) <= length else f"{text[: length - 3]}..."


class Secrets:
    """Known secrets, each with what is shown in its place."""

    def __init__(self, values: Iterable[object] = ()) -> None:
        self._masks: dict[str, str] = {}
        self.add_urls(list(values))

    def add(self, secret: str, mask: str) -> None:
        """Also in the spellings that messages and libraries give it."""
        spellings = {secret, secret.strip(), secret.lower(), unquote(secret), json.dumps(secret)[1:-1]}
        spellings |= {quote(secret, safe, errors="replace") for safe in ("", "/", "%/:=&@!$'()*+,;?~")}
        escaped = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in secret)
        spellings |= {escaped, repr(secret)[1:-1], repr(f'"{secret}')[2:-1]}
        self._masks |= dict.fromkeys(filter(None, spellings), mask)

    def add_urls(self, values: Any) -> None:
        """Add the credentials of the URLs among some plain values."""
        if isinstance(values, dict):
            self.add_urls([*values, *values.values()])
        elif isinstance(values, list):
            for value in values:
                self.add_urls(value)
        elif isinstance(values, str) and "://" in values:
            url = parse_url(values)
            for user in url.users:
                self.add(f"://{user}@", "://")
                self.add(user.partition(":")[2] or user, _HIDDEN)
                # A library takes what stands before a password's "/", "?" or "#" for the host, and quotes it.
                if len(cut := re.split(r"[/?#]", user)) > 1:
                    self.add(cut[0], _HIDDEN)
                    self.add(cut[0].rpartition(":")[2], _HIDDEN)
            for query in url.queries:
                self.add(f"?{query}", "")
                self.add(f"#{query}", "")

    def redact(self, text: str) -> str:
        """`text` without the secrets, be they whole or cut short by "..."."""
        for secret in sorted(self._masks, key=len, reverse=True):
            mask = self._masks[secret]
            if len(secret) >= _SHORTEST:
                text = mask.join(_between(text, secret))
            else:
                text = text.replace(f'"{secret}"', f'"{mask}"').replace(f"'{secret}'", f"'{mask}'")
        return text


def _between(text: str, secret: str) -> Iterator[str]:
    """The pieces of `text` around the secret."""
    done = at = 0
    while (at := text.find(secret[:_SHORTEST], at)) >= 0:
        end = at + sum(takewhile(bool, map(str.__eq__, secret, text[at : at + len(secret)])))
        if end - at == len(secret) or "..." in text[end - 2 : end + _LONGEST_ESCAPE]:
            yield text[done:at]
            done = at = end
        else:
            at += 1
    yield text[done:]


_current: ContextVar[Secrets | None] = ContextVar("secrets", default=None)


def current() -> Secrets:
    """The secrets of the command that is running. Outside one, there are none yet."""
    return _current.get() or Secrets()


@contextmanager
def command(words: Iterable[str]) -> Iterator[Secrets]:
    """A context for one command, in which the URLs among its words and the jobs that it reads are known."""
    token = _current.set(secrets := Secrets(words))
    try:
        yield secrets
    finally:
        _current.reset(token)
