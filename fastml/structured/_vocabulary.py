"""Numbers for strings, looked up many at a time."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastml import _checks
from fastml._parallel import spans
from fastml.kernels.structured import names as kernels
from fastml.kernels.structured.names import EMPTY, PADDING, NameTable, Strings

_AT_ONCE = 1 << 13  # strings added at a time; room is made as if all were new
_ZERO = b"\xc0\x80"  # stands for a NUL within a string; UTF-8 never holds these bytes


def pack(groups: Sequence[Sequence[str]], count: int) -> Strings:
    """The `count` strings in these groups, as bytes. Anything but a string is a TypeError."""
    text = "\0".join(map("\0".join, filter(len, groups))).encode("utf-8", "surrogatepass")
    strings, size = _scan(text, count)
    if count and size != len(text) + 1:
        each = (s.encode("utf-8", "surrogatepass") for s in itertools.chain.from_iterable(groups))
        strings, _ = _scan(b"\0".join(s.replace(b"\0", _ZERO) for s in each), count)
    return strings


def _scan(text: bytes, count: int) -> tuple[Strings, int]:
    padded = np.frombuffer(text + bytes(1 + PADDING), np.uint8)
    return scanned(padded, count)


def scanned(padded: np.ndarray, count: int) -> tuple[Strings, int]:
    """The first `count` strings in read-only bytes that are `padded`, and the bytes they take."""
    parts = np.empty((3, count), np.int64)
    strings = Strings(padded, parts[0], parts[1], parts[2])
    return strings, kernels.scan(strings)


def pick(strings: Strings, which: Any) -> Strings:
    """A run of `strings`, or those at some rising positions."""
    text, starts, stops, hashes = strings
    return Strings(text, starts[which], stops[which], hashes[which])


def _with_room(array: np.ndarray, size: int) -> np.ndarray:
    if size <= len(array):
        return array
    return np.concatenate((array, np.zeros(max(size - len(array), len(array)), array.dtype)))


class Vocabulary(Mapping[str, int]):
    """Strings, numbered from 0 in the order in which they were first added."""

    def __init__(self, earlier: "Vocabulary | None" = None) -> None:
        self._size: int = len(earlier or ())
        self._table = NameTable(np.zeros(PADDING, np.uint8), np.zeros(1, int), np.full(1, EMPTY))
        if earlier:
            self._table = NameTable(*map(np.array, earlier._table))

    def numbers(self, strings: Strings, grow: bool = False) -> np.ndarray:
        """The number of each string. A new one is added if the vocabulary may `grow`, else -1."""
        out = np.empty(len(strings.starts), np.int32)
        if not grow:
            kernels.look_up(self._table, self._size, strings, False, out)
            return out
        for start, stop in spans(len(out), _AT_ONCE):
            some = pick(strings, slice(start, stop))
            self._make_room(stop - start, some.stops[-1] - some.starts[0])
            self._size = kernels.look_up(self._table, self._size, some, True, out[start:stop])
        return out

    def _make_room(self, n_names: int, n_bytes: int) -> None:
        text, starts, slots = self._table
        most = _checks.integer("the number of names", self._size + n_names, 0, 2**30)
        if 2 * most > len(slots):
            old, slots = slots, np.full(2 << most.bit_length(), EMPTY)
            kernels.rehash(old, slots)
        text = _with_room(text, starts[self._size] + n_bytes + PADDING)
        self._table = NameTable(text, _with_room(starts, most + 1), slots)

    def __len__(self) -> int:
        return self._size

    def __getstate__(self) -> dict[str, np.ndarray]:
        return {"text": self._table.text[: self._table.starts[self._size]]}

    def __setstate__(self, state: dict[str, np.ndarray]) -> None:
        Vocabulary.__init__(self)
        text = state["text"].tobytes()
        self.numbers(_scan(text, text.count(0))[0], grow=True)

    def __iter__(self) -> Iterator[str]:
        text = self.__getstate__()["text"].tobytes()
        if _ZERO not in text:
            return iter(text.decode("utf-8", "surrogatepass").split("\0")[:-1])
        names = (name.replace(_ZERO, b"\0") for name in text.split(b"\0")[:-1])
        return (name.decode("utf-8", "surrogatepass") for name in names)

    def __getitem__(self, name: str) -> int:
        if not isinstance(name, str) or (number := self.numbers(pack([[name]], 1))[0]) == EMPTY:
            raise KeyError(name)
        return int(number)

    def __repr__(self) -> str:
        return f"<Vocabulary of {self._size} names>"
