"""The scale of each feature, from the gaps between a sample of its sorted values."""

import numpy as np

_SAMPLE, _GOLDEN = 256, 0.6180339887
_SPREAD = 1e4  # a variance this many times the typical one is due to a few distant values


def _gap(values: np.ndarray, stride: int, share: float) -> np.ndarray:
    """For each column, a quantile of the nonzero gaps between sorted values `stride` apart."""
    if len(values) > _SAMPLE:  # no period in the data can line up with these rows
        values = values[(np.arange(_SAMPLE) * _GOLDEN % 1 * len(values)).astype(np.int64)]
    ordered = np.sort(values.T.astype(np.float64, order="C"))
    gaps = np.sort(np.fmax(ordered[:, stride:] - ordered[:, :-stride], 0))
    if not gaps.size:
        return np.zeros(len(gaps))
    n_positive = (gaps > 0).sum(axis=1)
    return gaps[np.arange(len(gaps)), -1 - (n_positive * (1 - share)).astype(np.int64)]


def typical_variance(values: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Each column's `variance`, unless outliers or distant clusters make up nearly all of it."""
    stride = max(1, min(len(values), _SAMPLE) // 16)
    typical = np.square(5 * _gap(values, stride, 0.5))  # about the variance of a Gaussian
    return np.where((typical > 1e-290) & (typical < variance / _SPREAD), typical, variance)


def rounding_variance(values: np.ndarray) -> np.ndarray:
    """The variance of the error in rounding each column to the grid that it appears to lie on."""
    return np.square(_gap(values, 1, 0.1)) / 12
