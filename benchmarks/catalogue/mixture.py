"""Gaussian mixtures: ten iterations from the same start. intelex does not patch this estimator."""

import functools
import importlib
import warnings

import numpy as np

from catalogue.workload import Call, add


def _blobs(n_rows, n_features, n_components, kind):
    rng = np.random.default_rng(0)
    X = rng.normal(rng.normal(size=(n_components, n_features))[np.arange(n_rows) % n_components])
    unit = np.eye(n_features) if kind == "full" else np.ones(n_features)
    return X, {
        "n_components": n_components,
        "covariance_type": kind,
        "weights_init": np.full(n_components, 1 / n_components),
        "means_init": X[:n_components],
        "precisions_init": np.stack([unit] * n_components),
    }


def _fit(module):
    def contender(data):
        warnings.simplefilter("ignore")
        model = importlib.import_module(module).GaussianMixture(**data[1], max_iter=10, tol=0)
        return Call(lambda: model.fit(data[0]).lower_bound_)

    return contender


for _name, _shape in [
    ("full_8", (50_000, 8, 10, "full")),
    ("full_100", (10_000, 100, 5, "full")),
    ("diag_100", (20_000, 100, 16, "diag")),
]:
    add(
        f"mixture_{_name}_features",
        data=functools.partial(_blobs, *_shape),
        ours=_fit("fastml.cluster"),
        peers={"scikit-learn": _fit("sklearn.mixture")},
        error=lambda data, bound: -bound,
        target=2,
        slack=1e-9,
    )
