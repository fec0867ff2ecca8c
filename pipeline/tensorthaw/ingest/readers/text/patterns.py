"""Lines that a regular expression takes apart: access logs, syslog, and the user's own formats."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw.errors import ConfigError
from tensorthaw.ingest.readers.columns import Batch, Wanted, broken_batch
from tensorthaw.ingest.readers.formats import Format
from tensorthaw.ingest.readers.opening import quoted
from tensorthaw.ingest.readers.text.expressions import (
    Cells,
    Expression,
    group_names,
    keep_groups,
    with_unicode_words,
)
from tensorthaw.ingest.readers.text.lines import Block, Text, parse_ahead


@dataclass(frozen=True)
class LineFormat:
    """A line is read by the first of `patterns` that it matches."""

    called: str
    """What such a line is, for a message."""
    patterns: Sequence[str]
    synonyms: Mapping[str, str] = field(default_factory=dict)
    """Other names for a group, between spaces."""
    unset: Mapping[str, str] = field(default_factory=dict)
    """What a dash in a group stands for."""
    comment: str | None = None
    """A pattern for the lines that are no rows."""

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(name for pattern in self.patterns for name in group_names(pattern)))

    def share_of(self, lines: Sequence[str]) -> float:
        """How many of those lines match, as a share."""
        either = "|".join(f"(?:{keep_groups(pattern, ())})" for pattern in self.patterns)
        return pc.mean(pc.match_substring_regex(pa.array(lines, pa.string()), either)).as_py() or 0.0


def _own_format(pattern: str) -> LineFormat:
    """The user's pattern, if it is one."""
    form = LineFormat("a match for pattern", [with_unicode_words(pattern)])
    if not form.groups:
        raise ConfigError(f"pattern is {quoted(pattern)}, which names no group. Write one as (?P<user>\\S+).")
    if len(group_names(pattern)) > len(form.groups):
        raise ConfigError(f"pattern is {quoted(pattern)}, in which two groups have one name. Rename one.")
    try:
        pc.extract_regex(pa.array([""]), keep_groups(form.patterns[0], form.groups))
    except pa.ArrowInvalid as error:
        raise ConfigError(
            f"pattern is {quoted(pattern)}: {error}. RE2 has no lookaround and no backreferences."
        ) from None
    return form


def read_lines(text: Text, form: LineFormat, wanted: Wanted) -> Iterator[Batch]:
    groups = form.groups
    names = {name: name for name in groups}
    if not wanted.everything:
        others = {other: group for group, others in form.synonyms.items() for other in others.split()}
        asked = {name for each in wanted.names for name in wanted.spellings(each)}
        asked = {re.sub(r"[\s-]", "_", name.lower()) for name in asked}
        names |= {other: group for other, group in others.items() if other in asked}
    places = wanted.places(list(names), text.name)
    yield from _match_blocks(
        text.blocks(), form, {key: list(names.values())[at] for key, at in places.items()}
    )


def read_words(
    text: Text, places: Mapping[str, int], width: int, after: int, rest_needed: bool
) -> Iterator[Batch]:
    """Rows of cells between spaces, the last of which is the rest of the line."""
    words = r"\s+".join(rf'(?:"(?P<q{k}>[^"]*)"|(?P<w{k}>\S+))' for k in range(width - 1))
    rest = rf"(?:\s+(?P<w{width - 1}>.*))?$" if rest_needed else r"(?:\s|$)"
    form = LineFormat(f"{width - 1} fields or more", [rf"^\s*{words}{rest}"])
    columns = {f"{kind}{at}": f"{kind}{at}" for at in places.values() for kind in "qw"}
    blocks = (
        block._replace(cut=True) if block.unended and len(block.data.split()) < width else block
        for block in text.blocks(after)
    )
    for batch in _match_blocks(blocks, form, columns):
        cells = {
            key: pc.binary_join_element_wise(batch.table[f"q{at}"], batch.table[f"w{at}"], "")
            for key, at in places.items()
        }
        yield replace(batch, table=pa.table(cells))


def _match_blocks(blocks: Iterator[Block], form: LineFormat, columns: Mapping[str, str]) -> Iterator[Batch]:
    """`columns` gives the group of each."""
    groups = list(dict.fromkeys(columns.values()))
    expressions = [Expression(pattern, groups) for pattern in form.patterns]

    def match(block: Block) -> tuple[list[tuple[Cells, np.ndarray]], pa.Array, np.ndarray]:
        (lines, numbers), found = block.filled(), []
        for expression in expressions:
            left = np.ones(len(lines), bool)
            for cells, rows in expression.passes(lines):
                found.append((cells, numbers[rows]))
                left[rows] = False
            lines, numbers = lines.filter(left) if left.any() else lines[:0], numbers[left]
        if form.comment and len(lines):
            left = ~pc.match_substring_regex(lines, form.comment).to_numpy(zero_copy_only=False)
            lines, numbers = lines.filter(left), numbers[left]
        return found, lines, numbers

    for block, (found, others, numbers) in parse_ahead(blocks, match):
        for cells, lines in found:
            cells = {group: cells[group] if group in cells else pa.repeat("", len(lines)) for group in groups}
            for group in form.unset.keys() & cells.keys():
                cells[group] = replace_cells(cells[group], "-", form.unset[group])
            if len(lines):
                yield Batch(pa.table({key: cells[at] for key, at in columns.items()}), lines).mark_unended(
                    block
                )
        for batch in _broken_batches(list(columns), others, numbers, f"is not {form.called}"):
            yield batch.mark_unended(block)


def _broken_batches(keys: Sequence[str], lines: pa.Array, numbers: np.ndarray, fault: str) -> Iterator[Batch]:
    """Batches of only broken rows, a few thousand at a time."""
    step = 2**14
    for at in range(0, len(lines), step):
        pairs = zip(numbers[at : at + step].tolist(), lines[at : at + step].to_pylist(), strict=True)
        broken = [(number, f"{quoted(line.strip())} {fault}. Correct the row.") for number, line in pairs]
        yield broken_batch(keys, broken)


def replace_cells(column: Any, cell: str, by: str) -> Any:
    """With `by` for each cell that is just `cell`."""
    same = pc.equal(column, cell)
    return pc.if_else(same, by, column) if pc.any(same).as_py() else column


FORMAT = Format(
    lambda file: file.options.pattern,
    lambda file: read_lines(file.text, _own_format(file.options.pattern or ""), file.wanted),
    is_cuttable=lambda _: True,
    tolerant=True,
)
