import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastml.hmm import CategoricalHMM, SpectralHMM

SHORT = [np.array(symbols) for symbols in itertools.product(range(4), repeat=3)]


@pytest.fixture
def truth():
    model = CategoricalHMM(3)
    model.transmat_ = np.array([[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.2, 0.1, 0.7]])
    model.emissionprob_ = np.array(
        [[0.7, 0.1, 0.1, 0.1], [0.1, 0.7, 0.1, 0.1], [0.05, 0.05, 0.4, 0.5]]
    )
    model.startprob_ = np.full(3, 1 / 3)
    model.startprob_ = model.get_stationary_distribution()
    return model


def probabilities(model):
    return np.exp([model.score(symbols) for symbols in SHORT])


def test_probabilities_sum_to_one_and_their_error_falls_with_the_sample(truth):
    errors, exact = [], probabilities(truth)
    for size in (200, 20_000, 2_000_000):
        X = truth.sample(size, random_state=0)[0]
        estimates = probabilities(SpectralHMM(3, random_state=0).fit(X, [size // 2] * 2))
        assert_allclose(estimates.sum(), 1)
        errors.append(np.abs(estimates - exact).sum())
    assert errors[0] > errors[1] > errors[2]


def test_next_symbols_and_recovered_matrices(truth):
    X = truth.sample(1_000_000, random_state=1)[0]
    model = SpectralHMM(3, random_state=0).fit(X)
    history = [0, 1, 1, np.nan, 3, 2, 2]
    assert_allclose(model.predict_next(history), truth.forecast(history).observations[0], atol=0.01)
    assert_allclose(model.predict_next([[0, 1], history])[1], model.predict_next(history))
    order = model.emissionprob_[:, [0, 1, 3]].argmax(axis=0)
    assert_allclose(model.emissionprob_[order], truth.emissionprob_, atol=0.02)
    assert_allclose(model.transmat_[order][:, order], truth.transmat_, atol=0.02)


def test_it_starts_em_near_the_optimum(truth):
    X = np.array(list("wxyz"))[truth.sample(5000, random_state=2)[0]]
    truth.symbols_ = "wxyz"
    assert SpectralHMM(3, random_state=0).fit(X).to_hmm().fit(X).score(X) > truth.score(X)


def test_triples_do_not_cross_sequences():
    model = SpectralHMM(2).fit([[0, 0, 0], [1, 1, 1, 1]] * 500)
    assert_allclose(model.predict_next([0, 0]), [1, 0], atol=0.01)


def test_a_large_alphabet_and_noise_give_valid_answers():
    X = np.random.default_rng(0).integers(800, size=5000)
    model = SpectralHMM(4, random_state=0).fit(X)
    assert np.isfinite([model.score(X), model.to_hmm().score(X)]).all()


@pytest.mark.parametrize(
    ("n", "X", "message"),
    [(3, [0, 1] * 9, "only 2 symbols"), (1, [0, 1], "no three"), (2, [1] * 9, "fewer than 2")],
)
def test_too_little_data_is_refused(n, X, message):
    with pytest.raises(ValueError, match=message):
        SpectralHMM(n).fit(X)
