"""Logs that name their columns in a #fields line: Zeek's, and W3C extended logs such as those of IIS."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter

import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw.errors import DataError
from tensorthaw.ingest.readers.columns import Batch, numbered_names
from tensorthaw.ingest.readers.formats import Format, OpenFile
from tensorthaw.ingest.readers.headers import TableLayout
from tensorthaw.ingest.readers.text.delimited import RowReader
from tensorthaw.ingest.readers.text.dialect import Dialect
from tensorthaw.ingest.readers.text.lines import SEARCHED, Block, Text
from tensorthaw.ingest.readers.text.patterns import replace_cells

_OPENING = re.compile(
    r"\A\s*(#separator \S+\s|(#.*\n)*#fields\t|(#.*\n)*#Fields: +\S+[ \t]\S|#Software: .* Inform)"
)
MAX_DIRECTIVES = 100_000
"""In a row."""
_DIRECTIVE = re.compile(rb"#(?<![^\n]#).*\n")  # at a line's start; a leading literal is quick to search for


@dataclass(frozen=True)
class _Directives:
    """What the directives so far have said."""

    fields: tuple[str, ...] = ()
    separator: str = "\t"
    unset: str = "-"
    w3c: bool = False

    def after(self, directive: str) -> "_Directives":
        if found := re.match(r"#separator (\S+)", directive):
            separator = re.sub(r"\\x([0-7][0-9a-fA-F])", lambda code: chr(int(code[1], 16)), found[1])
            return _Directives(separator=separator)
        if directive.startswith("#Fields:"):
            return _Directives(tuple(directive.removeprefix("#Fields:").split()), " ", w3c=True)
        key, _, value = directive.rstrip("\n").partition(self.separator)
        if key == "#fields":
            return replace(self, fields=tuple(value.split(self.separator)))
        return replace(self, unset=value) if key == "#unset_field" else self


def _read(file: OpenFile) -> Iterator[Batch]:
    text, wanted, options = file.text, file.wanted, file.options
    mark_utc = options.timezone and not options.time_format  # the times of a W3C log are in UTC
    header = _Directives()
    for block in text.blocks_before():
        for directive in _directives(block):
            header = header.after(directive[0].decode())
    for current, sections in groupby(_sections(text, header), itemgetter(0)):
        if not current.fields:
            raise DataError(f"{text.name} has rows above its first #fields line. Restore that line.")
        names = numbered_names(len(current.fields)) if wanted.positional else current.fields
        table = TableLayout(text.name, wanted.places(names, text.name), len(names), len(names), exact=True)
        rows = RowReader(Dialect(current.separator, quoting=False), table)
        for batch in rows.batches(block for _, block in sections):
            # A value that is unset adds nothing.
            columns = {
                key: replace_cells(batch.table[key], current.unset, "0" if key == options.value else "")
                for key in table.places
            }
            for key, place in table.places.items():
                if mark_utc and current.w3c and current.fields[place] == "time":
                    columns[key] = pc.binary_join_element_wise(columns[key], "Z", "")
            yield replace(batch, table=pa.table(columns))


def _directives(block: Block) -> Iterator[re.Match[bytes]]:
    if b"#" in block.data:
        yield from _DIRECTIVE.finditer(block.data)


def _sections(text: Text, header: _Directives) -> Iterator[tuple[_Directives, Block]]:
    """The lines between directives, each stretch with its header."""
    count = 0
    for block in text.blocks():
        start, line = 0, block.line
        for directive in [*_directives(block), None]:
            data = block.data[start : directive.start() if directive else None]
            size = data.count(b"\n") if directive else block.line + block.size - line
            if data and not data.isspace():
                # CloudFront has spaces between its names, and tabs between its cells.
                tabbed = header.w3c and data.count(b"\t", 0, data.find(b"\n")) == len(header.fields) - 1
                header = replace(header, separator="\t") if tabbed else header
                yield header, block._replace(data=data, line=line, size=size)
                count = 0
            if directive:
                if (count := count + 1) > MAX_DIRECTIVES:
                    raise DataError(
                        f"{text.name}, row {line:,}: the limit is {MAX_DIRECTIVES:,} lines in a row that "
                        "start with #. Remove them."
                    )
                header, start, line = header.after(directive[0].decode()), directive.end(), line + size + 1


FORMAT = Format(
    lambda file: _OPENING.match(file.text.opening, 0, SEARCHED), _read, ("zeek", "iis"), tolerant=True
)
