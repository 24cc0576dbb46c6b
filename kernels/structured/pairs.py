"""Features that have weights for only some labels.

Most features of text are rare and were seen with a label or two. A padded row for each would be
nearly all waste, so each of their occurrences is spelled out as terms, one for each weight.
"""

from typing import NamedTuple

import numpy as np

from fastml.kernels.jit import kernel
from fastml.kernels.rows import Rows, SparseRows


class Terms(NamedTuple):
    """Term e adds ``values[e] * weights[pairs[e]]`` to one score of one token."""

    starts: np.ndarray  # each token's first term
    cells: np.ndarray  # token * n_padded + label, modulo 2^32; a block is far smaller than that
    pairs: np.ndarray
    values: np.ndarray


@kernel
def add_moments(rows: Rows, n_rows: int, counts: np.ndarray, squares: np.ndarray) -> None:
    """Count the nonzero entries of each feature, and add up their squares."""
    for t in range(n_rows):
        start, stop = rows.span(t)
        for p in range(start, stop):
            j, value = rows.entry(t, p)
            counts[j] += value != 0
            squares[j] += np.float64(value) ** 2


@kernel
def split_features(
    rows: SparseRows,
    table_rows: np.ndarray,
    first_pairs: np.ndarray,
    labels: np.ndarray,
    n_padded: int,
    common: SparseRows,
    terms: Terms,
) -> None:
    """Share out the nonzero entries of `rows` between `common` and `terms`.

    Feature j becomes feature ``table_rows[j]`` of `common` unless that is negative, and gives a
    term for each of the pairs from ``first_pairs[j]`` to ``first_pairs[j + 1]``.
    """
    n_common = n_terms = 0
    for t in range(len(rows.starts) - 1):
        start, stop = rows.span(t)
        for p in range(start, stop):
            j, value = rows.entry(t, p)
            if value == 0:
                continue
            if table_rows[j] >= 0:
                common.features[n_common], common.values[n_common] = table_rows[j], value
                n_common += 1
                continue
            for pair in range(first_pairs[j], first_pairs[j + 1]):
                terms.cells[n_terms] = t * n_padded + labels[pair]
                terms.pairs[n_terms], terms.values[n_terms] = pair, value
                n_terms += 1
        common.starts[t + 1], terms.starts[t + 1] = n_common, n_terms


@kernel
def score_terms(terms: Terms, start: int, weights: np.ndarray, out: np.ndarray) -> None:
    """Add the terms of the tokens from `start` to their scores `out`."""
    origin, scores = start * out.shape[1], out.flat
    for e in range(terms.starts[start], terms.starts[start + len(out)]):
        scores[np.uint32(terms.cells[e] - origin)] += terms.values[e] * weights[terms.pairs[e]]


@kernel
def expect_terms(terms: Terms, start: int, marginals: np.ndarray, out: np.ndarray) -> None:
    """Set ``out[e]`` to the expected value of each term e of the tokens from `start`."""
    origin, chances = start * marginals.shape[1], marginals.flat
    for e in range(terms.starts[start], terms.starts[start + len(marginals)]):
        out[e] = terms.values[e] * chances[np.uint32(terms.cells[e] - origin)]


@kernel
def sum_terms(terms: Terms, expected: np.ndarray, out: np.ndarray) -> None:
    """Add each term's `expected` value to its pair's entry of `out`."""
    for e in range(len(expected)):
        out[terms.pairs[e]] += expected[e]
