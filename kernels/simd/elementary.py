"""exp and log on vectors, to within a few units in the last place."""

import math
from typing import Any

import numpy as np
from numba.core import types

from fastml.kernels.jit import by_type, helper
from fastml.kernels.simd.arithmetic import fma, maximum, minimum, reinterpret, where
from fastml.kernels.simd.vector import Vec

# ln 2 in two parts, the first so short that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_LN2_HIGH_32, _LN2_LOW_32 = 0.693359375, -2.1219444005469057e-4
_LOG2_E = 1 / math.log(2)

# Adding one of these rounds to an integer, and leaves it, biased as an exponent, in the low bits.
_ROUND, _ROUND_32 = 1.5 * 2**52 + 1023, 1.5 * 2**23 + 127

_C = tuple(1 / math.factorial(n) for n in range(14))
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_TWO_52_BITS = int(np.float64(2.0**52).view(np.int64))


def _exp64(x: Vec) -> Vec:
    clipped = minimum(710.0, maximum(-708.0, x))
    rounded = fma(clipped, _LOG2_E, _ROUND)
    n = rounded - _ROUND
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, clipped))
    r2 = r * r
    even = fma(fma(fma(fma(fma(r2, _C[12], _C[10]), r2, _C[8]), r2, _C[6]), r2, _C[4]), r2, _C[2])
    odd = fma(fma(fma(fma(r2, _C[11], _C[9]), r2, _C[7]), r2, _C[5]), r2, _C[3])
    power = reinterpret(reinterpret(rounded, np.int64) << 52, np.float64)
    return where(x < -708.0, 0.0, (fma(fma(odd, r, even), r2, r) + 1.0) * power)


def _exp32(x: Vec) -> Vec:
    clipped = minimum(89.0, maximum(-87.0, x))
    rounded = fma(clipped, _LOG2_E, _ROUND_32)
    n = rounded - _ROUND_32
    r = fma(n, -_LN2_LOW_32, fma(n, -_LN2_HIGH_32, clipped))
    r2 = r * r
    even = fma(fma(r2, _C[6], _C[4]), r2, _C[2])
    odd = fma(fma(r2, _C[7], _C[5]), r2, _C[3])
    power = reinterpret(reinterpret(rounded, np.int32) << 23, np.float32)
    return where(x < -87.0, 0.0, (fma(fma(odd, r, even), r2, r) + 1.0) * power)


@by_type
def exp(x: Any) -> Any:
    """e to the power of each lane, as 2^n e^r with Taylor's series for e^r.

    The result is 0 below -708 and infinite above 709.4 (-87 and 88.3 in float32), so it is never
    subnormal.
    """
    return _exp32 if x.dtype == types.float32 else _exp64


@helper
def log(x: Vec) -> Vec:
    """The natural logarithm of each float64 lane, for finite x >= 0.

    With x = 2^n m and m near 1, it is n ln 2 + 2 atanh((m - 1) / (m + 1)).
    """
    subnormal = x < 2.0**-1022
    word = reinterpret(where(subnormal, x * 2.0**54, x), np.int64)
    biased = reinterpret(word - _SQRT_HALF_BITS + (1023 << 52), np.uint64) >> 52
    n = reinterpret(biased | _TWO_52_BITS, np.float64) - (2.0**52 + 1023)
    m = reinterpret(word - ((reinterpret(biased, np.int64) - 1023) << 52), np.float64)
    n = where(subnormal, n - 54.0, n)
    s = (m - 1.0) / (m + 1.0)
    s2 = s * s
    s4 = s2 * s2
    even = fma(fma(fma(fma(s4, 2 / 19, 2 / 15), s4, 2 / 11), s4, 2 / 7), s4, 2 / 3)
    odd = fma(fma(fma(s4, 2 / 17, 2 / 13), s4, 2 / 9), s4, 2 / 5)
    tail = fma(fma(odd, s2, even), s2 * s, n * _LN2_LOW)
    return where(x == 0.0, -np.inf, fma(n, _LN2_HIGH, (s + s) + tail))
