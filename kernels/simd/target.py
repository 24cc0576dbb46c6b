"""The registers of the CPU that Numba compiles for, and arrays laid out to suit them."""

import math

import numpy as np
from numba.core import codegen, config
from numpy.typing import DTypeLike

_features = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(name[1:] for name in _features.split(",") if name.startswith("+"))

REGISTER_BYTES = 64 if "avx512f" in FEATURES else 32 if "avx" in FEATURES else 16
REGISTERS = 32 if FEATURES & {"avx512f", "neon"} else 16

_CACHE_LINE = 64
_SMALL = 2048  # bytes under which finding an array's address costs more than alignment saves


def native_lanes(dtype: DTypeLike) -> int:
    """How many values of `dtype` one register holds."""
    return REGISTER_BYTES // np.dtype(dtype).itemsize


def width(n_lanes: int) -> tuple[int, ...]:
    """A lane count that is part of its own type: compiled code sees its `len` as a constant."""
    return (0,) * n_lanes


def padded(size: int, multiple: int) -> int:
    """`size` rounded up to a multiple."""
    return -(-size // multiple) * multiple


def aligned(
    shape: tuple[int, ...], dtype: DTypeLike = np.float64, fill: float | None = None
) -> np.ndarray:
    """A new array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _SMALL:
        array = np.empty(shape, dtype)
    else:
        raw = np.empty(size + _CACHE_LINE, np.uint8)
        array = np.ndarray(shape, dtype, raw, -raw.ctypes.data % _CACHE_LINE)
    if fill is not None:
        array.fill(fill)
    return array
