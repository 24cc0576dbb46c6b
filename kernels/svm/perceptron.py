"""The kernel perceptron's pass over one block of examples."""

import numpy as np

from fastml.kernels.jit import kernel


@kernel
def visit(gram: np.ndarray, signs: np.ndarray, scores: np.ndarray, updates: np.ndarray) -> None:
    """Wherever an output's score lacks the right sign, add the example to that output.

    `gram` holds the kernel values within the block. The other arrays are (outputs, examples).
    `scores` starts as the scores before the block, and is used up.
    """
    n_examples = signs.shape[1]
    for output in range(len(signs)):
        for i in range(n_examples):
            sign = signs[output, i]
            wrong = sign * scores[output, i] <= 0
            updates[output, i] = sign * wrong
            if wrong:
                later, row = scores[output, i:], gram[i, i:]
                for j in range(len(later)):
                    later[j] += sign * (row[j] + 1.0)  # the 1 is the intercept's share
