"""Sequences of tokens, in any form that users give them, as one matrix with a row per token."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml import _checks, _rows
from fastml._sequences import offsets_from, position
from fastml.kernels.rows import Rows
from fastml.structured._named import encode, is_named, offsets_of
from fastml.structured._vocabulary import Vocabulary

LARGEST = 1e50  # of a feature, a cost or C, so that no score overflows
_SPARSE_SHARE = 0.3  # of nonzero entries, under which a dense matrix trains faster as a sparse one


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


def _is_matrix(X: Any) -> bool:
    return sparse.issparse(X) or getattr(X, "ndim", None) == 2


def read_tokens(X: Any, lengths: Any, flat: bool, known: Vocabulary | None, grow: bool) -> Tokens:
    """Check `X`: a list of tokens if it is `flat` or has `lengths`, else a list of sequences.

    Named features that are not `known` are added to a copy if it may `grow`, else dropped.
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
    lists = [x for x in sequences if type(x) in (list, np.ndarray)]
    named = is_named(itertools.chain.from_iterable(lists))
    if named is False or (named is None and not all(type(x) is list for x in sequences)):
        return _checked(_stack(sequences, nested), offsets, nested)
    if len(lists) < len(sequences):
        raise TypeError("X mixes matrices with named features; put vectors in the tokens' dicts")
    tokens = list(itertools.chain.from_iterable(sequences))
    vocabulary = Vocabulary(known) if grow or known is None else known
    matrix = encode(tokens, offsets, vocabulary, grow)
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
