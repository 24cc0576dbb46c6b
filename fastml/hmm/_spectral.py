"""Learning a hidden Markov model by the method of moments."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import svds
from sklearn.base import BaseEstimator

from fastml import _checks
from fastml._estimator import atomic, require_fitted
from fastml._parallel import spans
from fastml._sequences import split
from fastml.hmm import _alphabet
from fastml.hmm._categorical import CategoricalHMM
from fastml.hmm._observations import CHUNK, Observations, read_symbols
from fastml.kernels.hmm import spectral

_DENSE_SYMBOLS = 500  # up to which the matrix of pairs is factorised whole
_FLOOR = 0.01  # of a symbol's overall frequency: the least probability that it is ever given
_MIXTURES = 20  # random combinations of operators, from which the best separated is diagonalised


def _triples(data: Observations, start: int, stop: int, n_symbols: int) -> np.ndarray:
    """The runs of three observed symbols of one sequence that begin at these steps, as columns."""
    block = data.values[start : stop + 2].astype(np.int64)
    triples = np.stack((block[:-2], block[1:-1], block[2:]))
    whole = triples.max(axis=0) < n_symbols
    first, last = np.searchsorted(data.offsets, (start + 1, stop + 2))
    for back in (1, 2):
        cuts = data.offsets[first:last] - start - back
        whole[cuts[(cuts >= 0) & (cuts < len(whole))]] = False
    return np.ascontiguousarray(triples[:, whole])


def _stochastic(rows: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Estimates of distributions made valid, with no zero that EM could never leave."""
    rows = np.maximum(rows, _FLOOR * usual)
    return rows / rows.sum(axis=-1, keepdims=True)


