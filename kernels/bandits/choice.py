"""What policies share: running sums for each arm, and turning scores or weights into a choice."""

from typing import Any

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from fastml.kernels import simd, streams
from fastml.kernels.jit import helper

LANES = simd.native_lanes(np.float64)
PADDING = 16  # arms; the same on every CPU, so that saved state is too
COUNT, TOTAL, SQUARES = range(3)  # the rows of `sums`

_LOWEST = -np.finfo(np.float64).max


@intrinsic
def count_ones(typing: Any, word: Any) -> Any:
    """How many bits of an int64 are set."""
    return types.int64(types.int64), lambda context, builder, sig, args: builder.ctpop(args[0])


@helper
def record(sums: np.ndarray, arm: int, reward: float) -> None:
    """Add one reward to an arm's running sums."""
    sums[COUNT, arm] += 1.0
    sums[TOTAL, arm] += reward
    sums[SQUARES, arm] += reward * reward


@helper
def mask_scores(scores: np.ndarray, allowed: np.ndarray, size: int) -> float:
    """Set the scores of barred arms to -inf, below every other, and return the highest score."""
    highest = simd.full(-np.inf)
    for first in range(0, size, LANES):
        score = simd.maximum(simd.load(scores, first), _LOWEST)  # NaN ranks last
        score = simd.where(simd.load(allowed, first) > 0.0, score, -np.inf)
        simd.store(scores, first, score)
        highest = simd.maximum(highest, score)
    return simd.largest(highest)


@helper(inline=False)
def tied_arm(scores: np.ndarray, best: float, rank: int) -> int:
    """The arm that has `rank` others before it among those that score `best`."""
    first = 0
    while True:
        tied = simd.bits(simd.load(scores, first, PADDING) == best)
        if rank < count_ones(tied):
            for _ in range(rank):
                tied &= tied - 1
            return first + simd.trailing_zeros(tied)
        rank -= count_ones(tied)
        first += PADDING


@helper
def best_arm(
    scores: np.ndarray, allowed: np.ndarray, size: int, key: np.uint64, t: int
) -> tuple[int, float]:
    """The allowed arm with the highest score, and its probability. Draw `t` settles a tie."""
    best = mask_scores(scores, allowed, size)
    arm, n_tied = 0, 0
    for first in range(0, size, LANES):
        tied = simd.bits(simd.load(scores, first) == best)
        n_tied += count_ones(tied)
        arm += (first + simd.trailing_zeros(tied)) * (tied != 0)
    if n_tied == 1:
        return arm, 1.0
    return tied_arm(scores, best, streams.below(key, t, n_tied)), 1.0 / n_tied


@helper
def weighted_arm(weights: np.ndarray, size: int, key: np.uint64, t: int) -> tuple[int, float]:
    """An arm drawn in proportion to `weights` with draw `t`, and its probability."""
    total = 0.0
    for arm in range(size):
        total += weights[arm]
    target = streams.uniform(key, t) * total
    chosen, below = 0, 0.0
    for arm in range(size - 1):
        below += weights[arm]
        chosen += below <= target
    return chosen, weights[chosen] / total
