"""A structure that shares nothing with chains: any subset of some labels."""

from typing import NamedTuple

import numpy as np
import pytest

from fastml.kernels.jit import variant
from fastml.structured import CRF, StructuredPerceptron, StructuredSVM


@variant
class SubsetOracle(NamedTuple):
    X: np.ndarray
    gold: np.ndarray
    offsets: np.ndarray
    scores: np.ndarray

    def prepare(self, i, w):
        for k in range(len(self.scores)):
            self.scores[k] = 0.0
            for j, value in enumerate(self.X[i]):
                self.scores[k] += value * w[k * self.X.shape[1] + j]

    def decode(self, i, with_loss, y):
        for k in range(len(y)):
            y[k] = self.scores[k] + with_loss * (1 - 2 * self.gold[self.offsets[i] + k]) > 0

    def score(self, i, y):
        total = 0.0
        for k in range(len(y)):
            total += self.scores[k] * y[k]
        return total

    def loss(self, i, y):
        total = 0.0
        for k in range(len(y)):
            total += y[k] != self.gold[self.offsets[i] + k]
        return total

    def difference(self, i, a, b, visitor):
        for k in range(len(a)):
            for j, value in enumerate(self.X[i]):
                visitor.visit(k * self.X.shape[1] + j, (a[k] - b[k]) * value)


class Subsets:
    """The structure, and its own space."""

    n_weights = 6

    def learn(self, data, earlier):
        return self.bind(data)

    def bind(self, data):
        return SubsetBatch(self, data)


class SubsetBatch:
    n_values, work = 2, 1e3

    def __init__(self, space, data):
        self.space, self.X, self.offsets = space, data.X, 2 * np.arange(len(data.X) + 1)
        self.gold = np.ravel([] if data.y is None else data.y).astype(np.int32)

    def oracle(self):
        return SubsetOracle(self.X, self.gold, self.offsets, np.empty(2))

    def decode(self, weights, n_jobs, progress=False):
        return (self.X @ weights.reshape(2, 3).T > 0).ravel()

    def accuracy(self, outputs):
        return np.mean(outputs == self.gold)

    def present(self, outputs):
        return outputs.reshape(-1, 2)


X = np.random.default_rng(0).normal(size=(100, 3))
Y = X[:, :2] > X[:, 2:]


@pytest.mark.parametrize("kind", [StructuredPerceptron, StructuredSVM])
def test_decoding_is_enough_to_learn(kind):
    model = kind(structure=Subsets()).fit(X, Y)
    assert np.mean(model.predict(X) == Y) == model.score(X, Y) > 0.95
    with pytest.raises(TypeError, match="offers k_best"):
        model.predict_k_best(X, 2)


def test_a_crf_says_what_it_lacks():
    with pytest.raises(TypeError, match="offers likelihood"):
        CRF(structure=Subsets()).fit(X, Y)
