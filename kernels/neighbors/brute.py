"""Search by screening: shortlist every reference that could be a neighbour, then measure those.

Each query has one int32 row of `work`: its coded row, the k least values seen so far, and then
the shortlist as (value, index) pairs.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml.kernels import simd
from fastml.kernels.jit import helper, kernel, variant
from fastml.kernels.neighbors import ranking
from fastml.kernels.pairwise.screens import FAR, rival_score
from fastml.kernels.pairwise.tile import sweep
from fastml.kernels.simd import Vec

MAX_QUERIES = 240  # in one call
UNDECIDED = -1  # the count of a query that the screen could not narrow down

_STEP = simd.native_lanes(np.int32)
_LINE = 16  # words in a cache line
_NOTHING = -(2**31)  # a limit under every value
_shifted = simd.shuffle(range(_STEP - 1, 2 * _STEP - 1))


def work_width(coded_width: int, k: int, capacity: int) -> int:
    """The columns that `work` needs: an odd number of cache lines, so that rows share no sets."""
    return ((coded_width + k + 2 * capacity) // _LINE + 3 | 1) * _LINE


@helper
def _insert(work: np.ndarray, i: int, start: int, stop: int, value: int) -> None:
    """Put `value` into the sorted ``work[i, start:stop]`` and drop the greatest, unbranched."""
    before = simd.full(np.int32(_NOTHING), _STEP)
    for at in range(start, stop, _STEP):
        old = simd.load(work, (i, at), _STEP)
        simd.store(work, (i, at), simd.minimum(old, simd.maximum(_shifted(before, old), value)))
        before = old


@helper
def _prune(pairs: np.ndarray, count: int, limit: int) -> int:
    """Keep those of the first `count` (value, index) pairs that are within `limit`."""
    kept = 0
    for entry in range(count):
        value, index = pairs[2 * entry], pairs[2 * entry + 1]
        pairs[2 * kept], pairs[2 * kept + 1] = value, index
        kept += value <= limit
    return kept


@variant
class Shortlists(NamedTuple):
    """The reduction that lists every reference within a query's limit, and lowers the limit."""

    screen: Any
    starts: np.ndarray
    n_points: int
    k: int
    work: np.ndarray
    least_at: int
    pairs_at: int
    limits: np.ndarray
    counts: np.ndarray
    errors: np.ndarray

    def wants(self, i: int, values: Vec) -> bool:
        return simd.bits(values < simd.load(self.limits, i, 1)[0]) != 0

    def take(self, i: int, panel: int, values: Vec) -> None:
        row = np.uintp(i)
        pairs, count, limit = self.work[row, self.pairs_at :], self.counts[row], self.limits[row]
        if 2 * (count + simd.lanes(values)) > len(pairs):
            count = _prune(pairs, count, limit)
            if 3 * count > len(pairs):
                self.limits[row], self.counts[row] = _NOTHING, UNDECIDED
                return
        start = self.starts[np.uintp(panel)]
        passed = simd.bits((values < limit) & (simd.iota(values) < self.n_points - start))
        while passed:
            lane = simd.trailing_zeros(passed)
            passed &= passed - 1
            pairs[np.uintp(2 * count)], pairs[np.uintp(2 * count + 1)] = values[lane], start + lane
            count += 1
            _insert(self.work, i, self.least_at, self.least_at + self.k, values[lane])
        self.counts[row] = count
        kth, bias = self.work[row, np.uintp(self.least_at + self.k - 1)], self.work[row, 0]
        if self.k and kth < FAR:
            length = self.screen.lengths(simd.full(np.int32(kth + bias), 1))[0]
            rival = rival_score(self.screen, length, self.errors[row])
            self.limits[row] = min(limit, rival - bias + 1)


@kernel
def shortlist(
    screen: Any,
    starts: np.ndarray,
    n_points: int,
    queries: np.ndarray,
    k: int,
    radius: float,
    work: np.ndarray,
) -> int:
    """List the references that may be within `radius` and, unless `k` is 0, among the k nearest.

    Row i of `work` ends as a count followed by that many indices. Returns how many queries are
    `UNDECIDED`, because their list overflowed or they are out of the screen's range.
    """
    limits, counts = simd.scratch(MAX_QUERIES, np.int32), simd.scratch(MAX_QUERIES, np.int64)
    errors = simd.scratch(MAX_QUERIES, np.float64)
    least_at = (screen.panels.shape[1] + _LINE - 1) // _LINE * _LINE
    pairs_at = least_at + (k + _LINE - 1) // _LINE * _LINE
    for i in range(len(queries)):
        errors[i] = screen.encode(queries[i], work[i], True)
        limits[i], counts[i] = _NOTHING, UNDECIDED
        if errors[i] < np.inf:
            rival = rival_score(screen, radius * screen.scale, errors[i])
            limits[i], counts[i] = rival - work[i, 0] + 1, 0
        for at in range(least_at, pairs_at):
            work[i, at] = FAR
    lists = Shortlists(
        screen, starts, n_points, k, work, least_at, pairs_at, limits, counts, errors
    )
    sweep(screen, work, 0, len(starts), lists)
    n_undecided = 0
    for i in range(len(queries)):
        count = _prune(work[i, pairs_at:], counts[i], limits[i]) if counts[i] > 0 else counts[i]
        work[i, 0] = count
        for entry in range(count):
            work[i, 1 + entry] = work[i, pairs_at + 2 * entry + 1]
        n_undecided += count == UNDECIDED
    return n_undecided


@kernel
def measure(
    metric: Any,
    points: np.ndarray,
    queries: np.ndarray,
    lists: np.ndarray,
    radius: float,
    distances: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Rank the listed `points` for each query by exact distance; all of them if it has no list."""
    for i in range(len(queries)):
        listed = len(lists) > 0
        count = lists[i, 0] if listed else len(points)
        if listed:
            for entry in range(count):
                simd.prefetch(points, (lists[i, 1 + entry], 0))
        nearest, who, worst = distances[i], indices[i], radius
        ranking.start(nearest, who, radius)
        for entry in range(count):
            j = lists[i, 1 + entry] if listed else entry
            distance = metric.distance(queries[i], points[j])
            if distance <= worst:
                worst = ranking.offer(nearest, who, radius, distance, j)
        ranking.finish(nearest, who, radius)
