"""Text sixteen bytes at a time, as LLVM vectors. Most fields then take one step, and not a loop.

Importing this imports Numba.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tensorthaw.kernels.jit import kernel

_WIDTH = 16
_BYTES = ir.VectorType(ir.IntType(8), _WIDTH)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), _BYTES.as_pointer())


@intrinsic
def _copy(_: Any, source: Any, at: Any, target: Any, to: Any) -> Any:
    """`target[to : to + 16] = source[at : at + 16]`, unchecked."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        some = builder.load(_pointer(context, builder, source, *arguments[:2]), align=1)
        builder.store(some, _pointer(context, builder, target, *arguments[2:]), align=1)

    return types.void(source, types.int64, target, types.int64), build


@intrinsic
def _first_of(_: Any, data: Any, at: Any, one: Any, other: Any, limit: Any) -> Any:
    """How many of `data[at : at + 16]` come before a byte that is `one`, `other` or below `limit`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        some = builder.load(_pointer(context, builder, data, *arguments[:2]), align=1)
        hits, everywhere = ir.IntType(_WIDTH)(0), ir.VectorType(ir.IntType(32), _WIDTH)(None)
        for test, byte in zip(("==", "==", "<"), arguments[2:], strict=True):
            single = builder.insert_element(_BYTES(None), byte, ir.IntType(32)(0))
            found = builder.icmp_unsigned(test, some, builder.shuffle_vector(single, single, everywhere))
            hits = builder.or_(hits, builder.bitcast(found, hits.type))
        return builder.zext(builder.cttz(hits, ir.IntType(1)(0)), ir.IntType(64))

    return types.int64(data, types.int64, types.uint8, types.uint8, types.uint8), build


@kernel
def find(data: np.ndarray, at: int, one: int, other: int, limit: int) -> int:
    """The first byte from `at` on that is `one`, `other` or below `limit`, or the end of the data."""
    while at + _WIDTH <= len(data):
        before = _first_of(data, at, one, other, limit)
        if before < _WIDTH:
            return at + before
        at += _WIDTH
    while at < len(data):
        byte = data[np.uint64(at)]
        if byte == one or byte == other or byte < limit:  # noqa: SIM109, as Numba makes a loop of `in`
            break
        at += 1
    return at


@kernel
def span_texts(data: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of the spans end to end, and where each starts."""
    offsets, size = np.empty(len(starts) + 1, np.int32), 0
    for row in range(len(starts)):
        offsets[row] = size
        size += stops[row] - starts[row]
    offsets[-1] = size
    text = np.empty(size + _WIDTH, np.uint8)
    for row in range(len(starts)):
        at, stop, to = np.int64(starts[row]), np.int64(stops[row]), np.int64(offsets[row])
        while at < stop:
            if at + _WIDTH <= len(data):
                _copy(data, at, text, to)
                at, to = at + _WIDTH, to + _WIDTH
            else:
                text[to] = data[at]
                at, to = at + 1, to + 1
    return text[:size], offsets
