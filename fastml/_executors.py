"""Resumable jobs on threads, on any `concurrent.futures.Executor`, or on a Dask `Client`.

A job advances in turns of bounded time, and the caller sees the outcome of each. That is what lets
it show progress, answer Ctrl-C, write checkpoints and lose little when a worker dies. A turn must
not change its arguments, since it may be run again.
"""

import functools
import queue
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, TypeVar

from fastml import _parallel

Shared = TypeVar("Shared")
Job = TypeVar("Job")
Outcome = TypeVar("Outcome")

_LOCAL_TURN, _REMOTE_TURN = 0.2, 2.0  # seconds
_POLL = 0.1  # seconds; an endless wait would not see Ctrl-C on every platform


def _is_dask(executor: Any) -> bool:
    distributed = sys.modules.get("distributed")
    return distributed is not None and isinstance(executor, distributed.Client)


def worker_count(executor: Any, n_jobs: int | None) -> int:
    """About how many turns can run at once. Refuses anything that is not an executor."""
    _parallel.check_n_jobs(n_jobs)
    if executor is None:
        return _parallel.thread_count(n_jobs)
    if _is_dask(executor):
        known = sum(executor.nthreads().values())
    elif isinstance(executor, Executor):
        known = getattr(executor, "_max_workers", 0)
    else:
        raise TypeError(
            "executor must be a concurrent.futures.Executor, a Dask Client or None; "
            f"got {executor!r}"
        )
    return known or _parallel.thread_count(None)


def run_jobs(
    turn: Callable[[Job, float, Shared], Outcome],
    shared: Shared,
    jobs: Sequence[Job],
    collect: Callable[[int, Outcome], Job | None],
    executor: Any = None,
    n_jobs: int | None = None,
) -> None:
    """Call ``turn(job, seconds, shared)`` on each job until it is finished.

    ``collect(index, outcome)`` runs in this process, one call at a time and in no fixed order, and
    returns what is left of the job or None. `turn` is a module-level function, so that workers
    find its kernels in their disk cache. Dask keeps `shared` on its workers.
    """
    if executor is not None:
        _run_remotely(turn, shared, jobs, collect, executor)
        return
    lock = threading.Lock()

    def finish(index: int) -> None:
        job: Job | None = jobs[index]
        while job is not None:
            _parallel.stop_if_cancelled()
            outcome = turn(job, _LOCAL_TURN, shared)
            with lock:
                job = collect(index, outcome)

    _parallel.map_chunks(finish, range(len(jobs)), n_jobs)


def _same(value: Shared) -> Shared:
    return value


def _run_remotely(turn: Any, shared: Any, jobs: Sequence[Any], collect: Any, executor: Any) -> None:
    submit = executor.submit
    if _is_dask(executor):
        # Dask would merge equal submissions. Unlike scattered data, a task's result is made again
        # if the workers that hold it die.
        submit = functools.partial(executor.submit, pure=False)
        shared = submit(functools.partial(_same, shared))
    running: dict[int, Any] = {}
    finished: queue.SimpleQueue[int] = queue.SimpleQueue()

    def start(index: int, job: Any) -> None:
        running[index] = submit(functools.partial(turn, job, _REMOTE_TURN), shared)
        running[index].add_done_callback(lambda _: finished.put(index))

    try:
        for index, job in enumerate(jobs):
            start(index, job)
        while running:
            try:
                index = finished.get(timeout=_POLL)
            except queue.Empty:
                continue
            rest = collect(index, running.pop(index).result())
            if rest is not None:
                start(index, rest)
    finally:
        for future in running.values():
            future.cancel()
