"""k-means: 20 of Lloyd's iterations from the same centres, and whole fits of a tiny input."""

import functools
import importlib
import warnings

import numpy as np

from catalogue import datasets
from catalogue.workload import Call, add


def _contender(module, job):
    X, options, n_seeds = job
    kind = importlib.import_module(module).KMeans
    models = [kind(**options, random_state=seed) for seed in range(n_seeds)]
    warnings.filterwarnings("ignore", "KMeans did not converge")
    return Call(lambda: [model.fit(X).cluster_centers_ for model in models])


def _log_inertia(X, centres):
    X, centres = X.astype(float), centres.astype(float)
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
    "tiny": lambda: (_gaussian(100, 1), {"n_clusters": 3}, 100),
}.items():
    add(
        f"kmeans_{_name}",
        data=_data,
        ours=functools.partial(_contender, "fastml.cluster"),
        peers={
            "sklearn": functools.partial(_contender, "sklearn.cluster"),
            "intelex": functools.partial(_contender, "sklearnex.cluster"),
        },
        error=lambda job, fits: np.mean([_log_inertia(job[0], centres) for centres in fits]),
        target=2.0,
        # The libraries draw different starts. Over tiny's 100 seeds, 0.03 is two standard errors.
        slack=0.03 if _name == "tiny" else 0.005,
    )
