import numpy as np
import pytest

from fastml.text import span_f1, span_scores


@pytest.mark.parametrize("prefixes", ["I", "BI", "IE", "BIES"])
def test_equals_seqeval_even_on_invalid_tags(prefixes):
    metrics = pytest.importorskip("seqeval.metrics")
    rng = np.random.default_rng(0)
    tags = ["O", *(f"{prefix}-{kind}" for prefix in prefixes for kind in ("A", "B-C"))]
    sizes = rng.integers(0, 7, 300)
    true, predicted = ([rng.choice(tags, size).tolist() for size in sizes] for _ in range(2))
    measures = metrics.precision_score, metrics.recall_score, metrics.f1_score
    assert span_scores(true, predicted) == pytest.approx([m(true, predicted) for m in measures])


def test_bilou_and_no_spans():
    assert span_f1([["B-X", "L-X", "U-X"]], [["B-X", "E-X", "S-X"]]) == 1
    assert span_scores([["O"]], [["O"]]) == (0, 0, 0)


@pytest.mark.parametrize(
    ("true", "predicted", "message"),
    [
        ([["O"]], [], "1 sentences"),
        ([["O"]], [["O", "O"]], "has 1 tags"),
        ([["O", "INTJ"]], [["O", "O"]], r"y_true\[0\]\[1\] must be a tag"),
        (["O"], ["O"], "must be a list"),
    ],
)
def test_bad_tags(true, predicted, message):
    with pytest.raises((TypeError, ValueError), match=message):
        span_f1(true, predicted)
