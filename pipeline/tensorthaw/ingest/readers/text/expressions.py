"""The named groups of a regular expression in many lines.

RE2 defines what matches, in time that follows the length of a line whatever the pattern is. A kernel takes
the ASCII lines first, if the pattern has only the everyday syntax that it can be compiled from.
"""

import re
from collections import deque
from collections.abc import Collection, Iterator
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw.kernels.text import line_fields
from tensorthaw.kernels.text.line_fields import END, JUMP, MATCH, RUN, SAVE, SPLIT, START

_TOKEN = re.compile(
    r"""\\Q.*?(?:\\E|\Z) | \\[xpP]\{\w+\} | \\. | \[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]
    | \((?:\?P?<(?P<group>\w+)>|\?:|\?)? | (?P<repeat>[*+?]|\{\d+(?:,\d*)?\})\?? | .""",
    re.DOTALL | re.VERBOSE,
)
_ONE_CHARACTER = re.compile(r"\[.+\]|\\[dDsSwWt\W]|\\x\{\w+\}|[^\\()]", re.DOTALL)
_WORD = r"\pL\pM\pN_"
_ANY = 2**30
_WORTH_COMPILING = 2000  # lines

Program = list[tuple[int, int, int, int]]
Cells = dict[str, pa.Array]


class _UnusualSyntaxError(Exception):
    """Only RE2 knows it."""


def group_names(pattern: str) -> list[str]:
    return [token["group"] for token in _TOKEN.finditer(pattern) if token["group"]]


def capturing(pattern: str, groups: Collection[str]) -> str:
    """The pattern with no other groups that capture."""

    def rewritten(token: re.Match[str]) -> str:
        if token["group"] in groups:
            return f"(?P<{token['group']}>"
        return "(?:" if token["group"] or token[0] == "(" else token[0]

    return _TOKEN.sub(rewritten, pattern)


def with_unicode_words(pattern: str) -> str:
    """The pattern with word characters of any script, as Python has them. RE2's own are ASCII."""

    def rewritten(token: re.Match[str]) -> str:
        if token[0].startswith("["):
            return re.sub(r"\\.", lambda escape: _WORD if escape[0] == r"\w" else escape[0], token[0])
        return {r"\w": f"[{_WORD}]", r"\W": f"[^{_WORD}]"}.get(token[0], token[0])

    return _TOKEN.sub(rewritten, pattern)


class Expression:
    """A pattern, of which only some groups are wanted. Few groups are much quicker to find than many."""

    def __init__(self, pattern: str, groups: Collection[str]) -> None:
        self._pattern = capturing(pattern, groups)
        self._groups = group_names(self._pattern)

    def passes(self, lines: pa.Array) -> Iterator[tuple[Cells, np.ndarray]]:
        """The groups in the lines that match, and which lines those are. Each line ends in a line feed."""
        rows = np.arange(len(lines))
        if len(lines) >= _WORTH_COMPILING and self._compiled:
            cells, hit = self._by_kernel(lines, *self._compiled)
            yield cells, rows[hit]
            lines, rows = lines.filter(~hit), rows[~hit]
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
        _, offsets, content = lines.buffers()
        data = np.frombuffer(memoryview(content).toreadonly(), np.uint8)
        bounds = np.frombuffer(offsets, np.int32)[lines.offset :][: len(lines) + 1].copy()
        spans = np.zeros((len(lines), 2 * len(self._groups)), np.int32)
        hit = line_fields.match_lines(data, bounds, program, sets, spans)
        if data.max() > 127:
            hit &= pc.string_is_ascii(lines).to_numpy(zero_copy_only=False)
        spans, cells = spans if hit.all() else spans[hit], {}
        for at, name in enumerate(self._groups):
            text, starts = line_fields.span_texts(data, spans, 2 * at)
            cells[name] = pa.StringArray.from_buffers(len(spans), pa.py_buffer(starts), pa.py_buffer(text))
        return cells, hit

    @cached_property
    def _compiled(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The kernel's program, and its sets of characters."""
        sets: list[str] = []
        try:
            program = self._choice(deque(_TOKEN.finditer(self._pattern)), sets)
        except (_UnusualSyntaxError, RecursionError):
            return None
        return np.array([*program, (MATCH, 0, 0, 0)]), np.array([_members(each) for each in sets or ["."]])

    def _choice(self, tokens: deque[re.Match[str]], sets: list[str]) -> Program:
        """The program of the tokens up to a closing parenthesis."""
        program: Program = []
        while tokens and (token := tokens.popleft())[0] != ")":
            if token[0] == "|":
                other = self._choice(tokens, sets)
                return [(SPLIT, 1, len(program) + 2, 0), *program, (JUMP, len(other) + 1, 0, 0), *other]
            if token["group"]:
                place = 2 * self._groups.index(token["group"])
                item = [(SAVE, place, 0, 0), *self._choice(tokens, sets), (SAVE, place + 1, 0, 0)]
            elif token[0] == "(?:":
                item = self._choice(tokens, sets)
            elif token[0] in "^$":
                item = [(START if token[0] == "^" else END, 0, 0, 0)]
            elif not token["repeat"] and _ONE_CHARACTER.fullmatch(token[0]):
                sets += [] if token[0] in sets else [token[0]]
                item = [(RUN, sets.index(token[0]), 1, 1)]
            else:
                raise _UnusualSyntaxError
            program += _repeated(item, tokens.popleft()) if tokens and tokens[0]["repeat"] else item
        return program


def _repeated(item: Program, token: re.Match[str]) -> Program:
    counts = {"*": "0,", "+": "1,", "?": "0,1"}.get(token["repeat"], token["repeat"][1:-1]).split(",")
    least, most, lazy = int(counts[0]), int(counts[-1] or _ANY), token[0] != token["repeat"]
    if len(item) == 1 and item[0][::2] == (RUN, 1) and item[0][3] == 1 and not lazy:
        return [(RUN, item[0][1], least, most)]
    if least > 8 or most not in (least, least + 1, _ANY):
        raise _UnusualSyntaxError
    further = [*item, (JUMP, -len(item) - 1, 0, 0)] if most == _ANY else item
    choices = (len(further) + 1, 1) if lazy else (1, len(further) + 1)
    return item * least + ([] if most == least else [(SPLIT, *choices, 0), *further])


@cache
def _members(characters: str) -> np.ndarray:
    """Which bytes RE2 takes for one of those characters."""
    singles = pa.array([chr(code) if code < 128 and chr(code) != "\n" else "" for code in range(256)])
    return pc.match_substring_regex(singles, f"^(?:{characters})$").to_numpy(zero_copy_only=False)
