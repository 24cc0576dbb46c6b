"""The likelihood of a chain CRF and its gradient."""

import functools
from typing import Any

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._parallel import spans
from fastml.chain._problem import BLOCK_CELLS, Source
from fastml.chain._smoothing import Sink, smooth
from fastml.kernels import simd
from fastml.kernels.chain.links import layout
from fastml.kernels.rows import Rows, SparseRows
from fastml.kernels.structured import pairs as kernels
from fastml.kernels.structured.chain import add_tokens, score_tokens
from fastml.kernels.structured.learners import dot
from fastml.structured._named import csr
from fastml.structured._structure import Pairs

_FEW_PAIRS = 1 << 20  # up to which matrices get a weight for every pair unless told otherwise
_TOKENS_PER_ROW = 16  # each thread's task sums a table of its own, which must stay small beside X
_LANES_PER_TERM = 16  # of a padded row that cost as much as one term
_DOUBT = 0.1  # a typical p (1 - p), for a pair that occurs once


class _Features(Source, Sink):
    """Scores from weights, and expected feature values from marginals.

    Common features have a padded row each in `table`. The rest are `terms` with `rare` weights.
    """

    def __init__(self, rows: Rows, n_rows: int, terms: kernels.Terms | None, n_labels: int) -> None:
        self.rows, self.terms = rows, terms
        n_padded, self.width = layout(n_labels)
        self.shape = (n_rows, n_padded)
        self.table = simd.aligned(self.shape, fill=0)
        self.rare = np.empty(0)
        self.expected = np.empty(len(terms.pairs) if terms else 0)

    def scores(self, start: int, stop: int, out: np.ndarray) -> None:
        score_tokens(self.rows, start, _checks.frozen(self.table), self.width, out)
        if self.terms:
            kernels.score_terms(self.terms, start, self.rare, out)

    def add(self, start: int, marginals: np.ndarray, statistics: np.ndarray) -> None:
        add_tokens(self.rows, start, marginals, self.width, statistics)
        if self.terms:
            kernels.expect_terms(self.terms, start, marginals, self.expected)


def _seen_pairs(rows: SparseRows, n_features: int, batch: Any, min_freq: float) -> Any:
    """A CSR matrix (features, labels) of the pairs that occur at least `min_freq` times."""
    members = batch.observed.table == 0
    members[members.shape[1]] = False  # an unlabelled token vouches for no pair
    labels = sparse.csr_array(members, dtype=np.float32)[batch.gold]
    present = (rows.values != 0).astype(np.float32)
    matrix = csr(present, rows.features.view(np.int32), rows.starts, n_features)
    seen = (labels.T.tocsr() @ matrix).T.tocsr()
    seen.data[seen.data < min_freq] = 0
    seen.eliminate_zeros()
    return seen


