"""From the numbers of words to the columns of their features. No strings get this far."""

from typing import Any, NamedTuple

import numpy as np

from fastml.kernels import simd
from fastml.kernels.jit import helper, kernel

UNKNOWN, BEFORE, AFTER = -1, 0, 1  # values for what training never saw, and beyond a sentence

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_AHEAD = 16  # tokens between the prefetch of a slot and its use


class PairTable(NamedTuple):
    """Numbers for pairs of numbers: a hash table with linear probing, at most half full."""

    keys: np.ndarray  # left << 32 | right for each pair, in the order of their numbers
    slots: np.ndarray  # a power of two of them, each a pair's number or UNKNOWN


@helper
def _home(table: PairTable, key: Any) -> np.int64:
    """The first slot to try, by Fibonacci hashing."""
    mixed = np.uint64(key ^ key >> 29) * _GOLDEN
    return np.int64(mixed >> np.uint64(32)) & (len(table.slots) - 1)


@helper
def _key(left: np.ndarray, right: np.ndarray, t: int) -> np.int64:
    return np.int64(left[t]) << 32 | np.int64(right[t])


@helper
def _slot(table: PairTable, key: Any) -> np.int64:
    """Where `key` is, or else where it belongs."""
    mask, slot = len(table.slots) - 1, _home(table, key)
    while table.slots[slot] != UNKNOWN and table.keys[table.slots[slot]] != key:
        slot = (slot + 1) & mask
    return slot


@kernel
def index_pairs(table: PairTable) -> None:
    """Fill the empty slots of `table` from its keys."""
    for number, key in enumerate(table.keys):
        table.slots[_slot(table, key)] = number


@kernel
def find_pairs(table: PairTable, left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """The number of each pair. One with an UNKNOWN side has a negative key, so is UNKNOWN too."""
    for t in range(len(out)):
        if t + _AHEAD < len(out):
            simd.prefetch(table.slots, _home(table, _key(left, right, t + _AHEAD)))
        out[t] = table.slots[_slot(table, _key(left, right, t))]


@kernel
def shift_values(values: np.ndarray, offsets: np.ndarray, shift: int, out: np.ndarray) -> None:
    """``out[t] = values[t + shift]`` within each sentence, else BEFORE or AFTER."""
    sources, targets = values[max(shift, 0) :], out[max(-shift, 0) :]
    for t in range(min(len(sources), len(targets))):
        targets[t] = sources[t]
    for s in range(len(offsets) - 1):
        start, stop = offsets[s], offsets[s + 1]
        for t in range(start, min(start - shift, stop)):
            out[t] = BEFORE
        for t in range(max(stop - shift, start), stop):
            out[t] = AFTER


@kernel
def gather_columns(
    numbers: np.ndarray, firsts: np.ndarray, columns: np.ndarray, starts: np.ndarray
) -> None:
    """The CSR pattern in which token t has column ``firsts[m] + numbers[m, t]``, if known."""
    n_found = starts[0] = 0
    for t in range(numbers.shape[1]):
        for m in range(len(numbers)):
            columns[n_found] = firsts[m] + numbers[m, t]
            n_found += numbers[m, t] != UNKNOWN
        starts[t + 1] = n_found
