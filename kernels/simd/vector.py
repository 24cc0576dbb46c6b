"""The Numba type of a vector, its operators, and the means to write intrinsics on it."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.errors import TypingError
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model

from fastml.kernels.simd.target import REGISTER_BYTES

Vec = Any  # a vector value; it exists only in compiled code
Width = tuple[int, ...]

INT32 = ir.IntType(32)


class Vector(types.Type):
    """`count` lanes of `dtype`. Comparisons give masks, whose `dtype` is boolean."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = types.unliteral(dtype), count
        super().__init__(f"Vector({self.dtype}, {count})")

    @property
    def is_float(self) -> bool:
        return isinstance(self.dtype, types.Float)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.count))


def vector_of(dtype: Any, width: Any) -> Vector:
    """The vector type that a `width` argument asks for."""
    if width is None or isinstance(width, types.NoneType | types.Omitted):
        return Vector(dtype, 8 * REGISTER_BYTES // dtype.bitwidth)
    if isinstance(width, Vector | types.BaseTuple):
        return Vector(dtype, width.count)
    if isinstance(width, types.IntegerLiteral):
        return Vector(dtype, width.literal_value)
    raise TypingError(f"a width must be known at compile time, got {width}")


def shared_vector(*operands: Any) -> Vector | None:
    """The one vector type among `operands`, if all the others are scalars."""
    vectors = {kind for kind in operands if not isinstance(kind, types.Number | types.Boolean)}
    vector = vectors.pop() if len(vectors) == 1 else None
    return vector if isinstance(vector, Vector) else None


def pick(builder: Any, first: Any, second: Any, order: Any) -> Any:
    """The lanes at positions `order` of `first` followed by `second`."""
    positions = [INT32(position) for position in order]
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(positions))(positions))


def splat(builder: Any, value: Any, count: int) -> Any:
    """`value` in each of `count` lanes."""
    blank = ir.VectorType(value.type, count)(ir.Undefined)
    return pick(builder, builder.insert_element(blank, value, INT32(0)), blank, [0] * count)


def suffix(vector: Any) -> str:
    """How LLVM spells an LLVM vector type in the name of an intrinsic."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def call_llvm(builder: Any, name: str, returns: Any, args: Any) -> Any:
    """Call the LLVM intrinsic `name`."""
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def compare(builder: Any, vector: Vector, symbol: str, a: Any, b: Any) -> Any:
    """A comparison with Python's meaning: NaN is unequal to everything and has no order."""
    if vector.is_float:
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)
    signed = getattr(vector.dtype, "signed", False)
    return (builder.icmp_signed if signed else builder.icmp_unsigned)(symbol, a, b)


@lower_cast(types.Number, Vector)
@lower_cast(types.Boolean, Vector)
def _broadcast(context: Any, builder: Any, scalar: Any, vector: Vector, value: Any) -> Any:
    return splat(builder, context.cast(builder, value, scalar, vector.dtype), vector.count)


@intrinsic(prefer_literal=True)
def lanes(typing: Any, of: Any) -> Any:
    """The lane count of a vector, or of one register of an array's values, as a constant."""
    count = (vector_of(of.dtype, None) if isinstance(of, types.Array) else of).count
    return types.literal(count)(of), lambda context, *_: context.get_constant(types.intp, count)


def _define(operation: Any, arity: int, emit: Callable[..., Any], mask: bool = False) -> None:
    """Give vectors an operator, whose code is ``emit(builder, vector_type, *operands)``."""

    @infer_global(operation)
    class Template(AbstractTemplate):
        def generic(self, args: Any, keywords: Any) -> Any:
            if (vector := shared_vector(*args)) is None:
                return None
            return (Vector(types.boolean, vector.count) if mask else vector)(*[vector] * arity)

    @lower_builtin(operation, *[Vector] * arity)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, signature.args[0], *args)


def _instruction(on_floats: str, on_signed: str, on_unsigned: str) -> Callable[..., Any]:
    def emit(builder: Any, vector: Vector, *operands: Any) -> Any:
        on_integers = on_signed if getattr(vector.dtype, "signed", False) else on_unsigned
        if not (name := on_floats if vector.is_float else on_integers):
            raise TypingError(f"this operator does not apply to {vector}")
        return getattr(builder, name)(*operands)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, vector, a, b: compare(builder, vector, symbol, a, b)


for _name, _emit in {
    "add": _instruction("fadd", "add", "add"),
    "sub": _instruction("fsub", "sub", "sub"),
    "mul": _instruction("fmul", "mul", "mul"),
    "truediv": _instruction("fdiv", "", ""),
    "and": _instruction("", "and_", "and_"),
    "or": _instruction("", "or_", "or_"),
    "xor": _instruction("", "xor", "xor"),
    "lshift": _instruction("", "shl", "shl"),
    "rshift": _instruction("", "ashr", "lshr"),
}.items():
    _define(getattr(operator, f"__{_name}__"), 2, _emit)
    _define(getattr(operator, f"__i{_name}__"), 2, _emit)
for _name, _symbol in zip(
    ("lt", "le", "gt", "ge", "eq", "ne"), ("<", "<=", ">", ">=", "==", "!="), strict=True
):
    _define(getattr(operator, _name), 2, _comparison(_symbol), mask=True)
_define(operator.neg, 1, _instruction("fneg", "neg", "neg"))
_define(operator.invert, 1, _instruction("", "not_", "not_"))


@infer_global(operator.getitem)
class _Lane(AbstractTemplate):
    def generic(self, args: Any, keywords: Any) -> Any:
        if isinstance(args[0], Vector) and isinstance(args[1], types.Integer):
            return args[0].dtype(args[0], types.intp)
        return None


@lower_builtin(operator.getitem, Vector, types.Integer)
def _lane(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.extract_element(*args)
