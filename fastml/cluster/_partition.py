"""A rough k-means partition, for methods that need only somewhere to start."""

import itertools

import numpy as np

from fastml import _checks
from fastml.cluster._lloyd import Lloyd, seeds
from fastml.cluster._points import Points


def partition(
    X: np.ndarray, n_parts: int, n_iter: int, key: np.uint64, n_jobs: int | None = 1
) -> np.ndarray:
    """A label for each row of the finite `X`, from k-means++ and up to `n_iter` iterations."""
    if len(X) <= n_parts:
        return np.arange(len(X))
    points, weights = Points(X, n_parts, n_jobs), _checks.frozen(np.ones(len(X)))
    lloyd = Lloyd(points, weights, seeds(points, weights, np.arange(len(X)), n_parts, True, key, 0))
    for step in itertools.islice(lloyd.steps(1e-4), n_iter):
        if step.stop:
            break
    return lloyd.labels().astype(np.int64)
