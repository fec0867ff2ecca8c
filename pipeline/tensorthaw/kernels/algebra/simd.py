"""A factor's row as LLVM vectors, which stay in registers where a loop over the rank would not.

LLVM splits a vector into whatever registers the processor has, so nothing here needs AVX or any alignment.
A row's width is part of its type: kernels take it as a `tag`, and are compiled once for each width.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_jitable, register_model

from tensorthaw.kernels.jit import kernel

UNIT = 4
_INDEX = ir.IntType(64)
_FLOATS = {types.float32: ir.FloatType(), types.float64: ir.DoubleType()}
_LINE_BYTES = 64
_NEGLIGIBLE = 1e-9  # in a narrowed table, so that products of a few rows are never slow subnormal numbers
_SQRT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
_TINY_TABLE = 2**10  # numbers, in which lining the rows up takes longer than it saves


def width(rank: int) -> int:
    """The padded width of a row of `rank` numbers. Few widths mean few compilations."""
    step = UNIT if rank <= 16 else 8 if rank <= 64 else 16
    return -(-rank // step) * step


@functools.cache
def tag(padded: int) -> tuple[int, ...]:
    """A value whose Numba type carries that width."""
    return (0,) * (padded // UNIT)


@register_jitable
def table(rows: int, padded: int) -> np.ndarray:
    """An uninitialised matrix that starts on a cache line, so that its rows straddle as few as they can."""
    if rows * padded < _TINY_TABLE:
        return np.empty((rows, padded))
    buffer = np.empty(rows * padded + 7)
    skip = -int(buffer.ctypes.data // 8) & 7
    return buffer[skip : skip + rows * padded].reshape(rows, padded)


def padded(matrix: np.ndarray) -> np.ndarray:
    """A copy of `matrix` as a table, with zeros in the added columns."""
    rows, columns = matrix.shape
    copy = table(rows, width(columns))
    copy[:, :columns], copy[:, columns:] = matrix, 0
    return copy


@kernel
def _narrow(wide: np.ndarray, narrow: np.ndarray) -> np.ndarray:
    scales = np.full(wide.shape[1], 1e-300)
    for i in range(len(wide)):
        for r in range(len(scales)):
            size = abs(wide[i, r])
            scales[r] = size if size > scales[r] else scales[r]
    inverses = 1 / scales
    for i in range(len(wide)):
        for r in range(len(scales)):
            value = wide[i, r] * inverses[r]
            narrow[i, r] = value if abs(value) > _NEGLIGIBLE else 0.0
    return scales


def narrowed(wide: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A table in float32, with each column over its largest magnitude; and those magnitudes."""
    narrow = table(len(wide), wide.shape[1] // 2).view(np.float32)
    return narrow, _narrow(wide, narrow)


def rank(table: np.ndarray) -> int:
    """The number of columns before the zeros that pad a table, and at least one."""
    return int(np.flatnonzero(table.any(axis=0)).max(initial=0)) + 1


class Lanes(types.Type):
    """A row in parts whose lengths are powers of two: LLVM takes other vectors round a loop lane by lane."""

    def __init__(self, count: int, dtype: Any = types.float64) -> None:
        self.count, self.dtype = count, dtype
        sizes = [1 << bit for bit in reversed(range(count.bit_length())) if count >> bit & 1]
        self.parts = [ir.VectorType(_FLOATS[dtype], size) for size in sizes]
        super().__init__(f"Lanes({count}, {dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.LiteralStructType(lanes.parts))


def _parts(builder: Any, row: Any) -> list[Any]:
    return cgutils.unpack_tuple(builder, row, len(row.type.elements))


def _each(builder: Any, function: Callable[..., Any], *rows: Any) -> Any:
    """The row of `function` of the rows' first parts, of their second parts, and so on."""
    parts = zip(*(_parts(builder, row) for row in rows), strict=True)
    return cgutils.make_anonymous_struct(builder, [function(*same) for same in parts])


def _fused(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


def _data(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    return context.make_array(kind)(context, builder, array).data


def _addresses(builder: Any, data: Any, row: Any, lanes: Lanes) -> list[Any]:
    start, addresses = builder.gep(data, [builder.mul(row, _INDEX(lanes.count))]), []
    for part in lanes.parts:
        addresses.append(builder.bitcast(start, part.as_pointer()))
        start = builder.gep(start, [_INDEX(part.count)])
    return addresses


def _loaded(builder: Any, data: Any, row: Any, lanes: Lanes) -> Any:
    parts = [
        builder.load(address, align=lanes.dtype.bitwidth // 8)
        for address in _addresses(builder, data, row, lanes)
    ]
    return cgutils.make_anonymous_struct(builder, parts)


def _pick(builder: Any, vector: Any, places: Any) -> Any:
    places = list(places)
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(places))(places))


@intrinsic
def splat(_: Any, value: Any, tag: Any) -> Any:
    """`value`, a float of either precision, in every lane."""
    lanes = Lanes(len(tag) * UNIT, value)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(lanes.parts[-1](None), arguments[0], ir.IntType(32)(0))
        parts = [_pick(builder, first, [0] * part.count) for part in lanes.parts]
        return cgutils.make_anonymous_struct(builder, parts)

    return lanes(value, tag), build


@intrinsic
def load(_: Any, matrix: Any, row: Any, tag: Any) -> Any:
    """`matrix[row]`, unchecked."""
    lanes = Lanes(len(tag) * UNIT)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _loaded(builder, _data(context, builder, matrix, arguments[0]), arguments[1], lanes)

    return lanes(matrix, types.int64, tag), build


@intrinsic
def store(_: Any, matrix: Any, row: Any, lanes: Any) -> Any:
    """`matrix[row] = lanes`, unchecked."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        addresses = _addresses(builder, _data(context, builder, matrix, arguments[0]), arguments[1], lanes)
        for part, address in zip(_parts(builder, arguments[2]), addresses, strict=True):
            builder.store(part, address, align=8)

    return types.void(matrix, types.int64, lanes), build


def _prefetch(builder: Any, address: Any) -> None:
    flag = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
    hint = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
    to_read, near, data = flag(0), flag(3), flag(1)
    builder.call(hint, [builder.bitcast(address, cgutils.voidptr_t), to_read, near, data])


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start to fetch `array.flat[at]` into the cache. It may lie outside the array."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _prefetch(builder, builder.gep(_data(context, builder, array, arguments[0]), [arguments[1]]))

    return types.void(array, types.int64), build


def _named_rows(context: Any, builder: Any, signature: Any, arguments: Any) -> Iterator[tuple[Any, Any]]:
    """For the arguments (tables, indices, entry): each table's data, and the row that the entry names."""
    tables, indices = signature.args[:2]
    first = builder.mul(arguments[2], _INDEX(len(tables)))
    own = builder.gep(_data(context, builder, indices, arguments[1]), [first])
    for k, matrix in enumerate(cgutils.unpack_tuple(builder, arguments[0])):
        row = builder.zext(builder.load(builder.gep(own, [_INDEX(k)])), _INDEX)
        yield _data(context, builder, tables[k], matrix), row


@intrinsic
def product(_: Any, tables: Any, indices: Any, entry: Any, tag: Any) -> Any:
    """The product over k of `tables[k][indices[entry, k]]`, unchecked. The indices are uint32."""
    lanes = Lanes(len(tag) * UNIT, tables[0].dtype)

    def build(context: Any, builder: Any, *call: Any) -> Any:
        rows = [_loaded(builder, data, row, lanes) for data, row in _named_rows(context, builder, *call)]
        return functools.reduce(functools.partial(_each, builder, builder.fmul), rows)

    return lanes(tables, indices, types.int64, tag), build


@intrinsic
def prefetch_product(_: Any, tables: Any, indices: Any, entry: Any, tag: Any) -> Any:
    """Start to fetch the rows that `product` will need for that entry."""
    count, a_line = len(tag) * UNIT, _LINE_BYTES * 8 // tables[0].dtype.bitwidth

    def build(context: Any, builder: Any, *call: Any) -> None:
        for data, row in _named_rows(context, builder, *call):
            start = builder.gep(data, [builder.mul(row, _INDEX(count))])
            for offset in range(0, count, a_line):
                _prefetch(builder, builder.gep(start, [_INDEX(offset)]))

    return types.void(tables, indices, types.int64, tag), build


@intrinsic
def widened(_: Any, lanes: Any) -> Any:
    """In float64."""
    wide = Lanes(lanes.count)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _each(
            builder, lambda it: builder.fpext(it, ir.VectorType(ir.DoubleType(), it.type.count)), *arguments
        )

    return wide(lanes), build


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the processor can."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _each(builder, functools.partial(_fused, builder), *arguments)

    return a(a, b, c), build


@intrinsic
def dot(_: Any, a: Any, b: Any) -> Any:
    """The inner product, summed in a fixed order."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        terms = _each(builder, functools.partial(builder.fmul, flags=["contract"]), *arguments)
        fours = [
            _pick(builder, part, range(at, at + UNIT))
            for part in _parts(builder, terms)
            for at in range(0, part.type.count, UNIT)
        ]
        four = functools.reduce(functools.partial(builder.fadd, flags=["contract"]), fours)
        two = builder.fadd(_pick(builder, four, [0, 1]), _pick(builder, four, [2, 3]))
        return builder.fadd(*(builder.extract_element(two, ir.IntType(32)(k)) for k in (0, 1)))

    return types.float64(a, b), build


@intrinsic
def log(_: Any, lanes: Any) -> Any:
    """The logarithms of positive numbers, to 13 digits. That of zero is finite, so 0 log 0 comes out as 0."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def of(part: Any) -> Any:
            # part = m 2^e with m in [1/sqrt(2), sqrt(2)), and log m = 2 atanh(s), a short series there.
            real, whole = part.type, ir.VectorType(_INDEX, part.type.count)
            bits = builder.bitcast(part, whole)
            exponent = builder.ashr(builder.sub(bits, whole(_SQRT_HALF_BITS)), whole(52))
            mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, whole(52))), real)
            s = builder.fdiv(builder.fsub(mantissa, real(1.0)), builder.fadd(mantissa, real(1.0)))
            square, series = builder.fmul(s, s), real(2 / 15)
            for power in range(13, 0, -2):
                series = _fused(builder, series, square, real(2 / power))
            octaves = builder.sitofp(builder.trunc(exponent, ir.VectorType(ir.IntType(32), real.count)), real)
            return _fused(builder, s, series, builder.fmul(octaves, real(math.log(2))))

        return _each(builder, of, *arguments)

    return lanes(lanes), build


def _lane_by_lane(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return a(a, b), lambda _, builder, __, rows: _each(builder, getattr(builder, instruction), *rows)

    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Lanes) else None)


_lane_by_lane(operator.add, "fadd")
_lane_by_lane(operator.sub, "fsub")
_lane_by_lane(operator.mul, "fmul")
