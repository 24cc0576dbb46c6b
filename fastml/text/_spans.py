"""Precision, recall and F1 of tagged spans."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from fastml.structured._tokens import listed

_PREFIXES = {"B": "B", "I": "I", "O": "O", "E": "E", "S": "S", "L": "E", "U": "S"}


class SpanScores(NamedTuple):
    """Shares of spans with exactly the right bounds and type. A share of nothing is 0."""

    precision: float
    recall: float
    f1: float


def _spans(name: str, tags: list[Any]) -> Iterator[tuple[int, int, str]]:
    """The (start, stop, type) of each span, by the lenient rules of the conlleval script."""
    start, kind = None, ""
    for t, tag in enumerate([*tags, "O"]):
        if not (isinstance(tag, str) and tag[:1] in _PREFIXES and tag[1:2] in ("", "-")):
            raise ValueError(f"{name}[{t}] must be a tag such as 'O' or 'B-LOC', got {tag!r}")
        prefix = _PREFIXES[tag[0]]
        if start is not None and (prefix in "BOS" or tag[2:] != kind):
            yield start, t, kind
            start = None
        if start is None and prefix != "O":
            start, kind = t, tag[2:]
        if start is not None and prefix in "ES":
            yield start, t + 1, kind
            start = None


def span_scores(y_true: Any, y_pred: Any) -> SpanScores:
    """The precision, recall and F1 of predicted spans, over all types together.

    Parameters
    ----------
    y_true, y_pred : list of lists of str
        The tags of each sentence, in the IOB1, BIO, IOE, BIOES or BILOU scheme. An I tag that
        carries on no span starts one, as in conlleval and in seqeval's default mode.

    Examples
    --------
    >>> from fastml.text import span_scores
    >>> span_scores([["B-PER", "O", "B-LOC"]], [["B-PER", "O", "O"]]).recall
    0.5
    """
    y_true, y_pred = listed("y_true", y_true), listed("y_pred", y_pred)
    if len(y_true) != len(y_pred):
        raise ValueError(f"y_true has {len(y_true)} sentences but y_pred has {len(y_pred)}")
    n_true = n_predicted = n_right = 0
    for i, (true_tags, tags) in enumerate(zip(y_true, y_pred, strict=True)):
        true_tags, tags = listed(f"y_true[{i}]", true_tags), listed(f"y_pred[{i}]", tags)
        if len(true_tags) != len(tags):
            raise ValueError(f"y_true[{i}] has {len(true_tags)} tags, y_pred[{i}] has {len(tags)}")
        true, predicted = set(_spans(f"y_true[{i}]", true_tags)), set(_spans(f"y_pred[{i}]", tags))
        n_true += len(true)
        n_predicted += len(predicted)
        n_right += len(true & predicted)
    f1 = 2 * n_right / max(n_true + n_predicted, 1)
    return SpanScores(n_right / max(n_predicted, 1), n_right / max(n_true, 1), f1)


def span_f1(y_true: Any, y_pred: Any) -> float:
    """The F1 of `span_scores`, between 0 and 1.

    Examples
    --------
    >>> from fastml.text import span_f1
    >>> span_f1([["B-PER", "I-PER", "O", "B-LOC"]], [["B-PER", "O", "O", "B-LOC"]])
    0.5
    """
    return span_scores(y_true, y_pred).f1
