"""The parts of a model under EM, each with its own M-step.

An emission family can `score` a block of values, `accumulate` statistics from their marginals, and
`maximise`. That returns the log prior of the old parameters, and whether the new ones are ready to
use; if not, the caller repairs them.
"""

from typing import NamedTuple

import numpy as np

from fastml.kernels.chain.links import Chain
from fastml.kernels.chain.unary import look_up_rows
from fastml.kernels.distributions import reestimate
from fastml.kernels.gaussian import components, panels
from fastml.kernels.hmm import discrete, poisson
from fastml.kernels.jit import variant


@variant
class MarkovPart(NamedTuple):
    startprob: np.ndarray  # one row
    transmat: np.ndarray
    chain: Chain
    start_prior: np.ndarray
    transition_prior: np.ndarray
    start_free: bool
    transitions_free: bool

    def maximise(self, starts: np.ndarray, transitions: np.ndarray) -> float:
        log_prior = 0.0
        if self.start_free:
            log_prior += reestimate(starts, self.start_prior, self.startprob)
        if self.transitions_free:
            log_prior += reestimate(transitions, self.transition_prior, self.transmat)
        discrete.set_chain(self.startprob, self.transmat, self.chain)
        return log_prior


@variant
class SymbolFamily(NamedTuple):
    emissionprob: np.ndarray
    rows: np.ndarray  # its logs, a row for each symbol
    prior: np.ndarray
    free: bool

    def score(self, symbols: np.ndarray, out: np.ndarray) -> None:
        look_up_rows(self.rows, symbols, out)

    def accumulate(self, symbols: np.ndarray, marginals: np.ndarray, sums: np.ndarray) -> None:
        discrete.count_symbols(symbols, marginals, sums)

    def maximise(self, sums: np.ndarray) -> tuple[float, bool]:
        log_prior = reestimate(sums.T, self.prior, self.emissionprob) if self.free else 0.0
        discrete.tabulate(self.emissionprob, self.rows)
        return log_prior, True


@variant
class PoissonFamily(NamedTuple):
    rates: np.ndarray
    table: np.ndarray
    prior: np.ndarray
    free: bool

    def score(self, counts: np.ndarray, out: np.ndarray) -> None:
        poisson.score(self.table, counts, out)

    def accumulate(self, counts: np.ndarray, marginals: np.ndarray, sums: np.ndarray) -> None:
        poisson.accumulate(counts, marginals, sums)

    def maximise(self, sums: np.ndarray) -> tuple[float, bool]:
        log_prior = poisson.reestimate(sums, self.prior, self.rates) if self.free else 0.0
        poisson.tabulate(self.rates, self.table)
        return log_prior, True


@variant
class GaussianFamily(NamedTuple):
    gaussians: components.Components
    weights: np.ndarray  # (n_states, n_mix)
    scratch: panels.Panels
    prior: components.Prior
    weight_prior: np.ndarray
    update: components.Update
    weights_free: bool

    def score(self, X: np.ndarray, out: np.ndarray) -> None:
        panels.score(self.gaussians, X, self.scratch, out, out[:0])

    def accumulate(self, X: np.ndarray, marginals: np.ndarray, sums: np.ndarray) -> None:
        panels.accumulate(
            self.gaussians, X, marginals, self.scratch, sums, self.weights.shape[1] > 1
        )

    def maximise(self, sums: np.ndarray) -> tuple[float, bool]:
        log_prior = components.log_prior(self.gaussians, self.prior)
        if self.weights_free:
            n_states, n_mix = self.weights.shape
            for state in range(n_states):
                masses = sums[state * n_mix : (state + 1) * n_mix, components.MASS, :1].T
                own = slice(state, state + 1)
                log_prior += reestimate(masses, self.weight_prior[own], self.weights[own])
        above = components.reestimate(self.gaussians, self.prior, sums, self.update)
        return log_prior, above and components.factorise(self.gaussians, self.weights) < 0
