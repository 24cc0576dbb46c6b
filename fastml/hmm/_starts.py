"""Places for EM to start, found from the data.

Which start leads to the best fit depends on the process, so they take turns among three kinds:
clusters of single steps, clusters of windows (for states that last long and differ little), and
scattered centres with random transitions.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml import _checks
from fastml.cluster._partition import partition
from fastml.hmm._observations import Observations
from fastml.kernels.chain.links import layout

_SAMPLE_STEPS, _SAMPLE_CELLS, _STRETCHES = 50_000, 1 << 22, 10
_GOLDEN = 0.6180339887  # its multiples spread evenly over [0, 1), however many are taken


class Guess(NamedTuple):
    """A rough labelling of some of the steps."""

    values: np.ndarray
    weights: np.ndarray  # (steps, n_padded), positive for every state
    transmat: np.ndarray


def standardised(values: np.ndarray) -> np.ndarray:
    """Columns of mean 0 and variance 1, with 0 for NaN, rounded so that units leave no trace."""
    observed = ~np.isnan(values)
    counts = np.maximum(observed.sum(axis=0), 1)
    centred = np.where(observed, values - np.nansum(values, axis=0, dtype=float) / counts, 0)
    scale = np.sqrt(np.square(centred).sum(axis=0) / counts)
    return np.round(centred / np.where(scale > 0, scale, 1), 5)


def _sample(n_steps: int, n_states: int, known: np.ndarray | None) -> np.ndarray:
    """All steps or, if they are many, a few long stretches and some of the labelled steps."""
    size = max(min(_SAMPLE_STEPS, _SAMPLE_CELLS // n_states), 10 * n_states)
    if n_steps <= size:
        return np.arange(n_steps)
    length = size // _STRETCHES
    firsts = np.linspace(0, n_steps - length, _STRETCHES).astype(np.int64)
    steps = (firsts[:, None] + np.arange(length)).ravel()
    if known is None:
        return steps
    labelled = np.flatnonzero(known < n_states)
    return np.union1d(steps, labelled[:: len(labelled) // size + 1])


def _cluster(points: np.ndarray, n_states: int, index: int, rng: np.random.Generator) -> np.ndarray:
    key, longest = _checks.stream_key(rng), len(points) / (10 * n_states)
    if index % 3 != 1:
        return partition(points, n_states, 20 if index == 0 else 1, key)
    window = max(1, round(2 * (longest / 2) ** ((0.75 + index // 3 * _GOLDEN) % 1)))
    firsts = np.arange(0, len(points), window)
    profiles = np.add.reduceat(np.hstack((points, np.abs(points))), firsts)
    profiles /= np.diff(firsts, append=len(points))[:, None]
    return np.repeat(partition(profiles, n_states, 20, key), window)[: len(points)]


def guess(
    data: Observations,
    known: np.ndarray | None,
    n_states: int,
    index: int,
    embed: Callable[[np.ndarray, np.random.Generator], np.ndarray],
    rng: np.random.Generator,
) -> Guess:
    """Start number `index`. `embed` gives each step a point, close to those of similar steps."""
    steps = _sample(len(data.values), n_states, known)
    values = data.values[steps]
    labels = _cluster(embed(values, rng), n_states, index, rng)

    # Number the states in the order they tend to come, which suits left-to-right models.
    sequence = np.searchsorted(data.offsets, steps, side="right") - 1
    times = (steps - data.offsets[sequence]) / np.diff(data.offsets)[sequence]
    sizes = np.maximum(np.bincount(labels, minlength=n_states), 1)
    labels = np.argsort(np.argsort(np.bincount(labels, times, n_states) / sizes))[labels]

    weights = np.zeros((len(steps), layout(n_states)[0]))
    weights[:, :n_states] = rng.random((len(steps), n_states)) * (0.01 / n_states)
    weights[np.arange(len(steps)), labels] += 1
    if known is not None:
        labelled = np.flatnonzero(known[steps] < n_states)
        weights *= 0.1 / len(steps)  # so that a single label outweighs a whole cluster
        weights[labelled, known[steps][labelled]] = 1
        labels[labelled] = known[steps][labelled]

    transmat = rng.dirichlet(np.ones(n_states), n_states)
    if index % 3 != 2:
        pairs = np.bincount(labels[:-1] * n_states + labels[1:], minlength=n_states**2)
        counts = pairs.reshape(n_states, n_states) + 1 / n_states
        counts += transmat * (1 if index % 3 else 0.1 * len(steps) / n_states)
        transmat = counts / counts.sum(axis=1, keepdims=True)
    elif index % 2:
        transmat = 0.1 * transmat + 0.9 * np.eye(n_states)
    return Guess(values, weights, transmat)
