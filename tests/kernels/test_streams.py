from collections import Counter

import numpy as np
from scipy import stats

from fastml.kernels import simd, streams
from fastml.kernels.jit import kernel


@kernel
def words(key, scalar, vector):
    for n in range(len(scalar)):
        scalar[n] = streams.word(key, np.uint64(n))
    simd.store(vector, 0, streams.word(key, simd.iota(simd.load(vector, 0, 4))))


@kernel
def draws(key, out):
    for n in range(out.shape[1]):
        out[0, n] = streams.uniform(key, n)
        out[1, n] = streams.uniform(streams.child(key, n), 0)
        out[2, n] = streams.normal(streams.child(key, -1), n)


def test_words_are_those_of_javas_splittable_random():
    scalar, vector = np.zeros((2, 4), np.uint64)
    words(np.uint64(1234567), scalar, vector)
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423, 4593380528125082431]
    assert scalar.tolist() == vector.tolist() == expected


def test_draws_have_their_distributions_and_are_uncorrelated():
    out = np.empty((3, 50_000))
    draws(np.uint64(0), out)
    for sample, law in zip(out, ["uniform", "uniform", "norm"], strict=True):
        assert stats.kstest(sample, law).pvalue > 0.001
    assert np.abs(np.corrcoef(out) - np.eye(3)).max() < 0.02


def test_every_permutation_is_equally_likely():
    seen = Counter()
    for label in range(6000):
        order = np.arange(4)
        streams.shuffle(order, np.uint64(5), label)
        seen[tuple(order)] += 1
    assert len(seen) == 24
    assert stats.chisquare(list(seen.values())).pvalue > 0.001
