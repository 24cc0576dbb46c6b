"""Passes over the stored features of tokens, before any learner sees them."""

import numpy as np

from fastml.kernels.jit import kernel


@kernel
def all_within(values: np.ndarray, limit: float) -> bool:
    """Whether none of the 1-D `values` is NaN or beyond `limit` in size."""
    valid = True
    for p in range(len(values)):
        valid &= abs(values[p]) <= limit
    return valid


@kernel
def drop_unknown(values: np.ndarray, columns: np.ndarray, starts: np.ndarray) -> int:
    """Close up the entries of a CSR matrix whose column is negative; return how many are left."""
    n_kept = start = np.uint64(0)
    for t in range(1, len(starts)):
        stop = np.uint64(starts[t])
        for p in range(start, stop):
            column = columns[p]
            values[n_kept], columns[n_kept] = values[p], column
            n_kept += np.uint64(column >= 0)
        start, starts[t] = stop, n_kept
    return starts[-1]
