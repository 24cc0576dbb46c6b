"""k-means: 20 of Lloyd's iterations from the same centres, and whole fits of a tiny input."""

import functools
import importlib
import warnings

import numpy as np

from catalogue import datasets
from catalogue.workload import Call, add, repeated


def _contender(module, job):
    X, options, times = job
    model = importlib.import_module(module).KMeans(**options)
    warnings.filterwarnings("ignore", "KMeans did not converge")
    return Call(repeated(lambda: model.fit(X).cluster_centers_, times))


def _log_inertia(job, centres):
    X, centres = job[0].astype(float), centres.astype(float)
    gaps = (centres**2).sum(axis=1) - 2 * X @ centres.T
    return np.log((X**2).sum() + gaps.min(axis=1).sum())


def _from_first_rows(X, k):
    return X, {"n_clusters": k, "init": X[:k].copy(), "n_init": 1, "max_iter": 20, "tol": 0}, 1


def _gaussian(n, d, dtype=np.float64):
    return np.random.default_rng(0).standard_normal((n, d), dtype)


for _name, _data in {
    "2_features": lambda: _from_first_rows(_gaussian(10**6, 2), 8),
    "32_features": lambda: _from_first_rows(_gaussian(200_000, 32, np.float32), 100),
    "letter": lambda: _from_first_rows(datasets.letter().X_train, 26),
    "mnist": lambda: _from_first_rows(datasets.mnist().X_train, 10),
    "seeded": lambda: (_gaussian(100_000, 16), {"n_clusters": 50, "tol": 0, "max_iter": 20}, 1),
    "tiny": lambda: (_gaussian(100, 1), {"n_clusters": 3, "random_state": 0}, 100),
}.items():
    add(
        f"kmeans_{_name}",
        data=_data,
        ours=functools.partial(_contender, "fastml.cluster"),
        peers={
            "sklearn": functools.partial(_contender, "sklearn.cluster"),
            "intelex": functools.partial(_contender, "sklearnex.cluster"),
        },
        error=_log_inertia,
        target=2.0,
        slack=0.1 if _name == "tiny" else 0.005,  # the libraries draw different starts
    )
