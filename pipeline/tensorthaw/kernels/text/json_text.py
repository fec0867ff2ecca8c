"""Finding records in JSON text, and the values at some paths in them, without building any object.

Arrow's reader needs one type for each key and doesn't keep a number as it is written. The text is an array of
bytes that ends in a line feed, which ends any string or number.
"""

from typing import Any

import numpy as np

from tensorthaw.kernels.jit import kernel
from tensorthaw.kernels.text.vectors import find

ABSENT, NULL, STRING, NUMBER, OTHER = range(5)
MAX_PATHS = 62
MAX_DEPTH = 256
_QUOTE, _BACKSLASH, _COMMA, _COLON, _POINT, _MINUS, _PLUS, _ZERO, _NINE, _SPACE, _FEED = b'"\\,:.-+09 \n'
_OBJECT, _END_OBJECT, _ARRAY, _END_ARRAY, _E, _U, _N = b"{}[]eun"
_WORDS = np.frombuffer(b"null true false NaN Infinity -Infinity ", np.uint8)
_ESCAPES = np.zeros(256, np.uint8)
_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX = np.full(256, -1)
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


@kernel
def _byte(data: np.ndarray, at: int) -> int:
    return data[np.uint64(at)]  # an unsigned index spares the test for a negative one


@kernel
def _skip_space(data: np.ndarray, at: int, end: int) -> int:
    while at < end and _byte(data, at) <= _SPACE:
        at += 1
    return at


@kernel
def _code_unit(data: np.ndarray, at: int) -> int:
    """The number in an escape \\uXXXX at `at`, or -1."""
    if _byte(data, at) != _BACKSLASH or _byte(data, at + 1) != _U:
        return -1
    unit = 0
    for k in range(at + 2, at + 6):
        if _HEX[_byte(data, k)] < 0:
            return -1
        unit = 16 * unit + _HEX[_byte(data, k)]
    return unit


@kernel
def _plain_end(data: np.ndarray, at: int) -> int:
    """The next quote, backslash or control character."""
    return find(data, at, _QUOTE, _BACKSLASH, _SPACE)


@kernel
def _string_end(data: np.ndarray, at: int) -> int:
    """The closing quote of the string that opens at `at`, or -1."""
    at += 1
    while True:
        at = _plain_end(data, at)
        if _byte(data, at) == _QUOTE:
            return at
        if _byte(data, at) != _BACKSLASH or not (_ESCAPES[_byte(data, at + 1)] or _code_unit(data, at) >= 0):
            return -1
        at += 2


@kernel
def _digits_end(data: np.ndarray, at: int) -> int:
    """Past the one or more digits at `at`, or -1."""
    start = at
    while _ZERO <= _byte(data, at) <= _NINE:
        at += 1
    return at if at > start else -1


@kernel
def _number_end(data: np.ndarray, at: int) -> int:
    at = _digits_end(data, at + (_byte(data, at) == _MINUS))
    if at >= 0 and _byte(data, at) == _POINT:
        at = _digits_end(data, at + 1)
    if at >= 0 and _byte(data, at) | 32 == _E:
        at = _digits_end(data, at + 1 + (_byte(data, at + 1) == _PLUS or _byte(data, at + 1) == _MINUS))
    return at


@kernel
def _word_end(data: np.ndarray, at: int) -> int:
    """Past a word such as `true`, or -1."""
    start, same = 0, True
    for k in range(len(_WORDS)):
        if _WORDS[k] != _SPACE:
            same = same and _byte(data, at + k - start) == _WORDS[k]
        elif same:
            return at + k - start
        else:
            start, same = k + 1, True
    return -1


