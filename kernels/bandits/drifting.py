"""Upper confidence bounds that forget, for arms that change (Garivier and Moulines 2011)."""

from typing import Any, NamedTuple

import numpy as np

from fastml.kernels import simd
from fastml.kernels.bandits.choice import COUNT, LANES, TOTAL, best_arm
from fastml.kernels.bandits.optimism import level_at
from fastml.kernels.jit import helper, variant


@helper
def _most_hopeful(policy: Any, seen: float, allowed: Any, key: Any, t: int) -> tuple[int, float]:
    """The arm with the highest ``mean + scale sqrt(ln seen / count)``."""
    level = level_at(seen)
    for first in range(0, policy.n_arms, LANES):
        n, total = simd.load(policy.sums, (COUNT, first)), simd.load(policy.sums, (TOTAL, first))
        index = total / n + policy.scale * simd.sqrt(level / n)
        simd.store(policy.scores, first, simd.where(n > 0.0, index, np.inf))
    return best_arm(policy.scores, allowed, policy.n_arms, key, t)


@variant
class Windowed(NamedTuple):
    """Counts only the rewards in a ring of the latest ones."""

    scale: float
    n_arms: int
    clock: np.ndarray
    sums: np.ndarray  # (2, arms)
    arms: np.ndarray  # (window,): -1 where the ring is empty
    rewards: np.ndarray
    scores: np.ndarray

    def choose(self, context: Any, allowed: Any, key: np.uint64, t: int) -> tuple[int, float]:
        return _most_hopeful(self, min(self.clock[0], len(self.arms)), allowed, key, t)

    def learn(self, context: Any, arm: int, reward: float, probability: float, key: Any) -> None:
        slot, sums = int(self.clock[0]) % len(self.arms), self.sums
        oldest = int(self.arms[slot])
        if oldest >= 0:
            sums[COUNT, oldest] -= 1.0
            rest = sums[TOTAL, oldest] - self.rewards[slot]
            sums[TOTAL, oldest] = rest if sums[COUNT, oldest] else 0.0  # sheds rounding errors
        self.arms[slot], self.rewards[slot] = arm, reward
        sums[COUNT, arm] += 1.0
        sums[TOTAL, arm] += reward
        self.clock[0] += 1.0


@variant
class Fading(NamedTuple):
    """Multiplies every count and total by `discount` with each reward."""

    scale: float
    discount: float
    n_arms: int
    clock: np.ndarray  # discounted too
    sums: np.ndarray  # (2, arms)
    scores: np.ndarray

    def choose(self, context: Any, allowed: Any, key: np.uint64, t: int) -> tuple[int, float]:
        return _most_hopeful(self, self.clock[0], allowed, key, t)

    def learn(self, context: Any, arm: int, reward: float, probability: float, key: Any) -> None:
        for first in range(0, self.sums.size, LANES):
            faded = simd.load(self.sums, first) * self.discount
            # Subnormal numbers are slow, and stop shrinking.
            simd.store(self.sums, first, simd.where(simd.absolute(faded) > 1e-300, faded, 0.0))
        self.sums[COUNT, arm] += 1.0
        self.sums[TOTAL, arm] += reward
        self.clock[0] = self.clock[0] * self.discount + 1.0
