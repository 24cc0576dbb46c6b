import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

from catalogue import datasets
from fastml.linear import Perceptron
from support import assert_interruptible


def problem(n_features=7, n_classes=3, n_rows=120, seed=0):
    """Small integers, so that every sum is exact in any order."""
    rng = np.random.default_rng(seed)
    X = rng.integers(-3, 4, (n_rows, n_features)) * (rng.random((n_rows, n_features)) < 0.6)
    scores = X @ rng.normal(size=(n_features, n_classes)) + rng.normal(size=(n_rows, n_classes))
    return X.astype(float), scores.argmax(axis=1)


def assert_same(model, other):
    np.testing.assert_allclose(model.coef_, other.coef_, atol=1e-9)
    np.testing.assert_allclose(model.intercept_, other.intercept_, atol=1e-9)


@pytest.mark.filterwarnings("ignore")
def test_estimator_checks():
    reason = "a weight of 2 makes one larger update, not two; so it does in scikit-learn"
    checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    check_estimator(Perceptron(), expected_failed_checks=dict.fromkeys(checks, reason))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("n_features", "n_classes"), [(1, 2), (23, 2), (7, 3), (71, 4), (30, 90)])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_weights_equal_scikit_learns(form, n_features, n_classes, fit_intercept):
    X, y = problem(n_features, n_classes)
    weights = np.random.default_rng(1).integers(1, 4, len(y))
    options = {"shuffle": False, "eta0": 0.5, "fit_intercept": fit_intercept}
    theirs = linear_model.Perceptron(**options).fit(X, y, sample_weight=weights)
    ours = Perceptron(**options).fit(form(X), y, weights)
    assert_same(ours, theirs)
    assert (ours.n_iter_, ours.stop_reason_) == (theirs.n_iter_, "tol")
    np.testing.assert_array_equal(ours.predict(form(X)), theirs.predict(X))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("n_features", "n_classes"), [(23, 2), (7, 3), (71, 4)])
def test_average_equals_scikit_learns(form, n_features, n_classes):
    X, y = problem(n_features, n_classes)
    options = {"shuffle": False, "average": True, "eta0": 1.0}
    theirs = linear_model.SGDClassifier(
        "perceptron", penalty=None, learning_rate="constant", **options
    )
    assert_same(Perceptron(**options).fit(form(X), y), theirs.fit(X, y))


@pytest.mark.parametrize("average", [False, True])
def test_batches_and_warm_starts_equal_an_unbroken_run(average):
    X, y = problem()
    options = {"shuffle": False, "average": average, "tol": None}
    whole = Perceptron(max_iter=2, **options).fit(X, y)
    stream = Perceptron(**options)
    for rows in 2 * np.array_split(np.arange(len(y)), 5):
        stream = pickle.loads(pickle.dumps(stream.partial_fit(X[rows], y[rows], [0, 1, 2])))
    assert_same(stream, whole)
    assert_same(Perceptron(max_iter=1, warm_start=True, **options).fit(X, y).fit(X, y), whole)


def test_weight_zero_equals_removing_the_row():
    X, y = problem(n_classes=4)
    kept = (np.arange(len(y)) % 3 > 0) & (y != 3)
    model = Perceptron(average=True).fit(X, y, kept)
    assert_same(model, Perceptron(average=True).fit(X[kept], y[kept]))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_class_weights_equal_scikit_learns(n_classes):
    X, y = problem(n_classes=n_classes)
    options = {"shuffle": False, "class_weight": {0: 0.5, 1: 4}}
    assert_same(Perceptron(**options).fit(X, y), linear_model.Perceptron(**options).fit(X, y))


def test_threads_change_nothing():
    X, y = problem(200, 5, 6000)
    one, three = (Perceptron(max_iter=3, tol=None, n_jobs=n).fit(X / 3, y) for n in (1, 3))
    np.testing.assert_array_equal(one.coef_, three.coef_)


def test_xor_cannot_be_fitted():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert Perceptron(max_iter=200, tol=None).fit(X, y).history_["updates"].min() > 0


def test_the_limit_warns_and_a_callback_stops():
    X, y = problem()
    with pytest.warns(ConvergenceWarning):
        assert Perceptron(max_iter=2).fit(X, y).stop_reason_ == "max_iter"
    assert Perceptron(callback=lambda n, record: n == 3).fit(X, y).n_iter_ == 3


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_failed_call_names_the_place_and_changes_nothing(form, bad):
    X, y = problem()
    model = Perceptron(average=True).fit(X, y)
    before = pickle.dumps(model)
    X[40, 2] = bad
    for call in (model.fit, model.partial_fit, lambda X, y: model.predict(X)):
        with pytest.raises(ValueError, match=r"X\[40, 2\] must not be NaN"):
            call(form(X), y)
    assert pickle.dumps(model) == before


def test_bad_requests():
    X, y = problem()
    with pytest.raises(ValueError, match="overflowed"):
        Perceptron().fit(X * 1e200, y)
    with pytest.raises(ValueError, match=r"y\[\d+\] must be one of"):
        Perceptron().partial_fit(X, y, classes=[0, 1])
    with pytest.raises(ValueError, match="eta0"):
        Perceptron(eta0=0).fit(X, y)


def test_ctrl_c():
    X, y = problem()
    Perceptron().fit(X, y)
    assert_interruptible(lambda: Perceptron(max_iter=10**9, tol=None).fit(X, y))


def test_mnist():
    data = datasets.mnist()
    model = Perceptron(average=True, max_iter=10, tol=None).fit(data.X_train, data.y_train)
    assert model.coef_.dtype == np.float32
    assert model.score(data.X_test, data.y_test) >= 0.91


@pytest.mark.parametrize("intercept", [np.zeros(3), np.array([np.nan])])
def test_a_bad_intercept_is_named(intercept):
    model = Perceptron().fit(np.eye(2), [0, 1])
    model.intercept_ = intercept
    with pytest.raises(ValueError, match="intercept_"):
        model.predict(np.eye(2))
