"""The door to the pairwise kernels: rows whose squares can be added up safely."""

from typing import Any

import numpy as np

from fastml import _checks, _rows
from fastml._estimator import features
from fastml._parallel import map_chunks, spans
from fastml.kernels.pairwise.metrics import LARGEST, greatest_magnitude
from fastml.kernels.pairwise.projection import project
from fastml.kernels.rows import Rows

SMALLEST = 1e-130
_CHUNK = 2**20


def _magnitude(values: np.ndarray, n_jobs: int | None) -> float:
    if len(values) <= _CHUNK:
        return greatest_magnitude(values)
    parts = [values[start:stop] for start, stop in spans(len(values), _CHUNK)]
    return np.max(map_chunks(greatest_magnitude, parts, n_jobs))


def coordinates(X: Any, name: str, n_jobs: int | None = 1, fitting: bool = False) -> Any:
    """A read-only view of the float matrix `X`, or a CSR matrix with sorted, distinct columns.

    Squared differences must neither overflow nor, in data for `fitting`, all vanish.
    """
    if type(X) is np.ndarray:
        X = _checks.frozen(X)
        size = _magnitude(X.ravel(), n_jobs)
    else:
        size = _magnitude(_rows.rows_of(X, name).values, n_jobs)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
    if not size <= LARGEST:
        _rows.require_finite(_rows.rows_of(X, name), name)
        raise ValueError(f"{name} holds a value of size {size:.3g}; the limit is {LARGEST:g}")
    if fitting and 0 < size < SMALLEST:
        raise ValueError(f"every value in {name} is under {SMALLEST:g} in size; rescale it")
    return X


def points_for(model: Any, X: Any, *, reset: bool, sparse: bool = True) -> Any:
    """The `coordinates` of the `features` that `model` is given, for fitting if `reset`."""
    return coordinates(features(model, X, reset=reset, sparse=sparse), "X", model.n_jobs, reset)


def fingerprints(rows: Rows, shape: tuple[int, ...]) -> np.ndarray:
    """A number for each row that is equal for equal rows, and seldom for others.

    Sorting by it gives an order that does not depend on the order of the input.
    """
    out = np.empty(shape[0])
    project(rows, np.sin(np.arange(1.0, shape[1] + 1)), out)  # no rational relation holds
    return out
