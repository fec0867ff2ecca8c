"""Events as JSON objects: one a line, or in the array of a document. A nested key has a dotted name."""

import re
from collections.abc import Iterator

from tensorthaw.ingest.readers.columns import Batch, Wanted
from tensorthaw.ingest.readers.formats import Format, OpenFile
from tensorthaw.ingest.readers.text.lines import SEARCHED

_OPENING = re.compile(
    r'\A\s*(\[\s*[{\]]|\[\s*\Z|\{\s*("|\Z))|^\{ ?"[^"\t\n]+" ?:[^\t\n]*\}\r?$', re.MULTILINE
)
_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*")\s*(:\s*(\[(?=\s*[{\]]))?)?|[][{}]')
_FIRST_OBJECT = re.compile(r"\s*\{")
_ENVELOPE = "records"


def _document_key(opening: str, wanted: Wanted) -> str | None:
    """None for JSON Lines. Otherwise the key of the events' array, or "" if they are under no key."""
    opening = opening.lstrip()
    if not opening.startswith("{"):
        return "" if re.match(r"\[\s*([{\]]|\Z)", opening) else None
    depth, keys, arrays, filled, alone = 0, [], [], [], True
    for token in _TOKEN.finditer(opening):
        if depth == 1 and token[2]:
            keys.append(token[1][1:-1])
            arrays += keys[-1:] if token[3] else []
            filled += keys[-1:] if token[3] and _FIRST_OBJECT.match(opening, token.end()) else []
            if token[3] and keys[-1].lower() == _ENVELOPE and not _is_event(keys, wanted):
                return keys[-1]
        depth += bool(token[3]) + (token[0] in "[{") - (token[0] in "]}")
        if not depth:
            if re.match(r"[ \t]*\{", following := opening[token.end() :]):
                return ""  # objects with no line end between them
            alone = not following.strip()
            break
    if alone and len(filled or arrays) == 1 and not _is_event(keys, wanted):
        return (filled or arrays)[0]
    return "" if re.match(r"\{[ \t]*[\r\n]", opening) else None


def _is_event(keys: list[str], wanted: Wanted) -> bool:
    """Whether an object with those keys has the wanted columns itself."""
    nested = [name for name in wanted.names if name.partition(".")[0] in keys]
    return 0 < len(wanted.required) == wanted.count_in([*keys, *nested])


def _read(file: OpenFile) -> Iterator[Batch]:
    from tensorthaw.ingest.readers.json.objects import read_records  # which imports Numba

    return read_records(file.text, file.wanted, _document_key(file.text.opening, file.wanted))


def _is_json(file: OpenFile) -> bool:
    opening = file.text.opening[:SEARCHED]
    return ("{" in opening or "[" in opening) and bool(_OPENING.search(opening))


FORMAT = Format(
    _is_json, _read, ("json",), lambda file: _document_key(file.text.opening, file.wanted) is None
)
