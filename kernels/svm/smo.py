"""The dual of the kernel SVM, by decomposition.

With beta = y * alpha, the problem is to maximise y.beta - beta.K.beta / 2 subject to
low <= beta <= high and sum(beta) = 0. The gradient is g = y - K beta, and beta is optimal when no
variable that can rise has a greater g than one that can fall; the largest such difference is the
*violation*. A round brings the worst violators into a small working set (Joachims, 1999), solves
that by second-order SMO (Fan, Chen and Lin, 2005), and then updates every g.
"""

from typing import NamedTuple

import numpy as np

from fastml.kernels import simd
from fastml.kernels.jit import helper, kernel
from fastml.kernels.neighbors import ranking

LANES = 2 * simd.native_lanes(np.float64)
MAX_BATCH = 256
_FLAT = 1e-12  # stands in for a curvature that is not positive

BETA, GRADIENT, LOW, HIGH, DIAGONAL = range(5)


class Places(NamedTuple):
    """Some places, each held by one variable or by none (-1): a working set, or a cache."""

    holders: np.ndarray
    stamps: np.ndarray  # the round in which each place was last needed
    place_of: np.ndarray  # for each variable, or -1


@helper
def _seat(places: Places, variable: int, place: int, now: int) -> None:
    if places.holders[place] >= 0:
        places.place_of[places.holders[place]] = -1
    places.holders[place], places.stamps[place], places.place_of[variable] = variable, now, place


@helper(inline=False)
def _worst(variables: np.ndarray, bound: int, keys: np.ndarray, who: np.ndarray) -> None:
    """Rank the variables that can move towards `bound` by how much they want to."""
    sign = -1.0 if bound == HIGH else 1.0
    ranking.start(keys, who, np.inf)
    limit = np.inf
    for at in range(0, variables.shape[1], LANES):
        key = simd.load(variables, (GRADIENT, at), LANES) * sign
        movable = simd.load(variables, (BETA, at), LANES) != simd.load(
            variables, (bound, at), LANES
        )
        passed = simd.bits(movable & (key < limit))
        while passed:
            lane = simd.trailing_zeros(passed)
            passed &= passed - 1
            limit = ranking.offer(keys, who, np.inf, key[lane], at + lane)
    ranking.finish(keys, who, np.inf)


@helper
def _next_out(places: Places, variables: np.ndarray, now: int, grace: int, after: int) -> int:
    """The next place in turn that is not needed now, sparing free variables for `grace` rounds."""
    size = len(places.holders)
    for spared in (grace, 0):
        place = after
        for _ in range(size):
            place = place + 1 if place + 1 < size else 0
            holder, age = places.holders[place], now - places.stamps[place]
            if holder < 0:
                return place
            free = variables[LOW, holder] < variables[BETA, holder] < variables[HIGH, holder]
            if age > spared * free:
                return place
    return -1


@kernel
def select(
    variables: np.ndarray,
    working: Places,
    cached: Places,
    hands: np.ndarray,
    now: int,
    tol: float,
    entering: np.ndarray,
    missing: np.ndarray,
) -> tuple[float, int, int]:
    """Give the worst violators places in the working set and the cache, in round `now`.

    `variables` is (5, n) padded with zeros. Returns the violation, how many variables are listed
    in `entering`, and how many of them in `missing`, since their kernel rows must be computed.
    `hands` remembers where the two searches for a place stopped.
    """
    half = len(entering) // 2
    keys, who = simd.scratch(MAX_BATCH, np.float64), simd.scratch(MAX_BATCH, np.int64)
    _worst(variables, HIGH, keys[:half], who[:half])
    _worst(variables, LOW, keys[half : 2 * half], who[half : 2 * half])
    violation = -keys[0] - keys[half]
    if not violation > tol:
        return violation, 0, 0
    n_chosen = n_entering = n_missing = 0
    for rank in range(2 * half):
        if -keys[rank] - keys[half if rank < half else 0] > tol:
            who[n_chosen], n_chosen = who[rank], n_chosen + 1
    for variable in who[:n_chosen]:
        if working.place_of[variable] >= 0:
            working.stamps[working.place_of[variable]] = now
    for variable in who[:n_chosen]:
        if working.place_of[variable] < 0:
            hands[0] = _next_out(working, variables, now, 8, hands[0])
            _seat(working, variable, hands[0], now)
            entering[n_entering], n_entering = variable, n_entering + 1
    for variable in working.holders:
        if variable >= 0 and cached.place_of[variable] >= 0:
            cached.stamps[cached.place_of[variable]] = now
    for variable in entering[:n_entering]:
        if cached.place_of[variable] < 0:
            hands[1] = _next_out(cached, variables, now, 64, hands[1])
            _seat(cached, variable, hands[1], now)
            missing[n_missing], n_missing = variable, n_missing + 1
    return violation, n_entering, n_missing


