"""One number for each row, by which rows can be put in an order that depends only on values."""

import numpy as np

from fastml.kernels.jit import kernel
from fastml.kernels.rows import Rows


@kernel
def project(rows: Rows, direction: np.ndarray, out: np.ndarray) -> None:
    """The product of each row with `direction`. Equal rows get equal results, unlike in BLAS."""
    for i in range(len(out)):
        out[i] = rows.dot(i, direction)
