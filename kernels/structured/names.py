"""A hash table of byte strings, which numbers millions of feature names faster than a dict.

Strings lie end to end in a uint8 array, each followed by a zero, with PADDING bytes after the last.
"""

from typing import NamedTuple

import numpy as np

from fastml.kernels import simd
from fastml.kernels.jit import helper, kernel

PADDING = 16
EMPTY = -1

_AHEAD = 12  # strings between the prefetch of a slot and its use
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_LOW_HALF = 0xFFFFFFFF


class Strings(NamedTuple):
    text: np.ndarray
    starts: np.ndarray
    stops: np.ndarray  # just past each string's zero
    hashes: np.ndarray  # of 31 bits


class NameTable(NamedTuple):
    """Linear probing, at most half full. Name n starts at ``text[starts[n]]``."""

    text: np.ndarray
    starts: np.ndarray
    slots: np.ndarray  # a power of two of them, each hash << 32 | n, or EMPTY


@kernel
def scan(strings: Strings) -> int:
    """Find and hash as many strings as `strings` has room for; return the bytes that they take."""
    p = 0
    for i in range(len(strings.starts)):
        strings.starts[i], state, size = p, np.uint64(0), 8
        while size == 8:
            piece = simd.load(strings.text, p, 8)
            size = simd.trailing_zeros(simd.bits(piece == 0) | 256)
            word = simd.reinterpret(simd.where(simd.iota(piece) < size, piece, 0), np.uint64)[0]
            state = (state ^ word) * _MIXER
            state ^= state >> np.uint64(32)
            p += size
        p += 1
        strings.stops[i], strings.hashes[i] = p, state * _MIXER >> np.uint64(33)
    return p


@helper
def _matches(table: NameTable, n: int, strings: Strings, i: int) -> bool:
    """Whether name n is string i. Their zeros are compared too, so lengths need not be."""
    own, start, size = table.starts[n], strings.starts[i], strings.stops[i] - strings.starts[i]
    for j in range(0, size, PADDING):
        differ = simd.load(table.text, own + j, PADDING) != simd.load(
            strings.text, start + j, PADDING
        )
        if simd.trailing_zeros(simd.bits(differ)) < min(size - j, PADDING):
            return False
    return True


@helper
def _slot(table: NameTable, code: int, strings: Strings, i: int) -> int:
    """Where string i, whose hash is `code`, is or else belongs."""
    mask = len(table.slots) - 1
    slot = code & mask
    while table.slots[slot] != EMPTY:
        entry = table.slots[slot]
        if entry >> 32 == code and _matches(table, entry & _LOW_HALF, strings, i):
            break
        slot = (slot + 1) & mask
    return slot


@kernel
def look_up(table: NameTable, n_names: int, strings: Strings, grow: bool, out: np.ndarray) -> int:
    """The number of each string, or EMPTY. With `grow`, new ones are added; the table needs room.

    Returns the new number of names.
    """
    mask = len(table.slots) - 1
    for i in range(len(out)):
        simd.prefetch(table.slots, strings.hashes[min(i + _AHEAD, len(out) - 1)] & mask)
        code = strings.hashes[i]
        slot = _slot(table, code, strings, i)
        found = EMPTY if table.slots[slot] == EMPTY else table.slots[slot] & _LOW_HALF
        if grow and found == EMPTY:
            found, n_names = n_names, n_names + 1
            own, size = table.starts[found], strings.stops[i] - strings.starts[i]
            for j in range(size):
                table.text[own + j] = strings.text[strings.starts[i] + j]
            table.slots[slot], table.starts[n_names] = code << 32 | found, own + size
        out[i] = found
    return n_names


@kernel
def rehash(old: np.ndarray, slots: np.ndarray) -> None:
    """Put the entries of the `old` slots into the empty `slots`."""
    mask = len(slots) - 1
    for entry in old:
        if entry != EMPTY:
            slot = entry >> 32 & mask
            while slots[slot] != EMPTY:
                slot = (slot + 1) & mask
            slots[slot] = entry
