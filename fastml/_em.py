"""The one EM driver: the stopping rule, and the choice among several starts."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Protocol

from fastml._parallel import map_chunks, stop_if_cancelled
from fastml._progress import Progress
from fastml._training import Callback, Record, Run, Step, train


class Learner(Protocol):
    """Parameters under EM."""

    def iterate(self) -> Record:
        """Take an E-step and an M-step. The record's "objective" is that before the step."""


def _steps(learner: Learner, tol: float) -> Iterator[Step]:
    previous = -math.inf
    while True:
        record = learner.iterate()
        yield Step(record, "converged" if abs(record["objective"] - previous) < tol else None)
        previous = record["objective"]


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
        for step in itertools.islice(_steps(start(index), tol), max_iter):
            stop_if_cancelled()
            if step.stop:
                break
        bar.advance()
        return step.record["objective"]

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
    return train(_steps(learner, tol), max_iter, label, progress, callback)
