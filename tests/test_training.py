import io
import itertools
from types import SimpleNamespace

import pytest
from sklearn.exceptions import ConvergenceWarning

from fastml import _progress
from fastml._training import Step, train


def halving():
    for n in itertools.count():
        yield Step({"loss": 0.5**n}, "converged" if n == 3 else None)


def test_history_and_stop_reason():
    model = SimpleNamespace()
    train(halving(), 4, "test").report(model, "Try more.")
    assert (model.n_iter_, model.stop_reason_) == (4, "converged")
    assert model.history_["loss"].tolist() == [1, 0.5, 0.25, 0.125]


def test_reaching_the_limit_warns():
    model = SimpleNamespace()
    with pytest.warns(ConvergenceWarning, match="2 iterations. Try more."):
        train(halving(), 2, "test").report(model, "Try more.")
    assert model.stop_reason_ == "max_iter"


def test_a_callback_can_stop_the_loop():
    run = train(halving(), 9, "test", callback=lambda n, record: record["loss"] < 1)
    assert (run.n_iter, run.stop_reason) == (2, "callback")


@pytest.mark.parametrize(
    ("delay", "terminal", "show", "shown"),
    [
        (0, True, True, True),
        (60, True, True, False),
        (0, False, True, False),
        (0, True, False, False),
    ],
)
def test_the_bar_needs_slow_work_and_a_terminal(monkeypatch, delay, terminal, show, shown):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setattr(_progress, "DELAY", delay)
    train(halving(), 9, "Halving", progress=show)
    assert ("Halving" in screen.getvalue()) == shown
