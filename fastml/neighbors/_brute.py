"""Dense search by screening. Each query takes the quickest screen that can narrow it down."""

import math
import threading
from typing import Any

import numpy as np

from fastml._checks import frozen
from fastml._parallel import map_chunks, spans, stop_if_cancelled, thread_count
from fastml._progress import Progress
from fastml._screens import build_screen, enclose, panel_starts
from fastml.kernels.neighbors import brute
from fastml.kernels.pairwise import metrics
from fastml.kernels.pairwise.tile import ROWS

_NO_LISTS = np.empty((0, 0), np.int32)
_MAX_SCREENED = 2048  # beyond this many neighbours, keeping them sorted outweighs the screen
_THREADED = 2e7  # products worth a second thread
_SLICE = 1e10  # products between looks at Ctrl-C
_SPARE = {"integer": 1024, "float": 16_384}  # shortlist places for ties and near ties


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))


def _shrunk(rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`rows` over `lengths`, and one more coordinate that is 0."""
    images = np.zeros((len(rows), rows.shape[1] + 1))
    np.divide(rows, lengths[:, None], out=images[:, :-1], where=lengths[:, None] > 0)
    return images


class BruteSearch:
    """Compares each query with all of `points`.

    Cosines and inner products are screened as Euclidean distances between images on the unit
    sphere (Bachrach and others, 2014): a query is scaled to length 1, and a reference is scaled
    to at most 1 and lifted onto the sphere along one more axis.
    """

    def __init__(self, points: np.ndarray, metric: Any, n_jobs: int | None) -> None:
        self._points, self._metric, self._n_jobs = points, metric, n_jobs
        self._on_sphere = isinstance(metric, metrics.Cosine | metrics.InnerProduct)
        self._longest = float(_lengths(points).max()) if self._on_sphere else math.nan
        images = self._reference_images()
        self._frame = enclose(images, n_jobs)
        self._starts = panel_starts(len(points), scatter=True)
        integers = metric.p == 2 and self._frame.suits_integers
        self._kinds = ("integer", "float") if integers else ("float",)
        self._screens = {self._kinds[0]: self._build(self._kinds[0], images)}
        self._lock = threading.Lock()

    def _reference_images(self) -> np.ndarray:
        if not self._on_sphere:
            return self._points
        lengths = _lengths(self._points)
        if isinstance(self._metric, metrics.Cosine):
            images = _shrunk(self._points, lengths)
            images[:, -1] = lengths == 0
        else:
            images = _shrunk(self._points, np.full(len(lengths), self._longest))
            images[:, -1] = np.sqrt(1 - (lengths / (self._longest or 1.0)) ** 2)
        return frozen(images)

    def _build(self, kind: str, images: np.ndarray) -> Any:
        p, n_features = self._metric.p, images.shape[1]
        own_norm = isinstance(self._metric, metrics.Manhattan | metrics.Chebyshev)
        norm = None if kind == "integer" else self._metric if own_norm else metrics.Euclidean()
        # Hoelder's inequality ties every other norm to the Euclidean.
        stretch = 1.0 if own_norm else n_features ** abs(0.5 - 1 / max(p, 1.0))
        slack = math.sqrt((n_features + 8) * 2.0**-48) if self._on_sphere else 0.0
        return build_screen(images, self._frame, self._starts, self._n_jobs, norm, stretch, slack)

    def _screen(self, kind: str) -> Any:
        if kind not in self._screens:
            with self._lock:
                if kind not in self._screens:
                    self._screens[kind] = self._build(kind, self._reference_images())
        return self._screens[kind]

    def _query_images(self, queries: np.ndarray, radius: float) -> tuple[np.ndarray, float]:
        """The queries on the sphere, and a distance there that `radius` does not exceed."""
        lengths = _lengths(queries)
        if isinstance(self._metric, metrics.Cosine):
            cosine = 1 - radius
        else:
            length = float(lengths.min() if radius > 0 else lengths.max())
            cosine = -radius / max(length * self._longest, 1e-300)
        return frozen(_shrunk(queries, lengths)), math.sqrt(2 - 2 * min(cosine, 1))

    def _screened(
        self, rung: int, queries: np.ndarray, radius: float, near: np.ndarray, who: np.ndarray
    ) -> None:
        """Search with screen number `rung`, and pass what it cannot decide to the next."""
        if rung == len(self._kinds):
            return self._unscreened(queries, radius, near, who)
        kind, k, n_points = self._kinds[rung], near.shape[1], len(self._points)
        screen = self._screen(kind)
        images, reach = (
            self._query_images(queries, radius) if self._on_sphere else (queries, radius)
        )
        capacity = 3 * k + _SPARE[kind if radius == math.inf else "float"]
        k = k if radius == math.inf else 0
        width = brute.work_width(screen.panels.shape[1], k, capacity)
        work = np.empty((len(queries), width), np.int32)
        n_undecided = brute.shortlist(screen, self._starts, n_points, images, k, reach, work)
        brute.measure(self._metric, self._points, queries, work, radius, near, who)
        if n_undecided:
            left = work[:, 0] == brute.UNDECIDED
            results = near[left], who[left]
            self._screened(rung + 1, frozen(queries[left]), radius, *results)
            near[left], who[left] = results

    def _unscreened(
        self, queries: np.ndarray, radius: float, near: np.ndarray, who: np.ndarray
    ) -> None:
        for start, stop in spans(len(queries), max(1, 2**25 // self._points.size)):
            stop_if_cancelled()
            rows = slice(start, stop)
            brute.measure(
                self._metric, self._points, queries[rows], _NO_LISTS, radius, near[rows], who[rows]
            )

    def search(
        self,
        queries: Any,
        radius: float,
        near: np.ndarray,
        who: np.ndarray,
        n_jobs: int | None,
        progress: bool,
    ) -> None:
        """Fill `near` and `who` with distances and indices, as `kernels.neighbors.ranking` says."""
        (n_queries, k), (n_points, n_features) = near.shape, self._points.shape
        useful = (
            4 * k <= n_points and (k <= _MAX_SCREENED or radius < math.inf) and self._metric.p >= 1
        )
        rung = 0 if useful else len(self._kinds)
        cost = n_points * (n_features + 8) + 10_000 * k
        dense = type(queries) is np.ndarray
        if dense and n_queries <= brute.MAX_QUERIES and n_queries * cost < _THREADED:
            return self._screened(rung, queries, radius, near, who)

        def run(span: tuple[int, int]) -> None:
            rows = slice(*span)
            block = queries[rows] if dense else frozen(queries[rows].toarray(order="C"))
            self._screened(rung, block, radius, near[rows], who[rows])
            bar.advance(len(block))

        threads = thread_count(n_jobs)
        most = min(brute.MAX_QUERIES, max(4 * ROWS, int(_SLICE / cost)))
        size = math.ceil(n_queries / (math.ceil(n_queries / most / threads) * threads))
        size = math.ceil(size / ROWS) * ROWS if size > 3 else size
        with Progress("neighbours", n_queries, progress, "query") as bar:
            map_chunks(run, spans(n_queries, size), n_jobs)
