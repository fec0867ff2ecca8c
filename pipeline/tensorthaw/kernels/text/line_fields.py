"""Matching a regular expression by backtracking, on lines that need little of it.

RE2 is slow to find groups in a pattern with alternatives. This finds the same ones several times as fast, and
leaves to RE2 every line that it doesn't match soon.
"""

import numpy as np

from tensorthaw.kernels.jit import kernel

RUN, SPLIT, JUMP, SAVE, START, END, MATCH = (1 << bit for bit in range(7))
"""An instruction is a row of its kind and five numbers. Tests of bits are quicker here than a jump table.

RUN has a set of characters, the least and the most of them, whether it may have to give some back, and a byte
that must follow or -1. SPLIT has the distances to its two choices, and the sets that each can start with.
JUMP has a distance, and SAVE the place where the position is noted.
"""
_STACK, _TRIES_A_BYTE = 512, 4


@kernel
def _item(array: np.ndarray, at: int) -> int:
    return array[np.uint64(at)]  # an unsigned index spares the test for a negative one


@kernel
def match_lines(
    data: np.ndarray, bounds: np.ndarray, program: np.ndarray, sets: np.ndarray, spans: np.ndarray
) -> np.ndarray:
    """Which lines match from their start, with the positions that the program saves in `spans`.

    Each line ends in a line feed, which is in no set of a RUN.
    """
    matched = np.zeros(len(bounds) - 1, np.bool_)
    # What is left to try: an instruction, at each position from one down to another. A negative instruction
    # stands for a saved position to restore.
    stack = np.empty((_STACK, 3), np.int64)
    codes, members = program.ravel(), sets.ravel()
    for row in range(len(matched)):
        start, end = np.int64(bounds[row]), np.int64(bounds[row + 1]) - 1
        at, step, depth, tries = start, 0, 0, _TRIES_A_BYTE * (end - start + 16)
        while depth < _STACK:
            here, top = 6 * step, np.uint64(depth)
            code, first = _item(codes, here), _item(codes, here + 1)
            step += 1
            if code & RUN:
                least, most = at + _item(codes, here + 2), at + _item(codes, here + 3)
                while at < most and _item(members, 256 * first + _item(data, at)):
                    at += 1
                if at >= least:
                    if _item(data, at) == _item(codes, here + 5):
                        at += 1
                        continue
                    if _item(codes, here + 5) < 0:
                        if _item(codes, here + 4) and at > least:
                            stack[top, 0], stack[top, 1], stack[top, 2] = step, at - 1, least
                            depth += 1
                        continue
            elif code & SAVE:
                if depth:
                    stack[top, 0], stack[top, 1] = -1 - first, spans[row, np.uint64(first)]
                    depth += 1
                spans[row, np.uint64(first)] = at
                continue
            elif code & SPLIT:
                byte, second = _item(data, at), step - 1 + _item(codes, here + 2)
                step = step - 1 + first if _item(members, 256 * _item(codes, here + 3) + byte) else second
                if step != second and _item(members, 256 * _item(codes, here + 4) + byte):
                    stack[top, 0], stack[top, 1], stack[top, 2] = second, at, at
                    depth += 1
                continue
            elif code & JUMP:
                step, tries = step + first - 1, tries - 1
                if tries > 0:
                    continue
            elif code & MATCH:
                matched[row] = True
                break
            elif at == (start if code == START else end):
                continue
            while depth and stack[depth - 1, 0] < 0:
                depth -= 1
                spans[row, -1 - stack[depth, 0]] = stack[depth, 1]
            if not depth or tries <= 0:
                break
            step, at, tries = stack[depth - 1, 0], stack[depth - 1, 1], tries - 1
            stack[depth - 1, 1] -= 1
            depth -= at == stack[depth - 1, 2]
    return matched
