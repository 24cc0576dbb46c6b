"""Tokens with named features, as dicts or lists of strings, turned into a sparse matrix."""

import itertools
import numbers
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._parallel import spans
from fastml._sequences import position
from fastml.structured._vocabulary import Vocabulary, pack

_TOKENS_AT_ONCE = 1024  # whose names are packed together, so that they stay in cache

# The usual types come first, since testing for an abstract class is slow.
_NUMBERS = (float, int, np.bool_, numbers.Real)
_MAPPINGS = (dict, Mapping)
_LISTS = (list, tuple, set, frozenset, np.ndarray)


def offsets_of(sizes: Iterable[int]) -> np.ndarray:
    """Where runs of these `sizes` start when they lie end to end, and where the last one stops."""
    return np.cumsum(np.fromiter(itertools.chain((0,), sizes), np.int64))


def is_named(tokens: Iterable[Any]) -> bool | None:
    """Whether these tokens hold named features and not numbers; None if they hold nothing."""
    for token in tokens:
        if isinstance(token, (str, Mapping)):
            return True
        if not isinstance(token, Iterable):
            return False
        for item in token:
            return isinstance(item, str | bytes)
    return None


class _Flattener:
    """Turns dict tokens into lists of names, as CRFsuite does, and keeps their values apart."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.values: dict[int, float] = {}  # by position in `names`, where not 1
        self.vectors: dict[tuple[str, int], list[tuple[int, np.ndarray]]] = defaultdict(list)

    def add(self, token: int, features: Mapping[Any, Any], prefix: str = "") -> None:
        names = self.names
        for key, value in features.items():
            if isinstance(value, str):
                names.append(f"{prefix}{key}:{value}")
            elif isinstance(value, _NUMBERS):
                if value:
                    if value != 1:
                        self.values[len(names)] = float(value)
                    names.append(f"{prefix}{key}")
            elif isinstance(value, Mapping):
                self.add(token, value, f"{prefix}{key}:")
            elif isinstance(value, list | tuple | set | frozenset) and is_named([value]):
                names.extend(f"{prefix}{key}:{item}" for item in _in_order(value))
            elif isinstance(value, list | tuple | np.ndarray):
                vector = _checks.floats(f"feature {key!r}", value, 1)
                self.vectors[f"{prefix}{key}", len(vector)].append((token, vector))
            elif value is not None and value != set():
                raise TypeError(f"feature {key!r} has a value of type {type(value).__name__}")


def _in_order(names: Any) -> Any:
    """The order of a set differs between processes, and would change the rounding of scores."""
    return sorted(names) if isinstance(names, set | frozenset) else names


def _flatten(tokens: list[Any], offsets: np.ndarray) -> tuple[_Flattener, np.ndarray]:
    entries, stops = _Flattener(), [0]
    for t, token in enumerate(tokens):
        try:
            if isinstance(token, _MAPPINGS):
                entries.add(t, token)
            elif isinstance(token, _LISTS):
                entries.names.extend(_in_order(token))
            else:
                raise TypeError(
                    f"a token must be a dict or a list of strings, got {token!r}; "
                    "fastml.text.TokenFeatures turns words into features"
                )
        except (TypeError, ValueError) as error:
            raise type(error)(f"X at {position(offsets, t)}: {error}") from None
        stops.append(len(entries.names))
    return entries, np.array(stops)


def encode(tokens: list[Any], offsets: np.ndarray, vocabulary: Vocabulary, grow: bool) -> Any:
    """The CSR matrix of tokens that have named features."""
    if plain := set(map(type, tokens)) <= {list, tuple}:
        entries, starts = _Flattener(), offsets_of(map(len, tokens))
    else:
        entries, starts = _flatten(tokens, offsets)
    columns = np.empty(starts[-1], np.int32)
    for first, stop in spans(len(tokens), _TOKENS_AT_ONCE):
        part = slice(starts[first], starts[stop])
        groups = tokens[first:stop] if plain else [entries.names[part]]
        try:
            names = pack(groups, part.stop - part.start)
        except TypeError:
            raise TypeError(
                "a token's list must hold only strings; use a dict for values"
            ) from None
        columns[part] = vocabulary.numbers(names, grow)
    components = [
        vocabulary.numbers(pack([[f"{key}:{j}" for j in range(size)]], size), grow)
        for key, size in entries.vectors
    ]

    given = np.array(list(entries.values.values()))
    with np.errstate(over="ignore"):
        single = (given.astype(np.float32) == given).all()
    values = np.ones(len(columns), np.float32 if single else np.float64)
    values[list(entries.values)] = given
    matrix = _known_entries(values, columns, starts, len(vocabulary))
    for own, found in zip(components, entries.vectors.values(), strict=True):
        owners, vectors = zip(*found, strict=True)
        starts = offsets_of(np.bincount(owners, minlength=len(tokens)) * len(own))
        columns = np.tile(own, len(owners))
        matrix = matrix + _known_entries(np.concatenate(vectors), columns, starts, len(vocabulary))
    return matrix


def _known_entries(values: np.ndarray, columns: np.ndarray, starts: np.ndarray, size: int) -> Any:
    """The CSR matrix of `size` columns that leaves out the entries of column -1."""
    known = columns >= 0
    if np.count_nonzero(known) < len(known):
        starts = starts - np.searchsorted(np.flatnonzero(~known), starts)
        values, columns = values[known], columns[known]
    return csr(values, columns, starts, size)


def csr(values: np.ndarray, columns: np.ndarray, starts: np.ndarray, size: int) -> Any:
    """A CSR matrix of `size` columns that keeps its int32 `columns` without a copy if it can."""
    starts = starts.astype(np.int32 if starts[-1] < 2**31 else np.int64)
    return sparse.csr_array((values, columns, starts), (len(starts) - 1, size))
