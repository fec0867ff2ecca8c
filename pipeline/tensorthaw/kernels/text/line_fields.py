"""Matching a regular expression by backtracking, on lines that need little of it.

RE2 is slow to find groups in a pattern with alternatives. This finds the same ones several times as fast, and
leaves to RE2 every line that it doesn't match soon.
"""

import numpy as np

from tensorthaw.kernels.jit import kernel

RUN, SPLIT, JUMP, SAVE, START, END, MATCH = range(7)
"""The instructions. RUN takes a set of characters and the least and most of them, SPLIT the distances to the
first and the second choice, JUMP a distance, and SAVE the place where the position is noted."""
_STACK, _TRIES_A_BYTE = 512, 4


@kernel
def match_lines(
    data: np.ndarray, bounds: np.ndarray, program: np.ndarray, sets: np.ndarray, spans: np.ndarray
) -> np.ndarray:
    """Which lines match from their start, with the positions that the program saves in `spans`.

    Each line ends in a line feed, which is in no set.
    """
    matched = np.zeros(len(bounds) - 1, np.bool_)
    # What is left to try: an instruction, at each position from one down to another. A negative instruction
    # stands for a saved position to restore.
    stack = np.empty((_STACK, 3), np.int64)
    for row in range(len(matched)):
        start, end = np.int64(bounds[row]), np.int64(bounds[row + 1]) - 1
        at, step, depth, tries = start, 0, 0, _TRIES_A_BYTE * (end - start + 16)
        while depth < _STACK and tries:
            here = np.uint64(step)
            code, first = program[here, 0], program[here, 1]
            good, step = True, step + 1
            if code == RUN:
                least, most = at + program[here, 2], at + program[here, 3]
                while at < most and sets[np.uint64(first), data[np.uint64(at)]]:
                    at += 1
                good = at >= least
                if at > least:
                    stack[depth, 0], stack[depth, 1], stack[depth, 2] = step, at - 1, least
                    depth += 1
            elif code == SAVE:
                stack[depth, 0], stack[depth, 1] = -1 - first, spans[row, first]
                spans[row, first], depth = at, depth + 1
            elif code == SPLIT:
                stack[depth, 0], stack[depth, 1], stack[depth, 2] = step - 1 + program[here, 2], at, at
                step, depth = step - 1 + first, depth + 1
            elif code == JUMP:
                step += first - 1
            elif code == MATCH:
                matched[row] = True
                break
            else:
                good = at == (start if code == START else end)
            if not good:
                while depth and stack[depth - 1, 0] < 0:
                    depth -= 1
                    spans[row, -1 - stack[depth, 0]] = stack[depth, 1]
                if not depth:
                    break
                step, at, tries = stack[depth - 1, 0], stack[depth - 1, 1], tries - 1
                stack[depth - 1, 1] -= 1
                depth -= at == stack[depth - 1, 2]
    return matched


@kernel
def span_texts(data: np.ndarray, spans: np.ndarray, place: int) -> tuple[np.ndarray, np.ndarray]:
    """The bytes from column `place` of `spans` to the next, end to end, and where each row's start."""
    offsets = np.zeros(len(spans) + 1, np.int32)
    for row in range(len(spans)):
        offsets[row + 1] = offsets[row] + spans[row, place + 1] - spans[row, place]
    text = np.empty(offsets[-1], np.uint8)
    for row in range(len(spans)):
        for k in range(offsets[row + 1] - offsets[row]):
            text[np.uint64(offsets[row] + k)] = data[np.uint64(spans[row, place] + k)]
    return text, offsets
