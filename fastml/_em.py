"""The one EM driver: the stopping rule, and the choice among several starts."""

import math
from collections.abc import Callable, Iterator
from typing import Protocol

from fastml._parallel import map_chunks, stop_if_cancelled
from fastml._progress import Progress
from fastml._training import Callback, Record, Run, Step, train
from fastml.kernels.convergence import has_converged


class Learner(Protocol):
    """Parameters under EM."""

    def iterate(self, most: int, previous: float, tol: float) -> list[Record]:
        """Take an E-step and an M-step, and return a record with the "objective" before them.

        A learner may go on for up to `most` iterations, if it stops once `has_converged`.
        """


def _steps(learner: Learner, max_iter: int, tol: float, one_by_one: bool) -> Iterator[Step]:
    previous, left = -math.inf, max_iter
    while left:
        stop_if_cancelled()
        for record in learner.iterate(1 if one_by_one else left, previous, tol):
            objective = record["objective"]
            yield Step(record, "converged" if has_converged(objective, previous, tol) else None)
            previous, left = objective, left - 1


def try_out(learner: Learner, max_iter: int, tol: float) -> float:
    """Run EM without keeping a history, and return the last objective."""
    for step in _steps(learner, max_iter, tol, False):
        if step.stop:
            break
    return step.record["objective"]


def best_start(
    start: Callable[[int], Learner],
    n_starts: int,
    max_iter: int,
    tol: float,
    n_jobs: int | None,
    progress: bool,
) -> int:
    """The index of the start that leads after a trial run of each.

    The first within `tol` of the lead wins, so rounding does not pick among equal optima.
    """
    if n_starts == 1:
        return 0

    def trial(index: int) -> float:
        objective = try_out(start(index), max_iter, tol)
        bar.advance()
        return objective

    with Progress("Trying starts", n_starts, progress, "start") as bar:
        objectives = map_chunks(trial, range(n_starts), n_jobs)
    lead = max(objectives) - max(tol, 0)
    return next(index for index, objective in enumerate(objectives) if objective >= lead)


def run_em(
    learner: Learner,
    max_iter: int,
    tol: float,
    label: str,
    progress: bool,
    callback: Callback | None,
) -> Run:
    """Iterate until the objective changes by less than `tol`."""
    return train(
        _steps(learner, max_iter, tol, callback is not None), max_iter, label, progress, callback
    )