@kernel
def locate_values(
    data: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    paths: np.ndarray,
    slots: np.ndarray,
    spans: np.ndarray,
    kinds: np.ndarray,
    valid: np.ndarray,
) -> None:
    """Mark the records that are `valid` objects, and fill in the span and the kind of each path's value.

    A row of `paths` is keys joined by points, and then zeros. `slots` says where its value goes.
    """
    # For each open object or array: what closes it, the paths that lead into it as bits, how much of them
    # is matched, and the slot whose value it is.
    stack = np.empty((MAX_DEPTH, 4), np.int64)
    ending = np.zeros(paths.shape[1] + 1, np.int64)  # for each place, the paths in which a key may end there
    for number, place in np.ndindex(paths.shape):
        ending[place] |= np.int64(paths[number, place] in (0, _POINT)) << number
    for row in range(len(starts)):
        end = ends[row]
        at = _skip_space(data, starts[row], end)
        if at == end or _byte(data, at) != _OBJECT:
            continue
        depth, leading, matched, slot = 0, (1 << len(paths)) - 1, 0, -1
        while at < end:
            first = _byte(data, at)
            opened = first | 32 == _OBJECT  # or an array
            if opened:
                if depth == MAX_DEPTH:
                    break
                stack[depth, 0], stack[depth, 1] = first + 2, leading
                stack[depth, 2], stack[depth, 3] = matched, slot
                depth, kind, stop = depth + 1, OTHER, at + 1
            elif first == _QUOTE:
                kind, stop = STRING, _plain_end(data, at + 1) + 1
                if _byte(data, stop - 1) != _QUOTE:  # a call costs more than most strings
                    stop = _string_end(data, at) + 1
            else:
                kind, stop = NUMBER, _number_end(data, at)
                if stop < 0:
                    kind, stop = NULL if first == _N else OTHER, _word_end(data, at)
            if stop <= 0 or stop > end:
                break
            if slot >= 0:
                own = np.uint64(slot)
                spans[own, row, 0], spans[own, row, 1], kinds[own, row] = at, stop, kind

            at = _skip_space(data, stop, end)
            while depth and at < end and _byte(data, at) == stack[np.uint64(depth - 1), 0]:
                depth, opened = depth - 1, False
                if stack[depth, 3] >= 0:
                    spans[stack[depth, 3], row, 1] = at + 1
                at = _skip_space(data, at + 1, end)
            if depth == 0 or at == end:
                valid[row] = depth == 0 and at == end
                break
            if not opened:
                if _byte(data, at) != _COMMA:
                    break
                at = _skip_space(data, at + 1, end)

            leading, slot, top = 0, -1, np.uint64(depth - 1)
            if stack[top, 0] == _END_OBJECT:
                if at == end or _byte(data, at) != _QUOTE:
                    break
                stop = _plain_end(data, at + 1)
                if _byte(data, stop) != _QUOTE:
                    stop = _string_end(data, at)
                if stop < 0 or stop >= end:
                    break
                before, size = stack[top, 2], stop - at - 1
                matched = before + size + 1
                candidates = stack[top, 1] & ending[np.uint64(min(matched, len(ending)) - 1)]
                path = np.uint64(0)
                while candidates:
                    if candidates & 1:
                        k = 0
                        while k < size and paths[path, np.uint64(before + k)] == _byte(data, at + 1 + k):
                            k += 1
                        if k == size and paths[path, np.uint64(before + k)]:
                            leading |= 1 << int(np.int64(path))
                        elif k == size:
                            slot = slots[path]
                    candidates, path = candidates >> 1, path + np.uint64(1)
                at = _skip_space(data, stop + 1, end)
                if at == end or _byte(data, at) != _COLON:
                    break
                at = _skip_space(data, at + 1, end)


