"""What a workload is, and how to add one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

OURS = "fastml"


class Unavailable(Exception):
    """The data or a peer is not on this machine."""


class Call(NamedTuple):
    """`run` is timed. `answer` is not: it turns the result into what the workload's error takes."""

    run: Callable[[], Any]
    answer: Callable[[Any], Any] = lambda result: result


# Takes the data, imports its library, does any untimed set-up and returns the call to time.
Contender = Callable[[Any], Call]


@dataclass(frozen=True)
class Workload:
    """One job, done by fastml and by each peer."""

    name: str  # a Python identifier that starts with the family
    data: Callable[[], Any]
    ours: Contender
    peers: dict[str, Contender]
    error: Callable[[Any, Any], float]  # of the data and an answer; lower is better
    target: float | None = None  # the least ratio of the fastest peer's time to ours
    slack: float = 0.0  # how far our error may exceed that peer's and still count as equal

    @property
    def contenders(self) -> dict[str, Contender]:
        return {OURS: self.ours, **self.peers}


WORKLOADS: dict[str, Workload] = {}


def add(name: str, **fields: Any) -> None:
    """Put a workload in the catalogue."""
    if name in WORKLOADS or not name.isidentifier():
        raise ValueError(f"a workload needs a new identifier as its name, got {name!r}")
    WORKLOADS[name] = Workload(name, **fields)


def repeated(function: Callable[[], Any], times: int = 1000) -> Callable[[], Any]:
    """Many calls as one, for a job too short to time singly."""

    def run() -> Any:
        for _ in range(times):
            result = function()
        return result

    return run
