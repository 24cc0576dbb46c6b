"""A user's own policy, compiled into the play loop."""

import contextlib
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import typeof

from fastml import _checks
from fastml.bandits._memory import ARMS, CLOCK, SCORES, Field, Memory
from fastml.bandits._policy import Policy, Problem
from fastml.kernels.bandits.custom import Dice, Guest, fault, rule_type


class CustomPolicy(Policy):
    """The base class of a policy of your own: write `score` and `learn`, and Numba compiles them.

    The arm with the highest score is played; ties break at random and NaN ranks last. In compiled
    code `self` holds the public attributes that are numbers or arrays, and nothing can be
    allocated. Indices are not checked there, so both methods are first tried once in Python.

    Attributes
    ----------
    n_stats : int, default=2
        How many floats each arm keeps. They start at 0.

    Examples
    --------
    >>> from fastml.bandits import BernoulliArms, CustomPolicy, simulate
    >>> class NoisyLeader(CustomPolicy):
    ...     def __init__(self, scale):
    ...         self.scale = scale
    ...     def score(self, stats, x, t, random):
    ...         n = stats[0] + 1
    ...         return stats[1] / n + self.scale * random.normal() / n**0.5
    ...     def learn(self, stats, x, reward):
    ...         stats[0] += 1
    ...         stats[1] += reward
    >>> simulate(NoisyLeader(0.7), BernoulliArms([0.2, 0.8]), 1000, random_state=0).recommended
    array([1])
    """

    n_stats = 2

    def score(self, stats: np.ndarray, x: np.ndarray, t: float, random: Dice) -> float:
        """How much an arm should be played, given its `stats`, its context `x` and `t` rewards.

        `random` has the methods ``uniform()``, ``normal()`` and ``beta(a, b)``.
        """
        raise NotImplementedError(f"{type(self).__name__} must define score")

    def learn(self, stats: np.ndarray, x: np.ndarray, reward: float) -> None:
        """Update the `stats` of the arm that earned `reward` in the context `x`."""
        raise NotImplementedError(f"{type(self).__name__} must define learn")

    def _reads_context(self) -> bool:
        return True

    def _fields(self, problem: Problem) -> dict[str, Field]:
        stats = Field((ARMS, _checks.integer("n_stats", self.n_stats)), low=-np.inf)
        return {
            "clock": CLOCK,
            "stats": stats,
            "drawn": Field((1,), scratch=True),
            "scores": SCORES,
        }

    def _constants(self) -> Iterator[tuple[str, Any]]:
        for name in dir(self):
            value = None if name.startswith("_") else getattr(self, name)
            if isinstance(value, numbers.Number | np.bool_):
                yield name, value
            elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
                yield name, _checks.frozen(value)

    def _rehearse(self, rule: Any, n_features: int) -> None:
        """Try each method in Python, and then compile it on its own."""
        zero, one = np.arange(2.0)
        stats, x, dice = (
            np.zeros(self.n_stats),
            np.ones(n_features),
            Dice(np.uint64(0), np.zeros(1)),
        )
        # Compiled code gives NaN or infinity where Python raises these.
        with np.errstate(all="ignore"), contextlib.suppress(ArithmeticError, ValueError):
            self.learn(stats, x, one)
            self.score(stats, x, one, dice)
            self.score(np.zeros_like(stats), x, zero, dice)
        for name, rest in (("score", (one, dice)), ("learn", (one,))):
            signature = tuple(map(typeof, (rule, stats, x, *rest)))
            if cause := fault(getattr(type(self), name), signature, name == "score"):
                raise TypeError(
                    f"{type(self).__name__}.{name} cannot be compiled. In compiled code nothing "
                    "can be allocated, and self holds only the public attributes that are numbers "
                    f"or arrays: {', '.join(rule._fields)}.\n{cause}"
                )

    def _compiled(self, problem: Problem, memory: Memory) -> Any:
        constants = dict(self._constants())
        owner: Any = type(self)
        rule = rule_type(owner, tuple(constants))(**constants)
        self._rehearse(rule, problem.context_shape[1])
        return Guest(rule, *memory.arrays("clock", "stats", "drawn", "scores"))

    def _distribution(self, memory: Memory, allowed: np.ndarray) -> Any:
        return None if memory["drawn"][0] else super()._distribution(memory, allowed)
