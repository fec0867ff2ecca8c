"""The line formats of web servers and of syslog."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tensorthaw.ingest.readers.columns import Batch
from tensorthaw.ingest.readers.formats import Format, OpenFile
from tensorthaw.ingest.readers.text.patterns import LineFormat, read_lines

_QUOTED = r'[^"\\]*(?:\\.[^"\\]*)*'
_WORD = r'[^ "\\]+(?:\\.[^ "\\]*)*'
_CLOCK = r"\d+/[\w/]+:[\d:.]+"
_ISO = r"[\d-]{10}T[\d:.Z+-]{8,}"
_CLIENT = "[^ ,]+"
_ADDRESS = r"(?:\d{1,3}\.\d{1,3}\.\d{1,3}\.\d{1,3}|[\d.]*[^ ,\d.][^ ,]*)"  # IPv4, IPv6 or a name
_USER = r"-[^ ]*|[^ -][^ ]*(?: [^ \[-][^ ]*)*"  # Apache doesn't escape a space in it
_COMMON = (
    rf"^(?:(?P<vhost>[^ ,]+) )??(?P<ip>{_CLIENT}(?:, ?[^ ,]+)*) (?P<ident>[^ ]+) (?P<user>{_USER}) "
    rf"\[(?P<time>{_CLOCK} [-+]\d{{4}}|{_ISO})\] "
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

_TIME = rf"(?P<time>[A-Z][a-z]{{2}} +\d{{1,2}} (?:\d{{4}} )?[\d:.]{{8,}}|{_ISO})"
_PRIORITY = r"^(?:<(?P<priority>\d{1,3})>)?"
_TAG = r"(?P<program>[^ :\[]+)(?:\[(?P<pid>[^\] ]*)\])?:"
_ELEMENT = rf'\[[^\]"]*(?:"{_QUOTED}"[^\]"]*)*\]'

SYSLOG = LineFormat(
    "a line of syslog",
    [
        rf"{_PRIORITY}{_TIME} (?P<host>[^ ]*[^ :]) +(?:{_TAG} ?)?(?P<message>.*)$",
        rf"{_PRIORITY}1 (?P<time>{_ISO}|-) (?P<host>[^ ]+) (?P<program>[^ ]+) (?P<pid>[^ ]+) "
        rf"(?P<msgid>[^ ]+) (?P<structured_data>-|(?:{_ELEMENT})+)(?: \x{{feff}}?(?P<message>.*))?$",
        rf"{_PRIORITY}{_TIME} {_TAG} (?P<message>.*)$",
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
    comment=r"^-- .* --\s*$",  # as journalctl marks a boot
)
# A table with a time and some words in each row would pass for syslog without its tags.
_TAGGED = replace(
    SYSLOG, patterns=[SYSLOG.patterns[0].replace(f"(?:{_TAG} ?)?", f"{_TAG} "), *SYSLOG.patterns[1:]]
)


def _strictest(lines: Sequence[str]) -> LineFormat:
    """Where nearly all lines have a user agent, or a whole address, one that hasn't is damaged."""
    form = ACCESS
    for loose, strict in ((f"(?:{_AGENT})?", _AGENT), (f"<ip>{_CLIENT}", f"<ip>{_ADDRESS}")):
        stricter = replace(form, patterns=[form.patterns[0].replace(loose, strict)])
        form = stricter if stricter.share_of(lines) >= 0.9 * form.share_of(lines) else form
    return form


def _read_access(file: OpenFile) -> Iterator[Batch]:
    form, wanted = _strictest(file.text.sample), file.wanted
    if not wanted.positional:
        return read_lines(file.text, form, wanted)
    # As if it were cut at spaces outside quotes. The time keeps its offset unless that is asked for apart.
    places = ["ip", "ident", "user", "time", "zone", "request", "status", "bytes", "referrer", "user_agent"]
    pattern = form.patterns[0]
    if "4" in wanted.names:
        pattern = pattern.replace(f"{_CLOCK} ", f"{_CLOCK}) (?P<zone>")
    form = replace(form, patterns=[pattern], synonyms={name: str(at) for at, name in enumerate(places)})
    return read_lines(file.text, form, wanted)


def _fits(file: OpenFile, form: LineFormat) -> bool:
    """Whether most of the first lines do. A table whose header names the columns stays one."""
    lines, wanted = file.text.sample, file.wanted
    if not any(" " in line and ":" in line for line in lines):
        return False
    named = wanted.count_in(re.split(r'[\s,;|"]+', lines[0])) == len(wanted.required) > 0
    return (not named or wanted.positional or ":" in lines[0]) and form.share_of(lines) >= 0.5


ACCESS_FORMAT = Format(
    # A pattern for the time in its brackets is meant for the cells between spaces.
    lambda file: (
        not (file.wanted.positional and "[" in (file.options.time_format or "")) and _fits(file, ACCESS)
    ),
    _read_access,
    ("apache", "nginx"),
    is_cuttable=lambda _: True,
    tolerant=True,
)
SYSLOG_FORMAT = Format(
    lambda file: not file.wanted.positional and _fits(file, _TAGGED),
    lambda file: read_lines(file.text, SYSLOG, file.wanted),
    ("syslog",),
    is_cuttable=lambda _: True,
    tolerant=True,
)
