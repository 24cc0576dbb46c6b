"""What slice assignment would do, if it did not need Numba's memory manager."""

import numpy as np

from fastml.kernels.jit import helper


@helper
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """Copy as many entries as both 1-D arrays have."""
    for i in range(min(len(source), len(target))):
        target[i] = source[i]