@helper
def _shift_and_rank(
    local: np.ndarray, gram: np.ndarray, i: int, j: int, step: float
) -> tuple[int, float]:
    """Update g for a `step` from j to i; return the variable keenest to rise and the violation."""
    top, bottom = simd.full(-np.inf, LANES), simd.full(np.inf, LANES)
    keenest = simd.full(0, LANES)
    for at in range(0, local.shape[1], LANES):
        change = simd.load(gram, (j, at), LANES) - simd.load(gram, (i, at), LANES)
        g = simd.fma(step, change, simd.load(local, (GRADIENT, at), LANES))
        simd.store(local, (GRADIENT, at), g)
        beta = simd.load(local, (BETA, at), LANES)
        rising = simd.where(beta < simd.load(local, (HIGH, at), LANES), g, -np.inf)
        falling = simd.where(beta > simd.load(local, (LOW, at), LANES), g, np.inf)
        keenest = simd.where(rising > top, at, keenest)
        top, bottom = simd.maximum(rising, top), simd.minimum(falling, bottom)
    return _place_of_largest(top, keenest), simd.largest(top) - simd.smallest(bottom)


@helper
def _place_of_largest(values: simd.Vec, starts: simd.Vec) -> int:
    return simd.largest(simd.where(values == simd.largest(values), starts + simd.iota(starts), 0))


@helper
def _partner(local: np.ndarray, gram: np.ndarray, i: int) -> int:
    """The variable whose fall, with i's rise, gains most: (g_i - g_j)^2 over the curvature."""
    best, partner = simd.full(-1.0, LANES), simd.full(0, LANES)
    g, own = local[GRADIENT, i], local[DIAGONAL, i]
    for at in range(0, local.shape[1], LANES):
        slope = g - simd.load(local, (GRADIENT, at), LANES)
        curvature = simd.load(local, (DIAGONAL, at), LANES) + own
        curvature = simd.maximum(simd.fma(simd.load(gram, (i, at), LANES), -2.0, curvature), _FLAT)
        movable = simd.load(local, (BETA, at), LANES) > simd.load(local, (LOW, at), LANES)
        gain = simd.where(movable & (slope > 0.0), slope * slope / curvature, -1.0)
        partner = simd.where(gain > best, at, partner)
        best = simd.maximum(gain, best)
    return _place_of_largest(best, partner)


@helper(inline=False)
def optimise(local: np.ndarray, gram: np.ndarray, tol: float, max_steps: int) -> int:
    """Take SMO steps on the `local` variables until the violation is `tol`, and count them."""
    beta, n_steps, i, j, step = local[BETA], 0, 0, 0, 0.0
    while True:
        i, violation = _shift_and_rank(local, gram, i, j, step)
        if not violation > tol or n_steps == max_steps:
            return n_steps
        j = _partner(local, gram, i)
        curvature = max(gram[i, i] + gram[j, j] - 2.0 * gram[i, j], _FLAT)
        above, below = local[HIGH, i] - beta[i], beta[j] - local[LOW, j]
        step = min((local[GRADIENT, i] - local[GRADIENT, j]) / curvature, above, below)
        beta[i] = local[HIGH, i] if step == above else min(beta[i] + step, local[HIGH, i])
        beta[j] = local[LOW, j] if step == below else max(beta[j] - step, local[LOW, j])
        n_steps += 1


