"""When EM stops, for Python and for kernels that take several iterations at a time."""

from fastml.kernels.jit import helper


@helper
def has_converged(objective: float, previous: float, tol: float) -> bool:
    """Whether the objective has changed by less than `tol`."""
    return abs(objective - previous) < tol