@kernel
def cell_texts(data: np.ndarray, spans: np.ndarray, kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values as text end to end, and where each starts. Null is empty, and 17.0 is 17."""
    offsets, size = np.zeros(len(kinds) + 1, np.int32), 0
    for row in range(len(kinds)):
        size += spans[row, 1] - spans[row, 0]
    text, size = np.empty(size, np.uint8), 0
    for row in range(len(kinds)):
        at, end, kind = np.int64(spans[row, 0]), np.int64(spans[row, 1]), kinds[row]
        if kind == STRING:
            at, end = at + 1, end - 1
        elif kind == NUMBER:
            last = end - 1
            while last > at and _byte(data, last) == _ZERO:
                last -= 1
            end = last if _byte(data, last) == _POINT else end
        elif kind != OTHER:
            end = at
        while at < end:
            code, width = np.int64(_byte(data, at)), 1
            if code == _BACKSLASH and kind == STRING:
                code, width = _unescaped(data, at)
            if width < 6 or code < 0x80:
                text[np.uint64(size)] = code
                size += 1
            else:
                tail = 1 if code < 0x800 else 2 if code < 0x10000 else 3
                text[size] = (0xFF80 >> tail) & 0xFF | code >> 6 * tail
                for k in range(1, tail + 1):
                    text[size + k] = 0x80 | (code >> 6 * (tail - k)) & 0x3F
                size += tail + 1
            at += width
        offsets[row + 1] = size
    return text[:size], offsets


@kernel
def _unescaped(data: np.ndarray, at: int) -> tuple[Any, int]:
    """The character that an escape stands for, and its length. Half a surrogate pair stays as written."""
    unit = _code_unit(data, at)
    if unit < 0:
        return np.int64(_ESCAPES[_byte(data, at + 1)]), 2
    if not 0xD800 <= unit < 0xE000:
        return unit, 6
    low = _code_unit(data, at + 6)
    if unit < 0xDC00 <= low < 0xE000:
        return 0x10000 + ((unit - 0xD800) << 10) + low - 0xDC00, 12
    return _BACKSLASH, 1


@kernel
def split_records(data: np.ndarray, key: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, int]:
    """The spans of the whole records in a stretch of documents, and where the next stretch must start.

    A record is an element of a document that is an array, or of its array under `key`. Without a key, any
    other document is a record itself. `state` starts as zeros: the depth, that of the records' array if one
    is open, whether the last string was the key, and whether this document has had records.
    """
    spans = np.empty((len(data), 2), np.int32)
    depth, level, keyed, served = state[0], state[1], state[2], state[3]
    count, end = 0, len(data) - 1
    at = _skip_space(data, 0, end)
    while at < end:
        first, stop = _byte(data, at), at + 1
        if level and first == _END_ARRAY:
            depth, level = depth - 1, 0
        elif first == _COMMA:
            keyed = 0
        elif not level and first == _ARRAY and (depth == 0 or (depth == 1 and keyed)):
            depth += 1
            level, served = depth, 1
        elif level or (depth == 0 and not (len(key) and first == _OBJECT)):
            stop = _value_end(data, at, end)
            if stop < 0:
                break
            spans[count, 0], spans[count, 1] = at, stop
            count += 1
        elif first == _QUOTE:
            stop = _value_end(data, at, end)
            if stop < 0:
                break
            keyed = stop - at - 2 == len(key)
            for k in range(len(key)):
                keyed = keyed and _byte(data, at + 1 + k) == key[k]
        elif first in (_OBJECT, _ARRAY):
            depth, served = depth + 1, served if depth else 0
        elif first in (_END_OBJECT, _END_ARRAY):
            depth -= 1
            if depth == 0 and not served:  # a document of another kind is one bad record
                spans[count, 0], spans[count, 1] = at, stop
                count += 1
        at = _skip_space(data, stop, end)
    state[0], state[1], state[2], state[3] = depth, level, keyed, served
    return spans[:count].copy(), at


@kernel
def _value_end(data: np.ndarray, at: int, end: int) -> int:
    """Past a value, by its quotes and brackets alone, or -1 if it may go on after `end`."""
    start, depth = at, 0
    while at < end:
        code = _byte(data, at)
        if code == _QUOTE:
            at = _plain_end(data, at + 1)
            while at < end and _byte(data, at) != _QUOTE and _byte(data, at) != _FEED:
                at = _plain_end(data, at + 1 + (_byte(data, at) == _BACKSLASH))
            if depth == 0 and at < end:
                return at + 1
        elif code | 32 == _OBJECT:
            depth += 1
        elif depth == 0 and (code in (_COMMA, _FEED) or code | 32 == _END_OBJECT):
            return max(at, start + 1)
        elif code | 32 == _END_OBJECT:
            depth -= 1
            if depth == 0:
                return at + 1
        at += 1
    return -1
