"""Tables whose rows are discrete distributions."""

import math

import numpy as np

from fastml.kernels import streams
from fastml.kernels.jit import kernel

_SUM_TOLERANCE = 1e-5
_LEAST = 1e-30  # where a sparse prior leaves an entry; at 0 the data could become impossible


@kernel(reorder=True)
def are_distributions(rows: np.ndarray) -> bool:
    """Whether every row is non-negative and sums to 1."""
    valid = True
    for i in range(len(rows)):
        total = 0.0
        for j in range(rows.shape[1]):
            total += rows[i, j]
            valid &= rows[i, j] >= 0.0
        valid &= abs(total - 1.0) <= _SUM_TOLERANCE
    return valid


@kernel
def reestimate(counts: np.ndarray, extra: np.ndarray, rows: np.ndarray) -> float:
    """Replace `rows` by the mode of their posterior; return the log prior of the old rows.

    `extra` is the Dirichlet prior less 1, and `counts` may be padded. A zero stays a zero, and a
    row with no counts stays as it is.
    """
    log_prior = 0.0
    for i in range(len(rows)):
        total = 0.0
        for j in range(rows.shape[1]):
            if rows[i, j] > 0.0:
                total += max(counts[i, j] + extra[i, j], 0.0)
                if extra[i, j] != 0.0:
                    log_prior += extra[i, j] * math.log(rows[i, j])
        if total > 0.0:
            for j in range(rows.shape[1]):
                if rows[i, j] > 0.0:
                    least = _LEAST if extra[i, j] < 0.0 else 0.0
                    rows[i, j] = max((counts[i, j] + extra[i, j]) / total, least)
    return log_prior


@kernel
def draw_rows(cumulative: np.ndarray, rows: np.ndarray, key: np.uint64, out: np.ndarray) -> None:
    """Draw ``out[t]`` from row ``rows[t]`` of the running sums `cumulative`.

    With `out` as `rows` shifted by one, this walks a Markov chain.
    """
    for t in range(len(out)):
        sums = cumulative[rows[t]]
        target = streams.uniform(key, t) * sums[-1]
        low, size = 0, len(sums)
        while size > 1:
            half = size // 2
            low += half if sums[low + half - 1] <= target else 0
            size -= half
        out[t] = low
