"""An exact index over a growing set of points, whichever search serves it."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse as sp

from fastml import _checks
from fastml._parallel import spans
from fastml._progress import Progress
from fastml.kernels.neighbors.ranking import NOBODY
from fastml.neighbors._brute import BruteSearch
from fastml.neighbors._sparse import SparseSearch
from fastml.neighbors._tree import TreeSearch, tree_applies, tree_pays

_RESULTS = 2**22  # held at a time by a radius query, beyond those that it returns


class Recipe(NamedTuple):
    """How to build a search."""

    metric: Any
    algorithm: str
    leaf_size: int
    n_jobs: int | None


class Matches(NamedTuple):
    """Query i has the neighbours from ``offsets[i]`` to ``offsets[i + 1]``."""

    distances: np.ndarray
    indices: np.ndarray
    offsets: np.ndarray


def _stacked(blocks: list[Any]) -> Any:
    """The rows of `blocks`, dense only if they all are."""
    if len(blocks) == 1:
        return blocks[0]
    if any(map(sp.issparse, blocks)):
        return sp.vstack([sp.csr_array(block) for block in blocks], format="csr")
    return _checks.frozen(np.concatenate(blocks))


class _Part:
    """Some consecutive points and their search, which is rebuilt for the CPU that unpickles it."""

    def __init__(self, points: Any, recipe: Recipe) -> None:
        metric, algorithm, leaf_size, n_jobs = self._recipe = recipe
        self.size = points.shape[0]
        _checks.integer("the number of points", self.size, 1, 2**31 - 2**8)
        self.points = points = points if sp.issparse(points) else _checks.frozen(points)
        wanted = tree_pays(*points.shape) if algorithm == "auto" else algorithm != "brute"
        self.searcher: Any
        if sp.issparse(points):
            self.searcher = SparseSearch(points, metric)
        elif wanted and tree_applies(metric, points.shape[1]):
            self.searcher = TreeSearch(points, metric, leaf_size, n_jobs)
        else:
            self.searcher = BruteSearch(points, metric, n_jobs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Part, (self.points, self._recipe)

    def search(
        self, queries: Any, k: int, radius: float, n_jobs: int | None, progress: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        shape = queries.shape[0], k
        near, who = np.empty(shape), np.empty(shape, np.int64)
        self.searcher.search(queries, radius, near, who, n_jobs, progress)
        return near, who


class Index:
    """Points in parts, each over twice the size of the next (Bentley and Saxe, 1980).

    Adding points rebuilds only the small parts, so a point is rebuilt O(log n) times. An index
    never changes: adding makes a new one.
    """

    def __init__(self, points: Any, recipe: Recipe, earlier: tuple[_Part, ...] = ()) -> None:
        parts, blocks = list(earlier), [points]
        while parts and parts[-1].size <= 2 * sum(block.shape[0] for block in blocks):
            blocks.insert(0, parts.pop().points)
        self.recipe = recipe
        self._parts = (*parts, _Part(_stacked(blocks), recipe))
        self.size = sum(part.size for part in self._parts)

    def including(self, points: Any) -> "Index":
        """An index of these points followed by `points`."""
        return Index(points, self.recipe, self._parts)

    def points(self) -> Any:
        """All the points, in order."""
        return _stacked([part.points for part in self._parts])

    def nearest(
        self, queries: Any, k: int, n_jobs: int | None, progress: bool, radius: float = math.inf
    ) -> tuple[np.ndarray, np.ndarray]:
        """The distances and indices of the `k` nearest; `NOBODY` stands in beyond `radius`."""
        if len(self._parts) == 1:
            return self._parts[0].search(queries, k, radius, n_jobs, progress)
        distances, indices, first = [], [], 0
        for part in self._parts:
            near, who = part.search(queries, min(k, part.size), radius, n_jobs, progress)
            who[who != NOBODY] += first
            first += part.size
            distances.append(near)
            indices.append(who)
        near, who = np.hstack(distances), np.hstack(indices)
        best = functools.partial(np.take_along_axis, indices=np.lexsort((who, near))[:, :k], axis=1)
        return best(near), best(who)

    def within(self, queries: Any, radius: float, n_jobs: int | None, progress: bool) -> Matches:
        """Every point within `radius` of each query, nearest first.

        This asks for a few more neighbours than recent queries had, and again for more where all
        of those were inside the radius.
        """
        n_queries = queries.shape[0]
        counts = np.zeros(n_queries, np.int64)
        found: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        start, k, total = 0, 16, 0
        with Progress("neighbours", n_queries, progress, "query") as bar:
            while start < n_queries:
                stop = min(n_queries, start + max(64, min(8 * start, _RESULTS // k)))
                left = np.arange(start, stop)
                while len(left):
                    k = min(k, self.size)
                    for span in spans(len(left), max(1, _RESULTS // k)):
                        asked = left[slice(*span)]
                        block = queries[asked]
                        block = block if sp.issparse(block) else _checks.frozen(block)
                        near, who = self.nearest(block, k, n_jobs, False, radius)
                        inside = who != NOBODY
                        counts[asked] = inside.sum(axis=1)
                        done = ~inside[:, -1] | (k == self.size)
                        inside &= done[:, None]
                        found.append((asked[done], near[inside], who[inside]))
                        total += len(found[-1][1])
                        _checks.fits_in_memory("the neighbours within this radius", 40 * total)
                    left, k = left[(counts[left] == k) & (k < self.size)], 4 * k
                k = int(1.25 * np.quantile(counts[start:stop], 0.9)) + 4
                bar.advance(stop - start)
                start = stop
        offsets = np.concatenate(([0], np.cumsum(counts)))
        matches = Matches(np.empty(total), np.empty(total, np.int64), offsets)
        for asked, near, who in found:
            shifts = offsets[asked + 1] - np.cumsum(counts[asked])
            places = np.repeat(shifts, counts[asked]) + np.arange(len(near))
            matches.distances[places], matches.indices[places] = near, who
        return matches
