"""The five core kernels, on data that comes with Python and scikit-learn."""

import re
import time
from collections.abc import Callable
from pydoc_data.topics import topics
from typing import Any, TypeVar

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from fastml.bandits import UCB1, BernoulliArms, simulate
from fastml.hmm import CategoricalHMM
from fastml.linear import Perceptron
from fastml.neighbors import KNeighborsClassifier
from fastml.structured import StructuredSVM

Result = TypeVar("Result")


def _timed(job: Callable[[], Result]) -> tuple[Result, float]:
    """The result and seconds of a second run, since the first may compile."""
    job()
    started = time.perf_counter()
    return job(), time.perf_counter() - started


def _say(*lines: str) -> None:
    print("".join(f"   {line}\n" for line in lines), flush=True)


def _digits() -> Any:
    X, y = load_digits(return_X_y=True)
    return train_test_split(X / 16, y, test_size=0.3, random_state=0)


def _letters() -> None:
    prose = " ".join(topics[name] for name in sorted(topics))
    text = " ".join(re.findall("[a-z]+", prose.lower()))[:100_000]
    emissions = np.random.default_rng(0).dirichlet(np.full(27, 20), 2)

    def fit() -> CategoricalHMM:
        model = CategoricalHMM(2, symbols=" abcdefghijklmnopqrstuvwxyz", tol=0.01)
        model.transmat_, model.emissionprob_ = [[0.3, 0.7], [0.7, 0.3]], emissions
        return model.fit(text)

    model, seconds = _timed(fit)
    favourite = model.emissionprob_.argmax(axis=0)
    groups = ["".join(model.symbols_[favourite == state]).replace(" ", "_") for state in (0, 1)]
    phrase = "hidden markov model"
    _say(
        f"Two states, shown {len(text):,} letters of Python's manual and no labels, sort them into",
        f"{groups[0]}  and  {groups[1]}",
        f"Viterbi reads  {phrase}",
        f"           as  {''.join(map(str, model.predict(phrase)))}",
        f"{model.n_iter_} iterations of Baum-Welch in {seconds * 1e3:.0f} ms",
    )


def _counting(X: np.ndarray, y: np.ndarray, n_sequences: int) -> tuple[list[Any], list[Any]]:
    """Runs of smudged digits that mostly count upwards."""
    rng = np.random.default_rng(n_sequences)
    steps = np.where(rng.random((n_sequences, 8)) < 0.9, 1, rng.integers(10, size=(n_sequences, 8)))
    labels = (rng.integers(10, size=(n_sequences, 1)) + steps.cumsum(axis=1)) % 10
    sizes = np.bincount(y)
    images = X[np.argsort(y)[(sizes.cumsum() - sizes)[labels] + rng.integers(sizes[labels])]]
    return list(images + rng.normal(0, 0.5, images.shape)), list(labels)


def _sequences() -> None:
    X_train, X_test, y_train, y_test = _digits()
    train, (images, truth) = _counting(X_train, y_train, 500), _counting(X_test, y_test, 200)
    model, seconds = _timed(lambda: StructuredSVM(C=0.05, tol=0.01, random_state=0).fit(*train))
    together = np.mean(np.equal(model.predict(images), truth))
    alone = model.predict([image[None] for image in np.concatenate(images)])
    _say(
        f"On runs of smudged digits that mostly count upwards it reads {together:.1%} right,",
        f"against {np.mean(np.ravel(alone) == np.ravel(truth)):.1%} when shown each digit alone",
        f"{model.n_iter_} passes to a gap of {model.duality_gap_:.2g} in {seconds * 1e3:.0f} ms",
    )


def _arms() -> None:
    arms, horizon, n_runs = BernoulliArms(np.linspace(0.1, 0.9, 10)), 100_000, 1000
    result, seconds = _timed(lambda: simulate(UCB1(), arms, horizon, n_runs, random_state=0))
    assert result.upper_bound is not None
    regret, bound = result.regret[:, -1].mean(), result.upper_bound[-1]
    _say(
        f"Of ten arms it gives the best {result.pulls[:, -1].mean() / horizon:.1%} of its pulls",
        f"Mean regret {regret:.0f}; the proven bound is {bound:.0f}",
        f"{n_runs:,} runs of {horizon:,} rounds in {seconds * 1e3:.0f} ms",
    )


def _classify(model: Any) -> None:
    X_train, X_test, y_train, y_test = _digits()
    accuracy, seconds = _timed(lambda: model.fit(X_train, y_train).predict(X_test) == y_test)
    _say(
        f"Shown {len(X_train):,} handwritten digits, it reads {accuracy.mean():.1%} of new ones",
        f"Fitted and predicted in {seconds * 1e3:.1f} ms",
    )


def run() -> None:
    """Print what each kernel learns and how long it takes."""
    started = time.perf_counter()
    print("Kernels compile on first use and are then cached; the times below leave that out.\n")
    parts: dict[str, Callable[[], None]] = {
        "Hidden Markov model": _letters,
        "Structural SVM": _sequences,
        "UCB1 bandit": _arms,
        "Nearest neighbours": lambda: _classify(KNeighborsClassifier(3)),
        "Averaged perceptron": lambda: _classify(Perceptron(average=True, random_state=0)),
    }
    for number, (title, part) in enumerate(parts.items(), 1):
        print(f"{number}. {title}", flush=True)
        part()
    print(f"{time.perf_counter() - started:.1f} s in all, with any compiling.")
