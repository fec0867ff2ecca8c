"""Compiling the everyday syntax of regular expressions into programs for `kernels.text.line_fields`."""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorthaw.kernels.text.line_fields import END, JUMP, MATCH, RUN, SAVE, SPLIT, START

_ONE_CHARACTER = re.compile(r"\[.+\]|\\[dDsSwWt\W]|\\x\{\w+\}|[^\\()]", re.DOTALL)
_ANY = 2**30

Program = list[tuple[int, int, int, int]]


class _UnusualSyntaxError(Exception):
    """Only RE2 knows it."""


def compile_tokens(
    tokens: Iterable[re.Match[str]], groups: Sequence[str]
) -> tuple[np.ndarray, np.ndarray] | None:
    """The kernel's program and its sets of characters, or None if the syntax is unusual."""
    sets: list[str] = []
    try:
        program = _parse(deque(tokens), groups, sets)
    except (_UnusualSyntaxError, RecursionError):
        return None
    return _optimize([*program, (MATCH, 0, 0, 0)], [_members(each) for each in sets or ["."]])


def _parse(tokens: deque[re.Match[str]], groups: Sequence[str], sets: list[str]) -> Program:
    """The program of the tokens up to a closing parenthesis."""
    program: Program = []
    while tokens and (token := tokens.popleft())[0] != ")":
        if token[0] == "|":
            other = _parse(tokens, groups, sets)
            return [(SPLIT, 1, len(program) + 2, 0), *program, (JUMP, len(other) + 1, 0, 0), *other]
        if token["group"]:
            place = 2 * groups.index(token["group"])
            item = [(SAVE, place, 0, 0), *_parse(tokens, groups, sets), (SAVE, place + 1, 0, 0)]
        elif token[0] == "(?:":
            item = _parse(tokens, groups, sets)
        elif token[0] in "^$":
            item = [(START if token[0] == "^" else END, 0, 0, 0)]
        elif not token["repeat"] and _ONE_CHARACTER.fullmatch(token[0]):
            sets += [] if token[0] in sets else [token[0]]
            item = [(RUN, sets.index(token[0]), 1, 1)]
        else:
            raise _UnusualSyntaxError
        program += _repeat(item, tokens.popleft()) if tokens and tokens[0]["repeat"] else item
    return program


def _repeat(item: Program, token: re.Match[str]) -> Program:
    counts = {"*": "0,", "+": "1,", "?": "0,1"}.get(token["repeat"], token["repeat"][1:-1]).split(",")
    least, most, lazy = int(counts[0]), int(counts[-1] or _ANY), token[0] != token["repeat"]
    if len(item) == 1 and item[0][::2] == (RUN, 1) and item[0][3] == 1 and not lazy:
        return [(RUN, item[0][1], least, most)]
    if least > 8 or most not in (least, least + 1, _ANY):
        raise _UnusualSyntaxError
    further = [*item, (JUMP, -len(item) - 1, 0, 0)] if most == _ANY else item
    choices = (len(further) + 1, 1) if lazy else (1, len(further) + 1)
    return item * least + ([] if most == least else [(SPLIT, *choices, 0), *further])


def _optimize(program: Program, sets: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Leave no choice open that the next byte rules out, and let a run take the one byte that must follow."""
    rows = np.pad(np.array(program), ((0, 0), (0, 2)), constant_values=-1)
    firsts = _first_bytes(program, sets)
    targets = {
        at + step for at, (kind, *steps) in enumerate(program) if kind in (SPLIT, JUMP) for step in steps
    }
    kept = np.ones(len(rows), bool)
    for at, (kind, one, other, most) in enumerate(program):
        if kind == SPLIT:
            rows[at, 3:5] = len(sets), len(sets) + 1
            sets += [firsts[at + one], firsts[at + other]]
        elif kind == RUN and kept[at]:
            rows[at, 4] = other < most and (sets[one] & firsts[at + 1]).any()
            single = program[at + 1][0] == RUN and program[at + 1][2:] == (1, 1) and firsts[at + 1].sum() == 1
            if single and not rows[at, 4] and at + 1 not in targets:
                rows[at, 5], kept[at + 1] = firsts[at + 1].argmax(), False
    places = np.cumsum(kept) - 1
    for at in np.flatnonzero(np.isin(rows[:, 0], (SPLIT, JUMP))).tolist():
        rows[at, 1:3] = places[at + rows[at, 1:3]] - places[at]
    return rows[kept], np.array(sets)


def _first_bytes(program: Program, sets: list[np.ndarray]) -> np.ndarray:
    """For each instruction, the bytes at which a match may go on from it."""
    firsts, known = np.zeros((len(program), 256), bool), -1
    while known < (known := int(firsts.sum())):
        for at, (kind, one, other, _) in reversed(list(enumerate(program))):
            if kind == RUN:
                firsts[at] = sets[one] | (firsts[at + 1] & (other == 0))
            elif kind in (SPLIT, JUMP):
                firsts[at] = firsts[at + one] | firsts[at + other]
            elif kind == END:
                firsts[at, ord("\n")] = True
            else:
                firsts[at] = kind == MATCH or firsts[at + 1]
    return firsts


@cache
def _members(characters: str) -> np.ndarray:
    """Which bytes RE2 takes for one of those characters."""
    singles = pa.array([chr(code) if code < 128 and chr(code) != "\n" else "" for code in range(256)])
    return pc.match_substring_regex(singles, f"^(?:{characters})$").to_numpy(zero_copy_only=False)
