"""Independent Poisson counts: log p(x) = x log rate - rate - log x!. NaN is a missing count."""

import math

import numpy as np

from fastml.kernels import simd
from fastml.kernels.chain.links import GRAIN
from fastml.kernels.jit import kernel

_LOG_FACTORIALS = np.array([math.lgamma(n + 1) for n in range(512)])


@kernel
def tabulate(rates: np.ndarray, table: np.ndarray) -> None:
    """Fill `table`, (2, n_features, n_padded), with the rates and their logs."""
    n_states, n_features = rates.shape
    for f in range(n_features):
        for state in range(table.shape[2]):
            rate = rates[state, f] if state < n_states else 1.0
            table[0, f, state], table[1, f, state] = rate, np.log(rate)


@kernel
def score(table: np.ndarray, counts: np.ndarray, out: np.ndarray) -> None:
    """Write the log probability of each row of `counts` in each state to the padded `out`."""
    n_steps, n_features = counts.shape
    for t in range(n_steps):
        constant = 0.0
        for x in counts[t]:
            if x > 0.0:
                small = x < len(_LOG_FACTORIALS)
                constant -= _LOG_FACTORIALS[int(x)] if small else math.lgamma(x + 1.0)
        for j in range(0, out.shape[1], GRAIN):
            sums = simd.full(constant, GRAIN)
            for f in range(n_features):
                x = counts[t, f]
                if x == x:
                    term = simd.full(x, GRAIN) * simd.load(table, (1, f, j), GRAIN)
                    term = simd.where(term == term, term, 0.0)  # 0 log 0
                    sums += term - simd.load(table, (0, f, j), GRAIN)
            simd.store(out, (t, j), sums)


@kernel
def accumulate(counts: np.ndarray, marginals: np.ndarray, sums: np.ndarray) -> None:
    """Add to `sums`, (2, n_features, n_padded), each state's weight and its weighted counts."""
    for first in range(0, len(counts), 256):
        for f in range(counts.shape[1]):
            for j in range(0, sums.shape[2], GRAIN):
                weight, total = simd.load(sums, (0, f, j), GRAIN), simd.load(sums, (1, f, j), GRAIN)
                for t in range(first, min(first + 256, len(counts))):
                    x, marginal = counts[t, f], simd.load(marginals, (t, j), GRAIN)
                    if x == x:
                        weight += marginal
                        total = simd.fma(x, marginal, total)
                simd.store(sums, (0, f, j), weight)
                simd.store(sums, (1, f, j), total)


@kernel
def reestimate(sums: np.ndarray, prior: np.ndarray, rates: np.ndarray) -> float:
    """Replace `rates` by their posterior mode; return the log prior of the old rates.

    `prior`, (2, n_states, n_features), is the weight and the total of imaginary observations.
    """
    log_prior = 0.0
    for state in range(len(rates)):
        for f in range(rates.shape[1]):
            weight, total = prior[0, state, f], prior[1, state, f]
            log_prior -= weight * rates[state, f]
            if total > 0.0 and rates[state, f] > 0.0:
                log_prior += total * math.log(rates[state, f])
            if weight + sums[0, f, state] > 0.0:
                rates[state, f] = (total + sums[1, f, state]) / (weight + sums[0, f, state])
    return log_prior
