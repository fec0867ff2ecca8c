"""The form of a written time, which shows whether a line that has no line end is cut short."""

import re
from collections import Counter

import pyarrow as pa

from tensorthaw.ingest.options import EventOptions

_OFFSET = re.compile(r"-?0{1,8}(\.0*)?")


def time_forms(cells: pa.ChunkedArray, options: EventOptions) -> Counter[str]:
    """How many of the cells have each form. Typed times have none."""
    if cells.type not in (pa.string(), pa.large_string()):
        return Counter()
    texts = Counter(re.sub(r"\d", "0", text.strip()[:100]) for text in cells.to_pylist() if text)
    forms: Counter[str] = Counter()
    for shape, count in texts.items():
        forms[_form(shape, options.time_format == "offset")] += count
    return forms


def _form(shape: str, offsets: bool) -> str:
    """What a cut changes: the fields, and the length of the last. A fraction of a second doesn't count."""
    if offsets or (_OFFSET.fullmatch(shape) and shape != "00000000"):
        return "0"  # offsets from zero have any number of digits, but eight may be a date
    shape = re.sub(r"(:00|0{9})[.,]0+", r"\1", re.sub(r"[^\W\d]+", "a", shape).replace("+", "-"))
    return re.sub(r"\s+", " ", re.sub(r"0+(?=\D)", "0", shape))


def is_cut(form: str, whole: str) -> bool:
    """Whether a time of that form may be the start of one of the form `whole`."""
    return form != whole and whole.startswith((form, re.sub(r"(?<=\D)0+$", "0", form)))
