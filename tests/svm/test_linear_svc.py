import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import svm as peer
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from catalogue import datasets
from fastml.svm import LinearSVC

LOSSES = ["hinge", "squared_hinge"]


def objective(model, X, y):
    losses = np.maximum(0, 1 - np.where(y == y.max(), 1, -1) * model.decision_function(X))
    penalty = (np.square(model.coef_).sum() + np.square(model.intercept_).sum()) / 2
    return penalty + model.C * (losses ** (1 if model.loss == "hinge" else 2)).sum()


@parametrize_with_checks([LinearSVC(), LinearSVC(loss="hinge")])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("dual", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_model_is_that_of_liblinear(loss, dual, form, n_classes):
    X, y = make_classification(200, 10, n_informative=5, n_classes=n_classes, random_state=0)
    weights = np.arange(200) % 3
    options = {"loss": loss, "C": 0.1, "class_weight": {0: 2}, "intercept_scaling": 2, "tol": 1e-10}
    ours = LinearSVC(dual=dual, random_state=0, **options).fit(form(X), y, weights)
    theirs = peer.LinearSVC(dual=True, max_iter=10**6, random_state=0, **options).fit(X, y, weights)
    assert ours.stop_reason_ == "converged"
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)


@pytest.mark.parametrize("dual", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_gap_bounds_the_distance_from_the_optimum(loss, dual):
    X, y = make_classification(300, 20, random_state=1)
    best = objective(LinearSVC(loss=loss, tol=1e-12).fit(X, y), X, y)
    with pytest.warns(ConvergenceWarning):
        rough = LinearSVC(loss=loss, dual=dual, max_iter=2, random_state=0).fit(X, y)
    assert rough.history_["objective"][-1] == pytest.approx(objective(rough, X, y))
    assert 0 < objective(rough, X, y) - best <= rough.duality_gap_[0]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("C", [1e-3, 1, 1e3])
def test_unscaled_features_converge(loss, C):
    X, y = load_breast_cancer(return_X_y=True)
    model = LinearSVC(loss=loss, C=C).fit(X, y)
    assert model.stop_reason_ == "converged"
    assert model.duality_gap_[0] <= 1e-4 * objective(model, X, y)


@pytest.mark.parametrize("dual", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_warm_start_saves_iterations(loss, dual):
    X, y = make_classification(300, 20, random_state=1)
    model = LinearSVC(loss=loss, C=0.1, dual=dual, warm_start=True, random_state=0).fit(X, y)
    cold, value = model.n_iter_, objective(model, X, y)
    assert model.fit(X, y).n_iter_ <= cold / 2
    assert objective(model, X, y) == pytest.approx(value, rel=1e-4)


@pytest.mark.parametrize(("loss", "value"), [("hinge", 11433.8), ("squared_hinge", 13742.4)])
def test_the_objective_on_a9a(loss, value):
    X, y, *_ = datasets.a9a()
    model = LinearSVC(loss=loss, fit_intercept=False).fit(X, y)
    assert objective(model, X, y) == pytest.approx(value, rel=1e-4)


@pytest.mark.parametrize("loss", LOSSES)
def test_newton_takes_over_where_coordinate_descent_is_slow(loss):
    X, y = make_classification(600, 300, flip_y=0.3, random_state=0)
    X = X * np.logspace(0, 3, 300) + 100
    model, best = (LinearSVC(loss=loss, dual=dual).fit(X, y) for dual in ("auto", False))
    assert model.stop_reason_ == "converged"
    assert objective(model, X, y) == pytest.approx(objective(best, X, y), rel=2e-4)
