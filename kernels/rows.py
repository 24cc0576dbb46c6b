"""The rows of a dense or sparse matrix, as every linear learner sees them.

`DenseRows` and `SparseRows` have the same methods. With x the row `i`:

    dot(i, w)                     x . w, for a vector w
    add(i, scale, w)              w += scale * x
    combine(i, W, k, width, v)    v = x W[:, k : k + width], for W of (features, outputs)
    add_outer(i, v, width, W, k)  W[:, k : k + width] += outer(x, v)
    span(i), entry(i, p)          the positions p of the stored entries, and each (feature, value)
    prefetch(order, t)            fetch a row that comes a little after order[t]

Arithmetic is in the type of the weights. A sparse row may be unsorted and may repeat a feature.
Learners with several outputs keep their weights in a `ByOutput` or a `ByFeature`.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml.kernels import simd
from fastml.kernels.jit import by_type, helper, kernel, variant

_LINE = 64  # bytes in a cache line
_AHEAD = 6  # rows between a prefetch and its use
_LINES = 16  # of a long row to prefetch; the CPU follows on by itself
_ONE = np.uint64(1)  # unsigned positions spare Numba the test for a negative index


@helper
def _load_as(values: np.ndarray, index: Any, w: np.ndarray) -> simd.Vec:
    """One register of the type of `w`."""
    return simd.convert(simd.load(values, index, simd.lanes(w)), w.dtype)


@helper
def _per_line(values: np.ndarray) -> int:
    return simd.lanes(values) * (_LINE // simd.REGISTER_BYTES)


@by_type
def _register(W: Any, width: Any) -> Any:
    """A zero vector of one register, or of `width` if that is less."""
    lanes = min(width.count, 8 * simd.REGISTER_BYTES // W.dtype.bitwidth)
    return lambda W, width: simd.full(W.dtype.type(0), lanes)


# LLVM takes a vector apart across a loop unless its lanes are a power of two. So these two keep a
# tile in a small array that is used a register at a time, and the array ends up in registers.


@helper
def _combine(rows: Any, i: int, W: np.ndarray, k: int, width: simd.Width, v: np.ndarray) -> None:
    zero, sums = _register(W, width), simd.scratch(width, W.dtype)
    for r in range(0, len(width), simd.lanes(zero)):
        simd.store(sums, r, zero)
    start, stop = rows.span(i)
    for p in range(start, stop):
        j, value = rows.entry(i, p)
        for r in range(0, len(width), simd.lanes(zero)):
            weights = simd.load(W, (j, k + r), zero)
            simd.store(sums, r, simd.fma(value, weights, simd.load(sums, r, zero)))
    for r in range(0, len(width), simd.lanes(zero)):
        simd.store(v, r, simd.load(sums, r, zero))


@helper
def _add_outer(rows: Any, i: int, v: np.ndarray, width: simd.Width, W: np.ndarray, k: int) -> None:
    like, held = _register(W, width), simd.scratch(width, W.dtype)
    for r in range(0, len(width), simd.lanes(like)):
        simd.store(held, r, simd.load(v, r, like))
    start, stop = rows.span(i)
    for p in range(start, stop):
        j, value = rows.entry(i, p)
        for r in range(0, len(width), simd.lanes(like)):
            weights = simd.load(W, (j, k + r), like)
            simd.store(W, (j, k + r), simd.fma(value, simd.load(held, r, like), weights))


@variant
class DenseRows(NamedTuple):
    values: np.ndarray  # (rows, features)

    def span(self, i: int) -> tuple[Any, Any]:
        return np.uint64(0), np.uint64(self.values.shape[1])

    def entry(self, i: int, p: Any) -> tuple[Any, Any]:
        return p, self.values[np.uint64(i), p]

    def dot(self, i: int, w: np.ndarray) -> Any:
        x, n, lanes = self.values, self.values.shape[1], simd.lanes(w)
        a = b = c = d = zero = simd.full(w.dtype.type(0))
        j = 0
        while j + 4 * lanes <= n:
            a = simd.fma(_load_as(x, (i, j), w), simd.load(w, j), a)
            b = simd.fma(_load_as(x, (i, j + lanes), w), simd.load(w, j + lanes), b)
            c = simd.fma(_load_as(x, (i, j + 2 * lanes), w), simd.load(w, j + 2 * lanes), c)
            d = simd.fma(_load_as(x, (i, j + 3 * lanes), w), simd.load(w, j + 3 * lanes), d)
            j += 4 * lanes
        while j + lanes <= n:
            a = simd.fma(_load_as(x, (i, j), w), simd.load(w, j), a)
            j += lanes
        if j < n:
            rest = simd.load_first(x, (i, j), n - j, simd.convert(zero, x.dtype))
            b = simd.fma(simd.convert(rest, w.dtype), simd.load_first(w, j, n - j, zero), b)
        return simd.total((a + b) + (c + d))

    def add(self, i: int, scale: float, w: np.ndarray) -> None:
        x, n, lanes = self.values, self.values.shape[1], simd.lanes(w)
        whole, factor = n - n % lanes, w.dtype.type(scale)
        for j in range(0, whole, lanes):
            simd.store(w, j, simd.fma(factor, _load_as(x, (i, j), w), simd.load(w, j)))
        for j in range(whole, n):
            w[j] += factor * x[i, j]

    def combine(self, i: int, W: np.ndarray, k: int, width: simd.Width, v: np.ndarray) -> None:
        _combine(self, i, W, k, width, v)

    def add_outer(self, i: int, v: np.ndarray, width: simd.Width, W: np.ndarray, k: int) -> None:
        _add_outer(self, i, v, width, W, k)

    def prefetch(self, order: np.ndarray, t: int) -> None:
        if t + _AHEAD < len(order):
            n, step = self.values.shape[1], _per_line(self.values)
            start = order[np.uint64(t + _AHEAD)] * n
            for j in range(0, min(n, _LINES * step) + step - 1, step):
                simd.prefetch(self.values, start + j)


@variant
class SparseRows(NamedTuple):
    values: np.ndarray
    features: np.ndarray  # uint32
    starts: np.ndarray  # uint64, one more than there are rows

    def span(self, i: int) -> tuple[Any, Any]:
        return self.starts[np.uint64(i)], self.starts[np.uint64(i) + _ONE]

    def entry(self, i: int, p: Any) -> tuple[Any, Any]:
        return self.features[p], self.values[p]

    def dot(self, i: int, w: np.ndarray) -> Any:
        p, stop = self.span(i)
        even = odd = w.dtype.type(0)
        while p + _ONE < stop:
            even += self.values[p] * w[self.features[p]]
            odd += self.values[p + _ONE] * w[self.features[p + _ONE]]
            p += _ONE + _ONE
        if p < stop:
            even += self.values[p] * w[self.features[p]]
        return even + odd

    def add(self, i: int, scale: float, w: np.ndarray) -> None:
        start, stop = self.span(i)
        factor = w.dtype.type(scale)
        for p in range(start, stop):
            w[self.features[p]] += factor * self.values[p]

    def combine(self, i: int, W: np.ndarray, k: int, width: simd.Width, v: np.ndarray) -> None:
        _combine(self, i, W, k, width, v)

    def add_outer(self, i: int, v: np.ndarray, width: simd.Width, W: np.ndarray, k: int) -> None:
        _add_outer(self, i, v, width, W, k)

    def prefetch(self, order: np.ndarray, t: int) -> None:
        if t + 2 * _AHEAD < len(order):
            simd.prefetch(self.starts, order[np.uint64(t + 2 * _AHEAD)])
            start = np.int64(self.starts[np.uint64(order[np.uint64(t + _AHEAD)])])
            # A fixed count has no branch to mispredict, and covers a short row.
            for line in range(3):
                simd.prefetch(self.values, start + line * _per_line(self.values))
            for line in range(2):
                simd.prefetch(self.features, start + line * _per_line(self.features))


Rows = DenseRows | SparseRows


@variant
class ByOutput(NamedTuple):
    """Weights as (outputs, features): a dot product for each output. Best for long dense rows."""

    values: np.ndarray

    def score(self, rows: Rows, i: int, tile: int) -> simd.Vec:
        """The scores of row `i` for one tile of outputs. Here a tile is a single output."""
        return simd.full(rows.dot(i, self.values[tile]), 1)

    def add(self, rows: Rows, i: int, scale: float, k: int) -> None:
        """Add `scale` times row `i` to the weights of output `k`."""
        rows.add(i, scale, self.values[k])


@variant
class ByFeature(NamedTuple):
    """Weights as (features, outputs padded to a multiple of `width`), scored a tile at a time."""

    values: np.ndarray
    width: simd.Width

    def score(self, rows: Rows, i: int, tile: int) -> simd.Vec:
        scores = simd.scratch(self.width, self.values.dtype)
        rows.combine(i, self.values, tile * len(self.width), self.width, scores)
        return simd.load(scores, 0, self.width)

    def add(self, rows: Rows, i: int, scale: float, k: int) -> None:
        start, stop = rows.span(i)
        for p in range(start, stop):
            j, value = rows.entry(i, p)
            self.values[j, np.uint64(k)] += scale * value


@kernel
def squared_norms(rows: Rows, zeros: np.ndarray, out: np.ndarray) -> None:
    """|x|^2 for each row. Adding the row into `zeros` first merges any repeated feature."""
    for i in range(len(out)):
        rows.add(i, 1.0, zeros)
        out[i] = rows.dot(i, zeros)
        start, stop = rows.span(i)
        for p in range(start, stop):
            zeros[rows.entry(i, p)[0]] = 0.0
