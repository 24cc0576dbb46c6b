"""What every linear classifier does once it has `coef_`, `intercept_` and `classes_`."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from fastml import _checks, _estimator, _rows


class LinearClassifier(ClassifierMixin, BaseEstimator):
    """Scores and predicts with one row of `coef_` for two classes, or one for each of more."""

    classes_: np.ndarray
    coef_: np.ndarray
    intercept_: np.ndarray

    def decision_function(self, X: Any) -> np.ndarray:
        """The scores of each row: (n_samples,) for two classes, else (n_samples, n_classes)."""
        _estimator.require_fitted(self, "coef_")
        X = _estimator.features(self, X, reset=False, sparse=True)
        rows = _rows.rows_of(X)
        n_outputs = 1 if len(self.classes_) == 2 else len(self.classes_)
        coef = _checks.shaped("coef_", np.asarray(self.coef_), (n_outputs, X.shape[1]))
        intercept = _checks.shaped("intercept_", np.asarray(self.intercept_), (n_outputs,), ())
        with np.errstate(invalid="ignore", over="ignore"):
            scores = X @ coef.T + intercept
        if not np.isfinite(scores).all():
            _rows.require_finite(rows)
            _checks.finite("coef_", coef)
            _checks.finite("intercept_", intercept)
            raise ValueError("the scores of X overflow; scale its columns down")
        return scores[:, 0] if n_outputs == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The class with the highest score for each row."""
        scores = self.decision_function(X)
        best = (scores > 0).view(np.uint8) if scores.ndim == 1 else scores.argmax(axis=1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
