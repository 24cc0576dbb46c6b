"""The file from which a simulation resumes."""

import os
import time
from typing import Any

import numpy as np

from fastml import _checks, _saving
from fastml.bandits._experiment import Experiment, Job
from fastml.kernels.bandits.play import Ledger

INTERVAL = 2.0  # the least seconds between writes
_PATIENCE = 20  # times as long as the last write took, so that writing stays a small cost


def _identity(experiment: Experiment) -> dict[str, str]:
    """A digest of each argument of `simulate` that the results depend on."""
    arguments = {
        "policy": experiment.policies,
        "environment": experiment.setting,
        "horizon": experiment.horizon,
        "steps": experiment.steps,
        "n_runs": experiment.n_runs,
        "random_state": experiment.seed,
    }
    return {name: _saving.digest(value, name) for name, value in arguments.items()}


def _checked_job(job: Any, experiment: Experiment) -> Job:
    number, run, stop, t, state = job
    _checks.integer("a job's policy", number, 0, len(experiment.policies) - 1)
    _checks.integer("a job's last run", stop, 1, experiment.n_runs)
    _checks.integer("a job's run", run, 0, stop - 1)
    if _checks.integer("a job's round", t, 0, experiment.horizon - 1):
        memory = experiment.memory(experiment.policies[number])
        memory.restore(state)
        most = 2 * t if experiment.setting.environment._dueling else t
        _checks.within("a job's pulls", memory["tally"][0], 0, most)
    return Job(*job)


def _checked_ledger(stored: Any, blank: Ledger) -> Ledger:
    for name, values, column in zip(Ledger._fields, stored, blank, strict=True):
        np.copyto(column, _checks.shaped(name, _checks.array(name, values), column.shape), "equiv")
    return blank


class Checkpoint:
    """Keeps a simulation's progress in the file `path`; does nothing if that is None."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        if not isinstance(path, str | os.PathLike | None):
            raise TypeError(f"checkpoint must be a path or None, got {path!r}")
        self._path = path
        self._header: dict[str, Any] = {}
        self._due = 0.0

    def resume(
        self, experiment: Experiment, jobs: list[Job], ledgers: list[Ledger], any_seed: bool
    ) -> tuple[Experiment, list[Job], list[Ledger]]:
        """The work as the file left it, or as it is given if there is no file yet."""
        if self._path is None:
            return experiment, jobs, ledgers
        self._header = {"identity": _identity(experiment), "seed": experiment.seed}
        if not os.path.exists(self._path):
            return experiment, jobs, ledgers
        stored = _saving.load(self._path)
        try:
            if any_seed:
                seed = _checks.integer("seed", stored["seed"], 0, 2**64 - 1)
                experiment = experiment._replace(seed=seed)
                self._header = {"identity": _identity(experiment), "seed": seed}
            identity = self._header["identity"]
            other = [name for name in identity if identity[name] != stored["identity"][name]]
            if not other:
                pairs = zip(stored["ledgers"], ledgers, strict=True)
                ledgers = [_checked_ledger(*pair) for pair in pairs]
                return (
                    experiment,
                    [_checked_job(job, experiment) for job in stored["jobs"]],
                    ledgers,
                )
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(f"{self._path} is not a simulation's checkpoint: {error}") from None
        raise ValueError(
            f"{self._path} is the checkpoint of a different experiment, with another "
            f"{' and '.join(other)}; delete it or give another path"
        )

    def write(self, jobs: list[Job], ledgers: list[Ledger]) -> None:
        """Replace the file."""
        if self._path is not None:
            started = time.monotonic()
            left = [tuple(job) for job in jobs if job.run < job.stop]
            progress = {"jobs": left, "ledgers": [tuple(ledger) for ledger in ledgers]}
            _saving.save(self._header | progress, self._path)
            now = time.monotonic()
            self._due = now + max(INTERVAL, _PATIENCE * (now - started))

    def write_if_due(self, jobs: list[Job], ledgers: list[Ledger]) -> None:
        """Replace the file unless that was done a moment ago."""
        if time.monotonic() >= self._due:
            self.write(jobs, ledgers)
