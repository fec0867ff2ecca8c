"""Which columns of a log would make good modes."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence

from tensorthaw.ingest.guessing.first_rows import SampledColumn

_GOOD_LABELS, _FEW_LABELS = 50, 4
_CANDIDATES = 12
_TELLING_ROWS = 20
"""In fewer rows, any column may be all different or all the same by chance."""
_MODE_WORD = (
    r"who|what|from|to|src|dst|dest|source|target|sender|recipient|user.*|actor|login|item|product|area|type"
    r"|tipo|categor.*|class.*|carrier|station|state|uf|region|country|host|ip|path|program"
)
_MEASURE_WORD = (
    r"bytes|size|length|count|total|amount|price|duration|delay|distance|pkts|packets|time|lat|latitude|lon"
    r"|lng|longitude|coordinate"
)
_CALENDAR_WORD = r"year|month|day|weekday|hour|minute|second|date"
_ENDS = [
    ("from", "to"),
    ("src", "dst"),
    ("src", "dest"),
    ("source", "target"),
    ("source", "destination"),
    ("sender", "recipient"),
    ("sender", "receiver"),
    ("orig", "resp"),
    ("origin", "dest"),
    ("origin", "destination"),
    ("start", "end"),
    ("pickup", "dropoff"),
    ("pu", "do"),
]
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}([ T].*)?")


def likely_modes(columns: Sequence[SampledColumn]) -> list[SampledColumn]:
    """The best two columns in their order, or one or none if no more hold labels."""
    costs = {column.name: _cost(column) for column in columns if _may_label(column)}
    usable = [column for column in columns if column.name in costs]
    best = sorted(usable, key=lambda column: costs[column.name])[:_CANDIDATES]

    def cost(pair: tuple[SampledColumn, SampledColumn]) -> float:
        own = sum(costs[column.name] for column in pair)
        return own - 8 if _are_ends(*pair) else own + 6 * _is_nested(*pair)

    pairs = itertools.combinations([column for column in columns if column in best], 2)
    return list(min((pair for pair in pairs if not _are_twins(*pair)), key=cost, default=best[:1]))


def link_settings(modes: Sequence[SampledColumn]) -> dict[str, bool]:
    """`shared_labels` or `undirected`, if the modes are the two ends of links among one set of labels."""
    if len(modes) != 2 or not _are_ends(*modes) or not _overlap(*modes):
        return {}
    first, second = modes
    links = set(zip(first.cells, second.cells, strict=True))
    complete = len(first.numbers) == len(second.numbers) == len(first.cells)
    if complete and len(links) > _TELLING_ROWS and (first.numbers < second.numbers).all():
        return {"undirected": True}
    # Users and items that are both numbered from 1 overlap too, but their links are not returned.
    returned = sum((b, a) in links for a, b in links) / len(links)
    by_chance = len(links) / (first.distinct * second.distinct)
    return {"shared_labels": True} if not first.nameless or returned > max(0.2, 3 * by_chance) else {}


def _may_label(column: SampledColumn) -> bool:
    rows = len(column.filled)
    labels = len(set(column.filled))
    # Further down the file, a user may recur, or another host begin.
    telling = len(column.cells) >= _TELLING_ROWS and not column.is_named(_MODE_WORD)
    useless = telling and (labels == 1 or labels > 0.95 * rows)
    measured = column.fractional or (column.numeric and column.is_named(_MEASURE_WORD))
    dated = column.is_mostly(_DATE) or column.name == "time"
    return bool(rows) and not (useless or measured or dated)


def _cost(column: SampledColumn) -> float:
    """Lower for a column that is full, names things, and has neither very few labels nor very many."""
    hinted = column.is_named(_MODE_WORD) and column.distinct > min(_FEW_LABELS, len(column.cells) / 10)
    place = 0.5 * int(column.name) if column.nameless else 0
    return (
        abs(math.log(column.distinct / _GOOD_LABELS))
        + 6 * column.blank_share
        + 6 * (column.distinct == 1)
        + 3 * (column.distinct > len(column.cells) / 2)
        + 2 * (column.numeric and not column.nameless)
        + 6 * (len(column.words) == 1 and column.is_named(_CALENDAR_WORD))
        - 3 * hinted
        + place
    )


def _pair_count(first: SampledColumn, second: SampledColumn) -> int:
    return len(set(zip(first.cells, second.cells, strict=True)))


def _are_twins(first: SampledColumn, second: SampledColumn) -> bool:
    """Whether each says what the other does, as a station's id and its name do, a few renamings aside."""
    fewer = min(first.distinct, second.distinct)
    return 1 < fewer < len(first.cells) and _pair_count(first, second) <= 1.2 * fewer


def _is_nested(first: SampledColumn, second: SampledColumn) -> bool:
    """Whether one follows from the other, as a state from a town."""
    return _pair_count(first, second) <= 1.1 * max(first.distinct, second.distinct)


def _overlap(first: SampledColumn, second: SampledColumn) -> bool:
    common = len(set(first.filled) & set(second.filled))
    return common > max(first.distinct, second.distinct) / 3 and common > 1


def _are_ends(first: SampledColumn, second: SampledColumn) -> bool:
    """By their names; or, without a header, as neighbours that share many of their labels."""
    if first.nameless and second.nameless:
        return int(second.name) == int(first.name) + 1 and _overlap(first, second)
    differing = [pair for pair in itertools.zip_longest(first.words, second.words) if pair[0] != pair[1]]
    varied = min(first.distinct, second.distinct) > _FEW_LABELS or not first.is_named("origin")
    return len(differing) == 1 and differing[0] in _ENDS and varied