class SpectralHMM(BaseEstimator):
    """A hidden Markov model of symbols, learned in one pass from counts of triples.

    This is the observable-operator method of Hsu, Kakade and Zhang (2009). It has no local optima
    and is consistent, provided that the transition and emission matrices have full rank, which
    needs at least as many symbols as states. It takes more data than EM for the same accuracy.

    Parameters
    ----------
    n_components : int
        The number of states.
    random_state : int, Generator or RandomState, optional
        Seeds the recovery of the matrices.

    Attributes
    ----------
    symbols_ : array of shape (n_symbols,)
    singular_values_ : array of shape (n_components,)
        Of the matrix of pair frequencies. A last one near 0 means too many states.
    startprob_, transmat_, emissionprob_ : arrays
        Valid parameters recovered from the operators; see `to_hmm`.

    Examples
    --------
    >>> model = SpectralHMM(2, random_state=0).fit("ab" * 500)
    >>> model.predict_next("aba").round(2)
    array([0., 1.])
    """

    def __init__(self, n_components: int = 1, *, random_state: _checks.Seed = None) -> None:
        self.n_components, self.random_state = n_components, random_state

    def _read(self, data: Observations, n_symbols: int) -> Observations:
        named = self._codes is not None
        return data._replace(
            values=_alphabet.encode("X", data.values, self._codes, n_symbols, named)
        )

    @atomic
    def fit(self, X: Any, lengths: ArrayLike | None = None) -> Self:
        """Estimate the operators from `X`, which is given as to `CategoricalHMM.fit`."""
        data = read_symbols(X, lengths)
        self._codes, size = _alphabet.discover(data.values)
        rank, data = _checks.integer("n_components", self.n_components), self._read(data, size)
        if rank > size:
            raise ValueError(f"n_components is {rank}, but X has only {size} symbols")
        _checks.fits_in_memory("the operators", 24 * size * rank**2)
        rng = np.random.default_rng(_checks.stream_key(self.random_state))
        chunks = spans(len(data.values) - 2, CHUNK)

        pairs = sparse.csr_array((size, size))  # [second, first]
        for chunk in chunks:
            first, second, _ = _triples(data, *chunk, size)
            pairs += sparse.csr_array((np.ones(len(first)), (second, first)), shape=(size, size))
        if not (n_triples := pairs.sum()):
            raise ValueError("X has no three consecutive symbols")
        pairs /= n_triples
        if size <= max(_DENSE_SYMBOLS, rank + 1):
            left, values, right = np.linalg.svd(pairs.toarray())
        else:
            left, values, right = svds(pairs, rank, v0=rng.random(size))
        top = np.argsort(-values)[:rank]
        self.singular_values_ = values[top]
        if values[top[-1]] < 1e-12 * values[top[0]]:
            raise ValueError(f"the pairs of symbols in X show fewer than {rank} states")
        left = np.ascontiguousarray(left[:, top])
        right = np.ascontiguousarray(right[top].T / values[top])  # the inverse of left.T @ pairs

        operators = np.zeros((size + 1, rank, rank))
        for chunk in chunks:
            spectral.add_operators(_triples(data, *chunk, size), left, right / n_triples, operators)
        operators[-1] = operators.sum(axis=0)  # steps over a missing symbol
        usual = pairs.sum(axis=0)
        openings = data.values[data.offsets[:-1][np.diff(data.offsets) > 0]].astype(np.int64)
        opening = np.bincount(openings, minlength=size + 1)[:size] + size * usual

        self._operators, self._readout = operators, np.ascontiguousarray(pairs @ right)
        self._states = np.stack((opening / opening.sum(), usual)) @ left
        self._frequencies = (usual * n_triples + 0.5) / (n_triples + 0.5 * size)
        self.symbols_ = np.arange(size) if self._codes is None else _alphabet.names_of(self._codes)
        self._recover(left, rng)
        return self

    def _recover(self, left: np.ndarray, rng: np.random.Generator) -> None:
        """Find the basis in which the operators are a transition matrix times a diagonal one.

        There ``inv(sum(operators)) @ operators[x]`` is diagonal and holds the emissions of x.
        """
        rank, step = left.shape[1], self._operators[-1]
        commuting = np.linalg.pinv(step) @ self._operators[:-1]
        values, bases = np.linalg.eig(
            np.einsum("mx,xij->mij", rng.standard_normal((_MIXTURES, rank)) @ left.T, commuting)
        )
        values = np.sort(values.real, axis=1)
        gaps = np.diff(values, axis=1).min(axis=1, initial=np.inf) / (np.ptp(values, axis=1) + 1e-9)
        basis = bases[gaps.argmax()]
        basis = basis.real + basis.imag  # noise can make a pair complex; this keeps its plane
        basis = basis / np.where(np.abs(mass := self._readout.sum(axis=0) @ basis) > 1e-12, mass, 1)
        inverse, uniform = np.linalg.pinv(basis), np.full(rank, 1 / rank)
        self.emissionprob_ = _stochastic((self._readout @ basis).T, self._frequencies)
        self.transmat_ = _stochastic((inverse @ step @ basis).T, uniform)
        self.startprob_ = _stochastic(inverse @ self._states[0], uniform)

    def _run(self, X: Any, lengths: ArrayLike | None) -> tuple[float, np.ndarray, bool]:
        """The log probability of `X`, the next symbol of each sequence, and whether X is one."""
        require_fitted(self, "_operators")
        readout = _checks.floats("the readout", self._readout, 2, np.float64)
        size, rank = readout.shape
        operators, states, floor = (
            _checks.shaped("the model", _checks.floats("the model", array, dtype=np.float64), shape)
            for array, shape in (
                (self._operators, (size + 1, rank, rank)),
                (self._states, (2, rank)),
                (_FLOOR * self._frequencies, (size,)),
            )
        )
        data = self._read(read_symbols(X, lengths), size)
        total, following, spare = 0.0, np.empty((len(data.offsets) - 1, size)), np.empty(rank)
        for symbols, out in zip(split(data.values, data.offsets), following, strict=True):
            state = states[0].copy()
            for start, stop in spans(max(1, len(symbols)), max(1, (1 << 26) // readout.size)):
                block = _checks.indices(symbols[start:stop])
                total += spectral.predict_symbols(
                    operators, readout, states[1], floor, block, state, out, spare
                )
        return total, following, lengths is None and not data.listed

    def score(self, X: Any, lengths: ArrayLike | None = None) -> float:
        """The log probability of `X`. Those of all sequences of one length sum to 1."""
        return self._run(X, lengths)[0]

    def predict_next(self, X: Any, lengths: ArrayLike | None = None) -> np.ndarray:
        """The probability of each of `symbols_` coming next; one row for each of many sequences."""
        _, following, single = self._run(X, lengths)
        return following[0] if single else following

    def to_hmm(self, **parameters: Any) -> CategoricalHMM:
        """A `CategoricalHMM` with the recovered matrices, ready to decode or to start EM."""
        require_fitted(self, "transmat_")
        model = CategoricalHMM(len(self.transmat_), **parameters)
        model.symbols_ = self.symbols_
        for name in ("startprob_", "transmat_", "emissionprob_"):
            setattr(model, name, getattr(self, name).copy())
        return model
