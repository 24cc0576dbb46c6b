"""Search among sparse rows.

An inverted index gives the *overlap* of a query with every reference at the cost of the entries
they share. With the rows' sizes, that gives the distance but for cancellation; a reference is
measured exactly unless it is too far even allowing for that.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.jit import helper, kernel
from fastml.kernels.neighbors import ranking
from fastml.kernels.pairwise.metrics import SparseRow

SQUARES, MAGNITUDES, COSINES, PRODUCTS, NO_BOUND = range(5)


class Compressed(NamedTuple):
    """A CSR matrix with sorted, distinct columns in each row."""

    offsets: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    n_features: int


@helper
def _row(matrix: Compressed, i: int) -> SparseRow:
    start, stop = matrix.offsets[i], matrix.offsets[i + 1]
    return SparseRow(matrix.columns[start:stop], matrix.values[start:stop], matrix.n_features)


@helper
def _size(bound: int, values: np.ndarray) -> float:
    total = 0.0
    for value in values:
        total += abs(value) if bound == MAGNITUDES else value * value
    return math.sqrt(total) if bound in (COSINES, PRODUCTS) else total


@kernel
def row_sizes(bound: int, matrix: Compressed, sizes: np.ndarray) -> None:
    """The norm of each row, or its square, as `bound` needs it."""
    for i in range(len(sizes)):
        sizes[i] = _size(bound, _row(matrix, i).values)


@helper
def _may_be_within(
    bound: int, distance: float, a: float, b: float, overlap: float, rounding: float
) -> bool:
    """Whether rows of sizes `a` and `b` with this `overlap` may be no farther than `distance`."""
    if bound in (SQUARES, MAGNITUDES):
        power = distance * distance if bound == SQUARES else distance
        return (a + b) * (1.0 - rounding) - 2.0 * overlap <= power
    if bound == COSINES:
        return not overlap < (1.0 - distance - rounding) * a * b
    return bound == NO_BOUND or -overlap - rounding * a * b <= distance


@kernel
def search(
    metric: Any,
    bound: int,
    points: Compressed,
    inverted: Compressed,
    sizes: np.ndarray,
    queries: Compressed,
    first: int,
    radius: float,
    overlaps: np.ndarray,
    distances: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Rank the nearest `points` within `radius` for the queries from `first` on.

    `inverted` is the transpose of `points`; `overlaps` is scratch, a zero for each point.
    """
    rounding = (min(points.n_features, len(points.values) + len(queries.values)) + 32) * 2.0**-50
    for i in range(len(distances)):
        query = _row(queries, first + i)
        for entry in range(0 if bound == NO_BOUND else len(query.columns)):
            x, sharing = query.values[entry], _row(inverted, query.columns[entry])
            for t in range(len(sharing.columns)):
                y = sharing.values[t]
                shared = 0.5 * (abs(x) + abs(y) - abs(x - y)) if bound == MAGNITUDES else x * y
                overlaps[np.uintp(sharing.columns[t])] += shared
        size = _size(bound, query.values)
        nearest, who, worst = distances[i], indices[i], radius
        ranking.start(nearest, who, radius)
        for j in range(len(sizes)):
            if _may_be_within(bound, worst, size, sizes[j], overlaps[j], rounding):
                worst = ranking.offer(
                    nearest, who, radius, metric.distance(query, _row(points, j)), j
                )
            overlaps[j] = 0.0
        ranking.finish(nearest, who, radius)
