import numpy as np
import pytest

from fastml.kernels import simd
from fastml.kernels.jit import kernel


@kernel
def operators(a, b, out, width):
    x, y = simd.load(a, 0, width), simd.load(b, 0, width)
    simd.store(out, (0, 0), (x + y) * 2 - x / y)
    simd.store(out, (1, 0), simd.fma(x, 3.0, -y))
    simd.store(out, (2, 0), simd.maximum(x, y) + simd.minimum(x, 0.0))
    simd.store(out, (3, 0), simd.where((x < y) & ~(x < 0), x, simd.full(7, x)))
    simd.store(out, (4, 0), simd.sqrt(simd.absolute(x)) + simd.iota(x))
    simd.store(out, (5, 0), simd.with_lane(x, 1, y[0]))
    return simd.total(x), simd.largest(x), simd.smallest(x), simd.bits(x > y), simd.lanes(x)


@pytest.mark.parametrize(("dtype", "n"), [(np.float64, 2), (np.float64, 12), (np.float32, 32)])
def test_operators_agree_with_numpy(dtype, n):
    a, b = np.random.default_rng(n).normal(size=(2, n)).astype(dtype)
    out = np.empty((6, n), dtype)
    total, largest, smallest, bits, lanes = operators(a, b, out, simd.width(n))
    expected = [
        (a + b) * 2 - a / b,
        a * 3 - b,
        np.maximum(a, b) + np.minimum(a, 0),
        np.where((a < b) & (a >= 0), a, 7),
        np.sqrt(np.abs(a)) + np.arange(n),
        np.r_[a[0], b[0], a[2:]],
    ]
    np.testing.assert_allclose(out, expected, rtol=100 * np.finfo(dtype).eps)
    assert total == pytest.approx(a.sum(), rel=1e-5)
    assert (largest, smallest, lanes) == (a.max(), a.min(), n)
    assert bits == sum(1 << int(i) for i in np.flatnonzero(a > b))


interleave = simd.shuffle([0, 4, 1, 5])


@kernel
def moves(values, indices, out, count):
    simd.prefetch(values, 10**9)
    simd.store(out, (0, 0), simd.load_first(values, 1, count, simd.full(-1.0, 4)))
    simd.store_first(out, (1, 0), count, simd.load(values, 0, 4))
    simd.store(out, (2, 0), simd.gather(values, simd.load(indices, 0, 4)))
    spare = simd.scratch(4, np.float64)
    simd.store(spare, 0, simd.convert(simd.load(indices, 0, 4) >> 1, out.dtype))
    simd.store(out, (3, 0), interleave(simd.load(spare, 0, 4), simd.load(values, 0, 4)))
    return simd.trailing_zeros(40), simd.lanes(simd.load(values, 0)), simd.lanes(values)


@pytest.mark.parametrize("count", [0, 3, 9])
def test_partial_and_scattered_moves(count):
    values, out = np.arange(10.0, 20.0), np.zeros((4, 4))
    lanes = simd.native_lanes(np.float64)
    assert moves(values, np.array([9, 2, 0, 2], np.int32), out, count) == (3, lanes, lanes)
    used = np.arange(4) < count
    assert out[0].tolist() == np.where(used, values[1:5], -1).tolist()
    assert out[1].tolist() == np.where(used, values[:4], 0).tolist()
    assert out[2:].tolist() == [[19, 12, 10, 12], [4, 10, 1, 11]]


@kernel
def exp_of(x, out):
    for i in range(0, len(x), 4):
        simd.store(out, i, simd.exp(simd.load(x, i, 4)))


@kernel
def log_of(x, out):
    for i in range(0, len(x), 4):
        simd.store(out, i, simd.log(simd.load(x, i, 4)))


@pytest.mark.parametrize(("dtype", "limit"), [(np.float64, 708), (np.float32, 87)])
def test_exp_is_accurate_and_exact_at_the_ends(dtype, limit):
    x = np.random.default_rng(0).uniform(-limit, limit, 100_000).astype(dtype)
    out = np.empty_like(x)
    exp_of(x, out)
    np.testing.assert_allclose(out, np.exp(x.astype(float)), rtol=3 * np.finfo(dtype).eps)
    exp_of(np.array([0, -np.inf, -1e30, 1e30, np.inf, np.nan, 0, 0], dtype), out)
    np.testing.assert_array_equal(out[:6], [1, 0, 0, np.inf, np.inf, np.nan])


def test_log_is_accurate_and_exact_at_the_ends():
    rng = np.random.default_rng(0)
    x = np.r_[np.exp(rng.uniform(-744, 709, 50_000)), rng.uniform(0.5, 2, 50_000)]
    out = np.empty_like(x)
    log_of(x, out)
    np.testing.assert_allclose(out, np.log(x), rtol=3 * np.finfo(float).eps)
    log_of(np.array([0.0, 1.0, 0.0, 1.0]), out)
    assert out[:2].tolist() == [-np.inf, 0]


def test_large_arrays_start_on_a_cache_line():
    for rows in range(100, 110):
        array = simd.aligned((rows, 8), np.float32, fill=3)
        assert array.ctypes.data % 64 == 0
        assert array.shape == (rows, 8) and (array == 3).all()
