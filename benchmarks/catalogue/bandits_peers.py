"""What people write or install for bandits: plain Numba loops, JAX, NumPy and SMPyBandits.

Each simulator takes a job and returns its runs' final regrets.
"""

import contextlib
import io
import math
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np

from catalogue.workload import Call


def _ucb1_score(total, n, log_t, generator):
    return total / n + math.sqrt(2 * log_t / n) if n else math.inf


def _klucb_score(total, n, log_t, generator):
    """Newton's method from Pinsker's bound, to within about 1e-6."""
    if not n:
        return math.inf
    p, radius = min(max(total / n, 1e-12), 1 - 1e-12), log_t / n
    entropy = -p * math.log(p) - (1 - p) * math.log(1 - p)
    q = min(p + math.sqrt(radius / 2), 1 - 1e-9)
    while q > p:
        excess = -p * math.log(q) - (1 - p) * math.log(1 - q) - entropy - radius
        step = max(excess, 0.0) * q * (1 - q) / (q - p)
        q -= step
        if step < 1e-3 * (1 - q) * (q - p):  # the next would be about its square
            break
    return q


def _thompson_score(total, n, log_t, generator):
    return generator.beta(1 + total, 1 + n - total)


def plain_numba(job):
    """The textbook loop, compiled, with the runs spread over every core."""
    import numba

    scores = {"UCB1": _ucb1_score, "KLUCB": _klucb_score, "Thompson": _thompson_score}
    score = numba.njit(scores[job.policy], error_model="numpy", inline="always")

    @numba.njit(nogil=True, error_model="numpy")
    def one_run(means, horizon, generator):
        totals, counts = np.zeros(len(means)), np.zeros(len(means))
        for t in range(horizon):
            log_t, best, chosen = math.log(max(t, 1)), -math.inf, 0
            for arm in range(len(means)):
                value = score(totals[arm], counts[arm], log_t, generator)
                if value > best:
                    best, chosen = value, arm
            totals[chosen] += generator.random() < means[chosen]
            counts[chosen] += 1
        return (counts * (means.max() - means)).sum()

    def run():
        generators = np.random.default_rng(0).spawn(job.n_runs)
        with ThreadPoolExecutor(joblib.cpu_count()) as pool:
            return list(pool.map(lambda each: one_run(job.means, job.horizon, each), generators))

    one_run(job.means, 1, np.random.default_rng(0))
    return Call(run)


def jax_ucb1(job):
    """`vmap` over runs of a `scan` over rounds, in float32."""
    import jax
    import jax.numpy as jnp

    means, arms = jnp.asarray(job.means), jnp.arange(len(job.means))

    def step(state, inputs):
        (totals, counts), (t, draw) = state, inputs
        index = jnp.where(counts > 0, totals / counts + jnp.sqrt(2 * jnp.log(t) / counts), jnp.inf)
        played = arms == jnp.argmax(index)
        return (totals + (played & (draw < means)), counts + played), None

    def one_run(key):
        inputs = jnp.arange(job.horizon, dtype=jnp.float32), jax.random.uniform(key, (job.horizon,))
        (_, counts), _ = jax.lax.scan(step, (jnp.zeros_like(means),) * 2, inputs)
        return counts @ (means.max() - means)

    runs, keys = jax.jit(jax.vmap(one_run)), jax.random.split(jax.random.key(0), job.n_runs)
    return Call(lambda: runs(keys).block_until_ready())


def smpybandits_policy(name, n_arms):
    """A started policy of SMPyBandits, by the name of fastml's."""
    import scipy.special

    scipy.special.btdtri = scipy.special.betaincinv  # it imports a name that SciPy has dropped
    with contextlib.redirect_stdout(io.StringIO()):
        from SMPyBandits import Policies

    policy = getattr(Policies, {"UCB1": "UCB", "KLUCB": "klUCB"}.get(name, name))(n_arms)
    policy.startGame()
    return policy


class NumpyLinUCB:
    """LinUCB with a model for each arm, updated by the Sherman-Morrison formula."""

    def __init__(self, n_arms, n_features):
        self.inverses = np.tile(np.eye(n_features), (n_arms, 1, 1))
        self.sums = np.zeros((n_arms, n_features))

    def play(self, x, label):
        """Choose, learn, and return the reward."""
        images = self.inverses @ x
        variances = images @ x
        arm = ((images * self.sums).sum(axis=1) + np.sqrt(variances)).argmax()
        self.inverses[arm] -= np.outer(images[arm], images[arm] / (1 + variances[arm]))
        if arm == label:
            self.sums[arm] += x
        return arm == label
