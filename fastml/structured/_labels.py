"""Labels, sets of labels and forbidden transitions, as numbers."""

import itertools
import numbers
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from fastml._sequences import position
from fastml.structured._frames import is_frame
from fastml.structured._tokens import Tokens, joined, listed

# For each scheme, the prefixes that carry on a span and those after which it must carry on.
_SCHEMES = {"BIO": ("I", ""), "BIOES": ("IE", "BI"), "BILOU": ("IL", "BI")}


class LabelSets(NamedTuple):
    """A set of labels for each token: row ``keys[t]`` of `table`, with 0 for members, else -inf.

    With K labels, key k < K is label k alone and key K is every label.
    """

    table: np.ndarray
    keys: np.ndarray


def per_token(name: str, given: Any, tokens: Tokens) -> list[Any]:
    """The item of `given` for each token: a label, None, or a frozenset of labels."""
    offsets = tokens.offsets
    items = _plain(name, given, not tokens.nested)
    if tokens.nested:
        if len(items) != len(offsets) - 1:
            raise ValueError(f"X has {len(offsets) - 1} sequences but {name} has {len(items)}")
        sequences = []
        for i, (own, size) in enumerate(zip(items, np.diff(offsets).tolist(), strict=True)):
            if type(own) is not list:
                own = [None] * size if own is None else _plain(f"{name}[{i}]", own, True)
            if len(own) != size:
                raise ValueError(f"X[{i}] has {size} tokens but {name}[{i}] has {len(own)}")
            sequences.append(own)
        items = joined(sequences)
    elif len(items) != offsets[-1]:
        raise ValueError(f"X has {offsets[-1]} rows but {name} has {len(items)} items")
    several = (list, tuple, set, frozenset, np.ndarray)
    kinds = set(map(type, items))
    if any(issubclass(kind, dict) for kind in kinds):
        raise TypeError(f"{name} must hold labels, sets of labels or None, got a dict")
    if any(issubclass(kind, several) for kind in kinds):
        return [_frozen(item) if isinstance(item, several) else item for item in items]
    return items


def _frozen(labels: Any) -> Any:
    members = frozenset(labels)
    return next(iter(members)) if len(members) == 1 else members


def _plain(name: str, items: Any, of_tokens: bool) -> list[Any]:
    if not (isinstance(items, np.ndarray) or is_frame(items)):
        return listed(name, items)
    if of_tokens and items.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"{name} needs a label or a set of labels for each token, not a table such as a mask "
            f"or a one-hot matrix; got shape {items.shape}"
        )
    return listed(name, np.asarray(items).tolist())


def classes_in(items: list[Any], earlier: list[Any]) -> np.ndarray:
    """The sorted labels that occur in `items` or `earlier`."""
    labels = set(earlier)
    for item in set(items) - {None}:
        if item == frozenset():
            raise ValueError("y holds an empty set of labels; None marks an unknown label")
        labels |= item if isinstance(item, frozenset) else {item}
    if not labels:
        raise ValueError("y holds no labels")
    if not all(isinstance(label, str) for label in labels):
        for label in labels:
            if not (isinstance(label, numbers.Real) and label % 1 == 0):
                raise ValueError(
                    f"the labels in y must be all strings or all integers, got {label!r} among "
                    f"{len(labels)} labels; None marks an unknown label"
                )
    return np.array(sorted(labels))


def label_sets(items: list[Any], classes: np.ndarray) -> LabelSets:
    """Number the `items`. Labels outside `classes` are left out of their sets."""
    codes = {label: k for k, label in enumerate(classes.tolist())}
    distinct = defaultdict(itertools.count(len(codes) + 1).__next__, {**codes, None: len(codes)})
    keys = np.fromiter(map(distinct.__getitem__, items), np.int32, len(items))
    table = np.full((len(distinct), len(codes)), -np.inf)
    np.fill_diagonal(table, 0.0)
    table[len(codes)] = 0.0
    for item, key in distinct.items():
        if isinstance(item, frozenset):
            table[key, [codes[label] for label in item if label in codes]] = 0.0
    return LabelSets(table, keys)


def require_labelled(gold: np.ndarray, n_labels: int, offsets: np.ndarray) -> None:
    """Refuse training labels that are missing or ambiguous."""
    if gold.max() >= n_labels:
        raise ValueError(
            f"y has no single label at {position(offsets, int(np.argmax(gold >= n_labels)))}; "
            "only CRF learns from partly labelled data"
        )


def barred_links(forbidden: Any, classes: np.ndarray) -> np.ndarray:
    """K rows of transitions, a start row and an end row, with -inf where `forbidden`, else 0."""
    labels = classes.tolist()
    if isinstance(forbidden, str):
        forbidden = _scheme_pairs(forbidden, labels)
    codes = {label: k for k, label in enumerate(labels)}
    barred = np.zeros((len(labels) + 2, len(labels)))
    for pair in listed("forbidden", [] if forbidden is None else forbidden):
        if not isinstance(pair, tuple | list) or len(pair) != 2 or pair[0] is pair[1] is None:
            raise ValueError(f"forbidden must hold pairs (label, next label), got {pair!r}")
        before, after = pair
        if before is None and after in codes:
            barred[-2, codes[after]] = -np.inf
        elif after is None and before in codes:
            barred[-1, codes[before]] = -np.inf
        elif before in codes and after in codes:
            barred[codes[before], codes[after]] = -np.inf
    return barred


def _scheme_pairs(scheme: str, labels: list[Any]) -> list[tuple[Any, Any]]:
    if scheme not in _SCHEMES:
        raise ValueError(f"forbidden must be pairs or one of {list(_SCHEMES)}, got {scheme!r}")
    for label in labels:
        if not (isinstance(label, str) and label[:2] in {*scheme, *(f"{p}-" for p in scheme)}):
            raise ValueError(
                f"forbidden={scheme!r} needs labels such as 'O', 'B-LOC' and 'I-LOC', got {label!r}"
            )
    carries_on, unfinished = map(set, _SCHEMES[scheme])

    def may_follow(before: str, after: str) -> bool:
        if after[0] in carries_on:
            return before[0] in "BI" and before[1:] == after[1:]
        return before[0] not in unfinished

    # The start and the end of a sequence act as O does.
    pairs = itertools.product([None, *labels], repeat=2)
    return [(a, b) for a, b in pairs if not may_follow(a or "O", b or "O")]
