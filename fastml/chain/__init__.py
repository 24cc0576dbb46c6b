"""Exact inference on a chain of scores, for one sequence or a ragged batch.

The score of a path y is ``start[y[0]] + sum(unary[t, y[t]]) + sum(transitions[y[t], y[t + 1]]) +
end[y[-1]]``. Scores are in the log domain, need not be normalised, and forbid with -inf.
"""

from fastml.chain._api import (
    BestPath,
    Posterior,
    RankedPaths,
    forward_backward,
    k_best,
    loss_augmented_viterbi,
    sample,
    viterbi,
)

__all__ = [
    "BestPath",
    "Posterior",
    "RankedPaths",
    "forward_backward",
    "k_best",
    "loss_augmented_viterbi",
    "sample",
    "viterbi",
]
