"""Sequences of tokens, in any form that users give them, as one matrix with a row per token."""

import itertools
import numbers
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks, _rows
from fastml._sequences import offsets_from, position
from fastml.kernels.rows import Rows

LARGEST = 1e50  # of a feature, a cost or C, so that no score overflows
_SPARSE_SHARE = 0.3  # of nonzero entries, under which a dense matrix trains faster as a sparse one

Vocabulary = dict[str, int]


class SequenceMatrix(Sequence[Any]):
    """Sequences that share one sparse `matrix`, with a row for each token, and their `lengths`.

    It acts as a list with a matrix for each sequence, and learners read it without a copy.
    """

    def __init__(self, matrix: Any, lengths: Any) -> None:
        self.matrix, self._offsets = matrix, offsets_from(lengths, matrix.shape[0])

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self._offsets)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[i] for i in chosen]
        return self.matrix[self._offsets[chosen] : self._offsets[chosen + 1]]


class Tokens(NamedTuple):
    """A float matrix, dense or CSR, with the names of its columns if the input had names."""

    matrix: Any
    rows: Rows
    offsets: np.ndarray
    vocabulary: Vocabulary | None
    nested: bool  # whether the input was a list of sequences, not a flat one of tokens

    def as_sparse(self) -> "Tokens":
        if sparse.issparse(self.matrix):
            return self
        matrix = sparse.csr_array(self.matrix)
        return self._replace(matrix=matrix, rows=_rows.rows_of(matrix))

    def for_training(self) -> "Tokens":
        """In the form that is quicker to pass over many times."""
        if sparse.issparse(self.matrix):
            return self
        sample = self.matrix[:: 1 + len(self.matrix) // 256]
        return self.as_sparse() if np.count_nonzero(sample) < _SPARSE_SHARE * sample.size else self


def listed(name: str, items: Any) -> list[Any]:
    """`items` as a list. Text and mappings can be iterated, but are never meant as lists."""
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise TypeError(f"{name} must be a list, got {type(items).__name__}")
    return items if type(items) is list else list(items)


def offsets_of(sizes: Iterable[int]) -> np.ndarray:
    """Where runs of these `sizes` start when they lie end to end, and where the last one stops."""
    return np.cumsum(np.fromiter(itertools.chain((0,), sizes), np.int64))


def _is_matrix(X: Any) -> bool:
    return sparse.issparse(X) or getattr(X, "ndim", None) == 2


def _is_named(tokens: Iterable[Any]) -> bool | None:
    """Whether these tokens hold named features and not numbers; None if they hold nothing."""
    for token in tokens:
        if isinstance(token, str | Mapping):
            return True
        if not isinstance(token, Iterable):
            return False
        for item in token:
            return isinstance(item, str | bytes)
    return None


def read_tokens(X: Any, lengths: Any, flat: bool, vocabulary: Vocabulary, grow: bool) -> Tokens:
    """Check `X`: a list of tokens if it is `flat` or has `lengths`, else a list of sequences.

    Named features outside `vocabulary` are added to a copy of it if it may `grow`, else dropped.
    """
    if isinstance(X, SequenceMatrix):
        if lengths is not None:
            raise ValueError("lengths goes with a flat matrix, but X is a list of sequences")
        return _checked(_matrix("X", X.matrix), offsets_from(X.lengths, X.matrix.shape[0]), True)
    if _is_matrix(X) and getattr(X, "dtype", None) != np.dtype(object):
        matrix = _matrix("X", X)
        return _checked(matrix, offsets_from(lengths, matrix.shape[0]), False)
    nested = not flat and lengths is None
    sequences = listed("X", X) if nested else [X]
    sequences = [
        x if type(x) is list or _is_matrix(x) else listed(f"X[{i}]" if nested else "X", x)
        for i, x in enumerate(sequences)
    ]
    offsets = offsets_of(len(x) if type(x) is list else x.shape[0] for x in sequences)
    if not nested:
        offsets = offsets_from(lengths, int(offsets[-1]))
    lists = [x for x in sequences if not sparse.issparse(x) and not hasattr(x, "columns")]
    named = _is_named(itertools.chain.from_iterable(lists))
    if named is False or (named is None and not all(type(x) is list for x in sequences)):
        return _checked(_stack(sequences, nested), offsets, nested)
    if len(lists) < len(sequences):
        raise TypeError("X mixes matrices with named features; put vectors in the tokens' dicts")
    tokens = list(itertools.chain.from_iterable(sequences))
    matrix, vocabulary = _encode(tokens, offsets, vocabulary, grow)
    return _checked(matrix, offsets, nested)._replace(vocabulary=vocabulary)


def _matrix(name: str, X: Any) -> Any:
    if not sparse.issparse(X):
        return _checks.floats(name, X, 2)
    if X.ndim != 2:
        raise ValueError(f"{name} must be 2-D, got shape {X.shape}")
    return X.tocsr()


def _stack(sequences: list[Any], nested: bool) -> Any:
    parts = {
        i: _matrix(f"X[{i}]" if nested else "X", x)
        for i, x in enumerate(sequences)
        if sparse.issparse(x) or len(x)
    }
    if not parts:
        return np.empty((0, 0))
    first = next(iter(parts))
    for i, part in parts.items():
        if part.shape[1] != parts[first].shape[1]:
            raise ValueError(
                f"X[{i}] has {part.shape[1]} features, but X[{first}] has {parts[first].shape[1]}"
            )
    if len(parts) == 1:
        return parts[first]
    if not any(map(sparse.issparse, parts.values())):
        return np.concatenate(list(parts.values()))
    blocks = [x if sparse.issparse(x) else sparse.csr_array(x) for x in parts.values()]
    return sparse.vstack(blocks, "csr")


def _checked(matrix: Any, offsets: np.ndarray, nested: bool) -> Tokens:
    rows = _rows.rows_of(matrix)
    values = rows.values.ravel()
    if values.size and not -LARGEST <= float(values.min()) <= float(values.max()) <= LARGEST:
        p = int(np.argmin(np.abs(values) <= np.float64(LARGEST)))
        if sparse.issparse(matrix):
            token = int(np.searchsorted(matrix.indptr, p, side="right")) - 1
        else:
            token = p // matrix.shape[1]
        raise ValueError(
            f"X has the value {values[p]} at {position(offsets, token)}; features must not be NaN "
            f"or infinity, nor beyond {LARGEST}"
        )
    return Tokens(matrix, rows, offsets, None, nested)


class _Entries:
    """The features of dict tokens, flattened as CRFsuite flattens them."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.values: dict[int, float] = {}  # by position in `names`, where not 1
        self.vectors: dict[tuple[str, int], list[tuple[int, np.ndarray]]] = defaultdict(list)

    def add(self, token: int, features: Mapping[Any, Any], prefix: str = "") -> None:
        names = self.names
        for key, value in features.items():
            if isinstance(value, str):
                names.append(f"{prefix}{key}:{value}")
            elif isinstance(value, float | int | numbers.Real | np.bool_):
                if value:
                    if value != 1:
                        self.values[len(names)] = float(value)
                    names.append(f"{prefix}{key}")
            elif isinstance(value, Mapping):
                self.add(token, value, f"{prefix}{key}:")
            elif isinstance(value, list | tuple | set | frozenset) and _is_named([value]):
                names.extend(f"{prefix}{key}:{item}" for item in _in_order(value))
            elif isinstance(value, list | tuple | np.ndarray):
                vector = _checks.floats(f"feature {key!r}", value, 1)
                self.vectors[f"{prefix}{key}", len(vector)].append((token, vector))
            elif value is not None and value != set():
                raise TypeError(f"feature {key!r} has a value of type {type(value).__name__}")


def _in_order(names: Any) -> Any:
    """The order of a set differs between processes, and would change the rounding of scores."""
    return sorted(names) if isinstance(names, set | frozenset) else names


def _flatten(tokens: list[Any], offsets: np.ndarray) -> tuple[_Entries, np.ndarray]:
    entries, stops = _Entries(), [0]
    for t, token in enumerate(tokens):
        try:
            if isinstance(token, dict | Mapping):
                entries.add(t, token)
            elif isinstance(token, list | tuple | set | frozenset | np.ndarray):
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


def _encode(
    tokens: list[Any], offsets: np.ndarray, known: Vocabulary, grow: bool
) -> tuple[Any, Vocabulary]:
    names: Iterable[str]
    if set(map(type, tokens)) <= {list, tuple}:
        entries, starts = _Entries(), offsets_of(map(len, tokens))
        names = itertools.chain.from_iterable(tokens)
    else:
        entries, starts = _flatten(tokens, offsets)
        names = entries.names
    n_named = int(starts[-1])
    parts = [f"{key}:{j}" for key, size in entries.vectors for j in range(size)]
    try:
        names = itertools.chain(names, parts) if parts else names
        columns, vocabulary = look_up(names, n_named + len(parts), known, grow)
        if grow:
            "".join(vocabulary)  # the quickest way to learn that all are strings
    except TypeError:
        raise TypeError("a token's list must hold only strings; use a dict for values") from None

    given = np.array(list(entries.values.values()))
    with np.errstate(over="ignore"):
        values = np.ones(
            n_named, np.float32 if (given.astype(np.float32) == given).all() else float
        )
    values[list(entries.values)] = given
    matrix = _known_entries(values, columns[:n_named], starts, len(vocabulary))
    for (_, size), found in entries.vectors.items():
        owners, vectors = zip(*found, strict=True)
        starts = np.zeros(len(tokens) + 1, np.int64)
        starts[1:] = np.cumsum(np.bincount(owners, minlength=len(tokens))) * size
        own, n_named = np.tile(columns[n_named : n_named + size], len(owners)), n_named + size
        matrix = matrix + _known_entries(np.concatenate(vectors), own, starts, len(vocabulary))
    return matrix, vocabulary


def look_up(
    names: Iterable[Any], count: int, known: dict[Any, int], grow: bool
) -> tuple[np.ndarray, dict[Any, int]]:
    """The number of each name. A new one is added to a copy of `known` if it may `grow`, or -1."""
    if not grow:
        return np.fromiter(map(known.get, names, itertools.repeat(-1)), np.int32, count), known
    growing = defaultdict(itertools.count(len(known)).__next__, known)
    return np.fromiter(map(growing.__getitem__, names), np.int32, count), dict(growing)


def _known_entries(values: np.ndarray, columns: np.ndarray, starts: np.ndarray, size: int) -> Any:
    """The CSR matrix of `size` columns that leaves out the entries of column -1."""
    known = columns >= 0
    if not known.all():
        starts = starts - np.searchsorted(np.flatnonzero(~known), starts)
        values, columns = values[known], columns[known]
    return csr(values, columns, starts, size)


def csr(values: np.ndarray, columns: np.ndarray, starts: np.ndarray, size: int) -> Any:
    """A CSR matrix of `size` columns that keeps its int32 `columns` without a copy if it can."""
    starts = starts.astype(np.int32 if starts[-1] < 2**31 else np.int64)
    return sparse.csr_array((values, columns, starts), (len(starts) - 1, size))
