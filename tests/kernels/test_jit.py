from typing import NamedTuple

import numpy as np
import pytest

from fastml.kernels.jit import helper, kernel, variant


@variant
class Square(NamedTuple):
    side: float

    def area(self):
        return self.side**2

    def write(self, out, index):
        out[index] = self.area()


@variant
class Stack(NamedTuple):
    layer: Square
    counts: np.ndarray

    def area(self):
        return self.layer.area() * self.counts[0]

    def write(self, out, index):
        out[index] = -self.area()


@kernel
def measure(shape, out):
    shape.write(out, 1)
    return shape.area()


def test_each_variant_runs_its_own_methods():
    out = np.zeros(2)
    assert measure(Square(3.0), out) == out[1] == 9
    assert measure(Stack(Square(3.0), np.array([2])), out) == -out[1] == 18


@helper
def is_infinite(x):
    return np.isinf(x)


@kernel(reorder=True)
def quotient_is_infinite(a, b):
    return is_infinite(a / b)


def test_reordering_keeps_infinities_and_division_does_not_raise():
    assert quotient_is_infinite(-1.0, 0.0)
    assert not quotient_is_infinite(-1.0, 2.0)


def test_kernels_cannot_allocate():
    with pytest.raises(Exception, match="NRT"):
        kernel(lambda: np.zeros(3).sum())()
