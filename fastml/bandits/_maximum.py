"""The probability that each of several independent variables is the greatest."""

from collections.abc import Callable

import numpy as np

_CELL = 1 / 96
_REFINEMENTS = 24


def _chances(
    cdf: Callable[[np.ndarray], np.ndarray], low: float, high: float, allowed: np.ndarray
) -> np.ndarray:
    """`cdf` maps points to a row for each allowed arm; the maximum is between `low` and `high`.

    With F the distribution of the maximum, a cell's mass dF is shared in proportion to each arm's
    d ln(cdf). Cells are split until they are small in F^(1/4) - (1 - F)^(1/8), a scale that also
    resolves the two tails, where unlikely arms win.
    """
    points = np.linspace(low, high, 17)
    values = cdf(points)
    for _ in range(_REFINEMENTS):
        joint = values.prod(axis=0)
        parts = np.ceil(np.diff(joint**0.25 - (1 - joint) ** 0.125) / _CELL).astype(np.int64)
        parts = parts.clip(1, 16)
        cells = np.repeat(np.arange(len(parts)), parts - 1)
        if not len(cells):
            break
        ranks = np.arange(1, len(cells) + 1) - np.searchsorted(cells, cells)
        cuts = points[cells] + np.diff(points)[cells] * (ranks / parts[cells])
        points = np.insert(points, cells + 1, cuts)
        values = np.insert(values, cells + 1, cdf(cuts), axis=1)
    hazards = np.maximum(np.diff(np.log(np.maximum(values, 1e-300))), 0) + 1e-300
    shares = (hazards / hazards.sum(axis=0)) @ np.maximum(np.diff(values.prod(axis=0)), 0)
    chances = np.zeros(len(allowed))
    chances[allowed] = shares / shares.sum()
    return chances


def of_betas(shapes: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """For Beta variables with the two rows of `shapes` as parameters."""
    from scipy.special import betainc, expit

    allowed = allowed > 0
    a, b = shapes[:, allowed, None]

    def cdf(log_odds: np.ndarray) -> np.ndarray:  # keeps its digits near both 0 and 1
        upper = log_odds > 0
        tail = betainc(np.where(upper, b, a), np.where(upper, a, b), expit(-np.abs(log_odds)))
        return np.where(upper, 1 - tail, tail)

    return _chances(cdf, -700, 700, allowed)


def of_normals(moments: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """For normal variables whose means and standard deviations are the rows of `moments`."""
    from scipy.special import ndtr

    allowed = allowed > 0
    means, stds = moments[:, allowed, None]
    means = means - means.max()
    stds = np.maximum(stds, 1e-12 * stds.max() or 1e-150)
    low, high = (means - 9 * stds).max(), (means + 9 * stds).max()
    return _chances(lambda points: ndtr((points - means) / stds), low, high, allowed)
