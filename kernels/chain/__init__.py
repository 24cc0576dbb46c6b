"""Inference on a chain of scores. It knows no model.

The score of a path y is ``start[y_0] + sum_t unary[t, y_t] + sum_t transitions[y_t, y_t+1] +
end[y_last]``, in the log domain, where -inf forbids.

Kernels work on float64 rows of `n_padded` lanes, one row for each step. The lanes past `n_states`
may hold anything but NaN and +inf. A piece of a long sequence is itself a chain, whose start and
end are the messages from the pieces beside it, so one set of kernels serves every length.
"""
