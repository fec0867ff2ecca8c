"""How delimited text sets off its cells: the separator, and what quotes mean."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tensorthaw.ingest.readers.columns import Wanted
from tensorthaw.ingest.readers.headers import Record, header

# A comma or a space may also stand inside a number or a time, so they come last.
_SEPARATORS = "\t;|, "
_DOUBLE_COLON = "::"
_QUOTED_TAB = re.compile(r'(^|\t)"(?:[^"\t]|"")*+\t(?:[^"]|"")*+"\t')
_STAND_IN = "\x1f"  # for a separator of several bytes, which neither Arrow nor the csv module takes


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoting: bool = True

    @classmethod
    def of(cls, lines: Sequence[str], wanted: Wanted) -> Dialect:
        """The one under which a row names the wanted columns, or else the one that the sniffer finds."""
        if wanted.required and not wanted.positional:
            present = [each for each in (*_SEPARATORS, _DOUBLE_COLON) if any(each in line for line in lines)]
            for dialect in map(cls, present):
                records = dialect.records(lines)
                at = header([cells for _, cells in records], wanted)
                if at is not None and len(records[at][1]) > 1:
                    return dialect
            if header(Dialect("\t").cells_of(lines), wanted) is not None:
                return cls("\t")  # one column
        sniffer = csv.Sniffer()
        sniffer.preferred = list(_SEPARATORS)
        # Titles, comments, quoted text and runs of spaces mislead the sniffer, so it sees none of them.
        rows = [re.sub(r'"[^"]*"|\'', "x", re.sub(" +", " ", line[:10_000]).strip(" ")) for line in lines]
        rows = [row for row in rows if row.strip() and not re.match(r"[#%] ", row)]
        if _has_double_colons(rows):
            return cls(_DOUBLE_COLON)
        try:
            return cls(sniffer.sniff("\n".join(rows[-20:]), _SEPARATORS).delimiter)
        except csv.Error:
            return cls(max(_SEPARATORS, key=lambda separator: sum(separator in row for row in rows)))

    @property
    def delimiter(self) -> str:
        """The one byte that stands for the separator in `standard` text."""
        return self.separator if len(self.separator.encode()) == 1 else _STAND_IN

    def standard(self, data: bytes) -> bytes | None:
        """Lines as Arrow reads them rightly, or None if their quotes need a look at each line."""
        if self.delimiter != self.separator:
            data = data.replace(self.separator.encode(), self.delimiter.encode())
        if not self.quoting:
            return data
        if self.separator == " " and (b"\t" in data or _holds(data, b"  ")):
            return None
        if b'"' not in data:
            return data
        if _holds(data, b' "') and (self.delimiter + ' "').encode() in data:
            return None
        escaped = b"\\" in data and _holds(data, b'\\"')
        if not (escaped or self.separator == "\t") or self._has_proper_quotes(data):
            return data
        if escaped and not _holds(data, b"\\\\"):
            doubled = data.replace(b'\\"', b'""')
            return doubled if self._has_proper_quotes(doubled) else None
        return None

    def _has_proper_quotes(self, data: bytes) -> bool:
        """Whether quotes only enclose cells, or are doubled inside them."""
        codes = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(codes == ord('"'))
        bounds = np.zeros(256, bool)
        bounds[list(f'{self.delimiter}\n"'.encode())] = True
        outside = np.append(codes[quotes[::2] - 1], codes[quotes[1::2] + 1])
        return len(quotes) % 2 == 0 and bool(bounds[outside].all())

    def reader(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        if not self.quoting:
            return (line[:-1].split(self.separator) for line in lines)
        if self.separator == " ":
            lines = (line.replace("\t", " ").rstrip() + "\n" for line in lines)
        elif self.delimiter != self.separator:
            lines = (line.replace(self.separator, self.delimiter) for line in lines)
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=strict)

    def requoted(self, line: str, following: str | None, width: int | None) -> str:
        """A record's first line in standard quoting, if that fails on it and another reading fits `width`.

        Spark escapes quotes with a backslash, and most writers of tabs know no quotes at all.
        """
        tabbed = self.separator == "\t"
        if not (self.quoting and '"' in line and (tabbed or '\\"' in line)):
            return line
        if self._fits(line, width):
            return line
        if '\\"' in line and self._fits(doubled := _with_doubled_quotes(line), width):
            return doubled
        tabs = line.count("\t")
        goes_on = _QUOTED_TAB.search(line) and self._fits(line + '"', None)
        if tabbed and tabs and width in (None, tabs + 1) and not goes_on:
            cells = line.split("\t")
            unclosed = any(cell.startswith('"') and cell.count('"') % 2 for cell in cells)
            if not unclosed or following is None or following.count("\t") == tabs:
                return "\t".join(cell if self._fits(cell, 1) else _in_quotes(cell) for cell in cells)
        return self.requoted_part(line, inside=False)

    def requoted_part(self, line: str, inside: bool) -> str:
        """The same for one of the lines of a record that has several. It may start `inside` quotes."""
        spellings = (line, _with_doubled_quotes(line)) if '\\"' in line else ()
        tried = ((each, '"' * inside + each + closing) for closing in ("", '"') for each in spellings)
        return next((each for each, closed in tried if self._fits(closed, None)), line)

    def _fits(self, line: str, width: int | None) -> bool:
        try:
            cells = next(self.reader([line + "\n"], strict=True))
        except csv.Error:
            return False
        return width in (None, len(cells))

    def records(self, lines: Sequence[str]) -> list[Record]:
        """The records in a few lines, each with the number of its last line."""
        records: list[Record] = []
        count = 0

        def counted() -> Iterator[str]:
            nonlocal count
            for line, following in zip(lines, [*lines[1:], None], strict=False):
                starts = count == (records[-1][0] if records else 0)
                count += 1
                yield (
                    self.requoted(line, following, None) if starts else self.requoted_part(line, True)
                ) + "\n"

        for cells in self.reader(counted()):
            records.append((count, cells))
        return records

    def cells_of(self, lines: Sequence[str]) -> list[Sequence[str]]:
        return [cells for _, cells in self.records(lines)]


def _has_double_colons(rows: Sequence[str]) -> bool:
    """Whether they set off the cells. If a usual separator cuts all rows alike, they are inside cells."""
    rows = [re.sub(r"(?<=\d) (?=\d\d?:\d\d)", "T", row) for row in rows]
    counts = [{row.count(each) for row in rows} for each in _SEPARATORS]
    fewest = min((row.count(_DOUBLE_COLON) for row in rows), default=0)
    return fewest > 0 and all(0 in some or (len(some) > 1 and min(some) < fewest) for some in counts)


def _with_doubled_quotes(line: str) -> str:
    return re.sub(r'\\([\\"])', lambda escape: '""' if escape[1] == '"' else "\\", line)


def _in_quotes(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _holds(data: bytes, pair: bytes) -> bool:
    """`pair in data`, which is ten times slower for bytes as common as a space."""
    pairs = (np.frombuffer(data, np.uint16, (len(data) - start) // 2, start) for start in (0, 1))
    return any(np.frombuffer(pair, np.uint16) in some for some in pairs)
