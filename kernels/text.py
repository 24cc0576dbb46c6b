"""From the numbers of words to the columns of their features. No strings get this far."""

from typing import Any, NamedTuple

import numpy as np

from fastml.kernels import streams
from fastml.kernels.jit import helper, kernel

UNKNOWN, BEFORE, AFTER = -1, 0, 1  # values for what training never saw, and beyond a sentence


class PairTable(NamedTuple):
    """Numbers for pairs of numbers: a hash table with linear probing, at most half full."""

    keys: np.ndarray  # left << 32 | right for each pair, in the order of their numbers
    slots: np.ndarray  # a power of two of them, each a pair's number or UNKNOWN


@helper
def _slot(table: PairTable, key: Any) -> np.int64:
    """Where `key` is, or else where it belongs."""
    mask = len(table.slots) - 1
    slot = np.int64(streams.word(np.uint64(0), np.uint64(key))) & mask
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
        out[t] = table.slots[_slot(table, np.int64(left[t]) << 32 | np.int64(right[t]))]


@kernel
def shift_values(values: np.ndarray, offsets: np.ndarray, shift: int, out: np.ndarray) -> None:
    """``out[t] = values[t + shift]`` within each sentence, else BEFORE or AFTER."""
    for s in range(len(offsets) - 1):
        start, stop = offsets[s], offsets[s + 1]
        for t in range(start, stop):
            source = t + shift
            out[t] = BEFORE if source < start else AFTER if source >= stop else values[source]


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
