"""The thread pool, and the one map over it.

Kernels release the GIL, so plain threads run them side by side. Callers cut work into chunks that
do not depend on the number of threads and merge results in chunk order, which makes every result
the same for any `n_jobs`.
"""

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar

from fastml import _checks

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")

_MAX_THREADS = 512


class _Context(threading.local):
    # The errors of each map that this thread is working for, outermost first.
    failures: tuple[list[BaseException], ...] = ()


_context = _Context()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="fastml")  # threads start on demand


@functools.cache
def _cores() -> int:
    import joblib  # slow to import, and small jobs never get here

    return int(joblib.cpu_count())


if hasattr(os, "register_at_fork"):  # a forked child has none of its parent's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_cores.cache_clear)


def check_n_jobs(n_jobs: int | None) -> int | None:
    """`n_jobs`, which must be None or an integer other than 0."""
    if n_jobs is not None and _checks.integer("n_jobs", n_jobs, -(2**31)) == 0:
        raise ValueError("n_jobs must not be 0; None or -1 uses every core")
    return n_jobs


def thread_count(n_jobs: int | None) -> int:
    """The threads that `n_jobs` allows. None and -1 mean every usable core, -2 all but one."""
    check_n_jobs(n_jobs)
    if n_jobs is not None and n_jobs > 0:
        return min(int(n_jobs), _MAX_THREADS)
    usable = _cores()
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if limit.isdecimal() and int(limit) > 0:
        usable = min(usable, int(limit))
    return max(1, usable + 1 + int(n_jobs or -1))


def spans(size: int, step: int) -> list[tuple[int, int]]:
    """``range(size)`` cut into (start, stop) pairs of at most `step` items."""
    return [(start, min(start + step, size)) for start in range(0, size, step)]


def stop_if_cancelled() -> None:
    """End this chunk if its map has failed or been interrupted.

    A chunk that can last over a fraction of a second calls this between slices of its work.
    """
    if any(_context.failures):
        raise CancelledError


def map_chunks(
    function: Callable[[Chunk], Result], chunks: Sequence[Chunk], n_jobs: int | None
) -> list[Result]:
    """``[function(chunk) for chunk in chunks]`` on up to `n_jobs` threads.

    The calling thread takes part, so one chunk never leaves it and maps can nest. The first error,
    Ctrl-C included, is raised once the other threads have stopped.
    """
    check_n_jobs(n_jobs)
    n_threads = min(thread_count(n_jobs), len(chunks)) if len(chunks) > 1 else 1
    results: list[Any] = [None] * len(chunks)
    if n_threads == 1:
        for index, chunk in enumerate(chunks):
            stop_if_cancelled()
            results[index] = function(chunk)
        return results

    errors: list[BaseException] = []
    failures = (*_context.failures, errors)
    tickets = itertools.count()

    def work() -> None:
        outer, _context.failures = _context.failures, failures
        try:
            while (index := next(tickets)) < len(chunks):
                stop_if_cancelled()
                results[index] = function(chunks[index])
        except BaseException as error:
            errors.append(error)
        finally:
            _context.failures = outer

    helpers = []
    try:
        with contextlib.suppress(RuntimeError):  # no new threads, as once the main one has ended
            for _ in range(n_threads - 1):
                helpers.append(_pool().submit(work))
        work()
        for future in helpers:
            if not future.cancel():
                future.result()
    except BaseException as interrupt:
        errors.insert(0, interrupt)
        for future in helpers:
            if not future.cancel():
                future.result()
    if errors:
        raise errors[0]
    return results
