"""The named groups of a regular expression in many lines.

RE2 defines what matches, in time that follows the length of a line whatever the pattern is. A kernel takes
the ASCII lines first, if the pattern has only the everyday syntax that it can be compiled from.
"""

import re
from collections.abc import Collection, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_TOKEN = re.compile(
    r"""\\Q.*?(?:\\E|\Z) | \\[xpP]\{\w+\} | \\. | \[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]
    | \((?:\?P?<(?P<group>\w+)>|\?:|\?)? | (?P<repeat>[*+?]|\{\d+(?:,\d*)?\})\?? | .""",
    re.DOTALL | re.VERBOSE,
)
_WORD = r"\pL\pM\pN_"
_WORTH_COMPILING = 2000  # lines

Cells = dict[str, pa.Array]


def group_names(pattern: str) -> list[str]:
    return [token["group"] for token in _TOKEN.finditer(pattern) if token["group"]]


def keep_groups(pattern: str, groups: Collection[str]) -> str:
    """The pattern with no other groups that capture."""

    def rewrite(token: re.Match[str]) -> str:
        if token["group"] in groups:
            return f"(?P<{token['group']}>"
        return "(?:" if token["group"] or token[0] == "(" else token[0]

    return _TOKEN.sub(rewrite, pattern)


def with_unicode_words(pattern: str) -> str:
    """The pattern with word characters of any script, as Python has them. RE2's own are ASCII."""

    def rewrite(token: re.Match[str]) -> str:
        if token[0].startswith("["):
            return re.sub(r"\\.", lambda escape: _WORD if escape[0] == r"\w" else escape[0], token[0])
        return {r"\w": f"[{_WORD}]", r"\W": f"[^{_WORD}]"}.get(token[0], token[0])

    return _TOKEN.sub(rewrite, pattern)


class Expression:
    """A pattern, of which only some groups are wanted. Few groups are much quicker to find than many."""

    def __init__(self, pattern: str, groups: Collection[str]) -> None:
        self._pattern = keep_groups(pattern, groups)
        self._groups = group_names(self._pattern)

    def passes(self, lines: pa.Array) -> Iterator[tuple[Cells, np.ndarray]]:
        """The groups in the lines that match, and which lines those are. Each line ends in a line feed."""
        rows = np.arange(len(lines))
        if len(lines) >= _WORTH_COMPILING and self._program:
            cells, hit = self._by_kernel(lines, *self._program)
            yield cells, rows[hit]
            lines, rows = lines[:0] if hit.all() else lines.filter(~hit), rows[~hit]
        if len(lines):
            cells, hit = self._by_re2(pc.ascii_rtrim(lines, "\n"))
            yield cells, rows[hit]

    def _by_re2(self, lines: pa.Array) -> tuple[Cells, np.ndarray]:
        if not self._groups:
            return {}, pc.match_substring_regex(lines, self._pattern).to_numpy(zero_copy_only=False)
        found = pc.extract_regex(lines, self._pattern)
        hit = found.is_valid()
        found = found.filter(hit) if found.null_count else found
        return {name: found.field(name) for name in self._groups}, hit.to_numpy(zero_copy_only=False)

    def _by_kernel(self, lines: pa.Array, program: np.ndarray, sets: np.ndarray) -> tuple[Cells, np.ndarray]:
        from tensorthaw.kernels.text.line_fields import match_lines
        from tensorthaw.kernels.text.vectors import span_texts

        _, offsets, content = lines.buffers()
        data = np.frombuffer(memoryview(content).toreadonly(), np.uint8)
        bounds = np.frombuffer(offsets, np.int32)[lines.offset :][: len(lines) + 1].copy()
        spans = np.zeros((len(lines), 2 * len(self._groups)), np.int32)
        hit = match_lines(data, bounds, program, sets, spans)
        if data.max() > 127:
            hit &= pc.string_is_ascii(lines).to_numpy(zero_copy_only=False)
        spans, cells = spans if hit.all() else spans[hit], {}
        for at, name in enumerate(self._groups):
            text, starts = span_texts(data, spans[:, 2 * at], spans[:, 2 * at + 1])
            cells[name] = pa.StringArray.from_buffers(len(spans), pa.py_buffer(starts), pa.py_buffer(text))
        return cells, hit

    @cached_property
    def _program(self) -> tuple[np.ndarray, np.ndarray] | None:
        from tensorthaw.ingest.readers.text.programs import compile_tokens

        return compile_tokens(_TOKEN.finditer(self._pattern), self._groups)
