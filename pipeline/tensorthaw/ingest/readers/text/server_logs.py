"""The line formats of web servers and of syslog."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tensorthaw.ingest.readers.columns import Wanted
from tensorthaw.ingest.readers.text.patterns import LineFormat

_QUOTED = r'[^"\\]*(?:\\.[^"\\]*)*'
_WORD = r'[^ "\\]+(?:\\.[^ "\\]*)*'
_CLOCK = r"\d+/[\w/]+:[\d:.]+"
_COMMON = (
    r"^(?:(?P<vhost>[^ ,]+) )??(?P<ip>[^ ,]+(?:, ?[^ ,]+)*) (?P<ident>[^ ]+) (?P<user>[^ ]+) "
    rf"\[(?P<time>{_CLOCK} [-+]\d{{4}})\] "
    rf'"(?P<request>(?P<method>[A-Z]+) (?P<path>{_WORD})(?: (?P<protocol>HTTP/[\d.]+))?|{_QUOTED})" '
    r"(?P<status>\d{3}|-) (?P<bytes>\d+|-)"
)
_AGENT = rf' "(?P<referrer>{_QUOTED})" "(?P<user_agent>{_QUOTED})"'
_FURTHER = rf'(?: +(?:"{_QUOTED}"|[^ "]+(?:"{_QUOTED}")?))* *$'

ACCESS = LineFormat(
    "a line of an access log",
    [rf"{_COMMON}(?:{_AGENT})?{_FURTHER}"],
    synonyms={
        "ip": "client client_ip host remote_host remote_addr remote_ip address",
        "user": "remote_user",
        "time": "timestamp time_local datetime date",
        "method": "request_method",
        "path": "url uri request_uri",
        "status": "status_code",
        "bytes": "size body_bytes_sent bytes_sent",
        "referrer": "referer http_referer",
        "user_agent": "agent useragent http_user_agent",
    },
    unset={"ident": "", "user": "", "referrer": "", "user_agent": "", "status": "", "bytes": "0"},
)
_COMBINED = replace(ACCESS, called="a line of a combined access log", patterns=[_COMMON + _AGENT + _FURTHER])

_ISO = r"[\d-]{10}T[\d:.Z+-]{8,}"
_YEARLESS = r"[A-Z][a-z]{2} +\d{1,2} [\d:.]{8,}"
_PRIORITY = r"^(?:<(?P<priority>\d{1,3})>)?"
_TAG = r"(?P<program>[^ :\[]+)(?:\[(?P<pid>[^\] ]*)\])?:"
_ELEMENT = rf'\[[^\]"]*(?:"{_QUOTED}"[^\]"]*)*\]'

SYSLOG = LineFormat(
    "a line of syslog",
    [
        rf"{_PRIORITY}(?P<time>{_YEARLESS}|{_ISO}) (?P<host>[^ ]+) +(?:{_TAG} ?)?(?P<message>.*)$",
        rf"{_PRIORITY}1 (?P<time>{_ISO}|-) (?P<host>[^ ]+) (?P<program>[^ ]+) (?P<pid>[^ ]+) "
        rf"(?P<msgid>[^ ]+) (?P<structured_data>-|(?:{_ELEMENT})+)(?: \x{{feff}}?(?P<message>.*))?$",
    ],
    synonyms={
        "time": "timestamp datetime date",
        "host": "hostname",
        "program": "app app_name appname process tag service",
        "pid": "procid",
        "message": "msg",
        "priority": "pri",
    },
    unset=dict.fromkeys(["host", "program", "pid", "msgid", "structured_data"], ""),
)
# A table with a time and some words in each row would pass for syslog without its tags.
_TAGGED = replace(
    SYSLOG, patterns=[SYSLOG.patterns[0].replace(f"(?:{_TAG} ?)?", f"{_TAG} "), SYSLOG.patterns[1]]
)


def _access_format(lines: Sequence[str], wanted: Wanted) -> LineFormat:
    """In a combined log, a line that ends where a common one does has been cut."""
    form = _COMBINED if _COMBINED.share_of(lines) >= 0.9 * ACCESS.share_of(lines) else ACCESS
    if not wanted.positional:
        return form
    # As if it were cut at spaces outside quotes. The time keeps its offset unless that is asked for apart.
    places = ["ip", "ident", "user", "time", "zone", "request", "status", "bytes", "referrer", "user_agent"]
    pattern = form.patterns[0]
    if "4" in wanted.names:
        pattern = pattern.replace(f"{_CLOCK} ", f"{_CLOCK}) (?P<zone>")
    return replace(form, patterns=[pattern], synonyms={name: str(at) for at, name in enumerate(places)})


def line_format(kind: str | None, lines: Sequence[str], wanted: Wanted) -> LineFormat | None:
    """The format of that kind. Without a kind, the one that most of a file's first lines have, if any."""
    spaced = kind is None and any(" " in line and ":" in line for line in lines)
    if spaced and wanted.required and not wanted.positional:
        # A table whose header names the columns stays one, whatever its rows look like.
        spaced = wanted.count_in(re.split(r'[\s,;|"]+', lines[0])) < len(wanted.required) or ":" in lines[0]
    if kind in ("apache", "nginx") or (spaced and ACCESS.share_of(lines) >= 0.5):
        return _access_format(lines, wanted)
    if kind == "syslog" or (spaced and not wanted.positional and _TAGGED.share_of(lines) >= 0.5):
        return SYSLOG
    return None
