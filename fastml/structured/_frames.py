"""Data frames, of any library, with a row for each token."""

from typing import Any

import numpy as np

Columns = tuple[str, ...]


def is_frame(X: Any) -> bool:
    return hasattr(X, "columns") and hasattr(X, "shape")


def holds_text(frame: Any) -> bool:
    cells = np.asarray(frame)
    return cells.dtype.kind in "OU" and any(isinstance(cell, str) for cell in cells.flat)


def as_dicts(frame: Any) -> list[dict[Any, Any]]:
    """A dict of named features for each row."""
    keys = list(frame.columns)
    return [dict(zip(keys, row, strict=True)) for row in np.asarray(frame).tolist()]


def shared_columns(frames: list[Any], expected: Columns | None) -> Columns | None:
    """The names of the columns, which must be the same in all `frames` that have names."""
    for frame in frames:
        names = tuple(frame.columns)
        if all(isinstance(name, str) for name in names):
            expected = expected or names
            if names != expected:
                raise ValueError(
                    f"X has a data frame with the columns {str(list(names))[:200]}, "
                    f"but needs {str(list(expected))[:200]}, in that order"
                )
    return expected
