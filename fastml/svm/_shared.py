"""What the SVMs share: weighted classes, and training many binary problems as one fit."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from fastml import _checks
from fastml._estimator import class_labels, sample_weights
from fastml._parallel import map_chunks
from fastml._progress import Progress
from fastml._training import LIMIT, Run

Problem = TypeVar("Problem")
Result = TypeVar("Result")

_THREADED = 400  # rows under which the threads would mostly wait for the interpreter


class Targets(NamedTuple):
    """A row of weight 0 is as good as absent: it makes no class, and its label means nothing."""

    classes: np.ndarray
    labels: np.ndarray  # positions in `classes`
    weights: np.ndarray
    class_weights: np.ndarray


def weighted_targets(model: Any, y: Any, sample_weight: Any, n_samples: int) -> Targets:
    """Check `y`, the sample weights and the `class_weight` of `model`."""
    y = class_labels(model, y, n_samples)
    weights = sample_weights(sample_weight, n_samples)
    classes = np.unique(y[weights > 0])
    if len(classes) < 2:
        raise ValueError(f"y must have at least 2 classes with weight, but has 1 class: {classes}")
    labels = np.minimum(np.searchsorted(classes, y), len(classes) - 1)
    class_weight = model.class_weight
    if class_weight is None:
        factors = np.ones(len(classes))
    elif isinstance(class_weight, dict):
        factors = compute_class_weight(class_weight, classes=classes, y=classes)
        _checks.finite("class_weight", factors)
        _checks.require("class_weight", factors, factors > 0, "must be above 0")
    else:
        _checks.choice("class_weight", class_weight, ("balanced",))
        totals = np.bincount(labels, weights)
        factors = totals.mean() / totals
    return Targets(classes, labels, weights, factors)


def solve_each(
    solve: Callable[[Problem, int | None, bool], Result],
    problems: Sequence[Problem],
    model: Any,
    n_samples: int,
) -> list[Result]:
    """``solve(problem, n_jobs, progress)`` for each problem.

    A lone problem gets the threads and progress bar of `model`; several share them.
    """
    if len(problems) == 1:
        return [solve(problems[0], model.n_jobs, model.progress)]

    def counted(problem: Problem) -> Result:
        result = solve(problem, 1, False)
        bar.advance()
        return result

    with Progress(type(model).__name__, len(problems), model.progress, "problem") as bar:
        return map_chunks(counted, problems, model.n_jobs if n_samples >= _THREADED else 1)


def merged(runs: Sequence[Run]) -> Run:
    """One run that shows the worst of `runs` at each iteration."""
    length = max(len(values) for run in runs for values in run.history.values())
    history = {name: np.full(length, -np.inf) for name in runs[0].history}
    for run in runs:
        for name, values in run.history.items():
            np.maximum(
                history[name], values.take(np.arange(length), mode="clip"), out=history[name]
            )
    stop = "converged" if all(run.stop_reason == "converged" for run in runs) else LIMIT
    return Run(max(run.n_iter for run in runs), history, stop)
