"""A user's two methods as a policy."""

import functools
import itertools
from collections import namedtuple
from typing import Any, NamedTuple

import numpy as np
from numba.core import errors, types

from fastml.kernels import streams
from fastml.kernels.bandits import variates
from fastml.kernels.bandits.choice import best_arm
from fastml.kernels.jit import helper, kernel, variant

_serial = itertools.count()


@variant
class Dice(NamedTuple):
    """The random numbers of one decision."""

    key: np.uint64
    drawn: np.ndarray  # (1,): how many so far

    def take(self) -> int:
        self.drawn[0] += 1.0
        return int(self.drawn[0])

    def uniform(self) -> float:
        return streams.uniform(self.key, self.take())

    def normal(self) -> float:
        return variates.normal(streams.word(self.key, np.uint64(self.take())))

    def beta(self, a: float, b: float) -> float:
        if not (a > 0.0 and b > 0.0):
            return np.nan
        odds = variates.beta_odds(streams.word(self.key, np.uint64(self.take())), 0, a, b)
        return 1.0 / (1.0 + 1.0 / odds)


@variant
class Guest(NamedTuple):
    """Plays the arm that `rule` scores highest. No mistake in the scores can pick a barred arm."""

    rule: Any
    clock: np.ndarray
    state: np.ndarray  # (arms, statistics)
    drawn: np.ndarray
    scores: np.ndarray

    def choose(self, context: Any, allowed: Any, key: np.uint64, t: int) -> tuple[int, float]:
        self.drawn[0] = 0.0
        dice = Dice(streams.child(key, t), self.drawn)
        for arm in range(len(self.state)):
            if allowed[arm]:
                x = context[min(arm, len(context) - 1)]
                self.scores[arm] = self.rule.score(self.state[arm], x, self.clock[0], dice)
        arm, probability = best_arm(self.scores, allowed, len(self.state), key, t)
        return arm, 0.0 if self.drawn[0] else probability

    def learn(self, context: Any, arm: int, reward: float, probability: float, key: Any) -> None:
        self.clock[0] += 1.0
        self.rule.learn(self.state[arm], context[min(arm, len(context) - 1)], reward)


@functools.cache
def fault(method: Any, signature: tuple[Any, ...], scores: bool) -> str | None:
    """Why a user's `method` cannot be used. The play loop would bury it in pages of context."""
    alone = kernel(method)
    try:
        alone.compile(signature)
    except errors.NumbaError as error:
        return str(error)
    returned = alone.nopython_signatures[0].return_type
    if scores and not isinstance(returned, types.Float | types.Integer | types.Boolean):
        return f"It must always return a real number, but returns {returned}."
    return None


@functools.cache
def rule_type(owner: Any, fields: tuple[str, ...]) -> Any:
    """A variant with these fields and the `score` and `learn` methods of the class `owner`."""
    own_score, own_learn = helper(owner.score), helper(owner.learn)

    def score(self: Any, stats: Any, x: Any, t: float, random: Dice) -> float:
        return own_score(self, stats, x, t, random)

    def learn(self: Any, stats: Any, x: Any, reward: float) -> None:
        own_learn(self, stats, x, reward)

    # The name must be unique even if the owner is defined again. A module outside the kernels
    # keeps the user's code out of the disk cache.
    name = f"Rule{next(_serial)}"
    rule: Any = namedtuple(name, fields, module="<user>")  # type: ignore[misc]
    for method in (score, learn):
        method.__qualname__ = f"{name}.{method.__name__}"
        setattr(rule, method.__name__, method)
    return variant(rule)
