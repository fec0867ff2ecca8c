"""Tables of rows and cells, in text or on a sheet: where the header is, and which rows fit it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from statistics import mode

import numpy as np
import pyarrow as pa

from tensorthaw.errors import DataError
from tensorthaw.ingest.readers.columns import HEAD_ROWS, Batch, MissingColumnError, Wanted, numbered_names
from tensorthaw.ingest.readers.opening import quoted

_BATCH_ROWS = 2**14
_BLANK = re.compile(r"[\s,;|\x1a]*")
_NUMBER_OR_TIME = re.compile(r"\s*[-+\[]?\d[\d\s:/.,TZ+-]*|.*\d:\d\d.*")

Record = tuple[int, Sequence[str]]
"""A row's line in its file, and its cells."""


class Numeral(str):
    """The text of a cell that its file holds as a number."""


@dataclass(frozen=True)
class TableLayout:
    """Where the wanted columns stand in rows of `width` cells, which follow `skipped` other records."""

    source: str
    places: dict[str, int]
    width: int
    named: int
    """The width without the nameless cells that a trailing separator makes."""
    skipped: int = 0
    header: Sequence[str] = ()
    exact: bool = False
    """Whether a row that ends early is broken even if it has the wanted cells."""

    def batches(
        self, records: Iterable[Record], decimal: str | None = ".", typed: Sequence[str] = ()
    ) -> Iterator[Batch]:
        """The rows among `records`, which may be ragged or blank. Columns in `typed` may hold `Numeral`s."""
        records = iter(records)
        keys, places = list(self.places), list(self.places.values())
        needed = self.width if self.exact else max(places) + 1
        names = {name for name in self.header if name}
        while True:
            lines, kept, broken, short, line = [], list[str](), [], 0, None
            for line, cells in islice(records, _BATCH_ROWS):
                if is_blank(cells) or (not names.isdisjoint(cells[:2]) and self._is_header(line, cells)):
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
            # The cells lie end to end, since a list for each row would keep the garbage collector busy.
            columns = {key: kept[k :: len(keys)] for k, key in enumerate(keys)}
            table = pa.table({key: pa.array(column, pa.string()) for key, column in columns.items()})
            numbers = {
                key: np.array([float(cell) if isinstance(cell, Numeral) else np.nan for cell in columns[key]])
                for key in typed
            }
            yield Batch(table, np.array(lines, np.int64), broken, short, decimal=decimal, numbers=numbers)

    def _is_header(self, line: int, cells: Sequence[str]) -> bool:
        """Files that were joined end to end repeat theirs."""
        if sorted(cells) != sorted(self.header):
            return False
        if list(cells) != list(self.header):
            raise DataError(
                f"{self.source}, row {line} is the header again, in another order. Split the file there."
            )
        return True


def is_blank(cells: Sequence[str]) -> bool:
    return all(map(_BLANK.fullmatch, cells))


def header(head: Sequence[Sequence[str]], wanted: Wanted) -> int | None:
    """Which of a table's first rows is its header, if one is."""
    # pandas writes the header 0,1,2. It is data only if the next row is numbers near zero too.
    first, second = [*head, [], []][:2]
    counts = any(first) and [cell for cell in first if cell] == numbered_names(sum(map(bool, first)))
    counts = counts and not all(re.fullmatch(r"-?\d{1,7}([.,]\d+)?", cell.strip()) for cell in second)
    if wanted.positional:
        return 0 if counts and set(wanted.names) <= set(first) else None
    if count := len(wanted.required):
        return next((at for at, cells in enumerate(head) if wanted.count_in(cells) == count), None)
    return 0 if counts else _likely_header(head)


def _likely_header(head: Sequence[Sequence[str]]) -> int | None:
    """Where no name is known: the first row that is about as full as most, if it has no number or time."""
    sizes = [sum(not is_blank([cell]) for cell in cells) for cells in head]
    usual = mode(reversed([size for size in sizes if size] or [0]))
    for at, (cells, size) in enumerate(zip(head, sizes, strict=True)):
        if size > usual / 2 and not (cells[0] in ("#", "%") and len(cells) != usual + 1):
            return None if any(map(_NUMBER_OR_TIME.fullmatch, cells)) else at
    return None


def find_layout(
    head: Sequence[Sequence[str]], wanted: Wanted, source: str, row_names: bool = False
) -> TableLayout:
    """The layout of a table that starts with the rows `head`, which may hold titles and a header.

    `row_names` says that it has tabs or quotes, as R's tables do, whose rows start with a name of their own.
    """
    filled = [cells for cells in head if not is_blank(cells)]
    if not filled:
        raise DataError(f"{source} is empty: it has no rows among its first {HEAD_ROWS} lines.")
    width = mode(reversed([len(cells) for cells in filled]))
    at = header(head, wanted)
    if at is not None:
        names, rows = head[at], [cells for cells in head[at + 1 :] if not is_blank(cells)]
        if names[0] in ("#", "%") and len(names) == len([*rows, names][0]) + 1:
            names = names[1:]  # "# from to time"
        elif _have_row_names(names, rows, wanted, source, row_names):
            names = ["", *names]
        named = max(place for place, name in enumerate(names, 1) if not is_blank([name]) or place == 1)
        # In a table of one column, a label may well equal the name.
        repeatable = head[at] if len(names) > 1 else ()
        return TableLayout(source, wanted.places(names, source), len(names), named, at + 1, repeatable)
    if wanted.positional or not wanted.required:
        skipped = sum(1 for _ in takewhile(lambda cells: _is_preamble(cells, width), head))
        return TableLayout(source, wanted.places(numbered_names(width), source), width, width, skipped)
    # The row that is most like the header, to list its names.
    names = max(filled, key=lambda cells: (wanted.count_in(cells), min(width, sum(map(bool, cells)))))
    try:
        return TableLayout(source, wanted.places(names, source), width, width)
    except MissingColumnError as error:
        if wanted.count_in(names):
            raise
        raise MissingColumnError(
            f'{error} If it has no header, call its columns "0", "1", ..., or set pattern.'
        ) from None


def _have_row_names(
    names: Sequence[str], rows: Sequence[Sequence[str]], wanted: Wanted, source: str, likely: bool
) -> bool:
    """Whether each row starts with a cell that the header has no name for.

    The extra cell could as well be the last. Where the times stand tells, or else a count of the rows.
    """
    firsts = {cells[0] for cells in rows}
    if any(len(cells) != len(names) + 1 for cells in rows) or is_blank([cells[-1] for cells in rows]):
        return False
    counted = firsts == set(numbered_names(len(rows) + 1)[1:])
    if not counted and not (likely and len(firsts) == len(rows)):
        return False
    times = [at for key, at in wanted.places(names, source).items() if key in wanted.times]
    plain, shifted = (
        all(_NUMBER_OR_TIME.fullmatch(cells[at + shift]) for cells in rows for at in times)
        for shift in (0, 1)
    )
    if (shifted and not plain) or (counted and shifted == plain):
        return True
    raise DataError(
        f"{source}: the rows have {len(names) + 1} fields, not {len(names)} as the header has. Either the "
        f"first, such as {quoted(rows[0][0])}, is a row's name as R writes it, or the last, such as "
        f"{quoted(rows[0][-1])}, has no name. Add a name at that end of the header."
    )


def _is_preamble(cells: Sequence[str], width: int) -> bool:
    """Whether a row above headerless data is blank or a comment. "#topic" in a full row is a label."""
    return is_blank(cells) or bool(re.match(r"[#%]( |$)" if len(cells) == width else r"[#%]", cells[0]))
