import numpy as np
import pytest
from scipy import sparse

from fastml import _rows


def matrix():
    """Unsorted, with a repeated feature and an empty row."""
    return sparse.csr_array(([1.0, 2.0, 3.0, 4.0], [2, 0, 2, 1], [0, 3, 3, 4]), (3, 3))


def test_squared_norms_merge_repeats():
    X = matrix()
    for form in (X, X.toarray(), X.toarray().astype(np.float32)):
        assert _rows.squared_norms(_rows.rows_of(form), X.shape).tolist() == [20, 0, 16]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(
    ("part", "place", "value"),
    [("indices", 1, 3), ("indices", 1, -1), ("indptr", 0, 1), ("indptr", 1, 4), ("indptr", 3, 5)],
)
def test_damaged_indices_are_refused(dtype, part, place, value):
    X = matrix()
    setattr(X, part, getattr(X, part).astype(dtype))
    getattr(X, part)[place] = value
    with pytest.raises(ValueError, match=part):
        _rows.rows_of(X)
