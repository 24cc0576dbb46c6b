"""Numbering the states of a rough labelling, so that it suits a chain with zeros."""

import numpy as np

_UNLIKELY = 1e-9  # stands for a probability of 0, so that rough labels can be compared
_RANDOM_ORDERS, _FEW_STATES = 20, 30


def count_pairs(labels: np.ndarray, n: int) -> np.ndarray:
    """How often each label follows each other."""
    return np.bincount(labels[:-1] * n + labels[1:], minlength=n * n).reshape(n, n)


def by_time(labels: np.ndarray, steps: np.ndarray, offsets: np.ndarray, n: int) -> np.ndarray:
    """A number for each label, in the order they tend to come: right for a left-to-right chain."""
    sequence = np.searchsorted(offsets, steps, side="right") - 1
    times = (steps - offsets[sequence]) / np.diff(offsets)[sequence]
    sizes = np.maximum(np.bincount(labels, minlength=n), 1)
    return np.argsort(np.argsort(np.bincount(labels, times, n) / sizes))


def _by_succession(pairs: np.ndarray, first: int) -> np.ndarray:
    """Numbers by which each label is the likeliest to follow the one before: right for a cycle."""
    left, order = pairs.copy(), [first]
    while len(order) < len(pairs):
        left[:, order[-1]] = -1
        order.append(int(left[order[-1]].argmax()))
    return np.argsort(order)


def _climb(counts: np.ndarray, logs: np.ndarray, numbers: np.ndarray) -> tuple[float, np.ndarray]:
    """Swap `numbers` while that makes the `counts` likelier. The last row is for first steps."""

    def crossed(matrix: np.ndarray) -> np.ndarray:
        return matrix + matrix.T - np.add.outer(matrix.diagonal(), matrix.diagonal())

    while True:
        scores = logs[np.append(numbers, -1)][:, numbers]
        pairs, links = counts[:-1], scores[:-1]
        gains = crossed(pairs @ links.T + counts.T @ scores) + crossed(pairs) * crossed(links)
        i, j = np.unravel_index(gains.argmax(), gains.shape)
        if gains[i, j] < 1e-3:
            return float((counts * scores).sum()), numbers
        numbers[[i, j]] = numbers[[j, i]]


def to_suit(
    path: np.ndarray, offsets: np.ndarray, chain: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Numbers for the labels of `path` that make it likely. `chain` is transitions, then starts."""
    n, firsts = chain.shape[1], np.unique(offsets[offsets < len(path)])
    counts = np.vstack((count_pairs(path, n), np.bincount(path[firsts], minlength=n)), dtype=float)
    np.subtract.at(counts, (path[firsts[1:] - 1], path[firsts[1:]]), 1)
    orders = [by_time(path, np.arange(len(path)), offsets, n), _by_succession(counts[:-1], path[0])]
    orders += [rng.permutation(n) for _ in range(_RANDOM_ORDERS * (n <= _FEW_STATES))]
    logs = np.log(np.maximum(chain, _UNLIKELY))
    return max((_climb(counts, logs, numbers) for numbers in orders), key=lambda top: top[0])[1]
