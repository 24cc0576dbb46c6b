"""The k least (distance, index) pairs seen so far, kept in one row of each output array.

A row starts full of placeholders at the search radius. Short rows are kept sorted; long ones are
heaps with the worst pair first, and are sorted by `finish`.
"""

import numpy as np

from fastml.kernels.jit import helper

NOBODY = np.iinfo(np.int64).max  # the index of a placeholder, which loses every tie
_SORTED = 48


@helper
def start(distances: np.ndarray, indices: np.ndarray, radius: float) -> None:
    """Empty the ranking."""
    for place in range(len(distances)):
        distances[place], indices[place] = radius, NOBODY


@helper
def _after(distance: float, index: int, other_distance: float, other_index: int) -> bool:
    return distance > other_distance or (distance == other_distance and index > other_index)


@helper
def _sift(
    distances: np.ndarray, indices: np.ndarray, size: int, distance: float, index: int
) -> None:
    """Replace the worst pair of the heap in the first `size` places."""
    place, child = 0, 1
    while child < size:
        right = min(child + 1, size - 1)
        tied = distances[right] == distances[child]
        child += (distances[right] > distances[child]) | (tied & (indices[right] > indices[child]))
        if not _after(distances[child], indices[child], distance, index):
            break
        distances[place], indices[place] = distances[child], indices[child]
        place, child = child, 2 * child + 1
    distances[place], indices[place] = distance, index


@helper
def offer(distances: np.ndarray, indices: np.ndarray, distance: float, index: int) -> float:
    """Rank a pair if it beats the worst, and return the worst distance that remains."""
    size = len(distances)
    if size > _SORTED:
        if _after(distances[0], indices[0], distance, index):
            _sift(distances, indices, size, distance, index)
        return distances[0]
    last = place = np.uintp(size - 1)
    if _after(distances[last], indices[last], distance, index):
        while place:
            before = place - np.uintp(1)
            if not _after(distances[before], indices[before], distance, index):
                break
            distances[place], indices[place] = distances[before], indices[before]
            place = before
        distances[place], indices[place] = distance, index
    return distances[last]


@helper
def finish(distances: np.ndarray, indices: np.ndarray) -> None:
    """Leave the pairs in order of distance, then index."""
    if len(distances) > _SORTED:
        for size in range(len(distances) - 1, 0, -1):
            distance, index = distances[size], indices[size]
            distances[size], indices[size] = distances[0], indices[0]
            _sift(distances, indices, size, distance, index)
