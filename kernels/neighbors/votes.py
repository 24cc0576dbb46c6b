"""Counting the neighbours' votes."""

import numpy as np

from fastml.kernels.jit import kernel


@kernel
def vote(
    labels: np.ndarray,
    weights: np.ndarray,
    tallies: np.ndarray,
    firsts: np.ndarray,
    leaders: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Set ``leaders[i, j]`` to the class that wins among the first j + 1 neighbours of query i.

    A tie goes to the class with the nearest neighbour. If `shares` has rows, they get each class's
    part of the whole vote, with a tied winner's raised to the next float. `tallies` and `firsts`
    are scratch, one for each class.
    """
    k = labels.shape[1]
    for i in range(len(labels)):
        for j in range(k - 1, -1, -1):
            tallies[labels[i, j]], firsts[labels[i, j]] = 0.0, j
        leader, total = labels[i, 0], 0.0
        for j in range(k):
            label = labels[i, j]
            tallies[label] += weights[i, j]
            total += weights[i, j]
            tied = tallies[label] == tallies[leader]
            if tallies[label] > tallies[leader] or (tied and firsts[label] < firsts[leader]):
                leader = label
            leaders[i, j] = leader
        if len(shares):
            top = shares[i, leader] = tallies[leader] / total
            for label in labels[i]:
                if label != leader:
                    shares[i, label] = tallies[label] / total
                    if shares[i, label] == top:
                        shares[i, leader] = np.nextafter(top, 2.0)
