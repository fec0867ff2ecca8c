"""Finding the wanted columns of a table, and the batches in which readers hand over their cells."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from statistics import mode

import numpy as np
import pyarrow as pa

from tensorthaw.errors import DataError, suggestion
from tensorthaw.ingest.text import quoted

HEAD_ROWS = 100
"""How far down a header is looked for."""
_BATCH_ROWS = 2**16
_BLANK = re.compile(r"[\s,;\x1a]*")

Record = tuple[int, Sequence[str]]
"""A row's line in its file, and its cells."""


@dataclass(frozen=True)
class Batch:
    """The wanted columns of some rows, under the names that the user gave them."""

    table: pa.Table
    lines: np.ndarray | range
    broken: list[tuple[int, str]] = field(default_factory=list)
    """The line of each further row that has no such cells, and the reason."""
    short: int = 0
    """How many of the rows end before the header does."""
    decimal: str | None = "."
    """The decimal mark that the kind of file implies."""
    stated: int | None = None
    """How many rows the whole file says that it has."""
    unended: bool = False
    """Whether its last row, whole or broken, is a file's last line and has no line end."""


@dataclass(frozen=True)
class Layout:
    """Where the wanted columns stand in rows of `width` cells, which follow `skipped` other records."""

    places: dict[str, int]
    width: int
    named: int
    """The width without the nameless cells that a trailing separator makes."""
    skipped: int

    def batches(self, records: Iterable[Record], decimal: str | None = ".") -> Iterator[Batch]:
        """The rows among `records`, which may be ragged or blank."""
        records = iter(records)
        places, needed = list(self.places.values()), max(self.places.values()) + 1
        while True:
            lines, kept, broken, short, line = [], list[str](), [], 0, None
            for line, cells in islice(records, _BATCH_ROWS):
                if is_blank(cells):
                    continue
                if len(cells) < needed or (len(cells) > self.width and not is_blank(cells[self.width :])):
                    reason = f"the row has {len(cells)} fields, not {self.width}: {quoted(' | '.join(cells))}"
                    broken.append((line, f"{reason}. Correct the row."))
                    continue
                short += len(cells) < self.named
                lines.append(line)
                kept.extend(map(cells.__getitem__, places))
            if line is None:
                return
            yield Batch(
                text_table(list(self.places), kept), np.array(lines, np.int64), broken, short, decimal
            )


def check_count(name: str, rows: int, stated: int | None) -> None:
    if stated not in (None, rows):
        raise DataError(f"{name} has {rows:,} entries, but its header says {stated:,}. Is it cut short?")


def text_table(names: Sequence[str], cells: list[str]) -> pa.Table:
    """From the rows' cells end to end. A list for each row would keep the garbage collector busy."""
    return pa.table({name: pa.array(cells[k :: len(names)], pa.string()) for k, name in enumerate(names)})


def is_blank(cells: Sequence[str]) -> bool:
    return all(map(_BLANK.fullmatch, cells))


def places(names: Sequence[str], wanted: Sequence[str], source: str) -> dict[str, int]:
    """Where each wanted column is among `names`. Case, spaces and dashes only tell two apart."""
    found = {}
    for name in wanted:
        matches = _matches(names, name)
        if not matches:
            listed = ", ".join(map(quoted, names[:60])) + (", ..." if len(names) > 60 else "")
            hint = suggestion(name, [known for known in names if known.isprintable()])
            raise DataError(f"{source} has no column {quoted(name)}. Its columns are {listed}.{hint}")
        if len(matches) > 1:
            raise DataError(f"{source} has {len(matches)} columns called {quoted(name)}. Rename one of them.")
        found[name] = matches[0]
    return found


def _matches(names: Sequence[str], name: str) -> list[int]:
    exact = [place for place, known in enumerate(names) if known == name]
    key = _key(name)
    return exact or [place for place, known in enumerate(names) if _key(known) == key]


def _key(name: str) -> str:
    return re.sub(r"^#|[\s_\-\u200b\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


def are_places(wanted: Sequence[str]) -> bool:
    """Whether these are the names that columns have in a table without a header."""
    return all(re.fullmatch(r"0|[1-9]\d{0,2}", name) for name in wanted)


def header(head: Sequence[Sequence[str]], wanted: Sequence[str]) -> int | None:
    """Which of a table's first rows names all the wanted columns, if one does."""
    if are_places(wanted):
        # pandas writes the header 0,1,2. It is data only if the next row is numbers near zero too.
        first, second = [*head, [], []][:2]
        counts = [cell for cell in first if cell] == [str(k) for k in range(sum(map(bool, first)))]
        alike = all(re.fullmatch(r"-?\d{1,7}([.,]\d+)?", cell.strip()) for cell in second)
        return 0 if counts and not alike and set(wanted) <= set(first) else None
    keys = set(map(_key, wanted))
    wide = ((at, cells) for at, cells in enumerate(head) if len(cells) >= len(keys))
    return next((at for at, cells in wide if keys <= set(map(_key, cells))), None)


def layout(head: Sequence[Sequence[str]], wanted: Sequence[str], source: str) -> Layout:
    """The layout of a table that starts with the rows `head`, which may hold titles and a header."""
    filled = [cells for cells in head if not is_blank(cells)]
    if not filled:
        raise DataError(f"{source} is empty: it has no rows.")
    width = mode(reversed([len(cells) for cells in filled]))
    at = header(head, wanted)
    if at is not None:
        names = head[at]
        if names[0] in ("#", "%") and len(names) == len([*head[at + 1 :], names][0]) + 1:
            names = names[1:]  # "# from to time"
        named = max(place for place, name in enumerate(names, 1) if not is_blank([name]) or place == 1)
        return Layout(places(names, wanted, source), len(names), named, at + 1)
    if are_places(wanted):
        skipped = sum(1 for _ in takewhile(lambda cells: _is_preamble(cells, width), head))
        return Layout(places([str(k) for k in range(width)], wanted, source), width, width, skipped)
    # The row that is most like the header, to list its names.
    keys = set(map(_key, wanted))
    names = max(
        filled, key=lambda cells: (len(keys & set(map(_key, cells))), min(width, sum(map(bool, cells))))
    )
    try:
        return Layout(places(names, wanted, source), width, width, 0)
    except DataError as error:
        if keys & set(map(_key, names)):
            raise
        raise DataError(f'{error} If it has no header, call its columns "0", "1", ...') from None


def _is_preamble(cells: Sequence[str], width: int) -> bool:
    """Whether a row above headerless data is blank or a comment. "#topic" in a full row is a label."""
    return is_blank(cells) or bool(re.match(r"[#%]( |$)" if len(cells) == width else r"[#%]", cells[0]))
