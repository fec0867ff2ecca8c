"""Cutting JSON text into records, and taking the wanted values out of them."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tensorthaw.errors import DataError
from tensorthaw.ingest.readers.columns import Batch, MissingColumnError, Wanted
from tensorthaw.ingest.readers.opening import quoted
from tensorthaw.ingest.readers.text.lines import MAX_LINE, Block, Text, parse_ahead
from tensorthaw.kernels.text import json_text
from tensorthaw.kernels.text.vectors import span_texts

_LONG_ABSENCE, _CHANCE = 20, 1e-6
_BROKEN_AT_ONCE = _HEAD_RECORDS = 2**14


class _Objects(NamedTuple):
    """Stretches of `block` that should each be an object, and their row numbers."""

    block: Block
    starts: np.ndarray
    ends: np.ndarray
    numbers: np.ndarray

    def text(self, row: int) -> str:
        return self.block.data[self.starts[row] : self.ends[row]].decode(errors="replace").strip()

    def take(self, rows: np.ndarray) -> "_Objects":
        return _Objects(self.block, self.starts[rows], self.ends[rows], self.numbers[rows])


def read_records(text: Text, wanted: Wanted, key: str | None) -> Iterator[Batch]:
    """`key` is None for JSON Lines. Otherwise it is that of the records' array, or "" if they have none."""
    own: Iterator[_Objects]
    if key is None:
        head, own = [_of_lines(block) for block in text.head], map(_of_lines, text.blocks())
    else:
        head = [next((some for some in _of_documents(text, key, 0, None) if len(some.starts)), _NONE)]
        own = _of_documents(text, key, text.start, text.stop)
    missing = None
    try:
        paths = _paths(head, wanted, text.name)
    except MissingColumnError as error:
        # A label's key may first occur further down.
        labels = [name for name in wanted.names if name not in (*wanted.times, *wanted.numeric)]
        missing, paths = error, _paths(head, replace(wanted, optional=[*wanted.optional, *labels]), text.name)
    checks = [_RenameCheck(name, text.name) for name in wanted.required]

    def parse(records: _Objects) -> _Values:
        return _Values(records, paths, wanted)

    for values in map(parse, head if text.start else ()):
        for rename_check in checks:
            rename_check.see(values)
    for records, values in parse_ahead(own, parse):
        for rename_check in checks:
            rename_check.see(values)
        for batch in values.batches():
            yield batch.mark_unended(records.block)
    if missing and not all(rename_check.present for rename_check in checks):
        raise missing
    for rename_check in checks:
        rename_check.check()


_NONE = _Objects(Block(b"\n", 0, 0), *np.empty((3, 0), np.int64))


def _of_lines(block: Block) -> _Objects:
    bounds = block.bounds()
    starts, ends = bounds[:-1], bounds[1:] - 1
    if (np.frombuffer(block.data, np.uint8)[starts] == ord("{")).all():
        return _Objects(block, starts, ends, np.arange(block.size) + block.line + 1)
    _, numbers = block.filled()
    return _Objects(block, starts[numbers - block.line - 1], ends[numbers - block.line - 1], numbers)


def _of_documents(text: Text, key: str, start: int, stop: int | None) -> Iterator[_Objects]:
    """The records that end in those bytes, numbered from the file's first."""
    state, name = np.zeros(4, np.int64), np.frombuffer(key.encode(), np.uint8)
    rest, count, size = b"", 0, 0
    before = ((False, chunk) for chunk in text.chunks(0, start))
    for own, chunk in chain(before, ((True, chunk) for chunk in text.chunks(start, stop))):
        data = b"".join((rest, chunk, b"\n")).removeprefix("\ufeff".encode())
        spans, done = json_text.split_records(np.frombuffer(data, np.uint8), name, state)
        rest, size = data[done:-1], 0 if len(spans) else size + len(chunk)
        if size > 4 * MAX_LINE:
            raise DataError(f"{text.name}: record {count + 1:,} is over the limit of {4 * MAX_LINE:,} bytes.")
        if own and len(spans):
            if not data.isascii():
                text.checked(data[spans[0, 0] : spans[-1, 1]])
            starts, ends = np.ascontiguousarray(spans.T, np.int64)
            yield _Objects(Block(data, 0, 0), starts, ends, np.arange(len(spans)) + count + 1)
        count += len(spans)
    if (rest.strip() or state[0]) and (stop is None or not any(text.chunks(stop, stop + 1))):
        raise DataError(
            f"{text.name} ends inside its JSON document, after record {count:,}. Is it cut short, or is "
            "the next record?"
        )


