"""Checking and drawing from discrete distributions."""

from typing import Any

import numpy as np

from fastml import _checks
from fastml.kernels.distributions import are_distributions, draw_rows


def distributions(name: str, value: Any, *shape: int) -> np.ndarray:
    """A copy of `value` as a matrix whose rows are probability distributions."""
    array = _checks.shaped(name, _checks.floats(name, value, dtype=np.float64), shape)
    rows = array.reshape(-1, shape[-1]).copy()
    if not are_distributions(rows):
        _checks.require(name, array, (array >= 0) & (array < np.inf), "must be a probability")
        sums = array.sum(axis=-1)
        _checks.require(name, sums, np.abs(sums - 1) < 1e-6, "must sum to 1")
    return rows


def draw_from(
    table: np.ndarray, rows: np.ndarray, rng: np.random.Generator, out: np.ndarray | None = None
) -> np.ndarray:
    """A column drawn from each of the `rows` of a table of probabilities."""
    out = np.empty(len(rows), np.int64) if out is None else out
    draw_rows(np.cumsum(table, axis=1), rows, _checks.stream_key(rng), out)
    return out
