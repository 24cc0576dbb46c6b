"""The workloads that the race against peers and the asv history both run."""

import importlib
import os
import pkgutil
import re

from catalogue.workload import WORKLOADS, Workload


def workloads() -> dict[str, Workload]:
    """Every workload by name, or those that match the regular expression in FASTML_ONLY."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"catalogue.{module.name}")
    pattern = os.environ.get("FASTML_ONLY", "")
    return {name: workload for name, workload in WORKLOADS.items() if re.search(pattern, name)}
