"""Counter-based random streams: draw n of a stream is a pure function of its key and n.

The generator is SplitMix64 (Steele, Lea and Flood, "Fast splittable pseudorandom number
generators", 2014), which scrambles ``key + (n + 1) * gamma``. With no state to carry, work can be
split over threads or machines in any way and still draw the same numbers. Keys are uint64.
"""

import math
from typing import Any

import numpy as np

from fastml.kernels.jit import helper, kernel

_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_BRANCH = np.uint64(0xD1B54A32D192ED03)  # keeps a stream's children apart from its draws


@helper
def word(key: Any, n: Any) -> Any:
    """Draw `n` as 64 random bits. `key` and `n` are uint64; either may be a vector."""
    z = key + (n + np.uint64(1)) * _GAMMA
    z = (z ^ (z >> np.uint64(30))) * _MULTIPLIERS[0]
    z = (z ^ (z >> np.uint64(27))) * _MULTIPLIERS[1]
    return z ^ (z >> np.uint64(31))


@helper
def child(key: np.uint64, label: int) -> np.uint64:
    """The key of a separate stream for each `label`: a run, an arm, an epoch."""
    return word(word(key ^ _BRANCH, np.uint64(label)), np.uint64(0))


@helper
def uniform(key: np.uint64, n: int) -> float:
    """Draw `n` as a multiple of 2^-53 in [0, 1)."""
    return float(np.int64(word(key, np.uint64(n)) >> np.uint64(11))) * 2.0**-53


@helper
def below(key: np.uint64, n: int, bound: int) -> int:
    """Draw `n` as an integer in [0, bound), with a bias under bound / 2^53."""
    return int(uniform(key, n) * bound)


@helper
def normal(key: np.uint64, n: int) -> float:
    """Standard normal number `n`, by Box and Muller's method from draws 2n and 2n + 1."""
    radius = math.sqrt(-2.0 * math.log(1.0 - uniform(key, 2 * n)))
    return radius * math.cos(2.0 * math.pi * uniform(key, 2 * n + 1))


@kernel
def shuffle(order: np.ndarray, key: np.uint64, label: int) -> None:
    """Permute `order` in place by Fisher and Yates's method, with the child stream `label`."""
    stream = child(key, label)
    for i in range(len(order) - 1, 0, -1):
        j = below(stream, i, i + 1)
        order[i], order[j] = order[j], order[i]
