"""Bandits: simulations of many runs, and the same policies live. See docs/bandits.md."""

from fastml.bandits._agent import Agent
from fastml.bandits._arms import (
    BernoulliArms,
    Delayed,
    GaussianArms,
    NormalMeans,
    PiecewiseArms,
    PreferenceMatrix,
    RewardTable,
    UniformMeans,
)
from fastml.bandits._choice import Choice
from fastml.bandits._contextual import LabelledData, LinearArms
from fastml.bandits._custom import CustomPolicy
from fastml.bandits._dependent import GPUCB, LinearThompson, LinUCB
from fastml.bandits._designs import ExploreThenCommit, SequentialHalving, SuccessiveElimination
from fastml.bandits._drifting import DiscountedUCB, SlidingWindowUCB
from fastml.bandits._dueling import RUCB, DoubleThompson
from fastml.bandits._evaluate import Evaluation, evaluate
from fastml.bandits._intervals import Interval, anytime_interval, hoeffding_interval
from fastml.bandits._optimism import KLUCB, MOSS, UCB1, UCBV
from fastml.bandits._randomised import EpsilonGreedy, Exp3, GaussianThompson, Thompson, Uniform
from fastml.bandits._results import Comparison, Result
from fastml.bandits._simulate import simulate

__all__ = [
    "GPUCB", "KLUCB", "MOSS", "RUCB", "UCB1", "UCBV", "Agent", "BernoulliArms", "Choice",
    "Comparison", "CustomPolicy", "Delayed", "DiscountedUCB", "DoubleThompson", "EpsilonGreedy",
    "Evaluation", "Exp3", "ExploreThenCommit", "GaussianArms", "GaussianThompson", "Interval",
    "LabelledData", "LinUCB", "LinearArms", "LinearThompson", "NormalMeans", "PiecewiseArms",
    "PreferenceMatrix", "Result", "RewardTable", "SequentialHalving", "SlidingWindowUCB",
    "SuccessiveElimination", "Thompson", "Uniform", "UniformMeans", "anytime_interval", "evaluate",
    "hoeffding_interval", "simulate",
]  # fmt: skip
