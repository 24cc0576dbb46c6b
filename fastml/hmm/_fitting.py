"""Baum-Welch for every family: which parameters are given, which are learned, and from where."""

import math
import sys
from collections.abc import Collection
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml import _checks
from fastml._em import best_start, run_em
from fastml._estimator import atomic, require_fitted
from fastml._parallel import check_n_jobs
from fastml._training import Callback, Record
from fastml.chain._problem import Problem
from fastml.hmm import _alphabet, _starts
from fastml.hmm._baum_welch import BaumWelch
from fastml.hmm._inference import Inference, pinned
from fastml.hmm._observations import Observations, read_symbols
from fastml.hmm._parameters import Markov, Parameters, extra_counts
from fastml.kernels.hmm.em import maximise_emissions

_STARTS = 10
_TRIAL_ITERATIONS, _TRIAL_GAIN = 100, 1e-5  # a start's trial ends there; the gain is for each step
_THREADED_CELLS = 500  # a trial over fewer scores is mostly Python, and threads would queue
_UNCOUNTED = 1e-10  # given to starts and transitions that labelled data never shows


class Monitor(NamedTuple):
    """The course of a fit, under hmmlearn's names."""

    history: list[float]
    iter: int
    converged: bool


class BaseHMM(Inference):
    """A hidden Markov model that can be fitted. The first emission parameter locates the states."""

    startprob_prior: Any
    transmat_prior: Any
    n_iter: int
    tol: float
    verbose: bool
    params: str | None
    init_params: str | None
    implementation: str | None
    frozen: Collection[str]
    n_init: int | str
    warm_start: bool
    callback: Callback | None
    n_iter_: int
    history_: dict[str, np.ndarray]
    stop_reason_: str

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()` as they are, as scikit-learn asks."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in self.__dict__.get("_learned", ()):
            self._learned: list[str] = [other for other in self._learned if other != name]

    def _read_to_fit(self, X: Any, lengths: ArrayLike | None, given: Parameters) -> Observations:
        """Like `_read`, but what the data says of its own columns is recorded."""
        data = self._read(X, lengths, given)
        self.n_features = data.values.shape[1]
        return data

    def _prepare(self, values: np.ndarray, n_states: int) -> tuple[Parameters, Any]:
        """Emission parameters under which all states are alike, and the prior for the M-step."""
        raise NotImplementedError

    def _embed(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A point for each step, to cluster."""
        return _starts.standardised(values)

    def _estimate(
        self, guess: _starts.Guess, alike: Parameters, prior: Any, rng: np.random.Generator
    ) -> Parameters:
        """The emission parameters that suit `guess`."""
        emissions = self._EMISSIONS(self, alike, len(guess.transmat)).over(guess.values)
        statistics = np.zeros(emissions.shape)
        emissions.add(0, guess.weights, statistics)
        ready = maximise_emissions(emissions.family(prior, alike), statistics)[1]
        emissions.refresh(repair=not ready)
        return emissions.parameters()

    def _counting_suffices(self, values: np.ndarray) -> bool:
        """Whether one M-step finds the optimum when every state is known."""
        return True

    def _names(self, argument: str, letters: Any) -> list[str]:
        if not isinstance(letters, str) or set(letters) - set("stemclw"):
            known = "".join(self._LETTERS)
            raise ValueError(f"{argument} must be made of the letters {known!r}, got {letters!r}")
        return [name for letter, name in self._LETTERS.items() if letter in letters]

    def _free(self) -> list[str]:
        names = list(self._LETTERS.values())
        frozen = [self.frozen] if isinstance(self.frozen, str) else self.frozen or ()
        held = [_checks.choice("frozen", f"{name}".rstrip("_") + "_", names) for name in frozen]
        free = names if self.params is None else self._names("params", self.params)
        return [name for name in free if name not in held]

    def _given(self) -> Parameters:
        """The parameters that this fit takes from the model."""
        if self.init_params is not None:
            fresh = self._names("init_params", self.init_params)
        else:
            warm = _checks.flag("warm_start", self.warm_start)
            fresh = [] if warm else self.__dict__.get("_learned", [])
        names = [name for name in self._LETTERS.values() if name not in fresh]
        return {name: self.__dict__[name] for name in names if name in self.__dict__}

    def _read_states(
        self, states: Any, data: Observations, given: Parameters
    ) -> tuple[np.ndarray | None, int]:
        """The number of states, and the state at each step with that number for an unknown one."""
        n_states = self.n_components
        if n_states is None and given:
            name, value = next(iter(given.items()))
            n_states = len(np.atleast_1d(_checks.array(name, value)))
        if not given:
            self.__dict__.pop("states_", None)
        if states is None:
            return None, _checks.integer("n_components", 1 if n_states is None else n_states)
        labels = read_symbols(states, None, "states")
        if len(labels.values) != len(data.values) or (
            labels.listed and not np.array_equal(labels.offsets, data.offsets)
        ):
            raise ValueError("states must have one entry for each step of each sequence in X")
        values: Any = _alphabet.numeric("states", labels.values)
        codes = None
        if values is None:
            values = [None if label == -1 else label for label in labels.values]
            names = list(self.__dict__.get("states_", _alphabet.distinct("states", values)))
            n_states = len(names) if n_states is None else n_states
            if n_states != len(names):
                raise ValueError(f"states has {len(names)} names, but the model {n_states} states")
            codes = _alphabet.codes_of("states", names)
            self.states_ = _alphabet.names_of(codes)
        else:
            values = np.where(values == -1, np.nan, values) if (values == -1).any() else values
            n_states = int(np.fmax.reduce(values, initial=0)) + 1 if n_states is None else n_states
        n_states = _checks.integer("n_components", n_states)
        return _alphabet.encode("states", values, codes, n_states, False), n_states

    def _report(self, n_iter: int, record: Record) -> bool | None:
        print(f"{n_iter:10d} {record['log_likelihood']:18.8f}", file=sys.stderr)
        return None if self.callback is None else self.callback(n_iter, record)

    @atomic
    def fit(self, X: Any, lengths: ArrayLike | None = None, *, states: Any = None) -> Self:
        """Estimate the parameters by EM, or by counting if every state is known.

        Parameters
        ----------
        X : array or list
            One sequence, several end to end, or a list of sequences. NaN is a missing value.
        lengths : array of integers, optional
            The length of each sequence, if they are end to end.
        states : array or list, optional
            The state at each step, laid out like `X`: a number or a name, or -1 or None if unknown.
        """
        n_iter = _checks.integer("n_iter", self.n_iter)
        tol = _checks.real("tol", self.tol, infinite=True)
        _checks.choice("implementation", self.implementation, (None, "log", "scaling"))
        given, free, key = self._given(), self._free(), int(_checks.stream_key(self.random_state))
        data = self._read_to_fit(X, lengths, given)
        known, n = self._read_states(states, data, given)
        _checks.fits_in_memory(f"{n} states", 100 * n * n)
        alike, prior = self._prepare(data.values, n)
        counted = known is not None and known.max() < n and self._counting_suffices(data.values)
        priors = (
            extra_counts("startprob_prior", self.startprob_prior, 1, n) + counted * _UNCOUNTED,
            extra_counts("transmat_prior", self.transmat_prior, n, n) + counted * _UNCOUNTED,
            prior,
        )
        searching = not counted and list(self._LETTERS.values())[2] not in given

        def start(index: int, n_jobs: int | None = 1) -> BaumWelch:
            values = {"startprob_": np.full(n, 1 / n), "transmat_": np.full((n, n), 1 / n), **alike}
            if searching:
                rng = np.random.default_rng((key, index))
                guess = _starts.guess(data, known, n, index, self._embed, rng)
                values.update(self._estimate(guess, alike, prior, rng), transmat_=guess.transmat)
            values.update(given)
            markov = Markov(values, n)
            emissions = self._EMISSIONS(self, values, n).over(data.values)
            source = emissions if known is None else pinned(emissions, known, n)
            problem = Problem(markov.chain, source, data.offsets, check_n_jobs(n_jobs))
            return BaumWelch(markov, emissions, problem, priors, free)

        if isinstance(self.n_init, str) and _checks.choice("n_init", self.n_init, ("auto",)):
            n_init = 1 if given else _STARTS
        else:
            n_init = _checks.integer("n_init", self.n_init)
        index = best_start(
            start,
            n_init if searching else 1,
            min(n_iter, _TRIAL_ITERATIONS),
            max(tol, _TRIAL_GAIN * len(data.values)),
            self.n_jobs if len(data.values) * n > _THREADED_CELLS else 1,
            self.progress,
        )
        learner, label = start(index, self.n_jobs), type(self).__name__
        report = self._report if self.verbose else self.callback
        run = run_em(learner, 1 if counted else n_iter, tol, label, self.progress, report)
        assigned = set(given) - set(self.__dict__.get("_learned", ())) - set(free)
        self.__dict__.update(learner.markov.parameters(), **learner.emissions.parameters())
        self._learned = [name for name in self._LETTERS.values() if name not in assigned]
        run = run._replace(stop_reason="counted") if counted else run
        run.report(self, None if tol == -math.inf else "Raise n_iter or tol.")
        return self

    @property
    def monitor_(self) -> Monitor:
        """`history_`, `n_iter_` and `stop_reason_`, as hmmlearn has them."""
        require_fitted(self, "history_")
        converged = self.stop_reason_ in ("converged", "counted")
        return Monitor(self.history_["log_likelihood"].tolist(), self.n_iter_, converged)