@kernel
def make_feasible(variables: np.ndarray) -> None:
    """Clip beta to its bounds, then scale down whichever sign outweighs the other."""
    beta, rising, falling = variables[BETA], 0.0, 0.0
    for i in range(len(beta)):
        beta[i] = min(max(beta[i], variables[LOW, i]), variables[HIGH, i])
        rising, falling = rising + max(beta[i], 0.0), falling + max(-beta[i], 0.0)
    if abs(rising - falling) > 1e-13 * (rising + falling):
        for i in range(len(beta)):
            if (beta[i] > 0.0) == (rising > falling):
                beta[i] *= min(rising, falling) / max(rising, falling)


@kernel
def assess(variables: np.ndarray) -> tuple[float, float, float, float]:
    """The greatest g that can rise, the least that can fall, the intercept, and the duality gap.

    The intercept is the mean g of the free variables, or else the middle of the optimal range.
    """
    beta, g, low, high = variables[BETA], variables[GRADIENT], variables[LOW], variables[HIGH]
    top, bottom, total, n_free = -np.inf, np.inf, 0.0, 0
    edge = 0.0  # a variable only a rounding error from its bound is not free
    for i in range(len(beta)):
        edge = max(edge, 1e-12 * abs(beta[i]))
    for i in range(len(beta)):
        rises, falls = beta[i] < high[i] - edge, beta[i] > low[i] + edge
        top = np.maximum(top, g[i] if rises else -np.inf)
        bottom = np.minimum(bottom, g[i] if falls else np.inf)
        total, n_free = total + (g[i] if rises & falls else 0.0), n_free + (rises & falls)
    intercept, gap = total / n_free if n_free else (top + bottom) / 2, 0.0
    for i in range(len(beta)):
        excess = g[i] - intercept
        gap += max(high[i] * excess, low[i] * excess) - beta[i] * excess
    return top, bottom, intercept, gap


@kernel
def improve(
    variables: np.ndarray,
    working: Places,
    slot_of: np.ndarray,
    cache: np.ndarray,
    entering: np.ndarray,
    local: np.ndarray,
    gram: np.ndarray,
    tol: float,
    max_steps: int,
    slots: np.ndarray,
    changes: np.ndarray,
) -> tuple[int, int]:
    """Solve the working set to `tol`, on copies in `local` and with its kernel values in `gram`.

    Returns the number of steps, and of changed variables, which it lists in `slots` and `changes`.
    """
    members = working.holders
    for variable in entering:
        place, row = working.place_of[variable], cache[slot_of[variable]]
        for other in range(len(members)):
            gram[place, other] = gram[other, place] = row[np.uintp(max(members[other], 0))]
        local[DIAGONAL, place] = row[variable]
    for place in range(len(members)):
        for field in (BETA, GRADIENT, LOW, HIGH):
            local[field, place] = variables[field, members[place]] if members[place] >= 0 else 0.0

    beta, n_steps = local[BETA], optimise(local, gram, tol, max_steps)
    n_changed = 0
    for place, variable in enumerate(members):
        if variable >= 0 and beta[place] != variables[BETA, variable]:
            slots[n_changed] = slot_of[variable]
            changes[n_changed] = beta[place] - variables[BETA, variable]
            variables[BETA, variable] = beta[place]
            n_changed += 1
    return n_steps, n_changed


@kernel
def propagate(
    variables: np.ndarray,
    cache: np.ndarray,
    slots: np.ndarray,
    changes: np.ndarray,
    first: int,
    stop: int,
) -> None:
    """g -= changes @ cache[slots], over the columns `first` to `stop`, eight rows at a time."""
    for group in range(0, len(slots), 8):
        rows, amounts = slots[group : group + 8], changes[group : group + 8]
        for at in range(first, stop, LANES):
            g = simd.load(variables, (GRADIENT, at), LANES)
            for r in range(len(rows)):
                values = simd.convert(simd.load(cache, (rows[r], at), LANES), np.float64)
                g = simd.fma(-amounts[r], values, g)
            simd.store(variables, (GRADIENT, at), g)
