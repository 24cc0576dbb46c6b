"""States that emit counts."""

from collections.abc import Collection, Container
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastml import _checks
from fastml._gaussians import moments
from fastml._parallel import spans
from fastml._training import Callback
from fastml.hmm._fitting import BaseHMM
from fastml.hmm._observations import CHUNK, Observations, read_rows
from fastml.hmm._parameters import Emissions, Parameters, spread
from fastml.hmm._starts import Guess
from fastml.kernels.chain.links import layout
from fastml.kernels.hmm import poisson
from fastml.kernels.hmm.families import PoissonFamily


def _rates(parameters: Parameters) -> np.ndarray:
    return _checks.floats("lambdas_", parameters["lambdas_"], 2, np.float64)


class PoissonEmissions(Emissions):
    """Independent counts, with a rate for each state and feature."""

    def __init__(self, model: Any, parameters: Parameters, n_states: int) -> None:
        rates = _rates(parameters)
        _checks.shaped("lambdas_", rates, (n_states, max(1, rates.shape[1])))
        self.rates = _checks.within("lambdas_", rates, 0, 1e18).copy()
        self.shape = (2, rates.shape[1], layout(n_states)[0])
        self.table = np.empty(self.shape)
        poisson.tabulate(self.rates, self.table)

    def block(self, start: int, stop: int) -> np.ndarray:
        return np.array(self.values[start:stop], np.float64, order="C")

    def scores(self, start: int, stop: int, out: np.ndarray) -> None:
        poisson.score(self.table, self.block(start, stop), out)

    def add(self, start: int, marginals: np.ndarray, statistics: np.ndarray) -> None:
        poisson.accumulate(self.block(start, start + len(marginals)), marginals, statistics)

    def family(self, prior: Any, free: Container[str]) -> PoissonFamily:
        return PoissonFamily(self.rates, self.table, prior, "lambdas_" in free)

    def parameters(self) -> Parameters:
        return {"lambdas_": self.rates}

    def expectations(self) -> np.ndarray:
        return self.rates

    def draw(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(self.rates[states])


class PoissonHMM(BaseHMM):
    """A hidden Markov model whose states emit independent Poisson counts.

    The parameters and attributes not listed here are those of `CategoricalHMM`.

    Parameters
    ----------
    lambdas_prior, lambdas_weight : float or array
        A gamma prior on each rate: the total and the number of imaginary observations.

    Attributes
    ----------
    lambdas_ : array of shape (n_components, n_features)

    Examples
    --------
    >>> counts = [0, 1, 2, 1, 20, 22, 18, 20, 1, 1]
    >>> np.sort(PoissonHMM(2, random_state=0).fit(counts).lambdas_.ravel()).round(2)
    array([ 1., 20.])
    """

    _LETTERS: ClassVar = {"s": "startprob_", "t": "transmat_", "l": "lambdas_"}
    _EMISSIONS = PoissonEmissions

    lambdas_prior: Any
    lambdas_weight: Any

    def __init__(
        self,
        n_components: int | None = None,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        lambdas_prior: ArrayLike = 0.0,
        lambdas_weight: ArrayLike = 0.0,
        algorithm: str = "viterbi",
        random_state: _checks.Seed = None,
        n_iter: int = 1000,
        tol: float = 1e-4,
        verbose: bool = False,
        params: str | None = None,
        init_params: str | None = None,
        implementation: str | None = None,
        *,
        frozen: Collection[str] = (),
        n_init: int | str = "auto",
        warm_start: bool = False,
        n_jobs: int | None = None,
        progress: bool = True,
        callback: Callback | None = None,
    ) -> None:
        self._keep(locals())

    def _read(self, X: Any, lengths: ArrayLike | None, parameters: Parameters) -> Observations:
        data = read_rows(
            X, lengths, _rates(parameters).shape[1] if "lambdas_" in parameters else None
        )
        for start, stop in spans(len(data.values), CHUNK):
            if _not_counts(data.values[start:stop]).any():
                valid = ~_not_counts(data.values[:stop])
                _checks.require("X", data.values, valid, "must be a count: 0, 1, 2, ...")
        return data

    def _prepare(self, values: np.ndarray, n_states: int) -> tuple[Parameters, Any]:
        shape = (n_states, values.shape[1])
        weights = spread("lambdas_weight", self.lambdas_weight, *shape, low=0)
        totals = spread("lambdas_prior", self.lambdas_prior, *shape, low=0)
        return {"lambdas_": np.tile(moments(values)[0], (n_states, 1))}, np.stack((weights, totals))

    def _estimate(
        self, guess: Guess, alike: Parameters, prior: Any, rng: np.random.Generator
    ) -> Parameters:
        # A rate of 0 would make the data impossible if the sample missed its few events.
        rates = super()._estimate(guess, alike, prior, rng)["lambdas_"]
        return {"lambdas_": np.maximum(rates, 1e-3 * alike["lambdas_"])}

    def _count_free(self, n_states: int) -> int:
        return _rates(self._parameters()).size


def _not_counts(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "f":
        return values < 0
    return (values < 0) | (values > np.floor(values)) | (values > np.float64(2**63))
