"""Making, converting, combining and reducing vectors."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from fastml.kernels.simd.vector import (
    Vector,
    call_llvm,
    compare,
    pick,
    shared_vector,
    suffix,
    vector_of,
)

Emit = Callable[..., Any]  # (builder, vector type, *operands) -> value


def _lanewise(emit: Emit, *operands: Any) -> Any:
    """The signature and code of an operation on vectors of one type, with scalars broadcast."""
    if (vector := shared_vector(*operands)) is None:
        return None
    signature = vector(*[vector] * len(operands))
    return signature, lambda context, builder, signature, args: emit(builder, vector, *args)


def _llvm(name: str) -> Emit:
    def emit(builder: Any, vector: Vector, *args: Any) -> Any:
        return call_llvm(builder, f"llvm.{name}.{suffix(args[0].type)}", args[0].type, args)

    return emit


def _add(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
    return builder.fadd(a, b) if vector.is_float else builder.add(a, b)


def _greater(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
    return builder.select(compare(builder, vector, ">", a, b), a, b)


def _lesser(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
    return builder.select(compare(builder, vector, "<", a, b), a, b)


def _reduction(combine: Emit, vector: Vector) -> Any:
    """The signature and code of a reduction that folds halves together, in a fixed order."""

    def fold(builder: Any, value: Any) -> Any:
        count = value.type.count
        if count == 1:
            return builder.extract_element(value, ir.IntType(32)(0))
        half = 1 << (count - 1).bit_length() - 1
        low, high = (pick(builder, value, value, r) for r in (range(half), range(half, count)))
        if count == 2 * half:
            return fold(builder, combine(builder, vector, low, high))
        return combine(builder, vector, fold(builder, low), fold(builder, high))

    return vector.dtype(vector), lambda context, builder, signature, args: fold(builder, args[0])


@intrinsic(prefer_literal=True)
def full(typing: Any, value: Any, width: Any = None) -> Any:
    """`value` in every lane. A vector given as `width` also sets the number type."""
    vector = width if isinstance(width, Vector) else vector_of(types.unliteral(value), width)
    return vector(vector, width or types.none), lambda context, builder, signature, args: args[0]


@intrinsic
def iota(typing: Any, like: Any) -> Any:
    """0, 1, 2, ... in a vector of the same type as `like`."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return args[0].type([args[0].type.element(lane) for lane in range(like.count)])

    return like(like), code


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c`` in floating point, rounded once where the CPU can."""
    return _lanewise(_llvm("fmuladd"), a, b, c)


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """The greater in each lane; `b` where either is NaN."""
    return _lanewise(_greater, a, b)


@intrinsic
def minimum(typing: Any, a: Any, b: Any) -> Any:
    """The lesser in each lane; `b` where either is NaN."""
    return _lanewise(_lesser, a, b)


@intrinsic
def absolute(typing: Any, a: Any) -> Any:
    """The magnitude of each floating-point lane."""
    return _lanewise(_llvm("fabs"), a)


@intrinsic
def sqrt(typing: Any, a: Any) -> Any:
    """The correctly rounded square root of each lane."""
    return _lanewise(_llvm("sqrt"), a)


@intrinsic
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes that `mask` selects and `b` in the others."""
    vector = shared_vector(a, b) or Vector(a, mask.count)
    return vector(mask, vector, vector), lambda context, builder, sig, args: builder.select(*args)


@intrinsic
def with_lane(typing: Any, vector: Any, lane: Any, value: Any) -> Any:
    """A copy of `vector` with one lane replaced."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.insert_element(args[0], args[2], args[1])

    return vector(vector, types.intp, vector.dtype), code


def shuffle(order: Any) -> Any:
    """Make the intrinsic ``f(a, b)`` that takes the lanes at `order` of `a` followed by `b`.

    Call this at import, since the order is fixed at compile time.
    """
    positions = list(order)

    @intrinsic
    def shuffled(typing: Any, a: Any, b: Any) -> Any:
        def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return pick(builder, args[0], args[1], positions)

        return Vector(a.dtype, len(positions))(a, a), code

    return shuffled


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    return _reduction(_add, vector)


@intrinsic
def largest(typing: Any, vector: Any) -> Any:
    """The greatest lane, provided that none is NaN."""
    return _reduction(_greater, vector)


@intrinsic
def smallest(typing: Any, vector: Any) -> Any:
    """The least lane, provided that none is NaN."""
    return _reduction(_lesser, vector)


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """A mask of up to 64 lanes as an int64, with lane 0 in the lowest bit."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.count)), ir.IntType(64))

    return (types.int64(mask), code) if mask.count <= 64 else None


@intrinsic
def trailing_zeros(typing: Any, word: Any) -> Any:
    """The position of the lowest set bit of an int64; 64 if there is none."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), code


@intrinsic
def convert(typing: Any, vector: Any, dtype: Any) -> Any:
    """The lanes as another number type: ``np.float32``, say, or an array's ``dtype``."""
    result = Vector(dtype.dtype, vector.count)
    source_bits, result_bits = getattr(vector.dtype, "bitwidth", 1), result.dtype.bitwidth
    signed = getattr(vector.dtype, "signed", False)
    if vector.is_float and result.is_float:
        name = "fpext" if result_bits > source_bits else "fptrunc"
    elif vector.is_float:
        name = "fptosi" if result.dtype.signed else "fptoui"
    elif result.is_float:
        name = "sitofp" if signed else "uitofp"
    else:
        name = "trunc" if result_bits < source_bits else "sext" if signed else "zext"

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, name)(args[0], context.get_value_type(result))

    return result(vector, dtype), code


@intrinsic
def reinterpret(typing: Any, vector: Any, dtype: Any) -> Any:
    """The same bits read as lanes of another number type."""
    result = Vector(dtype.dtype, vector.count * vector.dtype.bitwidth // dtype.dtype.bitwidth)

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(vector, dtype), code
