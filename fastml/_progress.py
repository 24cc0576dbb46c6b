"""A progress bar that appears only when work is slow and somebody is watching."""

import sys
import threading
import time
from typing import Any, Self

from fastml import _checks
from fastml._parallel import stop_if_cancelled

DELAY = 2.0  # seconds before a bar appears


def _watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """Counts finished work from any thread. Use it as a context manager."""

    def __init__(self, label: str, total: int, show: bool = True, unit: str = "it") -> None:
        self._label, self._total, self._unit = label, total, unit
        self._show = _checks.flag("progress", show)
        self._due = time.monotonic() + DELAY
        self._done = 0
        self._bar: Any = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, amount: int = 1) -> None:
        """Count `amount` more as done, and end here if the surrounding map was cancelled."""
        stop_if_cancelled()
        if not self._show:
            return
        with self._lock:
            self._done += amount
            if self._bar is not None:
                self._bar.update(amount)
            elif time.monotonic() >= self._due:
                self._show = _watched()
                if self._show:
                    self._bar = self._open()

    def _open(self) -> Any:
        from tqdm.auto import tqdm

        return tqdm(
            desc=self._label,
            total=self._total,
            initial=self._done,
            unit=self._unit,
            unit_scale=self._total >= 10_000,
            leave=False,
        )
