"""Perceptron epochs against scikit-learn's."""

import functools

import numpy as np
from scipy import sparse

from catalogue import datasets
from catalogue.workload import Call, add, repeated

_EPOCHS = {"max_iter": 10, "tol": None}


def _planted(X, n_classes, rng):
    """Labels from a random linear model, with the last fifth of the rows held out."""
    y = np.argmax(X @ rng.standard_normal((X.shape[1], n_classes)), axis=1)
    cut = len(y) * 4 // 5
    return datasets.Split(X[:cut], y[:cut], X[cut:], y[cut:])


def _binary_dense():
    rng = np.random.default_rng(0)
    return _planted(rng.standard_normal((250_000, 100)), 2, rng)


def _topics():
    """Documents of 50 words from a long-tailed vocabulary, in 20 classes."""
    rng = np.random.default_rng(0)
    words = (50_000 ** rng.random(25_000 * 50)).astype(np.int32)
    starts = np.arange(0, len(words) + 1, 50, dtype=np.int32)
    X = sparse.csr_matrix((np.ones(len(words)), words, starts), (25_000, 50_000))
    X.sum_duplicates()
    return _planted(X, 20, rng)


def _fit(model, data):
    return Call(lambda: model.fit(data.X_train, data.y_train), lambda m: m.predict(data.X_test))


def _ours(average=False):
    from fastml.linear import Perceptron

    return Perceptron(average=average, **_EPOCHS)


def _sklearn(average=False):
    from sklearn.linear_model import Perceptron, SGDClassifier

    if average:
        rule = {"loss": "perceptron", "learning_rate": "constant", "eta0": 1, "penalty": None}
        return SGDClassifier(average=True, n_jobs=-1, random_state=0, **rule, **_EPOCHS)
    return Perceptron(n_jobs=-1, **_EPOCHS)


def _fitting(make, average):
    return lambda data: _fit(make(average), data)


def _one_row(make):
    def contender(data):
        model, row = make().fit(data.X_train, data.y_train), data.X_test[:1]
        return Call(
            repeated(functools.partial(model.predict, row)), lambda _: model.predict(data.X_test)
        )

    return contender


def _error(data, predicted):
    return np.mean(predicted != data.y_test)


# The last weights of a plain perceptron depend on the last few rows, so its error is noisy.
for _name, _data, _average, _target, _slack in [
    ("mnist", datasets.mnist, False, 5, 0.04),
    ("mnist_averaged", datasets.mnist, True, 5, 0.003),
    ("letter", datasets.letter, False, 5, 0.1),
    ("binary_dense", _binary_dense, False, 2, 0.01),
    ("a9a", datasets.a9a, False, 2, 0.06),
    ("sparse_topics", _topics, True, None, 0.01),
]:
    add(
        f"linear_perceptron_{_name}",
        data=_data,
        ours=_fitting(_ours, _average),
        peers={"scikit-learn": _fitting(_sklearn, _average)},
        error=_error,
        target=_target,
        slack=_slack,
    )

add(
    "linear_perceptron_one_row",
    data=datasets.letter,
    ours=_one_row(_ours),
    peers={"scikit-learn": _one_row(_sklearn)},
    error=_error,
    target=3,
    slack=0.1,
)
