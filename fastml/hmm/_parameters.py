"""The two halves of a model as inference and EM use them: the Markov chain and the emissions."""

from abc import abstractmethod
from collections.abc import Container
from typing import Any

import numpy as np

from fastml import _checks
from fastml._distributions import distributions
from fastml.chain._problem import Source
from fastml.chain._smoothing import Sink, Smoothed
from fastml.kernels.chain.links import blank_chain
from fastml.kernels.distributions import reestimate
from fastml.kernels.hmm import discrete

Parameters = dict[str, Any]  # arrays, by the name of the model's attribute


def spread(name: str, value: Any, *shape: int, low: float = -np.inf) -> np.ndarray:
    """The prior `value`, broadcast to a new array of `shape`."""
    array = _checks.finite(name, _checks.floats(name, value, dtype=np.float64))
    out = np.empty(shape)
    try:
        out[...] = _checks.within(name, array, low, np.inf)
    except ValueError as error:
        raise ValueError(f"{name} does not suit shape {shape}: {error}") from None
    return out


def extra_counts(name: str, concentration: Any, *shape: int) -> np.ndarray:
    """What a Dirichlet prior adds to the counts of a table."""
    return spread(name, concentration, *shape, low=0) - 1


class Markov:
    """Start and transition probabilities, and the chain of their logs."""

    def __init__(self, parameters: Parameters, n_states: int) -> None:
        self.startprob = distributions("startprob_", parameters["startprob_"], n_states)
        self.transmat = distributions("transmat_", parameters["transmat_"], n_states, n_states)
        self.chain = blank_chain(n_states)
        discrete.set_chain(self.startprob, self.transmat, self.chain)

    def reestimate(
        self, sums: Smoothed, prior: tuple[np.ndarray, ...], free: Container[str]
    ) -> float:
        """The M-step for the parameters in `free`. Returns the log prior of the old values."""
        log_prior = 0.0
        if "startprob_" in free:
            log_prior += reestimate(sums.starts[None], prior[0], self.startprob)
        if "transmat_" in free:
            counts = np.ascontiguousarray(sums.transitions[0])
            log_prior += reestimate(counts, prior[1], self.transmat)
        discrete.set_chain(self.startprob, self.transmat, self.chain)
        return log_prior

    def parameters(self) -> Parameters:
        return {"startprob_": self.startprob[0], "transmat_": self.transmat}


class Emissions(Source, Sink):
    """A family's checked copy of its parameters, with the `values` that they are to explain."""

    @abstractmethod
    def __init__(self, model: Any, parameters: Parameters, n_states: int, values: Any) -> None: ...

    @abstractmethod
    def reestimate(self, statistics: np.ndarray, prior: Any, free: Container[str]) -> float:
        """The M-step for the parameters in `free`. Returns the log prior of the old values."""

    @abstractmethod
    def parameters(self) -> Parameters:
        """The parameters as users see them."""

    @abstractmethod
    def expectations(self) -> np.ndarray:
        """The expected observation in each state, one row each."""

    @abstractmethod
    def draw(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """An observation from each of `states`, one row each."""
