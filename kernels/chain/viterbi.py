"""The best path (Viterbi 1967).

    best[0, j] = start[j] + unary[0, j]
    best[t, j] = max_i (best[t - 1, i] + transitions[i, j]) + unary[t, j]

No back-pointers are kept, which leaves the inner loop one add and one max for a whole vector; the
way back redoes a single argmax a step. Ties go to the lowest state, from the last step backwards.
"""

import numpy as np

from fastml.kernels import simd
from fastml.kernels.chain.links import BACKWARD, FORWARD, Chain, link_after
from fastml.kernels.jit import helper, kernel


@helper
def _argmax_of_sum(
    best: np.ndarray, t: int, other: np.ndarray, at: int, stride: int, width: simd.Width
) -> int:
    """The lowest j that maximises ``best[t, j]`` plus lane j of the tiles of `other`.

    Those start at flat index `at` and lie `stride` apart.
    """
    top, state = -np.inf, 0
    for tile in range(best.shape[1] // len(width)):
        sums = simd.load(best, (t, tile * len(width)), width)
        sums += simd.load(other, at + tile * stride, width)
        peak = simd.largest(sums)
        lane = simd.trailing_zeros(simd.bits(sums == peak))
        if tile == 0 or peak > top:
            top, state = peak, tile * len(width) + lane
    return state


@helper
def fill_lattice(chain: Chain, lattice: np.ndarray, offset: int, width: simd.Width) -> None:
    """Turn the unary scores in `lattice` into ``best``. Row 0 is step `offset` of the chain."""
    links, n_tiles = chain.links, lattice.shape[1] // len(width)
    for j in range(0, lattice.shape[1], len(width)):
        row = simd.load(chain.ends, (FORWARD, j), width) + simd.load(lattice, (0, j), width)
        simd.store(lattice, (0, j), row)
    for t in range(1, len(lattice)):
        link, before = link_after(chain, offset + t - 1), lattice[t - 1]
        for turn in range(n_tiles):
            # Going to and fro starts each step on the links that are still in cache.
            tile = turn if t & 1 else n_tiles - 1 - turn
            rows = links[link, FORWARD, tile]
            even = before[0] + simd.load(rows, (0, 0), width)
            odd = before[1] + simd.load(rows, (1, 0), width)
            for i in range(2, chain.n_states, 2):
                even = simd.maximum(even, before[i] + simd.load(rows, (i, 0), width))
                odd = simd.maximum(odd, before[i + 1] + simd.load(rows, (i + 1, 0), width))
            place = (t, tile * len(width))
            simd.store(lattice, place, simd.maximum(even, odd) + simd.load(lattice, place, width))


@helper
def trace_back(
    chain: Chain, lattice: np.ndarray, offset: int, last: int, path: np.ndarray, width: simd.Width
) -> None:
    """Fill ``path[:last]`` with the best way to reach ``path[last]``."""
    n_padded, state = lattice.shape[1], path[last]
    for t in range(last - 1, -1, -1):
        arriving = chain.links[link_after(chain, offset + t), BACKWARD]
        state = _argmax_of_sum(
            lattice, t, arriving, state * len(width), n_padded * len(width), width
        )
        path[t] = state


@helper
def best_path(
    chain: Chain, lattice: np.ndarray, offset: int, path: np.ndarray, width: simd.Width
) -> float:
    """Write the best `path` through the unary scores in `lattice`, and return its score.

    `lattice` has one row or more and is overwritten. If the score is -inf, the path is meaningless
    but its states are in range.
    """
    fill_lattice(chain, lattice, offset, width)
    last, end = len(lattice) - 1, chain.ends[BACKWARD]
    state = _argmax_of_sum(lattice, last, end, 0, len(width), width)
    path[last] = state
    trace_back(chain, lattice, offset, last, path, width)
    return lattice[last, state] + end[state]


@kernel
def best_paths(
    chain: Chain,
    lattice: np.ndarray,
    offsets: np.ndarray,
    paths: np.ndarray,
    scores: np.ndarray,
    width: simd.Width,
) -> None:
    """`best_path` for each sequence. Row 0 of `lattice` and `paths` is step ``offsets[0]``."""
    for s in range(len(offsets) - 1):
        first, stop = offsets[s] - offsets[0], offsets[s + 1] - offsets[0]
        scores[s] = 0.0
        if stop > first:
            scores[s] = best_path(chain, lattice[first:stop], offsets[s], paths[first:stop], width)
