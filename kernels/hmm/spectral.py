"""Observable operators (Hsu, Kakade and Zhang, "A spectral algorithm for learning hidden Markov
models", 2009). A symbol equal to the size of the alphabet is missing.
"""

import math

import numpy as np

from fastml.kernels.jit import kernel


@kernel(reorder=True)
def add_operators(
    triples: np.ndarray, left: np.ndarray, right: np.ndarray, operators: np.ndarray
) -> None:
    """For each column (a, b, c) of `triples`, add the outer product of left[c] and right[a] to
    ``operators[b]``.
    """
    for n in range(triples.shape[1]):
        before, after, operator = (
            right[triples[0, n]],
            left[triples[2, n]],
            operators[triples[1, n]],
        )
        for i in range(len(after)):
            for j in range(len(before)):
                operator[i, j] += after[i] * before[j]


@kernel(reorder=True)
def predict_symbols(
    operators: np.ndarray,
    readout: np.ndarray,
    usual: np.ndarray,
    floor: np.ndarray,
    symbols: np.ndarray,
    state: np.ndarray,
    following: np.ndarray,
    spare: np.ndarray,
) -> float:
    """Carry `state` through `symbols`; return their log probability and predict the `following`.

    ``readout[x] @ state`` estimates the probability of x, and ``operators[x] @ state`` over that is
    the next state. An estimate can be negative, so it is raised to `floor` and the rest are scaled
    to sum to 1. Such a symbol leaves the state meaningless, and it returns to the `usual` one.
    """
    n_symbols, rank = readout.shape
    log_probability = 0.0
    for t in range(len(symbols) + 1):
        total = 0.0
        for x in range(n_symbols):
            estimate = 0.0
            for j in range(rank):
                estimate += readout[x, j] * state[j]
            following[x] = max(estimate, floor[x])
            total += following[x]
        if t == len(symbols):
            break
        x = symbols[t]
        known = x < n_symbols
        estimate = following[x] if known else 1.0
        if known:
            log_probability += math.log(estimate / total)
        sound = total < 2.0 and not (known and estimate == floor[x])
        for i in range(rank):
            spare[i] = 0.0
            for j in range(rank):
                spare[i] += operators[x, i, j] * state[j]
        for i in range(rank):
            state[i] = spare[i] / estimate if sound else usual[i]
    for x in range(n_symbols):
        following[x] /= total
    return log_probability
