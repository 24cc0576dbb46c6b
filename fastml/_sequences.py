"""Ragged batches: sequences laid end to end, with `offsets[i]` the first step of sequence i."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from fastml import _checks


def offsets_from(lengths: ArrayLike | None, n_steps: int, name: str = "X") -> np.ndarray:
    """The offsets of sequences of these `lengths` in the `n_steps` rows of `name`.

    None means a single sequence. A sequence may be empty.
    """
    if lengths is None:
        return np.array((0, n_steps), np.int64)
    sizes = _checks.within("lengths", _checks.integers("lengths", lengths), 0, n_steps)
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    if offsets[-1] != n_steps:
        raise ValueError(f"lengths add up to {offsets[-1]}, but {name} has {n_steps} steps")
    return offsets


def groups(offsets: np.ndarray, n_steps: int) -> list[tuple[int, int]]:
    """Runs (first, stop) of whole sequences with about `n_steps` steps each.

    A longer sequence stands alone, and every other run has under twice `n_steps` steps.
    """
    n_sequences = len(offsets) - 1
    if offsets[-1] <= n_steps:
        return [(0, n_sequences)]
    long = np.flatnonzero(np.diff(offsets) > n_steps)
    even = np.searchsorted(offsets, np.arange(0, offsets[-1], n_steps))
    cuts = np.unique(np.concatenate((even, long, long + 1, [n_sequences]))).tolist()
    return list(itertools.pairwise(cuts))


def split(values: np.ndarray, offsets: np.ndarray) -> Sequence[np.ndarray]:
    """A view of `values` for each sequence."""
    bounds = offsets.tolist()
    return [values[start:stop] for start, stop in itertools.pairwise(bounds)]


def position(offsets: np.ndarray, step: int) -> str:
    """Words for a flat `step`, to go in a message."""
    if len(offsets) == 2:
        return f"step {step}"
    sequence = int(np.searchsorted(offsets, step, side="right")) - 1
    return f"step {step - offsets[sequence]} of sequence {sequence}"
