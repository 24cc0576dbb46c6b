"""Scratch arrays that each thread reuses, because fresh memory costs a page fault every 4 KB."""

import math
import threading
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from fastml.kernels import simd

Bundle = TypeVar("Bundle")

_KEPT = 1 << 20  # values; a larger request is not kept alive after its call


class _Buffers(threading.local):
    def __init__(self) -> None:
        self.by_name: dict[str, np.ndarray] = {}
        self.latest: dict[str, np.ndarray] = {}


_buffers = _Buffers()


def scratch(name: str, *shape: int) -> np.ndarray:
    """An uninitialised float64 array, valid until this thread asks for `name` again."""
    latest = _buffers.latest.get(name)
    if latest is not None and latest.shape == shape:
        return latest
    size = math.prod(shape)
    if size > _KEPT:
        return simd.aligned(shape)
    buffer = _buffers.by_name.get(name)
    if buffer is None or len(buffer) < size:
        buffer = _buffers.by_name[name] = simd.aligned((1 << max(8, (size - 1).bit_length()),))
    latest = _buffers.latest[name] = buffer[:size].reshape(shape)
    return latest


def reused(make: Callable[..., Bundle]) -> Callable[..., Bundle]:
    """Have each thread keep the bundle of scratch arrays that `make` built for the latest sizes."""
    latest = threading.local()

    def get(*sizes: int) -> Bundle:
        if getattr(latest, "sizes", None) != sizes:
            latest.bundle, latest.sizes = make(*sizes), sizes
        return latest.bundle

    return get
