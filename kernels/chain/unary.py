"""Filling and editing padded rows of unary scores."""

import numpy as np

from fastml.kernels import simd
from fastml.kernels.chain.links import GRAIN
from fastml.kernels.jit import helper, kernel

LARGEST_SCORE = 1e290  # so that no sum along a path overflows


@kernel
def all_valid(scores: np.ndarray) -> bool:
    """Whether every one of the 1-D `scores` is -inf or a number up to LARGEST_SCORE."""
    valid = True
    for i in range(len(scores)):
        valid &= scores[i] <= LARGEST_SCORE
    return valid


@kernel
def pad_rows(unary: np.ndarray, out: np.ndarray) -> bool:
    """Copy `unary`, float32 or float64, into the padded rows `out`; say whether it is valid."""
    n_steps, n_states = unary.shape
    zeros = simd.convert(simd.full(0.0, GRAIN), unary.dtype)
    valid = zeros == zeros
    if n_states == out.shape[1]:
        n_valid = 0
        for j in range(unary.size):
            out.flat[j] = unary.flat[j]
            n_valid += out.flat[j] <= LARGEST_SCORE
        return n_valid == unary.size
    for t in range(n_steps):
        for j in range(0, out.shape[1], GRAIN):
            row = simd.convert(simd.load_first(unary, (t, j), n_states - j, zeros), np.float64)
            valid &= row <= LARGEST_SCORE
            simd.store(out, (t, j), row)
    return simd.bits(~valid) == 0


@kernel
def unpad_rows(rows: np.ndarray, out: np.ndarray) -> None:
    """Copy the leading lanes of `rows` into `out`, float32 or float64."""
    n_steps, n_states = out.shape
    # Whole vectors spill into the rows that follow, which are written later. The last rows cannot.
    n_spilling = max(0, n_steps - GRAIN)
    for t in range(n_spilling):
        for j in range(0, n_states, GRAIN):
            simd.store(out, (t, j), simd.convert(simd.load(rows, (t, j), GRAIN), out.dtype))
    for t in range(n_spilling, n_steps):
        for j in range(n_states):
            out[t, j] = rows[t, j]


@kernel
def look_up_rows(table: np.ndarray, keys: np.ndarray, out: np.ndarray) -> None:
    """``out[t] = table[keys[t]]``."""
    for t in range(len(keys)):
        for j in range(0, out.shape[1], GRAIN):
            simd.store(out, (t, j), simd.load(table, (keys[t], j), GRAIN))


@helper
def add_looked_up(table: np.ndarray, keys: np.ndarray, scores: np.ndarray) -> None:
    """``scores[t] += table[keys[t]]``: with padded costs and gold labels, loss augmentation."""
    for t in range(len(keys)):
        for j in range(0, scores.shape[1], GRAIN):
            row = simd.load(scores, (t, j), GRAIN) + simd.load(table, (keys[t], j), GRAIN)
            simd.store(scores, (t, j), row)


@kernel
def add_rows(table: np.ndarray, keys: np.ndarray, scores: np.ndarray) -> None:
    """`add_looked_up`, from Python."""
    add_looked_up(table, keys, scores)
