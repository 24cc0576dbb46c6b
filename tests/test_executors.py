import contextlib
import multiprocessing
import operator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from fastml._executors import run_jobs, worker_count


def count_down(job, seconds, step):
    if job == 0:
        raise ZeroDivisionError
    return job - step


@pytest.mark.parametrize("make", [contextlib.nullcontext, ThreadPoolExecutor])
def test_every_turn_of_every_job_is_collected_in_order(make):
    seen = [[], [], []]

    def collect(index, left):
        seen[index].append(left)
        return left or None

    with make() as executor:
        run_jobs(count_down, 2, [2, 6, 4], collect, executor, n_jobs=2)
    assert seen == [[0], [4, 2, 0], [2, 0]]


@pytest.mark.parametrize("make", [contextlib.nullcontext, ThreadPoolExecutor])
def test_a_failed_turn_is_raised(make):
    with make() as executor, pytest.raises(ZeroDivisionError):
        run_jobs(count_down, 1, [3, 10**9], lambda index, left: left, executor, n_jobs=2)


def test_processes():
    results = {}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert worker_count(pool, None) == 2
        run_jobs(max, 5, [7, 3], lambda *pair: operator.setitem(results, *pair), pool)
    assert results == {0: 7, 1: 5}
