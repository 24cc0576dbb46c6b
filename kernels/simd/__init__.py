"""Explicit vectors for compiled code.

A vector holds any number of lanes of one number type, and LLVM spreads it over as many registers
as the CPU needs, so a wide vector is also a register tile. Arithmetic, bitwise and comparison
operators work lane by lane, a scalar operand is converted to the vector's type and broadcast, and
``v[i]`` reads a lane. Nothing is ever regrouped, and only `fma` may fuse.

A `width` argument is a compile-time lane count: a constant integer, a vector to match, or
``width(n)``, the form that can be passed into kernels and helpers. None means one register.
"""

from fastml.kernels.simd.arithmetic import (
    absolute,
    bits,
    convert,
    fma,
    full,
    iota,
    largest,
    maximum,
    minimum,
    reinterpret,
    shuffle,
    smallest,
    sqrt,
    total,
    trailing_zeros,
    where,
    with_lane,
)
from fastml.kernels.simd.elementary import exp, log
from fastml.kernels.simd.memory import (
    gather,
    load,
    load_first,
    prefetch,
    scratch,
    store,
    store_first,
)
from fastml.kernels.simd.target import (
    FEATURES,
    REGISTER_BYTES,
    REGISTERS,
    aligned,
    native_lanes,
    padded,
    width,
)
from fastml.kernels.simd.vector import Vec, Vector, Width, lanes

__all__ = [
    "FEATURES", "REGISTERS", "REGISTER_BYTES", "Vec", "Vector", "Width", "absolute", "aligned",
    "bits", "convert", "exp", "fma", "full", "gather", "iota", "lanes", "largest", "load",
    "load_first", "log", "maximum", "minimum", "native_lanes", "padded", "prefetch", "reinterpret",
    "scratch", "shuffle", "smallest", "sqrt", "store", "store_first", "total", "trailing_zeros",
    "where", "width", "with_lane",
]  # fmt: skip