def _split(
    rows: SparseRows, counts: np.ndarray, seen: Any, n_padded: int
) -> tuple[np.ndarray, Rows, kernels.Terms]:
    """Which features are common, their entries, and the terms of the others."""
    n_tokens, n_pairs = len(rows.starts) - 1, np.diff(seen.indptr)
    candidates = np.flatnonzero(n_pairs > n_padded // _LANES_PER_TERM)
    busiest = candidates[np.argsort(-(counts * n_pairs)[candidates], kind="stable")]
    common = np.zeros(len(n_pairs), bool)
    common[busiest[: max(1024, n_tokens // _TOKENS_PER_ROW)]] = True
    n_entries, n_terms = counts[common].sum(), counts[~common] @ n_pairs[~common]
    _checks.fits_in_memory("the terms of the likelihood", 24.0 * n_terms)
    empty = functools.partial(np.empty, dtype=np.uint32)
    starts = np.zeros((2, n_tokens + 1), np.uint64)
    dtype = rows.values.dtype
    kept = SparseRows(np.empty(n_entries, dtype), empty(n_entries), starts[0])
    terms = kernels.Terms(starts[1], empty(n_terms), empty(n_terms), np.empty(n_terms, dtype))
    table_rows = np.where(common, np.cumsum(common) - 1, -1).astype(np.int32)
    first_pairs = np.concatenate(([0], np.cumsum(n_pairs * ~common)))
    labels = seen.indices[np.repeat(~common, n_pairs)].astype(np.int32)
    kernels.split_features(rows, table_rows, first_pairs, labels, n_padded, kept, terms)
    return common, SparseRows(*map(_checks.frozen, kept)), terms


class ChainLikelihood:
    """Minus the log-probability of the known labels: log Z less log Z with those labels fixed.

    The gradient is the expected value of each feature less its value with the labels fixed. The
    free weights come in three runs: links, cells of the common features' table, rare pairs.
    """

    def __init__(self, batch: Any, pairs: Pairs, n_jobs: int | None) -> None:
        self.batch, self.n_jobs = batch, n_jobs
        space = batch.space
        self.n_labels = n_labels = len(space.classes)
        complete = batch.gold.max() < n_labels
        links = self._known_links()
        linked = np.isfinite(space.barred)
        linked[:-2] &= (pairs.all_transitions or not complete) | (links[:-2] > 0)
        linked[:-2] &= not space.single
        linked[-2:] &= space.ends
        self.links = np.flatnonzero(linked)
        features, labels, counts, squares = self._choose_pairs(pairs)
        rows = np.concatenate((self.links // n_labels, len(links) + features))
        self.free = rows * space.n_padded + np.concatenate((self.links % n_labels, labels))
        # The more often a pair occurs, the surer the model is of those tokens, and the less each
        # adds to the curvature. Of the powers of the count, the square root converges soonest.
        counts = np.concatenate((links.ravel()[self.links], counts))
        self.curvatures = _DOUBT * np.sqrt(counts)
        self.curvatures[len(self.links) :] *= squares[features]
        self.known = self._known_values(links) if complete else None

    def _choose_pairs(self, pairs: Pairs) -> tuple[np.ndarray, ...]:
        """Set `features` and `cells`.

        Returns each free pair's feature, label and count, and each feature's mean square.
        """
        tokens, space, n_labels = self.batch.tokens, self.batch.space, self.n_labels
        n_features, everything = space.n_features, pairs.all_states
        if everything is None:
            few = space.single or n_features * n_labels <= _FEW_PAIRS
            everything = few and space.vocabulary is None and not pairs.min_freq
        counts, squares = _moments(tokens.rows, len(self.batch.gold), n_features)
        if everything:
            _checks.fits_in_memory("a weight for every pair", 160.0 * n_features * n_labels)
            self.features = _Features(tokens.rows, n_features, None, n_labels)
            features, labels = np.divmod(np.arange(n_features * n_labels), n_labels)
            self.cells = features * space.n_padded + labels
            return features, labels, counts[features] / n_labels, squares
        rows = tokens.as_sparse().rows
        seen = _seen_pairs(rows, n_features, self.batch, pairs.min_freq)
        common, kept, terms = _split(rows, counts, seen, space.n_padded)
        self.features = _Features(kept, int(common.sum()), terms, n_labels)
        features = np.repeat(np.arange(n_features), np.diff(seen.indptr))
        in_table = common[features]
        table_rows = (np.cumsum(common) - 1)[features[in_table]]
        self.cells = table_rows * space.n_padded + seen.indices[in_table]
        order = np.argsort(~in_table, kind="stable")
        return features[order], seen.indices[order], seen.data[order], squares

    def _known_links(self) -> np.ndarray:
        """How often each transition, start and end occurs between known labels."""
        n_labels, offsets = self.n_labels, self.batch.offsets
        gold = np.where(self.batch.gold < n_labels, self.batch.gold.astype(np.int64), -1)
        filled = offsets[:-1] < offsets[1:]
        before = np.roll(gold, 1)
        before[offsets[:-1][filled]] = n_labels
        rows = np.concatenate((before, np.full(filled.sum(), n_labels + 1)))
        labels = np.concatenate((gold, gold[offsets[1:][filled] - 1]))
        cells = (rows * n_labels + labels)[(rows >= 0) & (labels >= 0)]
        return np.bincount(cells, minlength=(n_labels + 2) * n_labels).reshape(-1, n_labels)

    def _known_values(self, links: np.ndarray) -> np.ndarray:
        """The summed features of the true labels, when all are known."""
        gold, table = self.batch.gold, np.zeros(self.features.shape)
        certain = np.eye(self.n_labels, table.shape[1])
        for start, stop in spans(len(gold), 1 + BLOCK_CELLS // table.shape[1]):
            self.features.add(start, certain[gold[start:stop]], table)
        values = np.empty(len(self.free))
        self._gather(links, table, values)
        return values

    def _runs(self, x: np.ndarray) -> list[np.ndarray]:
        return np.split(x, [len(self.links), len(self.links) + len(self.cells)])

    def _gather(self, links: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
        of_links, of_cells, of_pairs = self._runs(out)
        of_links[:], of_cells[:], of_pairs[:] = links.take(self.links), table.take(self.cells), 0
        if self.features.terms:
            kernels.sum_terms(self.features.terms, self.features.expected, of_pairs)

    def _expect(self, links: np.ndarray, clamped: bool, out: np.ndarray) -> float:
        """Write the expected features to `out`, and return the summed log partition functions."""
        problem = self.batch.pose(links, self.features, self.n_jobs, clamped)
        sums = smooth(problem, self.features, count=True)
        transitions = sums.transitions[0]
        # Every visit to a label that does not leave it ends a sequence.
        ends = sums.starts + transitions.sum(axis=0) - transitions.sum(axis=1)
        self._gather(np.vstack((transitions, sums.starts, ends)), sums.statistics, out)
        return float(sums.log_partitions.sum())

    def __call__(self, x: np.ndarray, gradient: np.ndarray) -> float:
        links = np.zeros(self.batch.space.barred.shape)
        of_links, of_cells, self.features.rare = self._runs(x)
        links.put(self.links, of_links)
        self.features.table.ravel()[self.cells] = of_cells
        log_partition = self._expect(links, False, gradient)
        if self.known is None:
            known = np.empty(len(x))
            log_known = self._expect(links, True, known)
        else:
            known, log_known = self.known, dot(x, self.known)
        gradient -= known
        return log_partition - log_known


def _moments(rows: Rows, n_tokens: int, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """How often each feature is not zero, and the mean square of those values."""
    counts, squares = np.zeros(n_features, np.int64), np.zeros(n_features)
    kernels.add_moments(rows, n_tokens, counts, squares)
    return counts, squares / np.maximum(counts, 1)
