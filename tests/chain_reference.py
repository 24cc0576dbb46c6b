"""Plain references for chain inference: enumeration, and the textbook loops in the log domain."""

import itertools

import numpy as np
from scipy.special import logsumexp


def random_scores(rng, n_steps, n_states, scale=1.0, forbidden=0.0, per_step=False):
    """Unary, transition, start and end scores. One random path is always left allowed."""
    shapes = [(n_steps, n_states), (n_steps - 1,) * per_step + (n_states, n_states)]
    unary, transitions, start, end = scores = [
        np.where(rng.random(shape) < forbidden, -np.inf, rng.normal(size=shape) * scale)
        for shape in [*shapes, n_states, n_states]
    ]
    path = np.sort(rng.integers(n_states, size=n_steps))
    unary[np.arange(n_steps), path] = rng.normal(size=n_steps) * scale
    transitions[..., path[:-1], path[1:]] = rng.normal(size=n_steps - 1) * scale
    start[path[0]], end[path[-1]] = rng.normal(size=2) * scale
    return scores


def each_step(transitions, n_steps):
    return np.broadcast_to(transitions, (n_steps - 1, *transitions.shape[-2:]))


def path_scores(paths, unary, transitions, start, end):
    paths, steps = np.atleast_2d(paths), np.arange(len(unary))
    links = each_step(transitions, len(unary))[steps[:-1], paths[:, :-1], paths[:, 1:]]
    return start[paths[:, 0]] + unary[steps, paths].sum(1) + links.sum(1) + end[paths[:, -1]]


def all_paths(*scores):
    """Every path and its score."""
    n_steps, n_states = scores[0].shape
    paths = np.array(list(itertools.product(range(n_states), repeat=n_steps)))
    return paths, path_scores(paths, *scores)


def enumerated_posterior(*scores):
    """Marginals, pair marginals for each step, and the log partition function."""
    paths, totals = all_paths(*scores)
    log_partition = logsumexp(totals)
    weights, states = np.exp(totals - log_partition), np.eye(scores[0].shape[1])[paths]
    pairs = np.einsum("p,pti,ptj->tij", weights, states[:, :-1], states[:, 1:])
    return np.einsum("p,pti->ti", weights, states), pairs, log_partition


def textbook_posterior(unary, transitions, start, end):
    """The same, for longer sequences, in extended precision."""
    unary, links = unary.astype(np.longdouble), each_step(transitions, len(unary))
    forward, backward = np.empty_like(unary), np.empty_like(unary)
    forward[0], backward[-1] = start + unary[0], end
    for t in range(1, len(unary)):
        forward[t] = np.logaddexp.reduce(forward[t - 1, :, None] + links[t - 1], 0) + unary[t]
        backward[-1 - t] = np.logaddexp.reduce(links[-t] + unary[-t] + backward[-t], 1)
    total = np.logaddexp.reduce(forward[-1] + end)
    pairs = forward[:-1, :, None] + links + (unary + backward)[1:, None]
    marginals = np.exp(forward + backward - total)
    return marginals.astype(float), np.exp(pairs - total).astype(float), float(total)


def textbook_viterbi(unary, transitions, start, end):
    best, pointers = start + unary[0], []
    for row, link in zip(unary[1:], each_step(transitions, len(unary)), strict=True):
        sums = best[:, None] + link
        pointers.append(sums.argmax(0))
        best = sums.max(0) + row
    path = [np.argmax(best + end)]
    for pointer in reversed(pointers):
        path.append(pointer[path[-1]])
    return np.array(path[::-1]), np.max(best + end)