def _leaves(written: str) -> dict[str, Any]:
    """The values in an object, by their dotted names."""

    def walk(value: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, inner in value.items():
            if isinstance(inner, dict) and inner:
                yield from walk(inner, f"{prefix}{key}.")
            else:
                yield (prefix + key).encode(errors="backslashreplace").decode(), inner

    with suppress(ValueError, RecursionError):
        if written.startswith("{"):
            return dict(walk(json.loads(written, parse_int=str), ""))
    return {}


def _paths(head: Sequence[_Objects], wanted: Wanted, source: str) -> dict[str, str]:
    """The path of each column, as the first records spell it. Its aliases may turn up only later."""
    names: dict[str, None] = {}
    filled: set[str] = set()
    spelled = {
        name + "\0" * k: each for name in wanted.names for k, each in enumerate(wanted.spellings(name))
    }
    texts = (records.text(row) for records in head for row in range(len(records.starts)))
    for count, leaves in enumerate(map(_leaves, islice(texts, _HEAD_RECORDS)), 1):
        names |= dict.fromkeys(leaves)
        filled.update(name for name, value in leaves.items() if value not in (None, {}))
        if count % 16 == 0 and not wanted.everything and wanted.count_in(filled) == len(wanted.required):
            break
    # An object is null in some records, and is no column for that.
    parents = {name[:at] for name in names for at, mark in enumerate(name) if mark == "."}
    known = [name for name in names if name not in parents]
    for key, place in wanted.places(known, source).items() if known else ():
        if known[place] not in wanted.spellings(name := key.rstrip("\0")) or wanted.everything:
            spelled[name + "\0" * sum(other.rstrip("\0") == name for other in spelled)] = known[place]
    return spelled or {"\0": ""}


class _Values:
    """The values at some paths in some records."""

    def __init__(self, records: _Objects, paths: dict[str, str], wanted: Wanted) -> None:
        data = np.frombuffer(records.block.data, np.uint8)
        distinct = list(dict.fromkeys(paths.values()))
        spans = np.zeros((len(distinct), len(records.starts), 2), np.int32)
        kinds, valid = np.zeros(spans.shape[:2], np.uint8), np.zeros(len(records.starts), bool)
        written = [(each, slot) for slot, path in enumerate(distinct) for each in _as_written(path)]
        for at in range(0, len(written), json_text.MAX_PATHS):
            some, slots = zip(*written[at : at + json_text.MAX_PATHS], strict=True)
            table = np.array(some, f"S{max(map(len, some)) + 1}").view(np.uint8).reshape(len(some), -1)
            json_text.locate_values(
                data, records.starts, records.ends, table, np.array(slots), spans, kinds, valid
            )
        self.records, self._broken = records, records.take(~valid)
        if not valid.all():
            self.records = records.take(valid)
            spans, kinds = spans.compress(valid, 1), kinds.compress(valid, 1)
        self.kinds = {key: kinds[distinct.index(path)] for key, path in paths.items()}
        columns, self._numbers, escaped = {}, {}, b"\\" in records.block.data
        for key, path in paths.items():
            own = spans[distinct.index(path)]
            if not escaped and (self.kinds[key] == json_text.STRING).all():
                cells, offsets = span_texts(data, own[:, 0] + 1, own[:, 1] - 1)
            else:
                cells, offsets = json_text.cell_texts(data, own, self.kinds[key])
            columns[key] = pa.StringArray.from_buffers(len(offsets) - 1, *map(pa.py_buffer, (offsets, cells)))
            if wanted.is_numeric(key):
                typed = self.kinds[key] == json_text.NUMBER
                self._numbers[key] = np.full(len(typed), np.nan)
                self._numbers[key][typed] = columns[key].filter(typed).cast(pa.float64())
        self._table = pa.table(columns)

    def batches(self) -> Iterator[Batch]:
        if len(self._table):
            yield Batch(self._table, self.records.numbers, numbers=self._numbers)
        numbers = self._broken.numbers
        for at in range(0, len(numbers), _BROKEN_AT_ONCE):
            broken = [
                (
                    int(numbers[row]),
                    f"{quoted(self._broken.text(row))} is not a JSON object. Correct the row.",
                )
                for row in range(at, min(at + _BROKEN_AT_ONCE, len(numbers)))
            ]
            yield Batch(self._table[:0], range(0), broken)


def _as_written(path: str) -> Iterable[bytes]:
    """With the escapes that writers of JSON use in keys."""
    forms = [json.dumps(path, ensure_ascii=escaped)[1:-1] for escaped in (False, True)]
    return {each.encode(errors="replace") for form in forms for each in (form, form.replace("/", "\\/"))}


class _RenameCheck:
    """Notices a key that gives way to another, for good, part of the way through a file."""

    def __init__(self, name: str, source: str) -> None:
        self._name, self._source = name, source
        self._count = self.present = 0
        self._first = self._last = -1
        """The first and the last of the records with the key."""
        self._kept: dict[int, tuple[int, str]] = {}
        """The row number and the text of those, of their neighbours, and of the records at both ends."""

    def see(self, values: _Values) -> None:
        own = [kinds for key, kinds in values.kinds.items() if key.rstrip("\0") == self._name]
        rows, size = np.flatnonzero(np.max(own, axis=0) > json_text.NULL), len(values.records.numbers)
        if len(rows):
            self._first = self._count + int(rows[0]) if self._first < 0 else self._first
            self._last, self.present = self._count + int(rows[-1]), self.present + len(rows)
        marked = {0, self._first - 1, self._first, self._last, self._last + 1, self._count + size - 1}
        self._kept = {at: each for at, each in self._kept.items() if at in marked}
        for at in marked:
            if 0 <= (row := at - self._count) < size:
                self._kept[at] = int(values.records.numbers[row]), values.records.text(row)
        self._count += size

    def check(self) -> None:
        if not self.present:
            return
        first, last, end = self._first, self._last, self._count - 1
        gaps = 1 - self.present / (last - first + 1)
        for absent, rows in (
            (end - last, (first, last, last + 1, end)),
            (first, (last, first, first - 1, 0)),
        ):
            if absent < 2 or gaps**absent > _CHANCE:
                continue
            records = [_leaves(self._kept[at][1]) for at in rows]
            _, near, near_without, far_without = (
                {name for name, value in leaves.items() if value not in (None, {})} for leaves in records
            )
            others = sorted((near_without & far_without).difference(*records[:2]))
            # A few last events of another kind also lack the key, but seldom differ by a mere swap.
            if others and (absent >= _LONG_ABSENCE or len(near) == len(near_without)):
                name, row = quoted(self._name), self._kept[max(rows[1:3])][0]
                raise DataError(
                    f"{self._source}, row {row}: the rows on one side of this one have the key {name}, and "
                    f"{absent:,} on the other have {quoted(others[0])} instead. If it was renamed, set "
                    f"aliases to {{{name}: [{quoted(others[0])}]}}. If not, list it in optional."
                )
