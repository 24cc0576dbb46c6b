"""One binary kernel SVM: rounds of decomposition, with a bounded cache and shrinking."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse as sp

from fastml._parallel import map_chunks, spans
from fastml._training import LIMIT, Step
from fastml.kernels.simd import aligned, padded
from fastml.kernels.svm import smo
from fastml.kernels.svm.smo import BETA, GRADIENT, HIGH, LOW, Places
from fastml.svm._spaces import COLUMNS, Space

_WORKING = 256
_BATCH = 64
_THREADED = 1e7  # products worth a second thread


class Settings(NamedTuple):
    tol: float
    max_steps: int
    cache_bytes: float
    shrinking: bool
    n_jobs: int | None


def _places(size: int, n_variables: int) -> Places:
    return Places(np.full(size, -1), np.zeros(size, np.int64), np.full(n_variables, -1))


class _Active:
    """The variables that are being optimised, which are the `chosen` points of `space`."""

    def __init__(
        self, space: Space, chosen: np.ndarray, values: np.ndarray, settings: Settings
    ) -> None:
        self._size = n = len(chosen)
        self._fill, self._cost, self._settings = space.filler(chosen), space.cost, settings
        width = padded(n, COLUMNS)
        self._variables = aligned((4, width), fill=0.0)
        self.values = self._variables[:, :n]
        self.values[:] = values
        n_cached = min(n, max(16, int(settings.cache_bytes / (width * space.dtype.itemsize))))
        size = min(_WORKING, n_cached)
        self._cache = aligned((n_cached, width + 16), space.dtype)
        self._cache[:, n:] = 0
        self._working, self._cached = _places(size, n), _places(n_cached, n)
        self._hands, self._round = np.full(2, -1), 0
        # A working set that can hold every variable takes them at once and is solved to the end.
        batch, self._slack = (smo.MAX_BATCH, 0.0) if size == n else (min(_BATCH, size), 0.1)
        self._entering, self._missing = np.empty((2, batch), np.int64)
        self._local = aligned((5, padded(size, smo.LANES)), fill=0.0)
        self._gram = aligned((size, padded(size, smo.LANES) + 8), fill=0.0)
        self._slots, self._changes = np.empty(size, np.int64), np.empty(size)
        self.n_applied = 0

    def _by_columns(self, work: Callable[[int, int], None], cost: float) -> None:
        n_chunks = min(2 * int(cost * self._size / _THREADED), self._size // 2048 * 2)
        if n_chunks < 2 or self._settings.n_jobs == 1:
            return work(0, self._size)
        chunks = spans(self._size, padded(-(-self._size // n_chunks), COLUMNS))
        map_chunks(lambda span: work(*span), chunks, self._settings.n_jobs)

    def improve(self, max_steps: int) -> tuple[float, int]:
        """Take a round. Returns the violation before it and its steps, 0 if none is needed."""
        self._round += 1
        variables, tol, slot_of = self._variables, self._settings.tol, self._cached.place_of
        violation, n_entering, n_missing = smo.select(
            variables, self._working, self._cached, self._hands, self._round, tol,
            self._entering, self._missing,
        )  # fmt: skip
        if not violation > tol or not max_steps:
            return violation, 0
        if n_missing:
            rows = self._missing[:n_missing]
            self._by_columns(
                lambda first, stop: self._fill(rows, first, stop, slot_of[rows], self._cache),
                n_missing * self._cost,
            )
        n_steps, n_changed = smo.improve(
            variables, self._working, slot_of, self._cache, self._entering[:n_entering],
            self._local, self._gram, max(0.9 * tol, self._slack * violation),
            min(max_steps, 20_000), self._slots, self._changes,
        )  # fmt: skip
        changes = self._slots[:n_changed], self._changes[:n_changed]
        self._by_columns(
            lambda *span: smo.propagate(variables, self._cache, *changes, *span), 16 * n_changed
        )
        self.n_applied += n_changed
        return violation, n_steps


def _in_play(values: np.ndarray) -> np.ndarray:
    """Which variables are free or part of a violating pair; the others are likely to stay put."""
    top, bottom, _, _ = smo.assess(np.ascontiguousarray(values))
    beta, gradient = values[BETA], values[GRADIENT]
    rising = (beta < values[HIGH]) & (gradient >= bottom)
    return rising | ((beta > values[LOW]) & (gradient <= top))


class Dual:
    """The problem on the `chosen` rows of `X`, which are points of `space`.

    `bounds` is the cost of each point times its label, +1 or -1. `start` is made feasible. Once
    `rounds` has stopped, `intercept` and `duality_gap` go with `beta`.
    """

    def __init__(
        self,
        space: Space,
        X: Any,
        chosen: np.ndarray,
        bounds: np.ndarray,
        start: np.ndarray,
        settings: Settings,
    ) -> None:
        self._space, self._X, self._chosen, self._settings = space, X, chosen, settings
        low, high = np.minimum(bounds, 0), np.maximum(bounds, 0)
        self._values = np.array((start, np.sign(bounds), low, high))
        self.beta, self.n_steps = self._values[BETA], 0
        smo.make_feasible(self._values)
        if self.beta.any():
            self._catch_up(np.arange(len(chosen)), self.beta)

    def _catch_up(self, stale: np.ndarray, changes: np.ndarray) -> None:
        """Bring the `stale` gradients up to date with `changes` in beta."""
        moved = np.flatnonzero(changes)
        if len(stale) and len(moved):
            terms, queries = sp.csr_array(changes[moved, None]), self._X[self._chosen[stale]]
            sums = self._space.subset(self._chosen[moved]).expand(
                terms, queries, self._settings.n_jobs
            )
            self._values[GRADIENT, stale] -= sums[:, 0]

    def _should_shrink(self, active: _Active) -> bool:
        """Whether starting afresh on fewer variables would repay computing their rows again."""
        if not self._settings.shrinking or active.n_applied < 30 * self._space.cost + 2000:
            return False
        active.n_applied = 0
        return _in_play(active.values).mean() < 0.5

    def rounds(self) -> Iterator[Step]:
        """Optimise the variables in play, then check them all, until none violates by `tol`."""
        tol, max_steps = self._settings.tol, self._settings.max_steps
        playing = np.ones(len(self.beta), bool)
        while True:
            active = _Active(
                self._space, self._chosen[playing], self._values[:, playing], self._settings
            )
            while True:
                violation, n_steps = active.improve(max_steps - self.n_steps)
                self.n_steps += n_steps
                if not n_steps:
                    break
                yield Step({"violation": violation})
                if self._should_shrink(active):
                    break
            before = self.beta.copy()
            self._values[:, playing] = active.values
            del active  # so that two caches never exist at once
            self._catch_up(np.flatnonzero(~playing), self.beta - before)
            top, bottom, self.intercept, self.duality_gap = smo.assess(self._values)
            stop = "converged" if top - bottom <= tol else None
            stuck = self.n_steps == max_steps or np.isnan(top - bottom)
            yield Step({"violation": max(top - bottom, 0.0)}, stop or (LIMIT if stuck else None))
            playing = _in_play(self._values)
